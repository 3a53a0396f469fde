"""Permutation importance of the raw columns, through the whole stack."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import read
from stacklite.data.selection import locate, resolve
from stacklite.data.tables import Table, is_sparse, names_of, take_rows
from stacklite.errors import checked_count
from stacklite.metrics.answers import Answers
from stacklite.report.answers import (
    Sample,
    labelled,
    mean_and_std,
    read_held_out,
    stack_metric,
    weights_of,
)
from stacklite.serving.meta_answers import meta_answers
from stacklite.serving.predict import OutsideColumns, member_predictions, meta_matrix
from stacklite.types import ColumnLike, Metrics, Selector, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Member
from stacklite.values.predictions import MetaMatrix
from stacklite.values.specs import checked_seed

_CELLS_AT_ONCE = 100_000  # of one member's output; shuffles share a call while they stay in the cache


def permutation_importance(
    stack: StackArtifact,
    X: TableLike,
    y: ColumnLike,
    *,
    metric: Metrics | None = None,
    features: Selector | None = None,
    n_repeats: int = 5,
    max_rows: int | None = 10_000,
    seed: int = 0,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
) -> pd.DataFrame:
    """How much worse the stack scores when one column of X is shuffled.

    Only the members that read the column predict again, and only the rows whose value changed.

    Parameters
    ----------
    stack : StackArtifact
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Best rows that the stack was not fitted on.
    features : selector, optional
        The columns of X to shuffle, one at a time. By default all that the stack was fitted on.
    n_repeats : int
        Shuffles per column.
    max_rows : int or None
        Of more rows than this, a random sample is used.
    seed : int
    metric, sample_weight, outside
        As for `leaderboard`. The predictions of `Outside` members stay as they are.

    Returns
    -------
    DataFrame of shape (n_columns, 2)
        Indexed by column, most important first. `importance` is the mean loss of score, so positive means
        useful for any metric, and `std` is its standard deviation over the shuffles.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("bayes", GaussianNB(), [1, 3])]), X[::2], y[::2])
    >>> permutation_importance(stack, X[1::2], y[1::2]).index[0]
    'petal width (cm)'
    """
    table, encoded, weights = read_held_out(stack, X, y, sample_weight)
    n_repeats, generator = checked_count("n_repeats", n_repeats), np.random.default_rng(checked_seed(seed))
    columns, judge = _columns_to_shuffle(stack, table, features), stack_metric(metric, stack, encoded)
    rows = np.arange(len(encoded)) if weights is None else np.flatnonzero(weights)
    if max_rows is not None and len(rows) > checked_count("max_rows", max_rows):
        rows = np.sort(generator.choice(rows, max_rows, replace=False))
    if outside:  # these are matched to the whole of X
        matrix, table = meta_matrix(stack, table, outside).take(rows), take_rows(table, rows)
    else:
        matrix = meta_matrix(stack, table := take_rows(table, rows))
    sample = Sample(matrix, encoded[rows], weights_of(weights, rows))

    readers: dict[int, list[Member]] = defaultdict(list)
    for member in stack.members.values():
        for place in locate(member.inputs, table, member.title):
            readers[place].append(member)
    raw = set(locate(stack.passthrough, table, "passthrough")) if stack.passthrough else set()
    by_column = table.tocsc() if is_sparse(table) else table
    usual, losses = meta_answers(stack.meta, matrix), np.zeros((len(columns), n_repeats))
    # Every column gets the same shuffles, so that a result does not depend on which others were asked for.
    orders = np.array([generator.permutation(len(rows)) for _ in range(n_repeats)])
    step = max(1, _CELLS_AT_ONCE // max(block.values.size for block in matrix.predictions))
    baseline = judge(usual, sample.y, sample.weights)
    for number, place in enumerate(columns):
        if place not in readers and place not in raw:
            continue
        values = _values_at(by_column, place)
        for start in range(0, n_repeats, step):
            repeat, moved, donors = _changes(values, orders[start : start + step])
            if not moved.size:
                continue
            shuffled = _with_column(take_rows(table, moved), place, values.take(donors))
            anew = _predict_again(stack, readers[place], place in raw, shuffled, matrix.take(moved))
            for one in np.unique(repeat):
                own = np.flatnonzero(repeat == one)
                answers: Answers = {m: partial(_patched, usual, anew, m, moved[own], own) for m in usual}
                score = judge(answers, sample.y, sample.weights)
                losses[number, start + one] = judge.sign * (baseline - score)
    index = pd.Index(list(columns.values()), name="column")
    result = pd.DataFrame([mean_and_std(row) for row in losses + 0.0], index, ["importance", "std"])
    return labelled(result.sort_values("importance", ascending=False, kind="stable"), judge)


def _columns_to_shuffle(stack: StackArtifact, table: Table, features: Any) -> dict[int, Any]:
    """Map the position of each column to shuffle to the user's name for it."""
    names = names_of(table)
    if features is None and isinstance(table, pd.DataFrame) and stack.schema.container == "frame":
        known = set(stack.schema.names)
        return {place: name for place, name in enumerate(names) if name in known}
    places = resolve(features, table, "features")
    if isinstance(names, range) and len(names) == len(stack.schema):
        names = stack.schema.names
    return {place: names[place] for place in places}


def _values_at(table: Table, place: int) -> Any:
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, place]
    return table[:, [place]].toarray()[:, 0] if is_sparse(table) else table[:, place]


def _changes(values: Any, orders: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each value that a shuffle changes, return the shuffle, the row, and the row it comes from."""
    hashable = values.dtype != object or not pd.api.types.infer_dtype(values).startswith("mixed")
    codes = pd.factorize(values)[0] if hashable else np.arange(len(values))
    repeat, moved = np.nonzero(codes[orders] != codes)
    return repeat, moved, orders[repeat, moved]


def _with_column(table: Table, place: int, values: Any) -> Table:
    """Replace one column of the table, which must be a copy that we may change."""
    if is_sparse(table):
        from scipy import sparse  # here, so that dense tables need no scipy

        column = sparse.csr_matrix(values[:, None])
        return sparse.hstack([table[:, :place], column, table[:, place + 1 :]], format="csr")
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=True)
        table.isetitem(place, values.reset_index(drop=True))
    else:
        table[:, place] = values
    return table


def _predict_again(
    stack: StackArtifact, members: list[Member], raw: bool, table: Table, matrix: MetaMatrix
) -> Answers:
    anew = {member.name: member_predictions(member, table) for member in members}
    matrix = replace(matrix, predictions=tuple(anew.get(block.name, block) for block in matrix.predictions))
    if raw and stack.passthrough:
        matrix = MetaMatrix(matrix.predictions, read(stack.passthrough, table, "passthrough"))
    return meta_answers(stack.meta, matrix)


def _patched(usual: Answers, anew: Answers, method: str, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    output = usual[method]().copy()
    output[rows] = anew[method]()[among]
    return output
