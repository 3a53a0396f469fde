"""Cross-validating the meta model: the stack's own out-of-fold predictions, and what each member adds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stacklite.errors import InputError, check_choice, quote
from stacklite.fitting.refit import cross_answers, quick_answers_without_each
from stacklite.metrics.answers import Answers
from stacklite.report.answers import (
    Sample,
    fold_scores,
    labelled,
    mean_and_std,
    stack_metric,
    training_sample,
    usable_splits,
)
from stacklite.serving.meta_answers import meta_with_metrics
from stacklite.serving.responses import combine
from stacklite.types import Method, Metrics
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Meta
from stacklite.values.folds import Split
from stacklite.values.predictions import MetaMatrix, Predictions

_FEW = 8  # members, up to which a short cut does not pay


def oof_stack_predict(
    stack: StackArtifact, method: Method = "predict", *, n_jobs: int | None = None
) -> pd.Series | pd.DataFrame:
    """Predict each training row with a meta model that has not seen it.

    The meta model and its decision rule are fitted again on each fold's training rows, as for the stack's row
    of the `leaderboard`. No member is refitted.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its out-of-fold results.
    method : {"predict", "predict_proba", "decision_function"}
    n_jobs : int, optional
        As for `fit_stack`.

    Returns
    -------
    Series of shape (n_rows,), or DataFrame with a column for each class or output
        With the index of X. A row is missing (NaN) if no fold could predict it, as at the start of
        time-ordered folds. Repeated folds are averaged, or vote.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("bayes", GaussianNB())]), *load_iris(return_X_y=True))
    >>> oof_stack_predict(stack, "predict_proba").round(1).loc[0].to_dict()
    {0: 1.0, 1: 0.0, 2: 0.0}
    """
    (sample, splits), target = _cross_validated(stack), stack.target
    check_choice("method", method, stack.meta.methods)
    answers = cross_answers(meta_with_metrics(stack, None), sample.matrix, splits, stack.meta.title, n_jobs)
    parts = [(test, own[method]()) for (_, test), own in zip(splits, answers)]
    classes = target.classes if method == "predict" else None
    values = combine(parts, len(sample.y), "value" if classes is None else "label", target)
    known = np.flatnonzero(~np.isnan(values[:, 0]))
    answer = values[known] if classes is None else classes[values[known].round().astype(np.intp)]
    table = pd.DataFrame(answer, known).reindex(range(len(values)))
    table = table if sample.matrix.index is None else table.set_axis(sample.matrix.index)
    if table.shape[1] == 1:
        return table[0].rename(None)
    return table.set_axis(target.outputs or stack.classes, axis=1)


def contributions(
    stack: StackArtifact, *, metric: Metrics | None = None, n_jobs: int | None = None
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
    (sample, splits), meta = _cross_validated(stack), meta_with_metrics(stack, metric)
    judge = stack_metric(metric, stack, sample.y)

    def answers_without(name: str | None) -> list[Answers]:
        title = meta.title + ("" if name is None else f" without {quote(name)}")
        return cross_answers(meta, _silenced(name, sample.matrix, meta), splits, title, n_jobs)

    may_be_quick = len(stack.members) > _FEW and not stack.passthrough
    quick = quick_answers_without_each(meta, splits, n_jobs) if may_be_quick else None
    variants, tests = quick or map(answers_without, [None, *stack.members]), [test for _, test in splits]
    whole, *others = (fold_scores(judge, answers, tests, sample) for answers in variants)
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


def _cross_validated(stack: StackArtifact) -> tuple[Sample, list[Split]]:
    sample = training_sample(stack)
    if not (splits := usable_splits(sample, trains=True)):
        raise InputError(
            "the meta model cannot be cross-validated: no fold trains on rows that another holds out, "
            "as with a single holdout"
        )
    return sample, splits
