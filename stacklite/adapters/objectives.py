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
        first = next(iter(estimator.meta.metrics.values()), None)
        return objective_of(first) if first and estimator.meta.weights is not None else SQUARED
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
        return Objective("log", round(float((b * b - a * c) / (a + c - 2 * b)), 6) + 0.0)
    return None
