"""The tree kernel for few rows or deep trees: every row goes down every tree, one level per step."""

from itertools import count

import numpy as np

from stacklite.forms.trees.nodes import Nodes, in_groups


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
            self.nodes.leaves.take(self.leaf[self._one_row(row[0], has_nan)], axis=0)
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
