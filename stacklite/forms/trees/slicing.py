"""The tree kernel for many rows and small trees: a row is one bit, so a word moves 64 rows down a tree.

A set of rows is a string of bits. Each distinct test is made once, which gives the rows that it sends right.
Two bitwise operations then divide the rows at a split between its children. Or-ing the leaves' strings gives
the bits of each row's leaf number. Only the last step, fetching that leaf's value, is done row by row.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from stacklite.forms.base import starts_of
from stacklite.forms.trees.nodes import Nodes, add_in_order

MOST_LEAVES = 256  # a leaf's number is one byte
# These limit the rows in a block, the bits of its tests, the leaves in a grove, and the values fetched in
# one call. They are small enough for the cache, and large enough that threads seldom wait for each other.
ROWS, TEST_BITS, GROVE_LEAVES, FETCH = 16384, 2**27, 2048, 2**17
SHORT_ROWS = 1024


class Slices:
    """Makes each distinct test once for a block of rows, and then goes through the trees grove by grove."""

    def __init__(self, trees: Nodes, most_leaves: int) -> None:
        self.trees, self.most_leaves = trees, most_leaves
        self.bias, self.tests = trees.addends[1], _Tests(trees)
        self.groves: dict[int, list[Grove]] = {}

    def _groves_of(self, leaves: int) -> list["Grove"]:
        """Return the trees in groves of about so many leaves."""
        if leaves not in self.groves:
            roots, groups = self.trees.roots, len(self.bias)
            step = groups * max(1, leaves // (self.most_leaves * groups))
            parts = (roots[start : start + step] for start in range(0, len(roots), step))
            self.groves[leaves] = [Grove(self.trees, part, self.tests.of_split) for part in parts]
        return self.groves[leaves]

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Few rows leave room in the cache for larger groves, which take fewer calls.
        groves = self._groves_of(GROVE_LEAVES * (16 if len(x) <= SHORT_ROWS else 1))
        rows = min(ROWS, max(64, TEST_BITS // max(self.tests.count, *(grove.strings for grove in groves))))

        def add(block: np.ndarray, total: np.ndarray) -> None:
            right = self.tests.apply(block, total.shape[1])
            for grove in groves:
                grove.add(right, total)

        return sum_in_blocks(x, self.bias, rows, add)


def sum_in_blocks(x: Any, bias: np.ndarray, rows: int, add: Callable[[Any, np.ndarray], None]) -> np.ndarray:
    """Cut x into equal blocks of about so many rows, and let `add(block, total)` add each one's leaves."""
    n = len(x)
    out = np.empty((n, *bias.shape), order="F")
    step = -(-n // -(-n // rows) // 64) * 64  # A block fills whole words.
    for start in range(0, n, step):
        block, total = x[start : start + step], np.repeat(bias[:, None], step, axis=1)
        add(block, total)
        out[start : start + step] = total[:, : len(block)].transpose(1, 0, 2)
    return out.reshape(n, -1)


def _bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view(np.uint64).reshape(len(flags), flags.shape[1] // 64)


class _Tests:
    """The distinct tests of an ensemble. Thresholds come first, by column, and then sets, largest first."""

    def __init__(self, trees: Nodes) -> None:
        by_set = np.zeros(len(trees.feature), bool)
        by_set[trees.set_splits] = True
        columns, feature = np.unique(trees.feature, return_inverse=True)
        # Complex numbers let `unique` sort by column and side for NaN first, and then by threshold.
        kinds = (2 * feature + trees.missing_left)[~by_set].astype(np.complex128)
        kinds.imag = trees.threshold[~by_set]
        distinct, number = np.unique(kinds, return_inverse=True)
        order = np.argsort(-trees.set_sizes, kind="stable")
        sets = trees.set_splits[order]
        self.of_split = np.empty(len(by_set), np.intp)
        self.of_split[~by_set], self.of_split[sets] = number, len(distinct) + np.arange(len(sets))
        self.count = len(distinct) + len(sets)
        self.columns = columns.tolist()
        self.column_of = np.concatenate([distinct.real.astype(np.intp) // 2, feature[sets]])
        self.missing_left = np.concatenate([distinct.real % 2 == 1, trees.missing_left[sets]])
        self.thresholds = distinct.imag.copy()[:, None]
        self.spans = self._spans(self.column_of[: len(distinct)])

        pairs = (
            np.repeat(feature[trees.set_splits], trees.set_sizes).astype(np.int64) << 32 | trees.set_members
        )
        values, member = np.unique(pairs, return_inverse=True)
        self.values = (values & 0xFFFFFFFF).astype(np.float64)[:, None]
        self.value_spans = self._spans(values >> 32)
        sizes, starts = trees.set_sizes[order], starts_of(trees.set_sizes)[order]
        # `members[i]` has the i-th member of every set that has so many.
        longer = np.searchsorted(-sizes, -np.arange(sizes.max(initial=0)))
        self.members = [member[starts[:count] + place] for place, count in enumerate(longer)]
        self.first_set = len(distinct)

    def _spans(self, column_of: np.ndarray) -> list[tuple[int, int]]:
        """Return where each column starts and ends in a list that is sorted by column."""
        return list(pairwise(np.searchsorted(column_of, np.arange(len(self.columns) + 1)).tolist()))

    def apply(self, x: np.ndarray, rows: int) -> np.ndarray:
        """Return the bits of the rows that each test sends right, in shape (n_tests, rows / 64)."""
        right = np.empty((self.count, rows // 64), np.uint64)
        equal = np.empty((len(self.values), rows // 64), np.uint64)
        columns = np.zeros((len(self.columns), rows))
        columns[:, : len(x)] = x.T[self.columns]
        most = 2**20 // rows  # the tests whose results fit the cache
        for values, span, value_span in zip(columns, self.spans, self.value_spans):
            for start in range(*span, most):
                own = slice(start, min(start + most, span[1]))
                right[own] = _bits(values > self.thresholds[own])
            for start in range(*value_span, most):
                own = slice(start, min(start + most, value_span[1]))
                equal[own] = _bits(np.trunc(values) == self.values[own])
        outside = right[self.first_set :]
        outside[:] = 0
        for members in self.members:
            outside[: len(members)] |= equal.take(members, axis=0)
        np.invert(outside, out=outside)
        missing = _bits(np.isnan(columns))
        if (touched := np.bitwise_or.reduce(missing, axis=1)[self.column_of] > 0).any():
            # NaN is greater than no threshold and in no set: flip it where it belongs on the other side.
            flipped = np.flatnonzero(
                touched & (self.missing_left == (np.arange(self.count) >= self.first_set))
            )
            right[flipped] ^= missing[self.column_of[flipped]]
        return right


class Grove:
    """A group of trees that are evaluated together, level by level.

    Each node has a numbered string of the rows that reach it. String 0 is empty, and string 1 has all rows.
    """

    def __init__(self, trees: Nodes, roots: np.ndarray, test_of: np.ndarray) -> None:
        self.levels: list[tuple[np.ndarray, np.ndarray, slice, slice]] = []
        references, owners, strings = roots, np.arange(len(roots)), np.ones(len(roots), np.intp)
        met, end = [(references, owners, strings)], 2
        while len(inner := np.flatnonzero(references >= 0)):
            splits, m = references[inner], len(inner)
            self.levels.append(
                (strings[inner], test_of[splits], slice(end, end + m), slice(end + m, end + 2 * m))
            )
            references, owners = trees.children[splits].T.ravel(), np.tile(owners[inner], 2)
            strings, end = np.arange(end, end + 2 * m), end + 2 * m
            met.append((references, owners, strings))
        self.strings = end
        references, owners, strings = map(np.concatenate, zip(*met))
        leaves = np.flatnonzero(references < 0)
        leaves = leaves[np.argsort(owners[leaves], kind="stable")]
        owners, counts = owners[leaves], np.bincount(owners[leaves])
        number = np.arange(len(leaves)) - starts_of(counts)[owners]
        self.leaf_strings = np.zeros((max(2, 1 << int(counts.max() - 1).bit_length()), len(roots)), np.intp)
        self.leaf_strings[number, owners] = strings[leaves]
        self.values, self.first = trees.addends[0][~references[leaves]], starts_of(counts)[:, None]

    def add(self, right: np.ndarray, total: np.ndarray) -> None:
        """Add each row's leaves to `total`, of shape (g, rows, v)."""
        reach = np.empty((self.strings, right.shape[1]), np.uint64)
        reach[0], reach[1] = 0, ~np.uint64(0)
        for parents, tests, to_left, to_right in self.levels:
            here, lefts, rights = reach.take(parents, axis=0), reach[to_left], reach[to_right]
            right.take(tests, axis=0, out=rights, mode="clip")
            rights &= here
            np.bitwise_xor(here, rights, out=lefts)
        leaves = reach.take(self.leaf_strings, axis=0)
        numbers = np.zeros((len(self.first), total.shape[1]), np.min_scalar_type(len(leaves) - 1))
        while half := len(leaves) // 2:  # Each pass finds one bit of the leaf numbers, the highest first.
            plane = np.bitwise_or.reduce(leaves[half:])
            leaves[:half] |= leaves[half:]
            leaves = leaves[:half]
            numbers += numbers
            numbers += np.unpackbits(plane.view(np.uint8), axis=1, bitorder="little")
        step = len(total) * max(1, FETCH // total.size)
        for s in range(0, len(numbers), step):
            places = numbers[s : s + step].astype(np.intp)
            places += self.first[s : s + step]
            add_in_order(total, self.values.take(places, axis=0, mode="wrap"))
