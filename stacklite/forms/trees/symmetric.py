"""The array form of trees that make the same test all across a level, as CatBoost's do."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stacklite.forms.base import Form, starts_of

MAX_LEVELS = 16
# Below this many rows, all trees are handled in a few calls. From here on it is quicker to go tree by tree.
_MANY_ROWS = 512
# The most rows in a block, and the most test results (bytes) and leaf values that are held for a block.
_ROWS, _TESTS, _VALUES = 2**14, 2**24, 2**18


@dataclass(frozen=True, eq=False)
class SymmetricTrees(Form):
    """The sum of the leaves that a row reaches in trees with one test for each level.

    The result of a tree's d-th test is bit d of the number of the row's leaf.

    Attributes
    ----------
    depths : int32 array of shape (n_trees,)
    feature : int32 array of shape (sum(depths),)
    threshold : float64 array of shape (sum(depths),)
        The tests, tree after tree. A test gives 1 if the value is greater, and so 0 for NaN.
    leaves : float64 array of shape (sum(2 ** depths), n_outputs)
        The leaves, tree after tree.
    """

    depths: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    leaves: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        depths = self._array("depths", np.int32, None)
        self._within("depths", depths, 0, MAX_LEVELS + 1)
        n_tests = int(depths.sum(dtype=np.int64))
        self._within("feature", self._array("feature", np.int32, n_tests), 0, width)
        self._demand(not np.isnan(self._array("threshold", np.float64, n_tests)).any(), "a threshold is NaN")
        leaves = self._array("leaves", np.float64, int((1 << depths).sum(dtype=np.int64)), None)
        self._demand(leaves.size and width and np.isfinite(leaves).all(), "it needs inputs and finite leaves")
        return self._width(leaves.shape[1])

    def outputs(self, width: int) -> int:
        return self.leaves.shape[1]

    def apply(self, x: np.ndarray) -> np.ndarray:
        if len(x) == 1:
            columns, thresholds, tests = self.distinct_tests
            numbers = self._bits @ (x[0].take(columns) > thresholds).take(tests)
            return np.add.reduce(self.leaves.take(self._first + numbers, axis=0), keepdims=True)
        out = np.empty((len(x), self.leaves.shape[1]), order="F")
        n_tests, values = len(self.distinct_tests[0]), self.leaves.shape[1] * len(self.depths)
        many = min(len(x), _TESTS // n_tests) >= _MANY_ROWS
        most = min(_ROWS, _TESTS // n_tests) if many else min(_TESTS // (8 * n_tests), _VALUES // values)
        size = -(-len(x) // -(-len(x) // max(most, 1))) if len(x) else 1
        for start in range(0, len(x), size):
            block = x[start : start + size]
            out[start : start + size] = self._tree_by_tree(block) if many else self._all_trees(block)
        return out

    @cached_property
    def distinct_tests(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns and thresholds of the distinct tests, and which of them each level of each tree makes.

        The first test never holds. It fills the levels that a shallow tree lacks.
        """
        pairs = self.feature.astype(np.complex128)
        pairs.imag = self.threshold
        distinct, number = np.unique(pairs, return_inverse=True)
        tests = np.zeros((max(int(self.depths.max()), 1), len(self.depths)), np.intp)
        tests.T[np.arange(len(tests)) < self.depths[:, None]] = number + 1
        return np.append(0, distinct.real).astype(np.intp), np.append(np.inf, distinct.imag), tests

    @cached_property
    def _first(self) -> np.ndarray:
        return starts_of(1 << self.depths)

    @cached_property
    def _bits(self) -> np.ndarray:
        return 1 << np.arange(len(self.distinct_tests[2]))

    @cached_property
    def _tests_by_column(self) -> list[tuple[int, slice]]:
        """Each column that is tested, with its run of the distinct tests."""
        columns, starts, counts = np.unique(self.distinct_tests[0], return_index=True, return_counts=True)
        return [(c, slice(s, s + n)) for c, s, n in zip(columns.tolist(), starts.tolist(), counts.tolist())]

    def _leaf_numbers(self, results: np.ndarray, trees: slice) -> np.ndarray:
        """Find each row's leaf in each of these trees, from the results of the distinct tests."""
        top, *lower = tests = self.distinct_tests[2][::-1, trees]
        numbers = results.take(top, axis=0).astype(np.uint8 if len(tests) <= 8 else np.uint16, copy=False)
        for level in lower:
            numbers += numbers
            numbers += results.take(level, axis=0)
        return numbers

    def _all_trees(self, x: np.ndarray) -> np.ndarray:
        columns, thresholds, _ = self.distinct_tests
        results = (x.T.take(columns, axis=0) > thresholds[:, None]).view(np.uint8)
        places = self._leaf_numbers(results, slice(None)) + self._first[:, None]
        return np.add.reduce(self.leaves.take(places, axis=0, mode="wrap"))

    def _tree_by_tree(self, x: np.ndarray) -> np.ndarray:
        thresholds = self.distinct_tests[1][:, None]
        results = np.empty((len(thresholds), len(x)), np.bool_)
        for column, run in self._tests_by_column:
            np.greater(np.ascontiguousarray(x[:, column]), thresholds[run], out=results[run])
        total = np.zeros((len(x), self.leaves.shape[1]))
        fetched, step = np.empty_like(total), max(1, _VALUES // (2 * len(x)))
        for first in range(0, len(self.depths), step):
            trees = slice(first, first + step)
            for start, numbers in zip(self._first[trees], self._leaf_numbers(results.view(np.uint8), trees)):
                # No number is out of range; "clip" is merely a mode in which numpy writes to `out` directly.
                total += self.leaves[start:].take(numbers, axis=0, out=fetched, mode="clip")
        return total
