"""The form of tree ensembles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stacklite.arrays.base import MAX_WIDTH, Form
from stacklite.arrays.slicing import MOST_LEAVES, Slices
from stacklite.arrays.walking import Walk

MAX_DEPTH = 4096
FEW_ROWS = 64


@dataclass(frozen=True, eq=False)
class Trees(Form):
    """The sum of the leaves that a row reaches in many binary trees.

    A reference is a split's number, or `~i` (that is, -1 - i) for row i of `leaves`.

    Attributes
    ----------
    roots : int32 array of shape (n_trees,)
        A reference for each tree.
    children : int32 array of shape (n_splits, 2)
        References to the left and the right. Each split is referred to once, and never by a later one.
    feature : int32 array of shape (n_splits,)
    threshold : float64 array of shape (n_splits,)
        A value goes right if it is greater.
    missing_left : bool array of shape (n_splits,)
        Where NaN goes.
    set_splits, set_sizes : int32 arrays of shape (n_sets,)
        The splits, rising, that test a set instead of their threshold, and how many members each has.
    set_members : int32 array of shape (sum(set_sizes),)
        Set after set, each rising. A value goes left if, cut to a whole number, it is a member.
    leaves : float64 array of shape (n_leaves, v)
    bias : float64 array of shape (g, v)
        Tree t adds its leaf to row t % g of this, in the order of the trees. The output is its g * v sums.
    """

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

    def check(self, width: int, nesting: int = 0) -> int:
        leaves = self._array("leaves", np.float64, None, None)
        bias = self._array("bias", np.float64, None, leaves.shape[1])
        self._demand(np.isfinite(leaves).all() and np.isfinite(bias).all(), "its values must be finite")
        roots = self._array("roots", np.int32, None)
        self._demand(
            bias.size and len(roots) and len(roots) % len(bias) == 0, "it needs whole rounds of trees"
        )

        children = self._array("children", np.int32, None, 2)
        n = len(children)
        self._within("feature", self._array("feature", np.int32, n), 0, width)
        self._demand(not np.isnan(self._array("threshold", np.float64, n)).any(), "a threshold is NaN")
        self._within("missing_left", self._array("missing_left", np.bool_, n).view(np.uint8), 0, 2)

        references = np.concatenate([roots, children.ravel()])
        self._within("references", references, -len(leaves), n)
        forward = (children < 0) | (children > np.arange(n, dtype=np.int32)[:, None])
        self._demand(forward.all(), "a split refers to itself or to an earlier one, which allows a cycle")
        parents = np.bincount(references[references >= 0], minlength=n)
        self._demand((parents == 1).all(), "each split must be referred to exactly once")
        self._demand(self.depth <= MAX_DEPTH, f"a tree is more than {MAX_DEPTH} deep")

        splits = self._array("set_splits", np.int32, None)
        self._within("set_splits", splits, 0, n)
        self._runs("set_splits", np.array([len(splits)]), splits)
        members = self._array("set_members", np.int32, None)
        self._within("set_members", members, 0, MAX_WIDTH)
        self._runs("set_members", self._array("set_sizes", np.int32, len(splits)), members)
        return self._width(bias.size)

    @cached_property
    def depth(self) -> int:
        """The most splits on the way to a leaf; counting stops just past the limit."""
        level, depth = self.roots, 0
        while len(level := level[level >= 0]) and depth <= MAX_DEPTH:
            level, depth = self.children.take(level, axis=0).ravel(), depth + 1
        return depth

    @cached_property
    def most_leaves(self) -> int:
        """How many leaves the largest tree has."""
        level, owners = self.roots, np.arange(len(self.roots))
        counts = np.ones(len(self.roots), np.intp)
        while len(inner := np.flatnonzero(level >= 0)):
            counts += np.bincount(owners[inner], minlength=len(counts))
            level, owners = self.children.take(level[inner], axis=0).ravel(), owners[inner].repeat(2)
        return int(counts.max())

    @cached_property
    def is_deep(self) -> bool:
        """Whether its trees are too large for the kernel that is fast on many rows."""
        return len(self.children) >= MOST_LEAVES * len(self.roots) or self.most_leaves > MOST_LEAVES

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self)

    @cached_property
    def _slices(self) -> Slices:
        return Slices(self)

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Both kernels add the same leaves in the same order, so the choice changes no bit.
        return (self._walk if len(x) < FEW_ROWS or self.is_deep else self._slices).apply(x)

    def outputs(self, width: int) -> int:
        return self.bias.size
