"""A fitted model's array forms: built on first use, and trusted only once they match its estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stacklite.data.casting import cast
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, is_sparse, take_rows
from stacklite.forms import Affine, ArrayModel, RejectedValue, Select, chain
from stacklite.serving.encoding import Encoder
from stacklite.serving.responses import respond
from stacklite.serving.synthetic import synthetic_rows
from stacklite.values.artifact import FittedModel, Member, Meta, Model, StackArtifact
from stacklite.values.cache import Cache

_PROBE_ROWS, _ODD_ROWS = 48, 12


@dataclass(frozen=True)
class NoForm:
    """Why an estimator has no array form."""

    reason: str


@dataclass(frozen=True)
class Built:
    """An estimator's form, or the reason why it has none.

    `interchangeable` says that the estimator may take over a batch. It may not if it computes in float32 or
    was loaded from a file, since an answer could then depend on the size of its batch.
    """

    estimator: Any
    form: ArrayModel | NoForm
    interchangeable: bool = False


def served_methods(model: FittedModel) -> tuple[str, ...]:
    """The methods of its estimators that a stack can call."""
    if isinstance(model, Member):
        return () if model.serve == "outside" else (model.method,)
    return model.methods if isinstance(model, Meta) else ()


def array_forms(model: FittedModel, method: str) -> tuple[ArrayModel | NoForm, ...]:
    """For each of the model's serving estimators, its verified form of `method`, or why there is none."""
    return tuple(built.form for built in built_forms(model, method))


def with_forms(model: Model, forms: Mapping[str, Sequence[ArrayModel | NoForm]]) -> Model:
    """The model, serving from these checked forms: for each method, what `array_forms` gave."""
    given = {method: tuple(entries) for method, entries in forms.items()}
    return replace(model, _cache=Cache({"forms": (model.estimators, given)}))


def built_forms(model: FittedModel, method: str) -> tuple[Built, ...]:
    estimators = model.estimators or (None,) * len(model.class_order)
    # By identity, because `dataclasses.replace` hands the cache to a model with other estimators.
    identity, (theirs, given) = tuple(map(id, model.estimators)), model._cache.given.get("forms", ((), {}))
    if method in given and identity in ((), tuple(map(id, theirs))):
        return tuple(map(Built, estimators, given[method]))
    return model._cache.get(
        (method, identity),
        lambda: tuple(
            _build(e, method, class_order, model.inputs)
            for e, class_order in zip(estimators, model.class_order)
        ),
    )


def accepted_rows(model: ArrayModel, x: Any) -> np.ndarray:
    """A mask of the rows that an array model answers with finite numbers."""
    try:
        return np.isfinite(model.apply(x)).all(axis=1)
    except RejectedValue:
        if not (half := x.shape[0] // 2):
            return np.zeros(1, bool)
        return np.concatenate([accepted_rows(model, x[:half]), accepted_rows(model, x[half:])])


def _build(estimator: Any, method: str, class_order: tuple[int, ...], inputs: Inputs) -> Built:
    if isinstance(estimator, StackArtifact):
        return Built(estimator, NoForm("it is a stack, whose models have forms of their own"))
    if len(class_order) == 1:  # a fold with a single class has one answer
        zero = chain(Select(np.empty(0, np.int32)), Affine(np.empty((0, 1)), np.zeros(1)))
        return Built(estimator, ArrayModel(zero, len(inputs.schema)))
    if estimator is None:
        return Built(estimator, NoForm("it came without one"))
    # Here, so that a stack that was loaded with its forms pays for neither.
    from stacklite.adapters.convert import convert
    from stacklite.adapters.flow import CannotConvert
    from stacklite.process import recorded_warnings

    with recorded_warnings([]), np.errstate(all="ignore"):
        try:
            model, float32 = convert(estimator, method, inputs.schema)
            doubt = _probe(model, float32, estimator, method, class_order, inputs)
        except CannotConvert as decline:
            doubt = str(decline)
        except Exception as error:  # whatever stops a form, the estimator itself can still serve
            doubt = f"converting and probing it raised {type(error).__name__}: {error}"
    return Built(estimator, NoForm(doubt)) if doubt else Built(estimator, model, not float32)


def _probe(
    model: ArrayModel,
    float32: bool,
    estimator: Any,
    method: str,
    class_order: tuple[int, ...],
    inputs: Inputs,
) -> str:
    """What speaks against the form on made-up rows; empty if nothing does."""
    schema = inputs.schema
    table = synthetic_rows(schema, _PROBE_ROWS, [(model, schema, range(len(schema)))], _ODD_ROWS)
    table = cast(table, schema, schema.names, inputs.known_levels_only)
    x = Encoder(inputs, model).from_table(table)
    accepted = accepted_rows(model, x)
    if not accepted.any():
        return "its form takes none of the probe rows"

    def theirs(rows: np.ndarray) -> np.ndarray:
        own: Table = take_rows(table, rows)
        return respond(estimator, method, own, class_order)

    if not accepted.all():
        try:
            if np.isfinite(theirs(np.flatnonzero(~accepted)[-1:])).all():
                return "its form refuses a probe row that it takes itself"
        except ValueError:
            pass
    rows = np.flatnonzero(accepted)
    expected, found = theirs(rows), model.apply(x[rows])
    if found.shape != expected.shape:
        return f"its form gives {found.shape[1]} columns, not {expected.shape[1]}"
    tolerance, nudge = (1e-4, 3e-6) if float32 else (1e-9, 1e-13)
    error = np.abs(found - expected)
    allowed = tolerance * np.maximum(np.abs(expected), max(1.0, np.median(np.abs(expected))))
    close = (error <= allowed).all(axis=1)
    # Made-up rows can be so wild that the estimator's own rounding shows, but never most of them.
    wild = (error > np.maximum(allowed, 1e-5)).any(axis=1)
    if close.mean() >= 0.5 and not (
        wild.any() and _exceeds_rounding(model, x[rows[wild]], (error - allowed)[wild], nudge)
    ):
        return ""
    return f"its form is off by {error.max():.2g} on probe rows"


def _exceeds_rounding(model: ArrayModel, x: Any, error: np.ndarray, nudge: float) -> bool:
    """Whether the form is off by more than the last bits of these rows can move it."""
    if is_sparse(x):
        return True
    random, own = np.random.default_rng(0), model.apply(x)
    nudged = (np.where(x % 1 == 0, x, x * (1 + nudge * random.standard_normal(x.shape))) for _ in range(8))
    noise = np.max([np.abs(model.apply(rows) - own) for rows in nudged], axis=0)
    return bool((error > 4 * noise).any())
