"""Rough guesses at what a fit costs. They place the jobs and never change a result."""

import math
from typing import Any, NamedTuple

from stacklite.adapters.clones import uses_threads
from stacklite.adapters.traits import BOOSTERS, family
from stacklite.adapters.walk import parameters
from stacklite.data.schema import Inputs
from stacklite.fitting.training_set import TrainingSet


class Cost(NamedTuple):
    """What the scheduler knows of a job beforehand.

    Attributes
    ----------
    seconds
        On one thread of a present-day machine, within a factor of ten or so.
    threaded
        More threads make it faster.
    native
        It runs in a library that has its own threads and releases the GIL.
    light
        It is mostly Python, so two such jobs on threads only get in each other's way.
    """

    seconds: float
    threaded: bool = False
    native: bool = False
    light: bool = False


def guess_cost(estimator: Any, data: TrainingSet, n_rows: int, inputs: Inputs) -> Cost:
    width = float(len(inputs.positions))
    if data.schema.container == "sparse":
        width *= data.X.nnz / (data.n_rows * len(data.schema))
    width += 100 * sum(column.kind == "text" for column in inputs.schema.distinct)
    outputs = data.target.n_classes if data.target.n_classes > 2 else len(data.target.outputs or [0])
    in_python, compiled = _seconds(estimator, n_rows, width, outputs)
    boosts, light = family(estimator) in BOOSTERS, compiled < in_python
    # A booster's threads meet at every split, which on a small table costs more than it brings.
    threaded = uses_threads(estimator) and not light and not (boosts and n_rows * width < 30_000)
    return Cost(in_python + compiled, threaded, boosts, light)


def _seconds(estimator: Any, n_rows: int, width: float, outputs: int) -> tuple[float, float]:
    """The time in Python, and that in compiled code."""
    cells, given, module = n_rows * width, parameters(estimator), type(estimator).__module__
    steps, depth = _first(given, "n_estimators", "iterations", "max_iter", default=100), math.log2(n_rows + 1)
    if family(estimator) in BOOSTERS or "hist_gradient" in module:
        leaves = min(_first(given, "num_leaves", "max_leaf_nodes", default=31), n_rows / 20)
        per_tree = leaves * (2e-6 + 4e-7 * width) + 1e-9 * cells + 1e-8 * n_rows
        return 3e-3 + 1e-5 * steps, steps * outputs * per_tree
    if module.startswith("sklearn.ensemble"):
        share = width**-0.5 if given.get("max_features") in ("sqrt", "log2") else 1
        return steps * 5e-4, steps * 1e-8 * cells * share * min(_first(given, "max_depth", default=99), depth)
    if module.startswith("sklearn.tree"):
        return 1e-3, 1e-8 * cells * depth
    if module.startswith("sklearn.neighbors"):
        return 2e-3, 2e-7 * cells
    if module.startswith("sklearn.neural_network"):
        return steps * 3e-4, steps * (1e-6 * n_rows + 1e-8 * cells)
    if module.startswith(("sklearn.svm", "sklearn.kernel_ridge")) and "kernel" in given:
        return 1e-3, 1e-9 * cells * n_rows
    if module.startswith(("sklearn.linear_model", "sklearn.svm", "stacklite.models")):
        passes = 1 if "Ridge" in type(estimator).__name__ or "max_iter" not in given else 5
        return 1e-3 * passes, 1e-8 * cells * passes * outputs
    if module.startswith(("sklearn.naive_bayes", "sklearn.dummy", "sklearn.discriminant_analysis")):
        return 1e-3, 1e-8 * cells
    return 0, 1 + 1e-6 * cells  # an unknown model starts early, in case it is slow


def _first(given: dict[str, Any], *keys: str, default: int) -> int:
    return next((given[key] for key in keys if isinstance(given.get(key), int) and given[key] > 0), default)
