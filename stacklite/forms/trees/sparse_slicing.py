"""The kernel of `slicing` for sparse rows: the tests' bit strings are made from the entries alone.

A column's tests are sorted by threshold, so the tests that an entry passes are one run of them. The entry
adds its row's bit at the start of that run and subtracts it at the end, and a running sum fills the run in.
"""

import numpy as np

from stacklite.forms.base import starts_of
from stacklite.forms.sparse import SparseRows
from stacklite.forms.trees.nodes import Nodes
from stacklite.forms.trees.slicing import Grove, sum_in_blocks

# The most leaves in a grove, and the most bits in the strings of a grove's nodes.
_GROVE_LEAVES, _BITS = 2**16, 2**27


class SparseSlices:
    """Evaluates trees on sparse rows, in which an entry that is not stored has the value `absent`."""

    def __init__(self, trees: Nodes, absent: float) -> None:
        self.bias, tree_of = trees.addends[1], trees.owners()
        most_leaves = 1 + int(np.bincount(tree_of, minlength=1).max())
        together = len(self.bias) * max(1, _GROVE_LEAVES // (most_leaves * len(self.bias)))
        grove_of, test_of = tree_of // together, np.empty_like(tree_of)
        starts, order = range(0, len(trees.roots), together), np.argsort(grove_of)
        self.groves = []
        for start, splits in zip(
            starts, np.split(order, grove_of[order].searchsorted(range(1, len(starts))))
        ):
            splits = splits[np.lexsort((trees.threshold[splits], trees.feature[splits]))]
            test_of[splits] = np.arange(len(splits))
            grove = Grove(trees, trees.roots[start : start + together], test_of)
            self.groves.append((_SparseTests(trees, splits, absent), grove))
        self.rows = min(8192, max(64, _BITS // max(grove.strings for _, grove in self.groves)))

    def apply(self, x: SparseRows) -> np.ndarray:
        return sum_in_blocks(x, self.bias, self.rows, self._add)

    def _add(self, block: SparseRows, total: np.ndarray) -> None:
        for tests, grove in self.groves:
            grove.add(tests.apply(block, total.shape[1] // 64), total)


class _SparseTests:
    """The tests of some splits, which are sorted by column and threshold."""

    def __init__(self, trees: Nodes, splits: np.ndarray, absent: float) -> None:
        self.thresholds = trees.threshold[splits]
        columns, self.column_of, self.counts = np.unique(
            trees.feature[splits], return_inverse=True, return_counts=True
        )
        self.first = starts_of(self.counts)
        self.places = np.full(columns.max(initial=0) + 2, -1, np.int32)  # the last is for all later columns
        self.places[columns] = np.arange(len(columns))
        self.nan_right = np.flatnonzero(~trees.missing_left[splits])
        self.absent_right = self.nan_right if np.isnan(absent) else np.flatnonzero(absent > self.thresholds)

    def apply(self, x: SparseRows, words: int) -> np.ndarray:
        """Return the bits of the rows that each test sends right, in shape (n_tests, words)."""
        places = self.places.take(x.indices, mode="clip")
        tested = np.flatnonzero(places >= 0)
        places, values, rows = places[tested].astype(np.intp), x.data[tested], x.rows[tested]
        word, bit = rows >> 6, np.uint64(1) << (rows & 63).view(np.uint64)

        def strings(count: int, positions: np.ndarray, entries: slice | np.ndarray) -> np.ndarray:
            out = np.zeros(count * words, np.uint64)
            np.add.at(out, positions[entries] * words + word[entries], bit[entries])
            return out.reshape(count, words)

        stored = strings(len(self.first), places, slice(None))
        right = strings(len(self.thresholds) + 1, self._ends(places, values), slice(None))
        np.negative(right, out=right)
        right[self.first] += stored
        np.add.accumulate(right, out=right)
        right[self.absent_right] |= ~stored[self.column_of[self.absent_right]]
        if (missing := np.isnan(values)).any():
            right[self.nan_right] |= strings(len(self.first), places, missing)[self.column_of[self.nan_right]]
        return right

    def _ends(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Find for each value, by a binary search, the first of its column's tests that it does not pass."""
        ends, left = self.first[places], self.counts[places]
        for _ in range(int(left.max(initial=1) - 1).bit_length()):
            half = left >> 1
            left -= half
            half *= values > self.thresholds.take(ends + half, mode="wrap")
            ends += half
        return ends + (values > self.thresholds.take(ends))
