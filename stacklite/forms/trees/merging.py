"""Several tree ensembles as one, whose outputs are theirs side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.forms.trees.form import Trees

# Ensembles with fewer rounds are filled up with empty trees: at most so many, and a quarter of the real ones.
_FREE_PADDING = 64


def mergeable_groups(ensembles: Sequence[Trees]) -> list[list[int]]:
    """Group the positions of ensembles that are alike enough to be quicker as one."""
    alike: dict[Any, list[list[int]]] = defaultdict(list)
    for number in sorted(range(len(ensembles)), key=lambda number: -_rounds(ensembles[number])):
        trees = ensembles[number]
        groups = alike[type(trees), trees.leaves.shape[1], trees.one_row_kernel]
        own = [ensembles[n] for n in (*groups[-1], number)] if groups else []
        real = sum(len(each.roots) for each in own)
        if own and sum(len(each.bias) for each in own) * _rounds(own[0]) <= 1.25 * real + _FREE_PADDING:
            groups[-1].append(number)
        else:
            groups.append([number])
    return [group for groups in alike.values() for group in groups if len(group) > 1]


def merged(ensembles: Sequence[Trees], first_columns: Sequence[int]) -> Trees:
    """Join ensembles into one that adds the same leaves in the same order, each from its own columns."""
    splits = np.cumsum([0, *(len(trees.children) for trees in ensembles)]).tolist()
    leaves = np.cumsum([1, *(len(trees.leaves) for trees in ensembles)]).tolist()  # the first is all zeros
    rounds, roots, children = max(map(_rounds, ensembles)), [], []
    for trees, split, leaf in zip(ensembles, splits, leaves):
        own = np.full((rounds, len(trees.bias)), ~0, np.int32)
        own.ravel()[: len(trees.roots)] = np.where(trees.roots < 0, trees.roots - leaf, trees.roots + split)
        roots.append(own)
        children.append(np.where(trees.children < 0, trees.children - leaf, trees.children + split))
    joined = {
        name: np.concatenate([getattr(trees, name) for trees in ensembles])
        for name in ("threshold", "missing_left", "set_sizes", "set_members", "bias")
    }
    return replace(
        ensembles[0],
        roots=np.hstack(roots).ravel(),
        children=np.concatenate(children),
        feature=np.concatenate([trees.feature + first for trees, first in zip(ensembles, first_columns)]),
        set_splits=np.concatenate([trees.set_splits + split for trees, split in zip(ensembles, splits)]),
        leaves=np.concatenate([np.zeros_like(ensembles[0].bias[:1]), *(trees.leaves for trees in ensembles)]),
        **joined,
    )


def _rounds(trees: Trees) -> int:
    return len(trees.roots) // len(trees.bias)
