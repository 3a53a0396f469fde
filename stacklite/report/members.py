"""How the members bear on each other: what each adds to the stack, and how alike their errors are."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stacklite.errors import InputError, quote
from stacklite.fitting.refit import outcomes, spreads
from stacklite.report.answers import (
    OR_HELD_OUT,
    cross_answers,
    fold_scores,
    held_out_sample,
    labelled,
    mean_and_std,
    member_answers,
    stack_metric,
    training_sample,
    usable_splits,
    weights_of,
)
from stacklite.serving.predict import OutsideColumns
from stacklite.types import ColumnLike, MetricLike, TableLike
from stacklite.values.artifact import Meta, StackArtifact
from stacklite.values.predictions import MetaMatrix, Predictions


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

    def scores_without(name: str | None) -> np.ndarray:
        title = stack.meta.title + ("" if name is None else f" without {quote(name)}")
        answers = cross_answers(stack.meta, _silenced(name, sample.matrix, stack.meta), splits, title, n_jobs)
        return fold_scores(judge, answers, [test for _, test in splits], sample)

    whole, *others = map(scores_without, [None, *stack.members])
    table = pd.DataFrame(
        [(*mean_and_std(judge.sign * (whole - scores)), scores.mean()) for scores in others],
        pd.Index(list(stack.members), name="model"),
        ["gain", "std", "score_without"],
    )
    return labelled(table.sort_values("gain", ascending=False, kind="stable"), judge)


def _silenced(name: str | None, matrix: MetaMatrix, meta: Meta) -> MetaMatrix:
    """Take a member out of the meta matrix."""
    if any(weight for other, weight in (meta.weights or {}).items() if other != name):
        return replace(matrix, predictions=tuple(block for block in matrix.predictions if block.name != name))

    def constant(block: Predictions) -> Predictions:
        level = 0 if block.kind == "label" else np.nanmean(block.values, axis=0)
        return replace(block, values=0 * block.values + level)

    # A meta model of the user's own may pick columns by name or position, so they stay and are made constant.
    return replace(
        matrix, predictions=tuple(constant(b) if b.name == name else b for b in matrix.predictions)
    )


def error_correlation(
    stack: StackArtifact,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
) -> pd.DataFrame:
    """The correlation of the members' errors, out of fold or on the given rows.

    An error is the prediction minus the truth. For classes it is each class's probability minus 0 or 1; a
    member without probabilities counts as sure of its label. Several outputs count in units of their spread.

    Parameters
    ----------
    stack, X, y, sample_weight, outside
        As for `leaderboard`.

    Returns
    -------
    DataFrame of shape (n_members, n_members)
        NaN for a member whose error never varies.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("one", GaussianNB()), sl.ModelSpec("twin", GaussianNB())])
    >>> error_correlation(sl.fit_stack(spec, *load_iris(return_X_y=True))).round(6).loc["one"].to_dict()
    {'one': 1.0, 'twin': 1.0}
    """
    sample = held_out_sample(stack, X, y, sample_weight, outside) or training_sample(stack, OR_HELD_OUT)
    rows = np.flatnonzero(sample.matrix.covered)
    truth, weights = outcomes(sample.y[rows], stack.target), weights_of(sample.weights, rows)
    errors = np.array([_forecast(block, rows) - truth for block in sample.matrix.predictions])
    errors -= np.average(errors, axis=1, weights=weights, keepdims=True)
    errors /= spreads(truth) if stack.task == "regression" else 1.0
    flat = errors.reshape(len(errors), -1)
    products = np.atleast_2d(
        np.cov(flat, aweights=None if weights is None else weights.repeat(truth.shape[1]))
    )
    sizes = np.sqrt(np.diag(products))
    sizes[sizes <= 1e-12] = np.nan
    names = pd.Index(list(stack.members), name="model")
    return pd.DataFrame((products / np.outer(sizes, sizes)).clip(-1, 1), names, names)


def _forecast(block: Predictions, rows: np.ndarray) -> np.ndarray:
    if block.kind == "probability" or (block.kind != "score" and block.target.n_classes <= 2):
        return block.values[rows]
    return outcomes(member_answers(block, rows)["predict"](), block.target)
