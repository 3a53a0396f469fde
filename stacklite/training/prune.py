"""Dropping the members that carry no weight."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.artifact import Meta, StackArtifact, assemble_stack
from stacklite.data.schema import Schema
from stacklite.data.tables import take_rows
from stacklite.errors import InputError, InputTypeError, quote
from stacklite.finals import LogPool, NonNegativeBlend
from stacklite.predictions import MetaMatrix
from stacklite.serving.predict import model_outputs
from stacklite.training.meta import plan_meta
from stacklite.training.scheduler import run_plan
from stacklite.training.training_set import TrainingSet

MOST_ROWS = 20_000  # enough to measure a spread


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
    if not isinstance(tolerance, int | float | np.floating) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share, at least 0 and below 1, not {quote(tolerance)}")
    meta = stack.meta
    if meta.matrix is None or meta.y is None or not meta.estimators:
        raise InputError(
            "prune needs the out-of-fold results, and this stack was loaded or imported without them"
        )
    weights = _weights(meta, meta.matrix)
    lightest = np.argsort(-weights, kind="stable")[:0:-1]
    dropped = set(lightest[np.cumsum(weights[lightest]) <= tolerance * weights.sum()].tolist())
    if not dropped:
        return stack

    def without_dropped(items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(item for place, item in enumerate(items) if place not in dropped)

    matrix = replace(meta.matrix, predictions=without_dropped(meta.matrix.predictions))
    final = meta.spec.estimator if meta.spec else None
    if isinstance(final, LogPool | NonNegativeBlend) and final.members:
        final.set_params(members=without_dropped(final.members))
    time_ordered = matrix.provenance["time_ordered"]
    rows = TrainingSet(
        None, Schema("array", (), ()), meta.target, meta.y, meta.sample_weight, matrix.groups, time_ordered
    )
    refitted = run_plan(plan_meta(final, matrix, rows, meta.seed, "the pruned stack's meta model"), n_jobs)
    spec = stack.spec and replace(stack.spec, models=without_dropped(stack.spec.models), meta=final)
    passthrough = stack.passthrough and stack.passthrough.positions
    return assemble_stack(
        without_dropped(stack.members.values()), refitted, passthrough=passthrough, spec=spec
    )


def _weights(meta: Meta, matrix: MetaMatrix) -> np.ndarray:
    """How far the final model's output moves when one member speaks of other rows.

    Unlike a coefficient, this does not depend on the scale of a member's predictions, and any model has it.
    """
    generator = np.random.default_rng(meta.seed)
    counted = matrix.covered if meta.sample_weight is None else matrix.covered & (meta.sample_weight > 0)
    rows = generator.permutation(np.flatnonzero(counted))[:MOST_ROWS]
    raw = None if matrix.raw is None else take_rows(matrix.raw, rows)
    method = next(m for m in ("decision_function", "predict_proba", "predict") if m in meta.methods)

    def output(moved: str | None) -> np.ndarray:
        blocks = tuple(
            replace(block, values=block.values[np.roll(rows, int(block.name == moved))], index=None)
            for block in matrix.predictions
        )
        values = model_outputs(meta, method, MetaMatrix(blocks, raw).to_table(), forms=False)[0]
        # Raising every class alike changes nothing.
        by_class = meta.target.n_classes > 2 and method != "predict"
        return values - values.mean(axis=1, keepdims=True) if by_class else values

    usual = output(None)
    return np.array([np.linalg.norm(output(block.name) - usual) for block in matrix.predictions])
