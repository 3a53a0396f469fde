"""Rough guesses at what a fit costs. They place the jobs and never change a result."""

from typing import Any, NamedTuple

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import parameters, pieces_of
from stacklite.data.schema import Inputs
from stacklite.data.tables import library_of
from stacklite.fitting.training_set import TrainingSet


class Cost(NamedTuple):
    """What the scheduler knows of a job beforehand.

    Attributes
    ----------
    seconds
        Its time on one thread, within a factor of ten or so.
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
    """Guess what one fit on `n_rows` rows costs, from its cost class and the table's size."""
    width = float(len(inputs.positions))
    if data.schema.container == "sparse":
        width *= data.X.nnz / (data.n_rows * len(data.schema))
    width += 100 * sum(column.kind == "text" for column in inputs.schema.distinct)
    outputs = data.target.n_classes if data.target.n_classes > 2 else len(data.target.outputs or [0])
    cells, rounds, kind = n_rows * width, _rounds(estimator), _cost_class(estimator)
    in_python, compiled = {
        "quick": (3e-3, 5e-8 * cells * outputs),
        "boosted": (3e-3, rounds * outputs * (1e-5 * width + 2e-9 * cells)),
        "iterative": (rounds * 5e-4, rounds * 5e-8 * cells),
        "pairwise": (1e-3, 1e-9 * cells * n_rows),
        "unknown": (0, 1 + 1e-6 * cells),  # it starts early, in case it is slow
    }[kind]
    native, light = kind == "boosted", compiled < in_python
    # A booster's threads meet at every split, which on a small table costs more than it brings.
    threaded = adapter_of(estimator).uses_threads(estimator) and not light and not (native and cells < 30_000)
    return Cost(in_python + compiled, threaded, native, light)


def _cost_class(estimator: Any) -> str:
    if adapter_of(estimator).boosts:
        return "boosted"
    if "kernel" in parameters(estimator):
        return "pairwise"
    if library_of(estimator) not in ("sklearn", "stacklite") or len(pieces_of(estimator)) > 1:
        return "unknown"
    return "iterative" if {"n_estimators", "n_iter_no_change"} & set(parameters(estimator)) else "quick"


def _rounds(estimator: Any) -> int:
    given = map(parameters(estimator).get, ("n_estimators", "iterations", "max_iter"))
    return next((count for count in given if isinstance(count, int) and count > 0), 100)
