"""The tree kernels for few rows or deep trees: every row goes down every tree, one level per step."""

from collections.abc import Callable
from itertools import count

import numpy as np

from stacklite.forms.trees.nodes import Nodes, add_in_order, float32_below

# A walker is one row in one tree. These limit the walkers, the rows and the values of one block.
_WALKERS, _ROWS, _VALUES = 2**16, 8192, 2**20
_LEAF, _ABOVE_ALL, _BELOW_ALL = (2**31 - 1) << 32, (2**31 - 2) << 32, -(2**63)


def in_groups(
    nodes: Nodes,
    x: np.ndarray,
    columns: Callable[[np.ndarray], tuple[np.ndarray, bool]],
    walk: Callable[[np.ndarray, bool, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Run a walking kernel on blocks of rows and groups of trees, and add up the leaves that it finds.

    `columns` prepares a block and says whether it has NaN. `walk(block, has_nan, trees)` returns the leaves.
    """
    n, (groups, v), trees = len(x), nodes.bias.shape, np.arange(len(nodes.roots))
    total = np.repeat(nodes.addends[1][:, None], n, axis=1)
    step = max(1, min(n, _ROWS, _VALUES // (x.shape[1] + len(nodes.set_splits) + 1)))
    together = groups * max(1, min(_WALKERS, _VALUES // v) // (step * groups))
    for start in range(0, n, step):
        block, has_nan = columns(x[start : start + step])
        for first in range(0, len(trees), together):
            reached = walk(block, has_nan, trees[first : first + together])
            add_in_order(total[:, start : start + step], nodes.addends[0].take(reached, axis=0, mode="wrap"))
    return total.transpose(1, 0, 2).reshape(n, nodes.bias.size)


class Walk:
    """Gives each node a slot in one array. A leaf leads to itself, so a finished row stays where it is.

    The columns, thresholds and left children of two siblings are six adjacent words, so that a step down a
    large tree waits for memory only once. A node's slot is the position of its first word.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.comparisons = nodes, nodes.comparisons
        references = np.concatenate([nodes.children, nodes.roots.repeat(2).reshape(-1, 2)], dtype=np.int64)
        self.roots = 6 * np.arange(len(nodes.children), len(references))
        split, is_leaf = np.maximum(references, -1), references < 0
        words = np.empty((len(references), 3, 2), np.int64)
        words[:, 0] = np.append(self.comparisons.feature, 0)[split]
        words[:, 1] = np.append(self.comparisons.threshold, np.inf).view(np.int64)[split]
        words[:, 2] = np.where(is_leaf, 6 * np.arange(len(references))[:, None] + [0, 1], 6 * split)
        flat = words.ravel()
        self.feature, self.threshold, self.left = flat, flat[2:].view(np.float64), flat[4:]
        self.missing_right = np.tile(np.append(~nodes.missing_left, False)[split], 3).ravel()
        self.leaf = np.tile(~references.astype(np.int32), 3).ravel()

    def apply(self, x: np.ndarray) -> np.ndarray:
        if len(x) != 1:
            return in_groups(self.nodes, x, self.comparisons.columns, self._many_rows)
        row, has_nan = self.comparisons.columns(x)
        return self.nodes.add_leaves(
            self.nodes.addends[0].take(self.leaf[self._one_row(row[0], has_nan)], axis=0)
        )

    def _one_row(self, row: np.ndarray, has_nan: bool) -> np.ndarray:
        feature, threshold, left, slots = self.feature, self.threshold, self.left, self.roots
        before = b""
        while len(row) and before != (before := slots.tobytes()):
            values = row[feature[slots]]
            right = values > threshold[slots]
            if has_nan:
                right |= np.isnan(values) & self.missing_right[slots]
            slots = left[slots] + right
        return slots

    def _many_rows(self, block: np.ndarray, has_nan: bool, trees: np.ndarray) -> np.ndarray:
        values = block.ravel()
        reached = slots = np.repeat(self.roots[trees], len(block))
        offsets = np.tile(np.arange(len(block)) * block.shape[1], len(trees))
        walkers = np.arange(len(slots))
        for level in count(1) if len(values) else ():
            # No index is out of range; "wrap" is merely the mode in which numpy takes fastest.
            places = self.feature.take(slots, mode="wrap")
            places += offsets
            tested = values.take(places, mode="wrap")
            right = tested > self.threshold.take(slots, mode="wrap")
            if has_nan:
                right |= np.isnan(tested) & self.missing_right.take(slots, mode="wrap")
            before, slots = slots, self.left.take(slots, mode="wrap")
            slots += right
            # Once a third of the walkers are at their leaves, go on with the others only.
            if level % 2 == 0 and 3 * np.count_nonzero(moving := slots != before) < 2 * len(slots):
                reached[walkers] = slots
                if not len(kept := moving.nonzero()[0]):
                    break
                slots, offsets, walkers = (each.take(kept, mode="wrap") for each in (slots, offsets, walkers))
        return self.leaf.take(reached, mode="wrap")


def _sortable(values: np.ndarray) -> np.ndarray:
    """Encode float32 values in the upper half of integers that sort in the same order."""
    bits = (values + np.float32(0)).view(np.int32)  # Adding 0 turns -0 into 0.
    return (bits ^ ((bits >> 31) & (2**31 - 1))).astype(np.int64) << 32


def can_pack(nodes: Nodes, x: np.ndarray) -> bool:
    slots = len(nodes.roots) + nodes.children.size
    if len(nodes.set_splits) or slots.bit_length() + x.shape[1].bit_length() > 31:
        return False
    return bool(((x.astype(np.float32) == x) | np.isnan(x)).all())


class Packed:
    """A faster `Walk` for many rows of float32 values, as scikit-learn's forests get them.

    It packs a split into one 64-bit word, so that a step reads memory twice instead of four times. The upper
    half holds the threshold, as an integer that sorts like the float. The lower half holds the left child's
    slot, a bit for where NaN goes, and the column. A value is encoded like a threshold with an empty lower
    half, so it can be compared with the whole word.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.bits = nodes, int(nodes.feature.max()).bit_length()
        below = float32_below(nodes.threshold)
        left = len(nodes.roots) + 2 * np.arange(len(below), dtype=np.int64)
        words = _sortable(below) | (2 * left + ~nodes.missing_left) << self.bits | nodes.feature
        references = np.concatenate([nodes.roots, nodes.children.ravel()])
        stays = _LEAF | np.arange(len(references), dtype=np.int64) << (self.bits + 1)
        self.words, self.leaf = np.where(references < 0, stays, words[np.maximum(references, 0)]), ~references

    def apply(self, x: np.ndarray) -> np.ndarray:
        return in_groups(self.nodes, x, self._columns, self._leaves)

    def _columns(self, x: np.ndarray) -> tuple[np.ndarray, bool]:
        """Encode a block. If it has NaN, each column comes twice: with NaN lowest, and with NaN highest."""
        values = np.ascontiguousarray(x[:, : 1 << self.bits], np.float32)
        keys, missing = _sortable(values), np.isnan(values)
        if not missing.any():
            return keys, False
        gap = np.empty((len(x), (1 << self.bits) - keys.shape[1]), np.int64)
        lowest, highest = np.where(missing, _BELOW_ALL, keys), np.where(missing, _ABOVE_ALL, keys)
        return np.hstack([lowest, gap, highest]), True

    def _leaves(self, block: np.ndarray, has_nan: bool, trees: np.ndarray) -> np.ndarray:
        values, column = block.ravel(), (1 << (self.bits + has_nan)) - 1
        reached = slots = trees.repeat(len(block))
        offsets, walkers = np.tile(np.arange(len(block)) * block.shape[1], len(trees)), np.arange(len(slots))
        while True:
            words = self.words.take(slots, mode="wrap")
            if 5 * np.count_nonzero(moving := words < _LEAF) < 3 * len(words):
                reached[walkers] = slots
                if not len(kept := moving.nonzero()[0]):
                    return self.leaf.take(reached, mode="wrap")
                words, offsets, walkers = (each.take(kept, mode="wrap") for each in (words, offsets, walkers))
            places = words & column
            places += offsets
            right = values.take(places, mode="wrap") > words
            words &= 2**32 - 1
            words >>= self.bits + 1
            slots = np.add(words, right, out=words)
