"""Fitting a meta model again on some of its members or rows, and measuring each member's influence."""

from dataclasses import replace

import numpy as np

from stacklite.data.labels import Target
from stacklite.errors import InputError
from stacklite.fitting.jobs import Plan
from stacklite.fitting.meta_model import for_fewer_members
from stacklite.fitting.plans import plan_meta
from stacklite.fitting.training_set import rows_of_matrix
from stacklite.serving.predict import model_outputs
from stacklite.values.artifact import Meta, StackArtifact
from stacklite.values.predictions import MetaMatrix

MOST_ROWS = 20_000  # enough to measure a spread


def refit_obstacle(meta: Meta) -> str:
    """Say why the meta model cannot be fitted again, as after loading. The text is empty if it can."""
    if meta.default or meta.spec is not None:
        return ""
    if any(isinstance(estimator, StackArtifact) for estimator in meta.estimators):
        return "it is a stack, and a file keeps no spec"
    return "its estimator is absent; load the stack with allow_pickle=True"


def plan_refit(
    meta: Meta, matrix: MetaMatrix, rows: np.ndarray | None = None, title: str = "the meta model"
) -> Plan[Meta]:
    """Fit the same meta model again on its meta matrix, from which members may have been taken out.

    `rows` are the positions to train on, in rising order. By default it trains on all rows.
    """
    assert meta.y is not None
    if obstacle := refit_obstacle(meta):
        raise InputError(f"the meta model cannot be fitted again: {obstacle}")
    model = meta.spec.estimator if meta.spec else None
    if meta.matrix is not None and len(matrix.predictions) < len(meta.matrix.predictions):
        model = for_fewer_members(model, [block.name for block in matrix.predictions])
    data = rows_of_matrix(matrix, meta.target, meta.y, meta.sample_weight)
    matrix = matrix if rows is None else matrix.take(rows)
    return plan_meta(model, matrix, data.subset(rows), meta.seed, title)


def influence(meta: Meta, matrix: MetaMatrix, sample_weight: np.ndarray | None) -> np.ndarray:
    """Measure for each member how far the meta model's output moves when that member's rows are shuffled.

    Unlike a coefficient, this does not depend on the scale of a member's predictions, and any model has it.
    """
    weights = matrix.covered * (1.0 if sample_weight is None else sample_weight)
    rows = np.random.default_rng(meta.seed).permutation(np.flatnonzero(weights))[:MOST_ROWS]
    sample = matrix.take(rows)
    method = next(m for m in ("decision_function", "predict_proba", "predict") if m in meta.methods)

    def output(moved: str | None) -> np.ndarray:
        blocks = (
            replace(b, values=np.roll(b.values, int(b.name == moved), axis=0)) for b in sample.predictions
        )
        table = replace(sample, predictions=tuple(blocks)).to_table()
        values = model_outputs(meta, method, table, forms=not meta.estimators)[0]
        if meta.target.n_classes > 2 and method != "predict":  # raising every class alike changes nothing
            return values - values.mean(axis=1, keepdims=True)
        return values

    usual = output(None)
    # Each output of a regression counts in its own unit, or the one with the largest numbers would decide.
    units = spreads(usual) if meta.target.classes is None else 1.0
    moves = ((output(block.name) - usual) / units for block in sample.predictions)
    return np.sqrt([weights[rows] @ np.sum(move**2, axis=1) for move in moves])


def spreads(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 where it has none."""
    deviations = values.std(axis=0)
    return np.where(deviations > 0, deviations, 1.0)


def outcomes(y: np.ndarray, target: Target) -> np.ndarray:
    """Put encoded targets or labels into the layout of a member's probabilities or values."""
    columns = y.reshape(len(y), -1)
    return (columns == np.arange(target.n_classes) if target.n_classes > 2 else columns).astype(np.float64)
