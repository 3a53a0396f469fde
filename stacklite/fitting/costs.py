"""Rough guesses at what a fit costs. They place the jobs and never change a result."""

from typing import Any, NamedTuple

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.sklearn.adapter import draws_from_svm_generator
from stacklite.adapters.walk import last_step, parameters, pieces_of
from stacklite.data.tables import library_of
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet

# A job that is shorter than this gains nothing from more threads, and nothing from a worker process.
_SHORT_SECONDS = 0.02


class Cost(NamedTuple):
    """What the scheduler knows of a job beforehand.

    Attributes
    ----------
    seconds
        Its time on one thread, within a factor of ten or so.
    threaded
        More threads make it faster.
    native
        It runs in a library that has its own threads.
    python
        The share of its time in which it holds the GIL.
    draws
        Whether it draws from the random generator that all SVMs share. None if it does not even seed that.
    opaque
        It may run the user's own code, which might expect to stay in this process.
    portable
        It is worth sending to a worker process, and safe there.
    """

    seconds: float
    threaded: bool = False
    native: bool = False
    python: float = 0.0
    draws: bool | None = None
    opaque: bool = False
    portable: bool = False

    @property
    def contends(self) -> bool:
        """Whether two such jobs in one process get in each other's way."""
        return self.slows(self)

    def slows(self, other: "Cost") -> bool:
        """Whether the two jobs are slower in one process than in two."""
        return self.blocks(other) or max(self.python, other.python) > 0.1

    def blocks(self, other: "Cost") -> bool:
        """Whether the two jobs would merely take turns in one process."""
        draws = self.draws, other.draws
        return self.python + other.python > 1.2 or (None not in draws and any(draws))

    def threads(self, cores: int) -> int:
        """How many of these cores to give it. A job without threads of its own may gain from BLAS's."""
        return cores if self.seconds > _SHORT_SECONDS and (self.threaded or not self.native) else 1


def guess_cost(recipe: Recipe, data: TrainingSet, n_rows: int) -> Cost:
    """Guess what one fit on `n_rows` rows costs, from its cost class and the table's size."""
    estimator, inputs, opaque = recipe.estimator, recipe.inputs, recipe.opaque
    width, model = float(len(inputs.positions)), last_step(estimator)[1]
    stored = data.X.nnz if data.schema.container == "sparse" else data.n_rows * len(data.schema)
    width *= stored / (data.n_rows * len(data.schema))
    width += 100 * sum(column.kind == "text" for column in inputs.schema.distinct)
    outputs = data.target.n_classes if data.target.n_classes > 2 else len(data.target.outputs or [0])
    cells, rounds, kind = n_rows * width, _rounds(model), cost_class(model)
    in_python, compiled = {
        "quick": (5e-3, 5e-8 * cells * outputs),
        "boosted": (5e-3 + 1e-4 * rounds, rounds * outputs * (1e-4 + 1e-5 * width + 2e-9 * cells)),
        "ensemble": (1e-3 * rounds, rounds * 5e-8 * cells),
        "network": (rounds * 2e-6 * n_rows, rounds * 1e-8 * cells),
        "pairwise": (5e-3, 2e-9 * cells * n_rows),
        "unknown": (0, 1 + 1e-6 * cells),  # it starts early, in case it is slow
    }[kind]
    seconds, native = in_python + compiled, kind == "boosted"
    # A booster's threads meet at every split, which on a small table costs more than it brings.
    threaded = (
        adapter_of(model).uses_threads(model) and compiled > in_python and not (native and cells < 30_000)
    )
    portable = not opaque and seconds > _SHORT_SECONDS + 1e-7 * stored  # the whole table travels with it
    return Cost(
        seconds, threaded, native, in_python / seconds, draws_from_svm_generator(estimator), opaque, portable
    )


def cost_class(model: Any) -> str:
    """Tell the kind of model from its parameters and from those of the models inside it."""
    pieces = pieces_of(model)
    if any(adapter_of(piece).boosts for piece in pieces):
        return "boosted"
    if library_of(model) not in ("sklearn", "stacklite", "imblearn"):
        return "unknown"
    given = {name for piece in pieces for name in parameters(piece)}
    signs = {
        "kernel": "pairwise",
        "hidden_layer_sizes": "network",
        "n_estimators": "ensemble",
        "max_bins": "boosted",
    }
    return next(
        (kind for sign, kind in signs.items() if sign in given), "quick" if len(pieces) == 1 else "unknown"
    )


def _rounds(estimator: Any) -> int:
    given = map(parameters(estimator).get, ("n_estimators", "iterations", "max_iter"))
    return next((count for count in given if isinstance(count, int) and count > 0), 100)
