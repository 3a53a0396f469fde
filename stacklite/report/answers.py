"""What the reports judge: the rows, each model's answers for them, and those answers' scores by fold."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stacklite.data.labels import Target, read_target
from stacklite.data.levels import level_positions
from stacklite.data.tables import Table, index_of
from stacklite.data.vectors import read_rows, read_weights
from stacklite.errors import InputError, blaming, listing, quote, warn
from stacklite.metrics.answers import Answers, answers_from
from stacklite.metrics.names import by_label
from stacklite.metrics.scoring import Metric, read_metric
from stacklite.serving.engine import engine_for
from stacklite.serving.meta_answers import meta_with_metrics
from stacklite.serving.predict import OutsideColumns, checked_stack, meta_matrix
from stacklite.types import ColumnLike, MetricLike, Metrics, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Meta
from stacklite.values.folds import Split
from stacklite.values.predictions import MetaMatrix, Predictions

if TYPE_CHECKING:
    from stacklite.fitting.training_set import TrainingSet

OR_HELD_OUT = "; pass held-out X and y"
_MEANS_OVER_ROWS = ("log_loss", "brier_score_loss", "accuracy_score")


@dataclass(frozen=True, eq=False)
class Sample:
    """A meta matrix with its rows' encoded targets and weights."""

    matrix: MetaMatrix
    y: np.ndarray
    weights: np.ndarray | None

    @property
    def target(self) -> Target:
        return self.matrix.predictions[0].target


def has_training_sample(stack: StackArtifact) -> bool:
    return checked_stack(stack).folds is not None and stack.meta.y is not None


def training_sample(stack: StackArtifact, remedy: str = "") -> Sample:
    """Return the out-of-fold predictions of all training rows. Rows that were never held out are NaN."""
    if checked_stack(stack).folds is None or stack.meta.matrix is None or stack.meta.y is None:
        raise InputError(
            f"this stack has no out-of-fold results, which a file keeps only with save(..., oof=True){remedy}"
        )
    return Sample(stack.meta.matrix, stack.meta.y, stack.meta.sample_weight)


def held_out_sample(
    stack: StackArtifact, X: Any, y: Any, sample_weight: Any, outside: OutsideColumns
) -> Sample | None:
    """Return the serving members' predictions of the given rows, or None if no rows are given."""
    if X is None and y is None and sample_weight is None and outside is None:
        return None
    table, encoded, weights = read_held_out(stack, X, y, sample_weight)
    return Sample(meta_matrix(stack, table, outside), encoded, weights)


def read_held_out(
    stack: StackArtifact, X: TableLike | None, y: ColumnLike | None, sample_weight: ColumnLike | None
) -> tuple[Table, np.ndarray, np.ndarray | None]:
    """Read X as a table, y in the stack's own encoding, and the weights."""
    if X is None or y is None:
        raise InputError("held-out rows need both X and y; sample_weight and outside belong to those rows")
    if not (table := engine_for(checked_stack(stack), None).checked(X)).shape[0]:
        raise InputError("X has no rows")
    n_rows, index = table.shape[0], index_of(table)
    return table, encode_as(stack.target, y, n_rows, index), read_weights(sample_weight, n_rows, index)


def encode_as(target: Target, y: Any, n_rows: int, index: pd.Index | None) -> np.ndarray:
    values = read_rows("y", y, n_rows, index)
    given, wanted = 1 if values.ndim == 1 else values.shape[1], len(target.outputs or "y")
    if given != wanted:
        raise InputError(f"y has {given} columns, but the stack predicts {wanted}")
    if target.classes is not None and target.n_classes:
        with blaming("y must hold one label per row"):
            codes, labels = pd.factorize(values)
        places = np.array(level_positions(labels.tolist(), target.classes.tolist()))
        if (places < 0).any():
            raise InputError(
                f"y has the labels {listing(labels[places < 0].tolist())}, which the stack never saw; "
                f"its classes are {listing(target.classes.tolist())}"
            )
        return places[codes]
    found, encoded = read_target(values, target.task, n_rows, None)
    theirs, ours = found.outputs or (), target.outputs or ()
    if tuple(range(wanted)) in (theirs, ours) or not ours:  # without names on both sides, by position
        return encoded
    if set(theirs) != set(ours):
        raise InputError(f"y has the columns {listing(theirs)}, but the stack predicts {listing(ours)}")
    return encoded[:, [theirs.index(name) for name in ours]]


def member_answers(block: Predictions, rows: np.ndarray | slice = slice(None)) -> Answers:
    return answers_from(block.values[rows], block.kind, block.target)


def usable_splits(sample: Sample, trains: bool) -> list[Split]:
    """Cut the folds to the rows that every member predicted. With `trains`, a fold needs rows to fit on."""
    covered = sample.matrix.covered
    counts = covered if sample.weights is None else covered & (sample.weights > 0)
    return [
        (np.sort(train[covered[train]]), test[covered[test]])
        for train, test in sample.matrix.predictions[0].folds or ()
        if counts[test].any() and (counts[train].any() or not trains)
    ]


def out_of_fold(meta: Meta, sample: Sample, n_jobs: int | None) -> tuple[list[np.ndarray], list[Answers]]:
    """Return each fold's held-out rows, and the stack's answers for them if it can be cross-validated."""
    from stacklite.fitting.refit import cross_answers, refit_obstacle  # only this needs scikit-learn

    splits, obstacle = usable_splits(sample, trains=True), refit_obstacle(meta)
    if splits and not obstacle:
        return [test for _, test in splits], cross_answers(meta, sample.matrix, splits, meta.title, n_jobs)
    if splits:
        warn(f"the stack has no row of its own, as the meta model cannot be fitted again: {obstacle}")
    return [test for _, test in usable_splits(sample, trains=False)], []


def joined(answers: Sequence[Answers]) -> Answers:
    """Put several folds' answers one below the other."""

    def answer(method: str) -> np.ndarray:
        return np.concatenate([own[method]() for own in answers])

    return {method: partial(answer, method) for method in answers[0]}


def stack_metric(metric: Metrics | None, stack: StackArtifact, y: np.ndarray) -> Metric:
    """Read the one metric to judge a stack by: the first that is given, or else the stack's own."""
    chosen = by_label(metric) or own_metrics(meta_with_metrics(stack, None))
    label, first = next(
        iter((chosen or default_metric(stack.target, "predict_proba" in stack.meta.methods)).items())
    )
    return replace(read_metric(first, stack.target, y, stack.meta.methods), name=label)


def own_metrics(meta: Meta) -> dict[str, MetricLike]:
    """Return those of a stack's metrics that can be computed."""
    if lost := [label for label, metric in meta.metrics.items() if metric is None]:
        warn(f"a file keeps only the name of the metric {listing(lost)}; pass the function as metric=")
    return {label: metric for label, metric in meta.metrics.items() if metric is not None}


def default_metric(target: Target, probabilities: bool) -> dict[str, MetricLike]:
    name = (
        "root_mean_squared_error" if target.classes is None else "log_loss" if probabilities else "accuracy"
    )
    return {name: name}


def fold_scores(
    metric: Metric, answers: Sequence[Answers], tests: Sequence[np.ndarray], data: "Sample | TrainingSet"
) -> np.ndarray:
    """Score each fold's answers, or all folds together if one has a single row or lacks a needed class."""
    target, y, weights = data.target, data.y, data.weights
    thin = min(map(len, tests)) < 2
    if target.classes is not None and not (metric.call and metric.call.function in _MEANS_OVER_ROWS):
        columns = y.reshape(len(y), -1).T
        thin |= any(len(np.unique(own[rows])) < len(target.classes) for own in columns for rows in tests)
    if thin:
        answers, tests = [joined(answers)], [np.concatenate(tests)]
    return np.array([metric(own, y[rows], weights_of(weights, rows)) for own, rows in zip(answers, tests)])


def weights_of(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def mean_and_std(scores: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation, or NaN where there are too few scores."""
    return scores.mean() if len(scores) else np.nan, scores.std() if len(scores) > 1 else np.nan


def labelled(table: pd.DataFrame, metric: Metric, **more: Any) -> pd.DataFrame:
    """Name the metric and its positive class in the table's corner and in its `attrs`."""
    positive = {} if metric.positive is None else {"positive_class": metric.positive}
    table = table.rename_axis(columns=metric.name + f" of {quote(metric.positive)}" * bool(positive))
    table.attrs = {"metric": metric.name, "greater_is_better": metric.greater_is_better, **positive, **more}
    return table


def stack_label(members: Container[str], label: str = "stack") -> str:
    """Return a name for the stack's own row that no member has."""
    return stack_label(members, f"({label})") if label in members else label
