"""Dropping the members that carry no weight."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from stacklite.artifact import StackArtifact, assemble_stack
from stacklite.errors import InputError, InputTypeError, quote
from stacklite.training.refit import influence, plan_refit
from stacklite.training.scheduler import run_plan


def prune(stack: StackArtifact, *, tolerance: float = 0.05, n_jobs: int | None = None) -> StackArtifact:
    """A stack without the members that carry no weight, so that serving is cheaper.

    Only the final model is fitted again, on the out-of-fold predictions of the members that stay.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its out-of-fold results.
    tolerance : float
        The lightest members go, as long as together they make at most this share of the final model's
        output. The heaviest always stays.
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
    if not isinstance(stack, StackArtifact):
        raise InputTypeError(f"expected a fitted stack from fit_stack, not a {type(stack).__name__}")
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share, at least 0 and below 1, not {quote(tolerance)}")
    if (matrix := stack.meta.matrix) is None or stack.meta.y is None:
        raise InputError(
            "prune needs the out-of-fold results: this stack was loaded or imported without them"
        )
    weights = influence(stack.meta, matrix, stack.meta.sample_weight)
    lightest = np.argsort(-weights, kind="stable")[:0:-1]
    dropped = set(lightest[np.cumsum(weights[lightest]) <= tolerance * weights.sum()].tolist())
    if not dropped:
        return stack

    def kept(items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(item for place, item in enumerate(items) if place not in dropped)

    matrix = replace(matrix, predictions=kept(matrix.predictions))
    meta = run_plan(plan_refit(stack.meta, matrix, title="the pruned stack's meta model"), n_jobs)
    spec = stack.spec and replace(
        stack.spec, models=kept(stack.spec.models), meta=meta.spec and meta.spec.estimator
    )
    passthrough = stack.passthrough and stack.passthrough.positions
    return assemble_stack(kept(stack.members.values()), meta, passthrough=passthrough, spec=spec)
