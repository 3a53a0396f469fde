"""The arrays of a tree ensemble, and what its kernels share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stacklite.forms.base import starts_of
from stacklite.forms.columns import Lookup


@dataclass(frozen=True, eq=False)
class Nodes:
    """The fields of a `Trees` form, which documents them. The kernels see only this part of the form."""

    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    set_splits: np.ndarray
    set_sizes: np.ndarray
    set_members: np.ndarray
    leaves: np.ndarray
    bias: np.ndarray

    def levels(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the splits of each level and the trees that they belong to, from the roots down."""
        references, owners = self.roots, np.arange(len(self.roots))
        while len(inner := np.flatnonzero(references >= 0)):
            splits, owners = references.take(inner), owners.take(inner)
            yield splits, owners
            references, owners = self.children.take(splits, axis=0).ravel(), owners.repeat(2)

    def owners(self) -> np.ndarray:
        """Return the tree that each split belongs to."""
        trees = np.empty(len(self.children), np.intp)
        for splits, owners in self.levels():
            trees[splits] = owners
        return trees

    @cached_property
    def comparisons(self) -> "Comparisons":
        return Comparisons(self)

    @cached_property
    def addends(self) -> tuple[np.ndarray, np.ndarray]:
        """The leaves and the bias, in the precision in which they are added."""
        return self.leaves, self.bias

    def add_leaves(self, leaves: np.ndarray) -> np.ndarray:
        """Add one row's leaves, of shape (n_trees, v), into its output, of shape (1, g * v)."""
        rounds = leaves.reshape(-1, self.bias.size)
        rounds[0] += self.addends[1].ravel()
        return np.add.accumulate(rounds)[-1:]  # `sum` would add in pairs, which rounds differently.


def add_in_order(total: np.ndarray, leaves: np.ndarray) -> None:
    """Add whole rounds of leaves to `total`, of shape (g, n, v), one after another. Overwrites `leaves`."""
    rounds = leaves.reshape(-1, *total.shape)
    rounds[0] += total
    total[...] = np.add.reduce(rounds) if total.size > 1 else np.add.accumulate(rounds)[-1]


def float32_below(thresholds: np.ndarray) -> np.ndarray:
    """Round thresholds down to float32, which changes no comparison with a float32 value."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class Comparisons:
    """Turns every split into `column > threshold`, by adding a column in front for each test of a set."""

    def __init__(self, nodes: Nodes) -> None:
        self.n_sets = n_sets = len(nodes.set_splits)
        self.feature, self.threshold = nodes.feature + np.intp(n_sets), nodes.threshold.copy()
        self.feature[nodes.set_splits], self.threshold[nodes.set_splits] = np.arange(n_sets), 0.5
        # An index from each value of each column to the sets that hold it.
        self._columns, self._column_of = np.unique(nodes.feature[nodes.set_splits], return_inverse=True)
        owners = np.repeat(np.arange(n_sets), nodes.set_sizes)
        pairs = self._column_of[owners].astype(np.int64) << 32 | nodes.set_members
        self._holders = owners[np.argsort(pairs, kind="stable")]
        distinct, counts = np.unique(pairs, return_counts=True)
        self._counts = np.append(counts, 0)
        self._starts = starts_of(self._counts)
        sizes = np.bincount(distinct >> 32, minlength=len(self._columns)).astype(np.int32)
        keys, none = (distinct & 0xFFFFFFFF).astype(np.float64), np.full(len(sizes), -1.0)
        self._entries = Lookup(sizes, keys, np.arange(len(keys), dtype=np.float64), none, none, False)

    def columns(self, x: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the columns to compare, in row-major order, and whether any value is NaN."""
        has_nan = 1 in np.isnan(x).tobytes("A")
        if self.n_sets:
            x = np.concatenate([self._outside(x, has_nan), x], axis=1)
        return np.ascontiguousarray(x), has_nan

    def _outside(self, x: np.ndarray, has_nan: bool) -> np.ndarray:
        """Return a column for each set: 0 if the value is in it, 1 if it is not, and NaN if it is missing."""
        codes = np.trunc(x.take(self._columns, axis=1))
        if has_nan:
            out = np.where(np.isnan(codes), np.nan, 1.0).take(self._column_of, axis=1)
        else:
            out = np.ones((len(x), self.n_sets))
        entries = self._entries.apply(codes).astype(np.intp).ravel()
        counts = self._counts[entries]
        ends = counts.cumsum()
        holders = self._holders[np.arange(ends[-1]) + (self._starts[entries] - ends + counts).repeat(counts)]
        if len(x) > 1:
            holders += (np.arange(len(entries)) // len(self._columns) * self.n_sets).repeat(counts)
        out.ravel()[holders] = 0
        return out
