"""The tree kernel for one row and small trees: all splits are tested at once, and rule leaves out.

A tree's leaves are the bits of a word, from left to right. A split that sends the row right rules out the
leaves on its left, and the lowest bit that no split rules out is the row's leaf.
"""

import numpy as np

from stacklite.forms.base import starts_of
from stacklite.forms.trees.nodes import Nodes

MOST_LEAVES = 64


class Masks:
    """Keeps the splits in tables with a column for each tree, padded with splits that rule nothing out."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.comparisons = nodes, nodes.comparisons
        levels, n = list(nodes.levels()), len(nodes.children)
        children = np.where(nodes.children < 0, n, nodes.children)
        count = np.ones(n + 1, np.intp)  # The leaves below each split. The last entry stands for a leaf.
        for splits, _ in reversed(levels):
            count[splits] = count[children[splits]].sum(axis=1)
        # For each split, the number of its leftmost leaf, and its tree.
        first, owner = np.zeros(n + 1, np.intp), np.empty(n, np.intp)
        on_left = count[children[:, 0]]
        for splits, owners in levels:
            owner[splits] = owners
            first[children[splits, 0]] = first[splits]
            first[children[splits, 1]] = first[splits] + on_left[splits]
        first = first[:n]
        sizes = count[np.where(nodes.roots < 0, n, nodes.roots)]
        starts = starts_of(sizes)
        self.leaves = np.repeat(~nodes.roots, sizes)
        for side, number in enumerate([first, first + on_left]):
            is_leaf = nodes.children[:, side] < 0
            self.leaves[(starts[owner] + number)[is_leaf]] = ~nodes.children[is_leaf, side]
        self.before = starts - 1

        def table(values: np.ndarray) -> np.ndarray:
            out = np.zeros((sizes.max() - 1, len(sizes)), values.dtype)
            out[first + on_left - 1, owner] = values  # Exactly one split lies between two adjacent leaves.
            return out

        word = np.min_scalar_type(2 ** int(sizes.max()) - 1)
        self.one = np.ones((), word)
        self.ruled_out = table(((self.one << on_left.astype(word)) - self.one) << first.astype(word))
        self.feature, self.threshold = table(self.comparisons.feature), table(self.comparisons.threshold)
        self.missing_right = table(~nodes.missing_left)

    def apply(self, x: np.ndarray) -> np.ndarray:
        row, has_nan = self.comparisons.columns(x)
        values = row.take(self.feature, mode="wrap")
        right = values > self.threshold
        if has_nan:
            right |= np.isnan(values) & self.missing_right
        gone = np.bitwise_or.reduce(right * self.ruled_out)
        place = self.before + np.bitwise_count(gone ^ (gone + self.one))
        return self.nodes.add_leaves(self.nodes.addends[0].take(self.leaves[place], axis=0))
