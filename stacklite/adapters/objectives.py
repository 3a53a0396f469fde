"""Which loss a fitted regressor was trained for, through the pipelines and wrappers around it."""

from typing import Any

import numpy as np

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import lineage, opened
from stacklite.metrics.objectives import SQUARED, Objective, agreed, objective_of
from stacklite.process import muted
from stacklite.values.artifact import StackArtifact


def trained_for(estimator: Any) -> Objective | None:
    """Return the estimator's loss. One that we know nothing about counts as squared error."""
    if isinstance(estimator, StackArtifact):
        meta = estimator.meta
        if meta.weights is None:  # a meta model of the user's own does not follow the metric
            return trained_for(meta.estimator) if meta.estimators else SQUARED
        first = next(iter(meta.metrics.values()), None)
        return objective_of(first) if first else SQUARED
    if "stacklite.StackEstimator" in lineage(estimator):
        return trained_for(estimator.stack_)
    if "sklearn.StackingRegressor" in lineage(estimator):
        return trained_for(estimator.final_estimator_)
    if "sklearn.RegressorChain" in lineage(estimator):
        return agreed(map(trained_for, estimator.estimators_))
    if (composite := opened(estimator)) is None:
        return adapter_of(estimator).objective(estimator) or SQUARED
    branches = composite.branches[-1:] if composite.arrangement == "in turn" else composite.branches
    inner = agreed(trained_for(branch.estimator) for branch in branches)
    if inner is None or "sklearn.TransformedTargetRegressor" not in lineage(estimator):
        return inner
    return _on_the_scale_of_y(inner, estimator.transformer_)


def _on_the_scale_of_y(inner: Objective, transformer: Any) -> Objective | None:
    """Tell what a loss on a transformed target means for y, by trying the transformer on some numbers."""
    width = getattr(transformer, "n_features_in_", 1)
    try:
        with muted(), np.errstate(all="ignore"):
            ends = np.asarray(transformer.transform(np.tile([[2.0], [2000.0]], width)))
            a, b, c, d = np.asarray(transformer.inverse_transform(np.linspace(ends[0], ends[1], 4)))[:, 0]
    except Exception:  # the user's function may refuse these numbers in any way
        return None
    if inner.family == "quantile":  # a rising transform keeps every quantile
        return inner if inner.parameter == 0.5 or ends[0, 0] <= ends[1, 0] else None
    if np.isclose(b - a, d - c):
        return inner
    # Under log(y + offset), equal steps make y + offset grow by equal factors.
    if inner == SQUARED and np.isclose((c - b) ** 2, (b - a) * (d - c)) and d - c > b - a > 0:
        offset = float((b * b - a * c) / (a + c - 2 * b))
        # A tiny offset such as 1e-8 must survive the rounding, since it is what lets y be 0.
        return Objective("log", (round(offset, 6) or round(offset, 10)) + 0.0)
    return None
