"""The members and the stack, best first: out of fold, and on held-out rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.vectors import read_weights
from stacklite.errors import InputError
from stacklite.metrics.answers import Answers
from stacklite.metrics.names import by_label
from stacklite.metrics.objectives import metrics_for
from stacklite.metrics.scoring import Metric, read_metric
from stacklite.report.answers import (
    OR_HELD_OUT,
    Sample,
    default_metric,
    encode_as,
    fold_scores,
    has_training_sample,
    held_out_sample,
    labelled,
    mean_and_std,
    member_answers,
    out_of_fold,
    own_metrics,
    stack_label,
    training_sample,
    usable_splits,
)
from stacklite.report.weights import weights_on
from stacklite.serving.meta_answers import meta_answers, meta_with_metrics
from stacklite.serving.predict import OutsideColumns
from stacklite.steps import blend_predict, build_meta_matrix
from stacklite.types import ColumnLike, MetricLike, Metrics, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Member, Meta


def leaderboard(
    stack: StackArtifact | Mapping[str, Member],
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    metric: Metrics | None = None,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score the members and the stack out of fold, and on held-out rows if they are given.

    For the stack's row the meta model is fitted again on each fold's training rows, so that it is never
    scored on rows that it saw. No member is refitted. All rows of the table use the same folds.

    Parameters
    ----------
    stack : StackArtifact, or members
        For the members that `oof_predict` returns, the table has no row for a stack and no weights.
    X : table of shape (n_rows, n_columns), optional
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Rows that the stack was not fitted on.
    metric : str, scorer or function, or a list or dict of them, optional
        A scorer's name, with or without "neg_"; a scorer; or a function of `(y_true, y_pred)`. By default
        the stack's own metric, or the loss that its members share. Failing those it is RMSE for regression,
        and for classes log loss, or accuracy if some model gives no probabilities. Of several, the first
        ranks.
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
        With several metrics, each also has a column under its name, and one with "test_" in front.
        A score is NaN for a model that lacks what the metric needs, or whose predictions it refuses.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("bayes", GaussianNB()), sl.ModelSpec("guess", DummyClassifier())])
    >>> board = leaderboard(sl.fit_stack(spec, *load_iris(return_X_y=True)), metric="accuracy")
    >>> board.loc["guess", ["score", "weight"]].round(2).to_dict()
    {'score': 0.33, 'weight': 0.0}
    """
    if isinstance(stack, Mapping):
        if outside is not None:
            raise InputError("outside needs a fitted stack; without one, leave out the Outside members")
        return _of_members(stack, X, y, metric, sample_weight)
    held_out, trained = held_out_sample(stack, X, y, sample_weight, outside), has_training_sample(stack)
    sample = held_out if held_out and not trained else training_sample(stack, OR_HELD_OUT)
    meta = meta_with_metrics(stack, metric)
    judges = read_judges(by_label(metric) or own_metrics(meta), stack.members.values(), meta, sample.y)
    tests, own = out_of_fold(meta, sample, n_jobs) if trained else ([], [])
    tested = None
    if held_out:
        matrix = held_out.matrix
        tested = held_out, [*map(member_answers, matrix.predictions), meta_answers(meta, matrix)]
    extras = {"weight": [*weights_on(stack, sample), np.nan], "fit_seconds": fit_seconds(stack)}
    return ranking(stack.members, judges, [*_by_fold(sample, tests), own], tests, sample, extras, tested)


def _of_members(
    members: Mapping[str, Member], X: Any, y: Any, metric: Metrics | None, sample_weight: Any
) -> pd.DataFrame:
    matrix, listed = build_meta_matrix(members), list(members.values())
    if (first := matrix.predictions[0]).y is None or first.folds is None:
        raise InputError("a leaderboard needs a fitted stack, or the members that oof_predict returns")
    sample, tested = Sample(matrix, first.y, first.sample_weight), None
    judges = read_judges(metrics_for(metric, matrix, sample.y), listed, None, sample.y)
    if X is not None or y is not None or sample_weight is not None:
        if X is None or y is None:
            raise InputError("held-out rows need both X and y; sample_weight belongs to those rows")
        new = build_meta_matrix(blend_predict(members, X))
        encoded = encode_as(first.target, y, len(new), new.index)
        weights = read_weights(sample_weight, len(new), new.index)
        tested = Sample(new, encoded, weights), [*map(member_answers, new.predictions)]
    tests = [test for _, test in usable_splits(sample, trains=False)]
    extras = {"fit_seconds": [member.fit_seconds or np.nan for member in listed]}
    return ranking(
        [member.name for member in listed], judges, _by_fold(sample, tests), tests, sample, extras, tested
    )


def _by_fold(sample: Sample, tests: Sequence[np.ndarray]) -> list[list[Answers]]:
    return [[member_answers(block, rows) for rows in tests] for block in sample.matrix.predictions]


def read_judges(
    metrics: Mapping[str, MetricLike], members: Collection[Member], meta: Meta | None, y: np.ndarray
) -> list[Metric]:
    """Read the metrics for a table of these models, or choose one that suits them all."""
    target = next(iter(members)).target
    probabilities = all(m.kind == "probability" for m in members) and (
        not meta or "predict_proba" in meta.methods
    )
    chosen = metrics or default_metric(target, probabilities)
    return [replace(read_metric(own, target, y), name=label).forgiving() for label, own in chosen.items()]


def ranking(
    members: Iterable[str],
    judges: Sequence[Metric],
    answers: Sequence[Sequence[Answers]],
    tests: Sequence[np.ndarray],
    data: Any,
    extras: Mapping[str, Any],
    tested: tuple[Sample, Sequence[Answers]] | None = None,
) -> pd.DataFrame:
    """Make the table from each model's answers by fold, and for held-out rows. A stack's come last."""
    names, main = list(members), judges[0]
    own = {"stack": stack_label(names)} if len(answers) > len(names) else {}
    board = pd.DataFrame(index=pd.Index([*names, *own.values()], name="model"))
    by_metric: dict[str, Any] = {}
    for judge in judges:
        scores = [fold_scores(judge, folds, tests, data) if folds else np.empty(0) for folds in answers]
        by_metric[judge.name], deviations = zip(*map(mean_and_std, scores))
        if tested:
            by_metric[f"test_{judge.name}"] = [
                judge(said, tested[0].y, tested[0].weights) for said in tested[1]
            ]
        if judge is main:
            board = board.assign(score=by_metric[main.name], std=deviations)
            board = board.assign(test_score=by_metric[f"test_{main.name}"]) if tested else board
    for name, column in {**(by_metric if len(judges) > 1 else {}), **extras}.items():
        board.insert(board.shape[1], name + "_" * (name in board), column)
    by = "test_score" if tested and np.isnan(board["score"].iloc[-1]) else "score"
    board = board.sort_values(by, ascending=not main.greater_is_better, kind="stable")
    positives = [judge.positive for judge in judges if judge.positive is not None]
    return labelled(board, main, **own, **({"positive_class": positives[0]} if positives else {}))


def fit_seconds(stack: StackArtifact) -> np.ndarray:
    """Return each member's fitting time and then the total. A member fitted elsewhere has NaN."""
    seconds = [member.fit_seconds for member in stack.members.values()]
    return np.array([own or np.nan for own in (*seconds, sum(seconds) + stack.meta.fit_seconds)])
