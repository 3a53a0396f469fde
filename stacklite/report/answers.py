"""What a model says about some rows, by predicting method. Each answer is computed when first asked for."""

import numbers
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stacklite.data.casting import level_positions
from stacklite.data.labels import Target, read_target
from stacklite.data.tables import Table, index_of, table_to_predict
from stacklite.data.vectors import read_rows, read_weights
from stacklite.errors import InputError, blaming, listing, warn
from stacklite.fitting.jobs import Plan, together
from stacklite.fitting.refit import outcomes, plan_refit, refit_obstacle
from stacklite.fitting.scheduler import run_plan
from stacklite.serving.predict import OutsideColumns, checked_stack, meta_matrix, model_outputs
from stacklite.values.artifact import Meta, StackArtifact
from stacklite.values.folds import Split
from stacklite.values.predictions import MetaMatrix, OutputKind, Predictions

#: Each gives an array of shape (n_rows, width), as `align` does.
Answers: TypeAlias = dict[str, Callable[[], np.ndarray]]


def member_answers(block: Predictions, rows: np.ndarray | slice = slice(None)) -> Answers:
    return answers_from(block.values[rows], block.kind, block.target)


def answers_from(values: np.ndarray, kind: OutputKind, target: Target) -> Answers:
    """All that a member's meta-feature columns tell: the likeliest class is its label."""
    if target.classes is None:
        return {"predict": lambda: values}
    answers: Answers = {"predict": lambda: _labels(values, kind, target)}
    if kind == "probability":
        answers["predict_proba"] = lambda: (
            np.hstack([1 - values, values]) if target.n_classes == 2 else values
        )
    elif kind == "score":
        answers["decision_function"] = lambda: values
    elif kind == "value" and target.n_classes <= 2:  # a regressor of 0 and 1 ranks the rows
        answers["decision_function"] = lambda: values - 0.5
    return answers


def final_answers(meta: Meta, matrix: MetaMatrix, forms: bool = True) -> Answers:
    """Without `forms` for a model that predicts just once, for which they would not pay."""

    def answer(method: str) -> np.ndarray:
        return model_outputs(meta, method, matrix.to_table(), forms)[0]

    return {method: cache(partial(answer, method)) for method in meta.methods}


def sure_answers(y: np.ndarray, target: Target) -> Answers:
    """The answers of a model that is all but sure of `y`; some metrics refuse a prediction of exactly 0."""
    values = outcomes(y, target)
    if target.classes is None:
        return answers_from(0.99 * values + 0.01 * values.mean(axis=0), "value", target)
    shares = 0.99 * values + 0.01 / len(target.classes)
    return answers_from(shares, "probability", target) | {"decision_function": lambda: 2 * values - 1}


def _labels(values: np.ndarray, kind: OutputKind, target: Target) -> np.ndarray:
    if target.n_classes <= 2:
        return (values > (0 if kind == "score" else 0.5)).astype(np.float64)
    if kind in ("label", "value"):
        return np.rint(values).clip(0, target.n_classes - 1)
    return values.argmax(axis=1, keepdims=True)


OR_HELD_OUT = "; pass held-out X and y"


@dataclass(frozen=True, eq=False)
class Sample:
    """A meta matrix with its rows' encoded targets and weights."""

    matrix: MetaMatrix
    y: np.ndarray
    weights: np.ndarray | None


def checked_count(what: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{what} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def weights_of(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def has_training_sample(stack: StackArtifact) -> bool:
    return checked_stack(stack).folds is not None and stack.meta.y is not None


def training_sample(stack: StackArtifact, remedy: str = "") -> Sample:
    """The out-of-fold predictions of all training rows; those never held out are NaN."""
    if checked_stack(stack).folds is None or stack.meta.matrix is None or stack.meta.y is None:
        raise InputError(
            f"this stack has no out-of-fold results, which a file keeps only with save(..., oof=True){remedy}"
        )
    return Sample(stack.meta.matrix, stack.meta.y, stack.meta.sample_weight)


def held_out_sample(
    stack: StackArtifact, X: Any, y: Any, sample_weight: Any, outside: OutsideColumns
) -> Sample | None:
    """The serving models' predictions of the given rows, or None if there are none."""
    if X is None and y is None and sample_weight is None and outside is None:
        return None
    table, encoded, weights = read_held_out(stack, X, y, sample_weight)
    return Sample(meta_matrix(stack, table, outside), encoded, weights)


def read_held_out(
    stack: StackArtifact, X: Any, y: Any, sample_weight: Any
) -> tuple[Table, np.ndarray, np.ndarray | None]:
    """X as a table, y in the stack's own encoding, and the weights."""
    if X is None or y is None:
        raise InputError("held-out rows need both X and y; sample_weight and outside belong to those rows")
    table = table_to_predict(X, checked_stack(stack).schema)
    n_rows, index = table.shape[0], index_of(table)
    return table, _encoded(y, stack.target, n_rows, index), read_weights(sample_weight, n_rows, index)


def _encoded(y: Any, target: Target, n_rows: int, index: pd.Index | None) -> np.ndarray:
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


_CELLS_AT_ONCE = 20_000_000  # each waiting fit holds its own copies of its training rows


def usable_splits(stack: StackArtifact, trains: bool) -> list[Split]:
    """The folds, cut to the rows that every member predicted; with `trains`, those with some to fit."""
    sample = training_sample(stack)
    covered = sample.matrix.covered
    counts = covered if sample.weights is None else covered & (sample.weights > 0)
    return [
        (np.sort(train[covered[train]]), test[covered[test]])
        for train, test in stack.folds or ()
        if counts[test].any() and (counts[train].any() or not trains)
    ]


def out_of_fold(stack: StackArtifact, n_jobs: int | None) -> tuple[list[np.ndarray], list[Answers]]:
    """The held-out rows of the folds to judge all models on, and the stack's answers if it has any."""
    splits, obstacle = usable_splits(stack, trains=True), refit_obstacle(stack.meta)
    if splits and not obstacle:
        whole = (stack.meta.title, training_sample(stack).matrix)
        (answers,) = cross_answers(stack.meta, [whole], splits, n_jobs)
        return [test for _, test in splits], answers
    if splits:
        warn(f"the stack has no row of its own, as the meta model cannot be fitted again: {obstacle}")
    return [test for _, test in usable_splits(stack, trains=False)], []


def cross_answers(
    meta: Meta, variants: Iterable[tuple[str, MetaMatrix]], splits: Sequence[Split], n_jobs: int | None
) -> Iterator[list[Answers]]:
    """For each titled matrix, each fold's answers by a meta model fitted on its other rows."""
    plans = (
        _fold(meta, matrix, split, f"{title}, fold {number} of {len(splits)}")
        for title, matrix in variants
        for number, split in enumerate(splits, 1)
    )
    assert meta.matrix is not None
    size = max(2, _CELLS_AT_ONCE // meta.matrix.to_table().size)  # if sparse, the entries that it stores
    batches = iter(lambda: list(islice(plans, size)), [])
    answers = (own for batch in batches for own in run_plan(together(batch), n_jobs))
    return iter(lambda: list(islice(answers, len(splits))), [])


def _fold(meta: Meta, matrix: MetaMatrix, split: Split, title: str) -> Plan[Answers]:
    fitted = yield from plan_refit(meta, matrix, split[0], title)
    return final_answers(replace(fitted, matrix=None, y=None), matrix.take(split[1]), forms=False)


def stack_label(members: Container[str], label: str = "stack") -> str:
    """What the stack is called among its members."""
    return stack_label(members, f"({label})") if label in members else label
