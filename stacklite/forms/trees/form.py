"""The form of tree ensembles."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from stacklite.forms.base import MAX_WIDTH, Form
from stacklite.forms.sparse import SparseRows
from stacklite.forms.trees import masking, slicing
from stacklite.forms.trees.nodes import Nodes
from stacklite.forms.trees.sparse_slicing import SparseSlices
from stacklite.forms.trees.walking import Packed, Walk, can_pack

MAX_DEPTH = 4096
FEW_ROWS = 50
# A few sparse rows are made dense, unless that takes more values than this.
_MOST_DENSE_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class Trees(Nodes, Form):
    """Adds up the leaves that a row reaches in many binary trees.

    A reference is a split's number, or `~i` (that is, -1 - i) for row i of `leaves`.

    Attributes
    ----------
    roots : int32 array of shape (n_trees,)
        The reference to the root of each tree.
    children : int32 array of shape (n_splits, 2)
        References to the left and right child. Each split is referred to once, and never by a later one.
    feature : int32 array of shape (n_splits,)
    threshold : float64 array of shape (n_splits,)
        A value goes right if it is greater.
    missing_left : bool array of shape (n_splits,)
        Whether NaN goes left.
    set_splits, set_sizes : int32 arrays of shape (n_sets,)
        The splits that test a set instead of their threshold, in rising order, and the sizes of their sets.
    set_members : int32 array of shape (sum(set_sizes),)
        The sets, one after another, each in rising order. A value goes left if its whole part is in the set.
    leaves : float64 array of shape (n_leaves, v)
    bias : float64 array of shape (g, v)
        Tree t adds its leaf to row t % g of this, in the order of the trees. The output is its g * v sums.
    """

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
        too_deep = any(True for _ in islice(self.levels(), MAX_DEPTH, None))
        self._demand(not too_deep, f"a tree is more than {MAX_DEPTH} deep")

        splits = self._array("set_splits", np.int32, None)
        self._within("set_splits", splits, 0, n)
        self._runs("set_splits", np.array([len(splits)]), splits)
        members = self._array("set_members", np.int32, None)
        self._within("set_members", members, 0, MAX_WIDTH)
        self._runs("set_members", self._array("set_sizes", np.int32, len(splits)), members)
        return self._width(bias.size)

    @cached_property
    def _most_leaves(self) -> float:
        """The number of leaves of the largest tree, or infinity if even the average tree is too deep."""
        if len(self.children) >= slicing.MOST_LEAVES * len(self.roots):
            return np.inf
        return 1 + int(np.bincount(self.owners(), minlength=1).max())

    @property
    def is_deep(self) -> bool:
        """Whether its trees are too large for the kernel that is fast on many rows."""
        return self._most_leaves > slicing.MOST_LEAVES

    # Each kernel's tables are made when it is first needed, and grow linearly with the trees.

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self)

    @cached_property
    def _one_row(self) -> masking.Masks | Walk:
        return masking.Masks(self) if self._most_leaves <= masking.MOST_LEAVES else self._walk

    @cached_property
    def _slices(self) -> slicing.Slices:
        return slicing.Slices(self, int(self._most_leaves))

    @cached_property
    def _packed(self) -> Packed:
        return Packed(self)

    def apply(self, x: np.ndarray) -> np.ndarray:
        # All kernels add the same leaves in the same order, so the choice changes no bit.
        if len(x) < FEW_ROWS:
            return (self._one_row if len(x) == 1 else self._walk).apply(x)
        if not self.is_deep:
            return self._slices.apply(x)
        return (self._packed if can_pack(self, x) else self._walk).apply(x)

    @cached_property
    def _sparse_slices(self) -> dict[bool, SparseSlices]:
        return {}

    def apply_sparse(self, x: SparseRows) -> np.ndarray | None:
        if len(self.set_splits):
            return None
        if len(x) < FEW_ROWS and len(x) * x.shape[1] <= _MOST_DENSE_VALUES:
            return self.apply(x.toarray())
        if (key := x.absent == 0) not in self._sparse_slices:
            self._sparse_slices[key] = SparseSlices(self, x.absent)
        return self._sparse_slices[key].apply(x)

    @property
    def one_row_kernel(self) -> int:
        """How many bytes the kernel for one row needs for each tree's leaves, or 0 if it walks the trees."""
        fits = self._most_leaves <= masking.MOST_LEAVES
        return np.min_scalar_type(2 ** int(self._most_leaves) - 1).itemsize if fits else 0

    def outputs(self, width: int) -> int:
        return self.bias.size


@dataclass(frozen=True, eq=False)
class Trees32(Trees):
    """`Trees` that add their leaves in float32, as XGBoost does, and so give exactly its numbers."""

    @cached_property
    def addends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.leaves.astype(np.float32), self.bias.astype(np.float32)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return super().apply(x).astype(np.float64, copy=False)
