"""What each member adds to the stack."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.inputs import reads_names
from stacklite.adapters.walk import parameters, pieces_of
from stacklite.errors import InputError, quote
from stacklite.report.answers import (
    cross_answers,
    fold_scores,
    labelled,
    mean_and_std,
    stack_metric,
    training_sample,
    usable_splits,
)
from stacklite.types import MetricLike
from stacklite.values.artifact import Meta, StackArtifact
from stacklite.values.predictions import MetaMatrix
from stacklite.values.specs import StackSpec


def contributions(
    stack: StackArtifact, *, metric: MetricLike | None = None, n_jobs: int | None = None
) -> pd.DataFrame:
    """Leave each member out in turn, and cross-validate the meta model without it.

    No member is refitted; the meta model is, once for each member and fold. Two members that are alike
    each add little, since the other stands in: see `error_correlation`.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its out-of-fold results.
    metric, n_jobs
        As for `leaderboard`.

    Returns
    -------
    DataFrame of shape (n_members, 3)
        Indexed by model, largest gain first. `gain` is how much better the stack scores with the member
        than without, so positive is good for any metric; `std` is its standard deviation over folds, and
        `score_without` the stack's score without the member.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame({"signal": np.arange(40.0), "noise": np.arange(40.0) % 2})
    >>> spec = sl.StackSpec([sl.ModelSpec(name, LinearRegression(), [name]) for name in X])
    >>> (contributions(sl.fit_stack(spec, X, 2 * X["signal"]))["gain"] > 1).to_dict()
    {'signal': True, 'noise': False}
    """
    sample, splits = training_sample(stack), usable_splits(stack, trains=True)
    if not splits:
        raise InputError(
            "the meta model cannot be cross-validated: no fold trains on rows that another holds out, "
            "as with a single holdout"
        )
    judge = stack_metric(metric, stack, sample.y)

    def cross_scores(matrix: MetaMatrix, title: str) -> np.ndarray:
        answers = cross_answers(stack.meta, matrix, splits, title, n_jobs)
        return fold_scores(
            judge, answers, [test for _, test in splits], stack.target, sample.y, sample.weights
        )

    whole = cross_scores(sample.matrix, stack.meta.title)
    others = [
        cross_scores(
            _without_member(name, sample.matrix, stack.meta), f"the meta model without {quote(name)}"
        )
        for name in stack.members
    ]
    table = pd.DataFrame(
        [(*mean_and_std(judge.sign * (whole - scores)), scores.mean()) for scores in others],
        pd.Index(list(stack.members), name="model"),
        ["gain", "std", "score_without"],
    )
    return labelled(table.sort_values("gain", ascending=False, kind="stable"), judge)


def _without_member(name: str, matrix: MetaMatrix, meta: Meta) -> MetaMatrix:
    if len(matrix.predictions) > 1 and not _needs_all_columns(meta.spec and meta.spec.estimator, matrix):
        return replace(matrix, predictions=tuple(b for b in matrix.predictions if b.name != name))
    # The member's columns cannot go, so they are made constant.
    return replace(
        matrix,
        predictions=tuple(
            replace(b, values=0 * b.values + (0 if b.kind == "label" else np.nanmean(b.values, axis=0)))
            if b.name == name
            else b
            for b in matrix.predictions
        ),
    )


def _needs_all_columns(meta: Any, matrix: MetaMatrix) -> bool:
    """Tell whether the meta model may pick columns by name or position, or has a setting for each."""
    pieces = pieces_of(meta)
    if isinstance(meta, StackSpec) or reads_names(pieces, matrix.columns):
        return True
    settings = (value for piece in pieces for value in parameters(piece).values())
    return any(isinstance(piece, FunctionTransformer) for piece in pieces) or any(
        isinstance(value, list | tuple | np.ndarray) and all(isinstance(item, Real) for item in value)
        for value in settings
    )
