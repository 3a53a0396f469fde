"""Dropping the members that carry no weight."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from stacklite.errors import InputError, quote
from stacklite.fitting.refit import influence, outcomes, plan_refit, spreads
from stacklite.fitting.scheduler import run_plan
from stacklite.serving.predict import checked_stack, model_outputs
from stacklite.values.artifact import Meta, StackArtifact, assemble_stack
from stacklite.values.predictions import MetaMatrix

ROUNDING = 1e-3  # an error of this many standard deviations of y is none


def prune(stack: StackArtifact, *, tolerance: float = 0.05, n_jobs: int | None = None) -> StackArtifact:
    """Drop the members that carry no weight, so that serving is cheaper.

    Only the meta model is fitted again, on the out-of-fold predictions of the members that stay.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its out-of-fold results.
    tolerance : float
        The lightest members go, as long as together they make at most this share of the meta model's
        output, and account for at most this share of the smaller stack's error. The heaviest always stays.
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
    meta = checked_stack(stack).meta
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share, at least 0 and below 1, not {quote(tolerance)}")
    if (matrix := meta.matrix) is None or meta.y is None:
        raise InputError(
            "prune needs the out-of-fold results: this stack was loaded or imported without them"
        )
    weights = influence(meta, matrix, meta.sample_weight)
    lightest = np.argsort(-weights, kind="stable")[:0:-1]
    dropped = lightest[np.cumsum(weights[lightest]) <= tolerance * weights.sum()].tolist()
    allowed = (_errors(meta, matrix, meta.y) + ROUNDING) / (1 - tolerance)
    # A light member can still matter: where there is little noise, or columns are picked by position.
    while dropped:
        fewer = replace(matrix, predictions=_kept(dropped, matrix.predictions))
        refitted = run_plan(plan_refit(meta, fewer, title="the pruned stack's meta model"), n_jobs)
        if (_errors(refitted, fewer, meta.y) <= allowed).all():
            spec = stack.spec and replace(
                stack.spec,
                models=_kept(dropped, stack.spec.models),
                meta=refitted.spec and refitted.spec.estimator,
            )
            raw = stack.passthrough and stack.passthrough.positions
            return assemble_stack(
                _kept(dropped, stack.members.values()), refitted, passthrough=raw, spec=spec
            )
        dropped.pop()
    return stack


def _kept(dropped: Collection[int], items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(item for place, item in enumerate(items) if place not in dropped)


def _errors(meta: Meta, matrix: MetaMatrix, y: np.ndarray) -> np.ndarray:
    """Return a meta model's root mean squared error on its training rows, for each column of y."""
    rows = np.flatnonzero(matrix.covered)
    method = "predict_proba" if "predict_proba" in meta.methods else "predict"
    said = model_outputs(meta, method, matrix.take(rows).to_table(), forms=not meta.estimators)[0]
    truth = outcomes(y[rows], meta.target)
    said = outcomes(said, meta.target) if method == "predict" else said[:, -truth.shape[1] :]
    units = spreads(truth) if meta.target.classes is None else 1.0
    weights = None if meta.sample_weight is None else meta.sample_weight[rows]
    squares = np.average(((said - truth) / units) ** 2, axis=0, weights=weights)
    return np.sqrt(squares if meta.target.outputs else squares.mean())
