"""A fitted model's array forms: built on first use, and trusted only once they match its estimators."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from stacklite.adapters.flow import CannotConvert
from stacklite.data.casting import cast, read
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, is_sparse, take_rows
from stacklite.errors import StackliteError
from stacklite.forms import ArrayModel, constant
from stacklite.process import muted
from stacklite.serving.encoding import Encoder
from stacklite.serving.responses import align, respond
from stacklite.serving.synthetic import Reader, accepted_rows, check_row_count, synthetic_rows
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Member, Meta, Model
from stacklite.values.stored import Check, NoForm

_PROBE_ROWS, _ODD_ROWS = 48, 12


class Probed(NamedTuple):
    """The forms of a model's estimators, and whether any of those computes in float32.

    `checks` has some probe rows with the forms' answers, and with the estimators'. A file can use them as its
    check rows, which spares asking every estimator again. It is None unless all agree closely on enough rows.
    """

    forms: tuple[ArrayModel | NoForm, ...]
    float32: bool
    checks: tuple[Check, Check] | None


def alone(model: Model) -> Model:
    """Treat the model's own columns as the whole table, so that rows for it hold in any stack."""
    schema = model.inputs.schema
    return replace(model, inputs=replace(model.inputs, source=schema, positions=range(len(schema))))


def served_methods(model: FittedModel) -> tuple[str, ...]:
    """Return the methods of its estimators that a stack can call."""
    if isinstance(model, Member):
        return () if model.serve == "outside" else (model.method,)
    return model.methods if isinstance(model, Meta) else ()


def array_forms(model: FittedModel, method: str) -> tuple[ArrayModel | NoForm, ...]:
    """Return each serving estimator's verified form of `method`, or the reason why it has none."""
    if (stored := model.stored) is None or method not in served_methods(model):
        return probed(model, method).forms
    forms = stored.sound_forms
    return (forms,) * len(model.class_order) if isinstance(forms, NoForm) else forms[method]


def probed(model: FittedModel, method: str) -> Probed:
    """Convert the model's estimators and probe the results, unless that has been done."""
    return model._forms.get(method, lambda: _build(alone(model), method))


def readers_of(models: Iterable[FittedModel], forms: bool = True) -> list[Reader]:
    """List what reads X in these models and their nested stacks: forms, or estimators without one.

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


def _build(model: FittedModel, method: str) -> Probed:
    inputs, estimators = model.inputs, model.estimators or (None,) * len(model.class_order)
    forms, singles = map(list, zip(*map(partial(_converted, method, inputs), estimators, model.class_order)))
    readers = [(form, inputs) for form in forms if isinstance(form, ArrayModel)]
    table = cache(lambda: synthetic_rows(inputs.schema, _PROBE_ROWS, readers, _ODD_ROWS))
    answers = []
    for number, (form, estimator, order) in enumerate(zip(forms, estimators, model.class_order)):
        if isinstance(form, ArrayModel):
            ask = partial(respond, estimator, method, class_order=order)
            outcome = _or_no_form(partial(_probe, form, singles[number], ask, table, inputs))
            if isinstance(outcome, NoForm):
                forms[number] = outcome
            else:
                answers.append(outcome)
    float32 = any(singles)
    checks = _checks(model, method, table(), answers) if len(answers) == len(forms) and not float32 else None
    return Probed(tuple(forms), float32, checks)


def _converted(
    method: str, inputs: Inputs, estimator: Any, class_order: tuple[int, ...]
) -> tuple[ArrayModel | NoForm, bool]:
    """Return an estimator's unprobed form, and whether it computes in float32."""
    if isinstance(estimator, StackArtifact):
        return NoForm("it is a stack, whose models have forms of their own"), False
    if len(class_order) == 1:  # a fold with a single class has one answer
        return ArrayModel(constant([0]), len(inputs.schema)), False
    if estimator is None:
        return NoForm("it came without one"), False
    # Imported here, because a stack that was loaded with its forms needs no converter.
    from stacklite.adapters.convert import convert

    outcome = _or_no_form(partial(convert, estimator, method, inputs.schema))
    return (outcome, False) if isinstance(outcome, NoForm) else outcome


def _or_no_form(step: Callable[[], Any]) -> Any:
    """Run a step of building a form. Whatever stops it, the estimator itself can still serve."""
    with muted(), np.errstate(all="ignore"):
        try:
            return step()
        except CannotConvert as decline:
            return NoForm(str(decline))
        except Exception as error:
            return NoForm(f"converting and probing it raised {type(error).__name__}: {error}")


def _checks(
    model: FittedModel, method: str, table: Table, answers: list[np.ndarray]
) -> tuple[Check, Check] | None:
    agreed = np.all([np.isfinite(own).all(axis=(0, 2)) for own in answers], axis=0)
    rows = np.flatnonzero(agreed[:-_ODD_ROWS])[: (wanted := check_row_count(model.inputs.schema))]
    if len(rows) < wanted:
        return None
    table = take_rows(table, rows)

    def check(side: int) -> Check:
        each = (
            align(own[side, rows], method, order, model.target)
            for own, order in zip(answers, model.class_order)
        )
        return Check("synthetic", table, {method: np.concatenate(list(each))})

    with suppress(StackliteError):  # an answer of the wrong shape is reported when the model predicts
        return check(0), check(1)
    return None


def _probe(
    model: ArrayModel,
    float32: bool,
    ask: Callable[[Table], np.ndarray],
    made_up: Callable[[], Table],
    inputs: Inputs,
) -> np.ndarray | NoForm:
    """Compare a form with its estimator on made-up rows, and say how they differ if they do.

    Otherwise return both their answers, of shape (2, n_rows, width), with NaN in the rows that tell nothing.
    """
    table = read(inputs, made_up(), "a probe") if inputs.flat or inputs.known_levels_only else made_up()
    x = Encoder(inputs, model).from_table(table)
    accepted = accepted_rows(model, x)
    if not accepted.any():
        return NoForm("its form takes none of the probe rows")

    def theirs(rows: np.ndarray) -> np.ndarray:
        # A gap in another row has made floats of whole numbers, and CatBoost refuses those as categories.
        chosen = take_rows(table, rows)
        return ask(chosen if inputs.flat else cast(chosen, inputs.schema, inputs.columns))

    if not accepted.all():
        with suppress(Exception):
            if np.isfinite(theirs(np.flatnonzero(~accepted)[-1:])).all():
                return NoForm("its form refuses a probe row that it takes itself")
    rows = np.flatnonzero(accepted)
    expected, found = theirs(rows), model.apply(x[rows])
    if found.shape != expected.shape:
        return NoForm(f"its form gives {found.shape[1]} columns, not {expected.shape[1]}")
    tolerance, nudge = (1e-4, 3e-6) if float32 else (1e-9, 1e-13)
    error = np.abs(found - expected)
    allowed = tolerance * np.maximum(np.abs(expected), max(1.0, np.median(np.abs(expected))))
    close = (error <= allowed).all(axis=1)
    # Made-up rows can be so wild that the estimator's own rounding shows, but never most of them.
    wild = (error > np.maximum(allowed, 1e-5)).any(axis=1)
    is_off = wild.any() and _exceeds_rounding(model, x[rows[wild]], (error - allowed)[wild], nudge)
    if is_off or close.mean() < 0.5:
        return NoForm(f"its form is off by {error.max():.2g} on probe rows")
    answers = np.full((2, len(accepted), found.shape[1]), np.nan)
    answers[:, rows[close]] = found[close], expected[close]
    return answers


def _exceeds_rounding(model: ArrayModel, x: Any, error: np.ndarray, nudge: float) -> bool:
    """Tell whether the form is off by more than the last bits of these rows can move it."""
    if is_sparse(x) or x.dtype == object:
        return True
    random, own = np.random.default_rng(0), model.apply(x)
    nudged = (np.where(x % 1 == 0, x, x * (1 + nudge * random.standard_normal(x.shape))) for _ in range(8))
    noise = np.max([np.abs(model.apply(rows) - own) for rows in nudged], axis=0)
    return bool((error > 4 * noise).any())
