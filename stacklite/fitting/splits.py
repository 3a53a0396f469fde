"""Making folds, and the inner splits that keep the outer ones' groups and time order."""

from itertools import pairwise
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from stacklite.adapters.clones import fill_seeds
from stacklite.data.selection import resolve
from stacklite.data.tables import Table, index_of, take_columns, take_rows, training_table
from stacklite.data.vectors import read_groups
from stacklite.errors import InputError, blaming
from stacklite.fitting.copies import find_copies
from stacklite.fitting.group_column import column_at
from stacklite.fitting.training_set import TrainingSet, decide_task, read_training_set
from stacklite.process import muted
from stacklite.types import CV, ColumnLike, TableLike, Task
from stacklite.values.folds import Folds, Split
from stacklite.values.specs import checked_cv, checked_seed


def make_folds(
    cv: CV,
    X: TableLike,
    y: ColumnLike,
    *,
    groups: ColumnLike | str | int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    task: Task | None = None,
) -> Folds:
    """Compute and check the folds that all models share.

    Parameters
    ----------
    cv : int, splitter, iterable of (train, test) or Folds
        An integer gives that many folds: stratified for classes, and grouped if `groups` is given. If it
        shuffles, the copies of a row stay in one fold.
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), optional
        Folds that split a group are an error, unless they are time-ordered. A name or position is a column of
        X that holds the groups; give it to `oof_predict` too, so that no model reads it.
    shuffle : bool
        Whether an integer `cv` shuffles. Without it the folds are exactly scikit-learn's.
    seed : int
        Seeds an integer `cv`, and our copy of a splitter that has no `random_state`.
    task : {"classification", "regression"}, optional
        Without it, the task is guessed from y as `starter_spec` does. If the members then turn out to
        be for the other task, `oof_predict` warns that `fit_stack` would have made other folds.

    Examples
    --------
    >>> folds = make_folds(3, np.zeros((6, 1)), list("aaabbb"), shuffle=False)
    >>> [test.tolist() for _, test in folds]
    [[0, 3], [1, 4], [2, 5]]
    """
    cv, data = checked_cv(cv), read_training_set(X, y, decide_task(task, None, None, y))
    n_rows, index = data.n_rows, index_of(data.X)
    features, values = data.X, cast(ColumnLike | None, groups)
    if isinstance(groups, str | Integral):
        place = resolve(groups, table := training_table(X), "groups")[0]
        values = column_at(table, place)
        # A row may have a copy in another group, so this column must not tell the two apart.
        features = take_columns(data.X, [p for p in range(table.shape[1]) if p != place] or [place])
    codes = read_groups(values, n_rows, index)
    if isinstance(cv, Folds):
        if cv.n_rows != n_rows:
            raise InputError(f"the folds were made for {cv.n_rows} rows, but X has {n_rows}")
        if codes is None:
            return cv
    copies = find_copies(features, data.y, codes)
    if (
        isinstance(cv, TimeSeriesSplit)
        and isinstance(index, pd.DatetimeIndex)
        and not index.is_monotonic_increasing
    ):
        raise InputError("TimeSeriesSplit goes by row order, but X's dates do not rise; sort X and y by them")
    if isinstance(cv, int):
        labels = data.y if data.target.n_classes else None
        guessed = data.target.task if task is None and not data.target.outputs else None
        splits = _k_folds(cv, n_rows, labels, codes, copies, shuffle, checked_seed(seed))
        return Folds(splits, n_rows, codes, guessed, copies)
    if isinstance(cv, Folds | tuple):
        return Folds(tuple(cv), n_rows, codes, getattr(cv, "guessed_task", None), copies)
    # A splitter of the user's own may read meaning into the groups, such as their dates.
    given = np.array(values) if np.ndim(values) == 1 else codes  # type: ignore[arg-type]
    return Folds(_ask_splitter(cv, data.X, data.y, given, seed), n_rows, codes, None, copies)


def inner_folds(cv: Any, data: TrainingSet, rows: np.ndarray, shuffle: bool, seed: int) -> Folds:
    """Make folds over some rows of a training set. They hold positions in the whole set."""
    rows = np.unique(rows)
    groups = None if data.groups is None else data.groups[rows]
    if isinstance(cv, int) and data.time_ordered:
        splits = _forward_splits(np.arange(1, cv + 1) / (cv + 1), len(rows), groups, data.gap)
    elif isinstance(cv, int):
        labels, copies = data.y[rows] if data.target.n_classes else None, data.copies
        splits = _k_folds(
            cv, len(rows), labels, groups, None if copies is None else copies[rows], shuffle, seed
        )
    elif hasattr(cv, "split"):
        splits = _ask_splitter(cv, take_rows(data.X, rows), data.y[rows], groups, seed)
    else:
        raise InputError("a nested stack's cv must be an integer or a splitter, since its rows are not fixed")
    splits = tuple((rows[train], rows[test]) for train, test in splits)
    folds = Folds(splits, data.n_rows, data.groups, copies=data.copies)
    if data.time_ordered and not folds.time_ordered:
        raise InputError("the outer folds are time-ordered, but its own cv is not; give it an integer cv")
    return folds


def inner_cut(data: TrainingSet, rows: np.ndarray, fraction: float, seed: int) -> Split:
    """One split of some rows that holds about `fraction` of them out."""
    rows, generator = np.sort(rows), np.random.default_rng(seed)
    groups = None if data.units is None else data.units[rows]
    if data.time_ordered:
        ((before, after),) = _forward_splits(np.array([1 - fraction]), len(rows), groups, data.gap)
        return rows[before], rows[after]
    # A repeated row is a unit like a group, so that it never stands on both sides.
    _, first, unit = np.unique(rows if groups is None else groups, return_index=True, return_inverse=True)
    strata = data.y[rows[first]] if data.target.n_classes else np.zeros(len(first), dtype=np.intp)
    strata = strata * (np.bincount(strata).max() > 1)  # classes of one unit each cannot be stratified
    order = np.lexsort((generator.random(len(first)), strata))
    sizes = np.bincount(strata)
    quota = np.minimum(np.ceil(sizes * fraction), sizes - 1)
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[strata[order]]
    held = np.isin(unit, order[rank < quota[strata[order]]])
    if not held.any():
        raise InputError(
            f"its training rows are too few {'rows' if data.groups is None else 'groups'} to cut again"
        )
    return rows[~held], rows[held]


def _ask_splitter(splitter: Any, X: Table, y: np.ndarray, groups: Any, seed: int) -> tuple[Split, ...]:
    fill_seeds(splitter, seed)
    # `oof_predict` says more about rare classes, and groups that a splitter ignores are still checked.
    known = ("The least populated class", "The groups parameter is ignored")
    with blaming(f"cv ({type(splitter).__name__})"), muted(*known):
        return tuple(splitter.split(X, y) if groups is None else splitter.split(X, y, groups))


def _k_folds(
    k: int,
    n_rows: int,
    labels: np.ndarray | None,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
    shuffle: bool,
    seed: int,
) -> tuple[Split, ...]:
    if (units := n_rows if groups is None else len(np.unique(groups))) < k:
        raise InputError(f"cannot make {k} folds from {units} {'rows' if groups is None else 'groups'}")
    if groups is None and labels is not None and np.bincount(labels).max() < k:
        raise InputError(
            f"every class of y has fewer than {k} rows; for numbers, check its dtype or set task="
        )
    fold = None
    if shuffle and copies is not None and len(np.unique(copies)) >= k:
        fold = (
            _deal_copies(k, labels, copies, seed) if groups is None else _deal_groups(k, labels, copies, seed)
        )
    elif shuffle and groups is not None:
        fold = _deal_groups(k, labels, groups, seed)
    if fold is not None:
        return tuple((np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(k))
    if groups is not None:
        splitter = GroupKFold(k) if labels is None else StratifiedGroupKFold(k)
    else:
        splitter = (KFold if labels is None else StratifiedKFold)(k, shuffle=shuffle)
    placeholder = np.zeros(n_rows)
    return _ask_splitter(splitter, placeholder, placeholder if labels is None else labels, groups, seed)


def _deal_copies(k: int, labels: np.ndarray | None, copies: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's fold. The distinct rows are split as usual, and their copies follow them."""
    _, first, original = np.unique(copies, return_index=True, return_inverse=True)
    strata = labels[first] if labels is not None and np.bincount(labels[first]).max() >= k else None
    fold = np.empty(len(first), dtype=np.intp)
    for number, (_, test) in enumerate(_k_folds(k, len(first), strata, None, None, True, seed)):
        fold[test] = number
    return fold[original]


def _deal_groups(k: int, labels: np.ndarray | None, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's fold. Roughly largest first, each group joins the fold that has least of its classes.

    scikit-learn's shuffling group splitters ignore sizes, or are slow and can leave a fold empty.
    """
    group = np.unique(groups, return_inverse=True)[1]
    share = np.zeros((group.max() + 1, 1 if labels is None else labels.max() + 2))
    share[:, -1] = np.bincount(group)
    if labels is not None:
        np.add.at(share, (group, labels), 1)
    share /= share.sum(axis=0).clip(min=1)
    load, fold = np.zeros((k, share.shape[1])), np.empty(len(share), dtype=np.intp)
    for number in np.argsort(-share.max(axis=1) * np.random.default_rng(seed).uniform(0.5, 1.5, len(share))):
        fold[number] = lightest = load.dot(share[number]).argmin()
        load[lightest] += share[number]
    return fold[group]


def _forward_splits(
    starts: np.ndarray, n_rows: int, groups: np.ndarray | None, gap: int
) -> tuple[Split, ...]:
    """Make folds that train on all earlier rows.

    Their held-out rows begin near the fractions in `starts`, and between two groups where that is possible.
    """
    borders = np.arange(1 + gap, n_rows)
    if groups is not None:
        last_row = np.zeros(groups.max() + 1, dtype=np.intp)
        np.maximum.at(last_row, groups, np.arange(n_rows))
        clean = borders[np.maximum.accumulate(last_row[groups])[borders - 1] < borders]
        borders = clean if len(clean) else borders
    if not len(borders):
        raise InputError("its training rows are too few to split again in time order")
    cuts = [*np.unique([borders[np.abs(borders - start * n_rows).argmin()] for start in starts]), n_rows]
    return tuple((np.arange(start - gap), np.arange(start, stop)) for start, stop in pairwise(cuts))
