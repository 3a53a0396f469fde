"""Dropping the members that carry no weight."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from stacklite.errors import InputError, checked_count, quote
from stacklite.fitting.meta_model import meta_metrics
from stacklite.fitting.refit import plan_refit
from stacklite.fitting.scheduler import run_plan
from stacklite.fitting.skipping import spec_of_survivors
from stacklite.metrics.answers import Answers, outcomes, spreads, sure_answers
from stacklite.metrics.names import by_label
from stacklite.metrics.objectives import SQUARED
from stacklite.metrics.scoring import Metric, read_metric
from stacklite.serving.meta_answers import influence, meta_answers, meta_with_metrics
from stacklite.serving.predict import checked_stack
from stacklite.types import Metrics
from stacklite.values.artifact import StackArtifact, assemble_stack
from stacklite.values.fitted import Meta
from stacklite.values.predictions import MetaMatrix

ROUNDING = 1e-3  # an error below this many standard deviations of y counts as none
_ALWAYS_TRIED = 10


def prune(
    stack: StackArtifact,
    *,
    tolerance: float = 0.05,
    max_members: int | None = None,
    metric: Metrics | None = None,
    n_jobs: int | None = None,
) -> StackArtifact:
    """Drop the members that carry no weight, so that serving is cheaper.

    Only the meta model is fitted again, on the out-of-fold predictions of the members that stay.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its out-of-fold results.
    tolerance : float
        The lightest members go, as long as together they make at most this share of the meta model's
        output, and account for at most this share of the smaller stack's error. The heaviest always stays.
    max_members : int, optional
        If more members than this are left, only this many are kept, whatever that costs. The best is chosen
        first, and then each time the one that adds most.
    metric : str, scorer or function, optional
        What measures the error, as its distance from a perfect score. By default the stack's own metric, or
        else the root mean squared error of the values or probabilities.
    n_jobs : int, optional
        As for `fit_stack`.

    Returns
    -------
    StackArtifact
        `stack` itself if every member stays.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("bayes", GaussianNB()), sl.ModelSpec("guess", DummyClassifier())])
    >>> list(prune(sl.fit_stack(spec, *load_iris(return_X_y=True))).members)
    ['bayes']
    """
    meta = meta_with_metrics(checked_stack(stack), metric)
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share, at least 0 and below 1, not {quote(tolerance)}")
    if max_members is not None:
        checked_count("max_members", max_members)
    if (matrix := meta.matrix) is None or meta.y is None:
        raise InputError(
            "prune needs the out-of-fold results: this stack was loaded or imported without them; "
            "a file keeps them with save(..., oof=True)"
        )
    judge = next(iter((by_label(metric) or meta.metrics).values()), None)
    errors = _errors if judge is None else partial(_shortfall, read_metric(judge, meta.target, meta.y))

    def without(current: Meta, names: Collection[str]) -> Meta:
        blocks = tuple(block for block in _matrix_of(current).predictions if block.name not in names)
        fewer = replace(matrix, predictions=blocks)
        return run_plan(plan_refit(current, fewer, title="the pruned stack's meta model"), n_jobs)

    names, weights = _lightest_first(meta)
    dropped = names[: np.count_nonzero(np.cumsum(weights[:-1]) <= tolerance * weights.sum())]
    allowed, pruned = (errors(meta) + (ROUNDING if judge is None else 0)) / (1 - tolerance), meta
    # A light member can still matter: where there is little noise, or columns are picked by position.
    while dropped and not (errors(pruned := without(meta, dropped)) <= allowed).all():
        dropped, pruned = dropped[:-1], meta
    if max_members and len(left := names[len(dropped) :]) > max_members:
        # A meta model of the user's own may be slow or may memorise its rows, so the default one chooses.
        chooser = meta if meta.weights else replace(meta, spec=None, default=True)
        useful = [name for name, weight in zip(left, weights[len(dropped) :]) if weight] or left
        chosen = _select(
            useful[::-1], max_members, lambda kept: errors(without(chooser, set(names) - set(kept))).sum()
        )
        pruned = without(meta, set(names) - set(chosen))
    if pruned is meta:
        return stack
    kept = {block.name for block in _matrix_of(pruned).predictions}
    spec = stack.spec and spec_of_survivors(stack.spec, kept, stack.task)
    if (
        spec
        and meta_metrics(spec.metric, spec.meta, _matrix_of(pruned), meta.y).keys() != meta.metrics.keys()
    ):
        # The members that stay share a loss, but the meta model was not fitted for it.
        spec = replace(spec, metric=stack.metric or SQUARED.metric)
    members = [member for member in stack.members.values() if member.name in kept]
    return assemble_stack(
        members, pruned, passthrough=stack.passthrough and stack.passthrough.positions, spec=spec
    )


def _select(names: Sequence[str], count: int, error_of: Callable[[Sequence[str]], float]) -> list[str]:
    """Start with the best member, and keep adding the one that lowers the error most.

    A member's gain seldom grows as others join, so past the first few, only those that might lead are tried.
    """
    error, first = min((error_of([name]), place) for place, name in enumerate(names))
    chosen, gains = [names[first]], {name: np.inf for name in names if name != names[first]}
    while gains and len(chosen) < count:
        tried: dict[str, float] = {}
        for name in sorted(gains, key=gains.__getitem__, reverse=True):
            if len(tried) >= _ALWAYS_TRIED and gains[name] < error - min(tried.values()):
                break
            tried[name] = error_of([*chosen, name])
            gains[name] = error - tried[name]
        best = min(tried, key=tried.__getitem__)
        chosen, error = [*chosen, best], tried[best]
        del gains[best]
    return chosen


def _matrix_of(meta: Meta) -> MetaMatrix:
    assert meta.matrix is not None
    return meta.matrix


def _lightest_first(meta: Meta) -> tuple[list[str], np.ndarray]:
    matrix = _matrix_of(meta)
    weights = influence(meta, matrix, meta.sample_weight)
    order = np.argsort(-weights, kind="stable")[::-1]
    return [matrix.predictions[place].name for place in order], weights[order]


def _on_training_rows(meta: Meta) -> tuple[Answers, np.ndarray, np.ndarray | None]:
    assert meta.y is not None
    rows = np.flatnonzero(_matrix_of(meta).covered)
    answers = meta_answers(meta, _matrix_of(meta).take(rows), forms=not meta.estimators)
    return answers, meta.y[rows], None if meta.sample_weight is None else meta.sample_weight[rows]


def _shortfall(metric: Metric, meta: Meta) -> np.ndarray:
    """Return how far a meta model's score on its training rows is from that of all but perfect answers."""
    answers, y, weights = _on_training_rows(meta)
    perfect = metric(sure_answers(y, meta.target, doubt=1e-9), y, weights)
    return np.abs([metric(answers, y, weights) - perfect])


def _errors(meta: Meta) -> np.ndarray:
    """Return a meta model's root mean squared error on its training rows, for each column of y."""
    answers, y, weights = _on_training_rows(meta)
    truth, has_shares = outcomes(y, meta.target), "predict_proba" in answers
    said = (
        answers["predict_proba"]()[:, -truth.shape[1] :]
        if has_shares
        else outcomes(answers["predict"](), meta.target)
    )
    units = spreads(truth) if meta.target.classes is None else 1.0
    squares = np.average(((said - truth) / units) ** 2, axis=0, weights=weights)
    return np.sqrt(squares if meta.target.outputs else squares.mean())
