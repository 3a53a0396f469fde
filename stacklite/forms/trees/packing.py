"""The tree kernel for many rows of float32 values in deep trees, as scikit-learn's forests have them.

It works like `Walk`, but packs a split into one 64-bit word, so that a step reads memory twice instead of
four times. The upper half holds the threshold, as an integer that sorts like the float. The lower half holds
the left child's slot, a bit for where NaN goes, and the column. A value is encoded like a threshold with an
empty lower half, so it can be compared with the whole word.
"""

import numpy as np

from stacklite.forms.trees.nodes import Nodes, in_groups

_LEAF, _ABOVE_ALL, _BELOW_ALL = (2**31 - 1) << 32, (2**31 - 2) << 32, -(2**63)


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
    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.bits = nodes, int(nodes.feature.max()).bit_length()
        below = nodes.threshold.astype(np.float32)
        below = np.where(below > nodes.threshold, np.nextafter(below, np.float32(-np.inf)), below)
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
        return np.hstack(
            [np.where(missing, _BELOW_ALL, keys), gap, np.where(missing, _ABOVE_ALL, keys)]
        ), True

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
