"""Nested cross-validation of a whole spec."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit

from stacklite.data.tables import take_rows, training_table
from stacklite.errors import InputError, listing
from stacklite.fitting.group_column import take_groups
from stacklite.fitting.splits import make_folds
from stacklite.fitting.training_set import decide_task, read_training_set
from stacklite.metrics.names import by_label
from stacklite.metrics.scoring import read_metric
from stacklite.report.answers import Sample, member_answers, own_metrics, weights_of
from stacklite.report.leaderboard import fit_seconds, ranking, read_judges
from stacklite.report.weights import weights_on
from stacklite.serving.meta_answers import meta_answers
from stacklite.serving.predict import meta_matrix
from stacklite.steps import oof_predict
from stacklite.types import CV, ColumnLike, Metrics, TableLike, Task
from stacklite.values.folds import Folds
from stacklite.values.specs import ModelSpec, Outside, StackSpec, checked_cv, checked_spec


def cross_validate_stack(
    spec: StackSpec,
    X: TableLike,
    y: ColumnLike,
    *,
    cv: CV | None = None,
    metric: Metrics | None = None,
    groups: ColumnLike | str | int | None = None,
    sample_weight: ColumnLike | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Fit the whole stack on each outer fold, and score it and its members on the rows held out.

    Unlike the leaderboard's, these scores are free of optimism. They cost one whole stack per fold.

    Parameters
    ----------
    spec : StackSpec
        Its `cv` makes the inner folds. If it lists fixed rows, the inner folds are five new ones.
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    cv : int, splitter, iterable of (train, test) or Folds, optional
        The outer folds; by default the spec's. An integer keeps time order if the spec's folds do.
    metric : str, scorer or function, or several, optional
        As for `leaderboard`. It only judges; the stacks are fitted for the spec's.
    groups, sample_weight, n_jobs, progress
        As for `fit_stack`. The weights count in the scores too.

    Returns
    -------
    DataFrame of shape (n_members + 1, 4)
        As from `leaderboard`; `weight` and `fit_seconds` are means over the outer folds.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("sepals", GaussianNB(), [0, 1]), sl.ModelSpec("all", GaussianNB())])
    >>> cross_validate_stack(spec, *load_iris(return_X_y=True), cv=3).index[-1]
    'sepals'
    """
    spec = checked_spec(spec)
    if given := [model.name for model in spec.models if isinstance(model.estimator, Outside)]:
        raise InputError(
            f"model {listing(given)} was fitted elsewhere, so it cannot be fitted on other folds"
        )
    table, task = training_table(X), decide_task(spec.task, spec.meta, spec.models, y)
    spec, groups = take_groups(spec, table, groups)
    folds = _outer_folds(spec, cv, table, y, groups, task)
    data = read_training_set(table, y, task, sample_weight)
    for own in by_label(metric).values():  # to fail before the long work
        read_metric(own, data.target, data.y)

    inner = replace(spec, cv=5) if isinstance(spec.cv, Folds | tuple | PredefinedSplit) else spec
    shared: dict[str, Any] = {"sample_weight": sample_weight, "n_jobs": n_jobs, "progress": progress}
    model = ModelSpec("stack", inner, serve="blend", unseen=all(model.unseen for model in spec.models))
    stacks = oof_predict([model], table, y, folds, task=task, seed=spec.seed, **shared)["stack"].estimators

    scored = [
        (stack, test)
        for stack, (_, test) in zip(stacks, folds)
        if data.weights is None or data.weights[test].any()
    ]
    first = stacks[0]
    judges = read_judges(
        by_label(metric) or own_metrics(first.meta), first.members.values(), first.meta, data.y
    )
    answers, weights = [], []
    for stack, test in scored:
        matrix = meta_matrix(stack, take_rows(table, test), None)
        answers.append([*map(member_answers, matrix.predictions), meta_answers(stack.meta, matrix)])
        weights.append(weights_on(stack, Sample(matrix, data.y[test], weights_of(data.weights, test))))
    tests = [test for _, test in scored]
    seconds = np.mean([fit_seconds(stack) for stack in stacks], axis=0)
    extras = {"weight": [*np.mean(weights, axis=0), np.nan], "fit_seconds": seconds}
    return ranking(first.members, judges, list(zip(*answers)), tests, data, extras)


def _outer_folds(spec: StackSpec, cv: Any, X: Any, y: Any, groups: Any, task: Task) -> Folds:
    def folds(cv: Any) -> Folds:
        return make_folds(cv, X, y, groups=groups, shuffle=spec.shuffle, seed=spec.seed, task=task)

    cv = spec.cv if cv is None else checked_cv(cv)
    if isinstance(cv, int) and not isinstance(spec.cv, int) and (own := folds(spec.cv)).time_ordered:
        return folds(TimeSeriesSplit(cv, gap=own.gap))
    return folds(cv)
