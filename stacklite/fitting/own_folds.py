"""Folds for the estimators inside a model that cross-validate by themselves, such as a search.

If their `cv` is an integer or None, they would split groups, train on the future, or be scored on copies of
their training rows. So we supply the folds.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from stacklite.adapters.contract import OwnFolds
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import changeable
from stacklite.errors import InputError
from stacklite.fitting.splits import inner_folds
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.folds import Split

# Fewer copies hardly move a score, so an estimator keeps the folds that it would make alone.
_HARMFUL_SHARE = 0.05


class _Supplied:
    """A splitter for rows that are known beforehand. It tells sets of rows apart by their number.

    Rows that we cannot know, such as a sampler's, are split as the integer would have split them.
    """

    def __init__(self, n_splits: int, stratified: bool) -> None:
        self.plain, self.stratified = n_splits, stratified
        self.by_size: dict[int, list[Split]] = {}

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        known = self.by_size.get(X.shape[0] if hasattr(X, "shape") else len(X))
        return iter(known or check_cv(self.plain, y, classifier=self.stratified).split(X, y))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.plain if X is None else len(list(self.split(X, y)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Supplied":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self.plain,)  # a search's fitted copies keep the splitter, and a file must not


@contextmanager
def folds_supplied(estimator: Any, data: TrainingSet, rows: np.ndarray | None, seed: int) -> Iterator[None]:
    """For a fit on these rows, give every such estimator folds that keep groups, time order and copies."""
    would_leak = data.groups is not None or data.time_ordered or _has_scattered_copies(data)
    pieces = _splitting(estimator) if would_leak else []
    given = [piece.cv for piece, _ in pieces]
    seen: dict[int, list[np.ndarray]] = {}  # the sets of rows that a piece inside another may be fitted on
    for piece, own in pieces:
        splitter = piece.cv = _Supplied(own.n_splits, data.target.n_classes > 0)
        inside = _splitting(piece, skip=1)
        sets = seen.get(id(piece), [np.arange(data.n_rows) if rows is None else rows])
        trained = {len(own_rows): own_rows for own_rows in sets}
        for own_rows in sets:
            splits = splitter.by_size[len(own_rows)] = []
            for train, test in _splits(own, data, own_rows, seed):
                # An estimator inside gets the training rows, and must be able to tell which set it has.
                while inside and len(train) in trained and len(train) > 1:
                    train = train[1:]
                trained[len(train)] = own_rows[train]
                splits.append((train, test))
        seen |= {id(inner): list(trained.values()) for inner, _ in inside}
    yield
    for (piece, _), cv in zip(pieces, given):
        piece.cv.by_size.clear()
        piece.cv = cv


def _has_scattered_copies(data: TrainingSet) -> bool:
    """Whether the stack's folds keep many copies together that unshuffled folds would set apart."""
    if data.copies is None or not data.keeps_copies:
        return False
    runs = np.count_nonzero(np.diff(data.copies)) + 1
    return bool(runs - len(pd.unique(data.copies)) >= _HARMFUL_SHARE * data.n_rows)


def _splitting(estimator: Any, skip: int = 0) -> list[tuple[Any, OwnFolds]]:
    """The pieces that make their own folds, outermost first."""
    return [(p, own) for p in changeable(estimator)[skip:] if (own := adapter_of(p).own_folds(p))]


def _splits(own: OwnFolds, data: TrainingSet, rows: np.ndarray, seed: int) -> list[Split]:
    """Split these rows, as positions among them. The list is empty if no model could fit such splits."""
    blocks, splits = own.partition and data.time_ordered, []
    n_splits = own.n_splits - blocks
    if data.groups is not None and not data.time_ordered:
        n_splits = min(n_splits, max(2, len(np.unique(data.groups[rows]))))
    with suppress(InputError):  # a single group
        folds = inner_folds(n_splits, data, rows, True, seed)
        splits = [(np.isin(rows, train), np.isin(rows, test)) for train, test in folds]
    if blocks and splits:
        tests = [test for _, test in splits]
        splits = [(~test, test) for test in [~np.any(tests, axis=0), *tests]]
    if data.target.n_classes and splits:
        y = data.y[rows]
        counts = np.array([[len(np.unique(y[side])) for side in split] for split in splits])
        complete, fits = (counts == len(np.unique(y))).all(axis=1), counts[:, 0] > 1
        # A fold that lacks a class makes many scores NaN, and a search then takes its first candidate.
        usable = (
            np.full(len(splits), fits.all()) if own.partition else complete if complete.sum() > 1 else fits
        )
        splits = [split for split, use in zip(splits, usable) if use]
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in splits]
