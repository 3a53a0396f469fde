"""Builds a `Trees` form from a library's single trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stacklite.adapters.flow import Flow
from stacklite.forms import Form, Trees, chain
from stacklite.forms.base import starts_of
from stacklite.forms.builders import floats, select


@dataclass(frozen=True)
class Tree:
    """One tree with the fields of `Trees`, numbered from 0. `sets` maps a split to the values in its set."""

    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    leaves: np.ndarray
    sets: Mapping[int, np.ndarray] = field(default_factory=dict)


def from_nodes(
    is_leaf: np.ndarray,
    children: tuple[np.ndarray, np.ndarray],
    tests: tuple[np.ndarray, np.ndarray, np.ndarray],
    values: np.ndarray,
    sets: Mapping[int, np.ndarray],
) -> Tree:
    """Read a tree whose arrays cover splits and leaves alike. `tests` is feature, threshold, missing_left."""
    splits = np.flatnonzero(~is_leaf)
    reference = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    feature, threshold, missing_left = (array[splits] for array in tests)
    pairs = reference[np.column_stack([side[splits] for side in children])]
    return Tree(
        pairs, feature, threshold, missing_left, values[is_leaf], {reference[n]: s for n, s in sets.items()}
    )


def set_bits(bitset: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def ensemble(trees: Sequence[Tree], bias: Any, flow: Flow, kind: type[Trees] = Trees) -> Form:
    """Join trees into one form. Tree t adds its leaf to row `t % len(bias)` of `bias`."""
    n_splits = np.array([len(tree.feature) for tree in trees])
    first_split, first_leaf = starts_of(n_splits), starts_of(np.array([len(t.leaves) for t in trees]))
    children = np.concatenate([tree.children for tree in trees])
    owner = np.repeat(np.arange(len(trees)), n_splits)[:, None]
    children = np.where(children < 0, children - first_leaf[owner], children + first_split[owner])
    roots = np.where(n_splits > 0, first_split, ~first_leaf)
    leaves = floats(np.concatenate([tree.leaves for tree in trees]))
    if leaves.shape[1] > 1:
        leaves, (roots, children) = _share_pure_leaves(leaves, roots, children)
    sets = [
        (split + first, own) for t, first in zip(trees, first_split) for split, own in sorted(t.sets.items())
    ]
    feature = np.concatenate([tree.feature for tree in trees])
    narrow: Form = chain()
    if flow.container == "sparse":  # Only the columns that the trees test are made dense.
        used, feature = np.unique(feature, return_inverse=True)
        narrow = select(used)
    form = kind(
        roots=roots.astype(np.int32),
        children=children.astype(np.int32),
        feature=feature.astype(np.int32),
        threshold=floats(np.concatenate([tree.threshold for tree in trees])),
        missing_left=np.concatenate([tree.missing_left for tree in trees]).astype(bool),
        set_splits=np.array([split for split, _ in sets], np.int32),
        set_sizes=np.array([len(own) for _, own in sets], np.int32),
        set_members=np.concatenate([[], *(own for _, own in sets)]).astype(np.int32),
        leaves=leaves,
        bias=floats(np.reshape(bias, (-1, leaves.shape[1]))),
    )
    return chain(narrow, form)


def _share_pure_leaves(leaves: np.ndarray, *references: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Let all leaves that hold a single class share one row for it. Nearly all of a forest's leaves do."""
    top, width = leaves.argmax(axis=1), leaves.shape[1]
    pure = (leaves[np.arange(len(leaves)), top] == 1) & (np.count_nonzero(leaves, axis=1) == 1)
    if np.count_nonzero(pure) <= width:
        return leaves, list(references)
    row = np.where(pure, top, width - 1 + np.cumsum(~pure))
    renumbered = [np.where(old < 0, ~row[~np.minimum(old, -1)], old) for old in references]
    return np.vstack([np.eye(width), leaves[~pure]]), renumbered
