"""The members and the stack, best first: out of fold, on held-out rows, or by nested cross-validation."""

from collections.abc import Iterable, Sequence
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
from stacklite.report.answers import (
    OR_HELD_OUT,
    Sample,
    fold_scores,
    has_training_sample,
    held_out_sample,
    labelled,
    mean_and_std,
    member_answers,
    meta_answers,
    out_of_fold,
    stack_label,
    stack_metric,
    training_sample,
    weights_of,
)
from stacklite.report.scoring import Metric, read_metric
from stacklite.report.weights import weights_on
from stacklite.serving.predict import OutsideColumns, meta_matrix
from stacklite.steps import oof_predict
from stacklite.types import CV, ColumnLike, MetricLike, TableLike, Task
from stacklite.values.artifact import StackArtifact
from stacklite.values.folds import Folds
from stacklite.values.specs import ModelSpec, Outside, StackSpec, checked_cv, checked_spec


def leaderboard(
    stack: StackArtifact,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    metric: MetricLike | None = None,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score the members and the stack out of fold, and on held-out rows if they are given.

    For the stack's row the meta model is fitted again on each fold's training rows, so that it is never
    scored on rows that it saw. No member is refitted. All rows of the table use the same folds.

    Parameters
    ----------
    stack : StackArtifact
    X : table of shape (n_rows, n_columns), optional
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Rows that the stack was not fitted on.
    metric : str, scorer or function, optional
        A scorer's name, with or without "neg_"; a scorer; or a function of `(y_true, y_pred)`. By default
        RMSE for regression; for classes log loss, or accuracy if some model gives no probabilities.
    sample_weight : array-like of shape (n_rows,), optional
        Of the held-out rows. The out-of-fold scores use the weights that the stack was fitted with.
    outside : mapping of model name to predictions, optional
        As for `predict`.
    n_jobs : int, optional
        As for `fit_stack`.

    Returns
    -------
    DataFrame of shape (n_members + 1, 4 or 5)
        Best first, indexed by model; the stack's row is "stack". `score` and `std` are the mean and the
        standard deviation over folds; then come `test_score` (with X and y), `weight` and `fit_seconds`.
        A score is NaN for a model that lacks what the metric needs, or whose predictions it refuses.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("bayes", GaussianNB()), sl.ModelSpec("guess", DummyClassifier())])
    >>> board = leaderboard(sl.fit_stack(spec, *load_iris(return_X_y=True)), metric="accuracy")
    >>> board.loc["guess", ["score", "std", "weight"]].round(2).to_dict()
    {'score': 0.33, 'std': 0.0, 'weight': 0.0}
    """
    held_out = held_out_sample(stack, X, y, sample_weight, outside)
    trained = has_training_sample(stack)
    sample = held_out if held_out and not trained else training_sample(stack, OR_HELD_OUT)
    judge = stack_metric(metric, stack, sample.y, members=True)
    scores = _over_folds(stack, judge, n_jobs) if trained else [np.empty(0)] * (len(stack.members) + 1)
    tested = None if held_out is None else _on_held_out(stack, judge, held_out)
    return _ranking(stack.members, judge, scores, weights_on(stack, sample), _fit_seconds(stack), tested)


def _ranking(
    members: Iterable[str],
    metric: Metric,
    scores: Sequence[np.ndarray],
    weights: np.ndarray,
    seconds: np.ndarray,
    tested: Sequence[float] | None = None,
) -> pd.DataFrame:
    """Make the table. `scores`, `seconds` and `tested` have an entry for each member, then the stack's."""
    names = list(members)
    index = pd.Index([*names, own := stack_label(names)], name="model")
    board = pd.DataFrame([mean_and_std(row) for row in scores], index, ["score", "std"])
    if tested is not None:
        board["test_score"] = tested
    board["weight"], board["fit_seconds"] = [*weights, np.nan], seconds
    by = "test_score" if tested is not None and np.isnan(board["score"].iloc[-1]) else "score"
    board = board.sort_values(by, ascending=not metric.greater_is_better, kind="stable")
    return labelled(board, metric, stack=own)


def _fit_seconds(stack: StackArtifact) -> np.ndarray:
    """Return each member's fitting time and then the total. A member fitted elsewhere has NaN."""
    seconds = [member.fit_seconds for member in stack.members.values()]
    return np.array([own or np.nan for own in (*seconds, sum(seconds) + stack.meta.fit_seconds)])


def _over_folds(stack: StackArtifact, metric: Metric, n_jobs: int | None) -> list[np.ndarray]:
    sample, (tests, own) = training_sample(stack), out_of_fold(stack, n_jobs)
    members = ([member_answers(block, rows) for rows in tests] for block in sample.matrix.predictions)
    return [
        fold_scores(metric, answers, tests, sample) if answers else np.empty(0) for answers in (*members, own)
    ]


def _on_held_out(stack: StackArtifact, metric: Metric, sample: Sample) -> list[float]:
    scores = [metric(member_answers(block), sample.y, sample.weights) for block in sample.matrix.predictions]
    return [*scores, metric(meta_answers(stack.meta, sample.matrix), sample.y, sample.weights)]


def cross_validate_stack(
    spec: StackSpec,
    X: TableLike,
    y: ColumnLike,
    *,
    cv: CV | None = None,
    metric: MetricLike | None = None,
    groups: ColumnLike | None = None,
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
    metric : str, scorer or function, optional
        As for `leaderboard`.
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
    judge = None if metric is None else read_metric(metric, data.target, data.y).forgiving()

    inner = replace(spec, cv=5) if isinstance(spec.cv, Folds | tuple | PredefinedSplit) else spec
    shared: dict[str, Any] = {"sample_weight": sample_weight, "n_jobs": n_jobs, "progress": progress}
    model = ModelSpec("stack", inner, serve="blend", unseen=all(model.unseen for model in spec.models))
    stacks = oof_predict([model], table, y, folds, task=task, seed=spec.seed, **shared)["stack"].estimators

    scored = [
        (stack, test)
        for stack, (_, test) in zip(stacks, folds)
        if data.weights is None or data.weights[test].any()
    ]
    judge = judge or stack_metric(None, stacks[0], data.y, members=True)
    answers, weights = [], []
    for stack, test in scored:
        matrix = meta_matrix(stack, take_rows(table, test), None)
        answers.append([*map(member_answers, matrix.predictions), meta_answers(stack.meta, matrix)])
        weights.append(weights_on(stack, Sample(matrix, data.y[test], weights_of(data.weights, test))))
    tests = [test for _, test in scored]
    scores = [fold_scores(judge, own, tests, data) for own in zip(*answers)]
    seconds = np.mean([_fit_seconds(stack) for stack in stacks], axis=0)
    return _ranking(stacks[0].members, judge, scores, np.mean(weights, axis=0), seconds)


def _outer_folds(spec: StackSpec, cv: Any, X: Any, y: Any, groups: Any, task: Task) -> Folds:
    def folds(cv: Any) -> Folds:
        return make_folds(cv, X, y, groups=groups, shuffle=spec.shuffle, seed=spec.seed, task=task)

    cv = spec.cv if cv is None else checked_cv(cv)
    if isinstance(cv, int) and not isinstance(spec.cv, int) and (own := folds(spec.cv)).time_ordered:
        return folds(TimeSeriesSplit(cv, gap=own.gap))
    return folds(cv)
