"""A fitted model's array forms: built on first use, and trusted only once they match its estimators."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.schema import Inputs
from stacklite.data.tables import is_sparse, take_rows
from stacklite.forms import Affine, ArrayModel, Select, chain
from stacklite.process import muted
from stacklite.serving.encoding import Encoder
from stacklite.serving.responses import respond
from stacklite.serving.synthetic import Reader, accepted_rows, synthetic_rows
from stacklite.values.artifact import FittedModel, Member, Meta, StackArtifact
from stacklite.values.stored import NoForm

_PROBE_ROWS, _ODD_ROWS = 48, 12


def served_methods(model: FittedModel) -> tuple[str, ...]:
    """The methods of its estimators that a stack can call."""
    if isinstance(model, Member):
        return () if model.serve == "outside" else (model.method,)
    return model.methods if isinstance(model, Meta) else ()


def array_forms(model: FittedModel, method: str) -> tuple[ArrayModel | NoForm, ...]:
    """For each of the model's serving estimators, its verified form of `method`, or why there is none."""
    if (stored := model.stored) is None or method not in served_methods(model):
        return tuple(form for form, _ in _probed(model, method))
    forms = NoForm(f"it {stored.form_fault}") if stored.form_fault else stored.forms
    return (forms,) * len(model.class_order) if isinstance(forms, NoForm) else forms[method]


def estimators_may_serve(model: FittedModel, method: str) -> bool:
    """Whether the estimators may take over a large batch from their forms.

    They may not if they compute in float32 or came from a file, since a row's answer could then depend on
    the size of its batch.
    """
    return model.stored is None and not any(float32 for _, float32 in _probed(model, method))


def _probed(model: FittedModel, method: str) -> list[tuple[ArrayModel | NoForm, bool]]:
    """Each estimator's form, and whether that estimator computes in float32."""
    pairs = zip(model.estimators or (None,) * len(model.class_order), model.class_order)
    return model._forms.get(method, lambda: [_build(e, method, order, model.inputs) for e, order in pairs])


def readers_of(models: Iterable[FittedModel], forms: bool = True) -> list[Reader]:
    """What reads X in these models and the stacks inside them: array forms, or estimators that have none.

    Unless `forms` is true, no form is built, and every estimator that is present counts.
    """
    readers: list[Reader] = []
    for model in models:
        inputs, methods = model.inputs, served_methods(model) if forms or not model.estimators else ()
        found = array_forms(model, methods[0]) if methods else ()
        for estimator, form in zip_longest(model.estimators, found):
            if isinstance(estimator, StackArtifact):
                for reader, own in readers_of(estimator.members.values(), forms):
                    positions = [inputs.positions[p] for p in own.positions]
                    readers.append((reader, replace(own, source=inputs.source, positions=positions)))
            elif isinstance(form, ArrayModel) or estimator is not None:
                readers.append((form if isinstance(form, ArrayModel) else estimator, inputs))
    return readers


def _build(
    estimator: Any, method: str, class_order: tuple[int, ...], inputs: Inputs
) -> tuple[ArrayModel | NoForm, bool]:
    if isinstance(estimator, StackArtifact):
        return NoForm("it is a stack, whose models have forms of their own"), False
    if len(class_order) == 1:  # a fold with a single class has one answer
        zero = chain(Select(np.empty(0, np.int32)), Affine(np.empty((0, 1)), np.zeros(1)))
        return ArrayModel(zero, len(inputs.schema)), False
    if estimator is None:
        return NoForm("it came without one"), False
    # Imported here, because a stack that was loaded with its forms needs no converter.
    from stacklite.adapters.convert import convert
    from stacklite.adapters.flow import CannotConvert

    with muted(), np.errstate(all="ignore"):
        try:
            model, float32 = convert(estimator, method, inputs.schema)
            doubt = _probe(model, float32, estimator, method, class_order, inputs)
        except CannotConvert as decline:
            doubt = str(decline)
        except Exception as error:  # whatever stops a form, the estimator itself can still serve
            doubt = f"converting and probing it raised {type(error).__name__}: {error}"
    return (NoForm(doubt), False) if doubt else (model, float32)


def _probe(
    model: ArrayModel,
    float32: bool,
    estimator: Any,
    method: str,
    class_order: tuple[int, ...],
    inputs: Inputs,
) -> str:
    """Compare the form with its estimator on made-up rows. Return how they differ, or an empty string."""
    schema = inputs.schema
    alone = replace(inputs, source=schema, positions=range(len(schema)))
    table = synthetic_rows(schema, _PROBE_ROWS, [(model, alone)], _ODD_ROWS)
    table = read(alone, table, "a probe") if inputs.flat or inputs.known_levels_only else table
    x = Encoder(alone, model).from_table(table)
    accepted = accepted_rows(model, x)
    if not accepted.any():
        return "its form takes none of the probe rows"

    def theirs(rows: np.ndarray) -> np.ndarray:
        return respond(estimator, method, take_rows(table, rows), class_order)

    if not accepted.all():
        with suppress(Exception):
            if np.isfinite(theirs(np.flatnonzero(~accepted)[-1:])).all():
                return "its form refuses a probe row that it takes itself"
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
    if is_sparse(x) or x.dtype == object:
        return True
    random, own = np.random.default_rng(0), model.apply(x)
    nudged = (np.where(x % 1 == 0, x, x * (1 + nudge * random.standard_normal(x.shape))) for _ in range(8))
    noise = np.max([np.abs(model.apply(rows) - own) for rows in nudged], axis=0)
    return bool((error > 4 * noise).any())
