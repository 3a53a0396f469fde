"""What a fitted meta model says of a meta matrix, and how much each member's predictions matter to that."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from stacklite.metrics.answers import Answers, spreads
from stacklite.metrics.names import by_label
from stacklite.serving.predict import model_outputs
from stacklite.types import Metrics
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Meta
from stacklite.values.predictions import MetaMatrix

MOST_ROWS = 20_000  # enough to measure a spread


def meta_with_metrics(stack: StackArtifact, given: Metrics | None) -> Meta:
    """Return the meta model. Its metrics that a file could not keep are taken from `given` or the spec."""
    if None not in stack.meta.metrics.values():
        return stack.meta
    known = by_label(stack.spec.metric if stack.spec else None) | by_label(given)
    return replace(
        stack.meta, metrics={label: own or known.get(label) for label, own in stack.meta.metrics.items()}
    )


def meta_answers(meta: Meta, matrix: MetaMatrix, forms: bool = True) -> Answers:
    """Return the meta model's answers. Building its array `forms` does not pay if it predicts just once."""

    def answer(method: str) -> np.ndarray:
        return model_outputs(meta, method, matrix.to_table(), forms)[0]

    return {method: cache(partial(answer, method)) for method in meta.methods}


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
            replace(b, values=np.roll(b.values, 1, axis=0)) if b.name == moved else b
            for b in sample.predictions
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
