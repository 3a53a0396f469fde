"""The tree kernel for few rows or deep trees: every row goes down every tree, one level per step."""

from typing import TYPE_CHECKING

import numpy as np

from stacklite.arrays.base import starts_of
from stacklite.arrays.columns import Lookup

if TYPE_CHECKING:
    from stacklite.arrays.trees import Trees

# Pairs of a row and a tree that walk together, and trees among them: both fit the cache.
WALKERS, TREES = 2**15, 8


class Walk:
    """A slot for each root and each child, siblings side by side. A leaf's slot leads to itself."""

    def __init__(self, trees: "Trees") -> None:
        self.trees, self.roots = trees, np.arange(len(trees.roots))
        feature, threshold, missing_right = (
            trees.feature + len(trees.set_splits),
            trees.threshold.copy(),
            ~trees.missing_left,
        )
        # Each set is tested ahead of the walk, into a column of its own in front of the others.
        self.sets = _Sets(trees) if len(trees.set_splits) else None
        feature[trees.set_splits] = np.arange(len(trees.set_splits))
        threshold[trees.set_splits] = 0.5
        references = np.concatenate([trees.roots, trees.children.ravel()], dtype=np.intp)
        split = np.maximum(references, -1)
        self.feature = np.append(feature, 0).astype(np.intp)[split]
        self.threshold = np.append(threshold, np.inf)[split]
        self.missing_right = np.append(missing_right, False)[split]
        self.left = np.where(references < 0, np.arange(len(split)), 2 * split + len(self.roots))
        self.leaf = ~references

    def apply(self, x: np.ndarray) -> np.ndarray:
        trees, n = self.trees, len(x)
        if n == 1:
            x, has_nan = self._columns(x)
            leaves = trees.leaves.take(self.leaf[self._one_row(x[0], has_nan)], axis=0)
            rounds = np.concatenate([trees.bias.reshape(1, -1), leaves.reshape(-1, trees.bias.size)])
            return np.add.accumulate(rounds)[-1:]  # a sum would add in pairs, not in order
        groups, v = trees.bias.shape
        total = np.repeat(trees.bias[:, None], n, axis=1)
        step = max(1, min(WALKERS // TREES, 2**20 // (1 + len(trees.set_splits))))
        together = groups * max(1, min(WALKERS // min(n, step), 2**20 // (min(n, step) * v)) // groups)
        for start in range(0, n, step):
            block, has_nan = self._columns(x[start : start + step])
            part = total[:, start : start + step]
            for first in range(0, len(self.roots), together):
                slots = self._many_rows(block, self.roots[first : first + together], has_nan)
                add_in_order(part, trees.leaves.take(self.leaf.take(slots), axis=0))
        return total.transpose(1, 0, 2).reshape(n, -1)

    def _columns(self, x: np.ndarray) -> tuple[np.ndarray, bool]:
        if self.sets:
            x = np.concatenate([self.sets.outside(x), x], axis=1)
        return np.ascontiguousarray(x), bool(np.count_nonzero(np.isnan(x)))

    def _one_row(self, row: np.ndarray, has_nan: bool) -> np.ndarray:
        feature, threshold, left, slots = self.feature, self.threshold, self.left, self.roots
        for level in range(self.trees.depth):
            values = row[feature[slots]]
            right = values > threshold[slots]
            if has_nan:
                right |= np.isnan(values) & self.missing_right[slots]
            before, slots = slots, left[slots] + right.astype(np.intp)
            if level > 8 and slots.tobytes() == before.tobytes():
                break
        return slots

    def _many_rows(self, block: np.ndarray, roots: np.ndarray, has_nan: bool) -> np.ndarray:
        values = block.ravel()
        reached = slots = np.repeat(roots, len(block))
        offsets = np.tile(np.arange(len(block)) * block.shape[1], len(roots))
        walkers = None
        for level in range(1, self.trees.depth + 1):
            places = self.feature.take(slots, mode="wrap")
            places += offsets
            tested = values.take(places, mode="wrap")
            right = tested > self.threshold.take(slots, mode="wrap")
            if has_nan:
                right |= np.isnan(tested) & self.missing_right.take(slots)
            before, slots = slots, self.left.take(slots, mode="wrap")
            slots += right
            if level % 2 == 0 and 3 * np.count_nonzero(moving := slots != before) < 2 * len(slots):
                reached = _scatter(reached, walkers, slots)
                kept = moving.nonzero()[0]
                slots, offsets = slots.take(kept), offsets.take(kept)
                walkers = kept if walkers is None else walkers.take(kept)
                if not len(kept):
                    break
        return _scatter(reached, walkers, slots)


def add_in_order(total: np.ndarray, leaves: np.ndarray) -> None:
    """Add whole rounds of leaves to `total`, of shape (g, n, v), one after another. Overwrites `leaves`."""
    rounds = leaves.reshape(-1, *total.shape)
    rounds[0] += total
    total[...] = np.add.reduce(rounds) if total.size > 1 else np.add.accumulate(rounds)[-1]


def _scatter(reached: np.ndarray, walkers: np.ndarray | None, slots: np.ndarray) -> np.ndarray:
    if walkers is None:
        return slots
    reached[walkers] = slots
    return reached


class _Sets:
    """For each value of each column, the sets that hold it."""

    def __init__(self, trees: "Trees") -> None:
        self.columns, self.column_of = np.unique(trees.feature[trees.set_splits], return_inverse=True)
        owners = np.repeat(np.arange(len(trees.set_splits)), trees.set_sizes)
        pairs = self.column_of[owners].astype(np.int64) << 32 | trees.set_members
        self.holders = owners[np.argsort(pairs, kind="stable")]
        distinct, counts = np.unique(pairs, return_counts=True)
        self.counts = np.append(counts, 0)
        self.starts = starts_of(self.counts)
        sizes = np.bincount(distinct >> 32, minlength=len(self.columns)).astype(np.int32)
        keys, none = (distinct & 0xFFFFFFFF).astype(np.float64), np.full(len(sizes), -1.0)
        self.entries = Lookup(sizes, keys, np.arange(len(keys), dtype=np.float64), none, none, False)

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Of shape (n, n_sets): 0 where the row's value is in the set, 1 where not, NaN where it is missing."""
        codes = np.trunc(x.take(self.columns, axis=1))
        out = np.where(np.isnan(codes), np.nan, 1.0).take(self.column_of, axis=1)
        entries = self.entries.apply(codes).astype(np.intp).ravel()
        counts = self.counts[entries]
        ends = counts.cumsum()
        holders = self.holders[np.arange(ends[-1]) + (self.starts[entries] - ends + counts).repeat(counts)]
        if len(x) > 1:
            holders += (np.arange(len(entries)) // len(self.columns) * out.shape[1]).repeat(counts)
        out.ravel()[holders] = 0
        return out
