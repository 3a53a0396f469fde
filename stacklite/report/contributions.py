"""What each member adds to the stack."""

from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.inputs import reads_names
from stacklite.adapters.walk import parameters, pieces_of
from stacklite.errors import InputError, quote
from stacklite.process import warnings_once
from stacklite.report.answers import cross_answers, training_sample, usable_splits
from stacklite.report.scoring import FoldScorer, labelled, mean_and_std, stack_metric
from stacklite.values.artifact import Meta, StackArtifact
from stacklite.values.predictions import MetaMatrix
from stacklite.values.specs import StackSpec


def contributions(stack: StackArtifact, *, metric: Any = None, n_jobs: int | None = None) -> pd.DataFrame:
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
    variants = (
        (f"the meta model without {quote(name)}", _without(name, sample.matrix, stack.meta))
        for name in stack.members
    )
    with warnings_once():
        scorer = FoldScorer(judge, stack.target, sample.y, sample.weights, [test for _, test in splits])
        matrices = chain([(stack.meta.title, sample.matrix)], variants)
        whole, *others = map(scorer, cross_answers(stack.meta, matrices, splits, n_jobs))
    table = pd.DataFrame(
        [(*mean_and_std(judge.sign * (whole - scores)), scores.mean()) for scores in others],
        pd.Index(list(stack.members), name="model"),
        ["gain", "std", "score_without"],
    )
    return labelled(table.sort_values("gain", ascending=False, kind="stable"), judge)


def _without(name: str, matrix: MetaMatrix, meta: Meta) -> MetaMatrix:
    if len(matrix.predictions) > 1 and not _needs_all_columns(meta.spec and meta.spec.estimator, matrix):
        return replace(matrix, predictions=tuple(b for b in matrix.predictions if b.name != name))
    # Its columns stay, and say the same of every row.
    return replace(
        matrix,
        predictions=tuple(
            replace(b, values=0 * b.values + (0 if b.kind == "label" else np.nanmean(b.values, axis=0)))
            if b.name == name
            else b
            for b in matrix.predictions
        ),
    )


def _needs_all_columns(final: Any, matrix: MetaMatrix) -> bool:
    """Whether the meta model may pick columns by name or position, or has a setting for each."""
    pieces = pieces_of(final)
    if isinstance(final, StackSpec) or reads_names(pieces, matrix.columns):
        return True
    settings = (value for piece in pieces for value in parameters(piece).values())
    return any(isinstance(piece, FunctionTransformer) for piece in pieces) or any(
        isinstance(value, list | tuple | np.ndarray) and all(isinstance(item, Real) for item in value)
        for value in settings
    )
