"""Rough guesses at how long a fit takes. They order the jobs and never change a result."""

import math
from typing import Any

from stacklite.data.schema import Inputs
from stacklite.training.training_set import TrainingSet
from stacklite.training.traits import BOOSTERS, family, parameters

_UNKNOWN_SECONDS = 1.0


def guess_seconds(estimator: Any, data: TrainingSet, n_rows: int, inputs: Inputs) -> float:
    """Seconds on one thread of a present-day machine, within a factor of ten or so."""
    width = float(len(inputs.positions))
    if data.schema.container == "sparse":
        width *= data.X.nnz / (data.n_rows * len(data.schema))
    width += 100 * sum(column.kind == "text" for column in inputs.schema.distinct)
    cells, given, module = n_rows * width, parameters(estimator), type(estimator).__module__
    outputs = data.target.n_classes if data.target.n_classes > 2 else len(data.target.outputs or "y")
    trees, depth = _first(given, "n_estimators", "iterations", "max_iter", default=100), math.log2(n_rows + 1)
    if family(estimator) in BOOSTERS or "hist_gradient" in module:
        leaves = _first(given, "num_leaves", "max_leaf_nodes", default=31)
        return (
            trees
            * outputs
            * (min(leaves, n_rows / 20) * (2e-6 + 4e-7 * width) + 1e-9 * cells + 1e-8 * n_rows)
        )
    if module.startswith("sklearn.ensemble"):
        share = width**-0.5 if given.get("max_features") in ("sqrt", "log2") else 1
        return trees * (5e-4 + 1e-8 * cells * share * min(_first(given, "max_depth", default=99), depth))
    if module.startswith("sklearn.tree"):
        return 1e-3 + 1e-8 * cells * depth
    if module.startswith("sklearn.neighbors"):
        return 2e-3 + 2e-7 * cells
    if module.startswith("sklearn.neural_network"):
        return trees * (3e-4 + 1e-6 * n_rows + 1e-8 * cells)
    if module.startswith(("sklearn.svm", "sklearn.kernel_ridge")) and "kernel" in given:
        return 1e-3 + 1e-9 * cells * n_rows
    if module.startswith(("sklearn.linear_model", "sklearn.svm", "stacklite.finals")):
        passes = 1 if "Ridge" in type(estimator).__name__ or "max_iter" not in given else 5 * outputs
        return 1e-3 + 1e-8 * cells * passes
    if module.startswith(("sklearn.naive_bayes", "sklearn.dummy", "sklearn.discriminant_analysis")):
        return 1e-3 + 1e-8 * cells
    return _UNKNOWN_SECONDS * (1 + 1e-6 * cells)


def _first(given: dict[str, Any], *keys: str, default: int) -> int:
    return next((given[key] for key in keys if isinstance(given.get(key), int) and given[key] > 0), default)
