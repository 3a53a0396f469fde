"""Predicting a fold's held-out rows: by the estimator, or by its array form where that is much quicker."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from stacklite.adapters.convert import convert
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import last_step, pieces_of
from stacklite.data.tables import Table, take_rows
from stacklite.fitting.costs import cost_class
from stacklite.fitting.recipe import Recipe
from stacklite.forms import Kernel, Neighbors, Trees
from stacklite.forms.compose import descend
from stacklite.process import muted
from stacklite.serving.encoding import Encoder
from stacklite.serving.responses import respond

# With at least this many held-out rows, a kernel model's form saves more time than it takes to make.
_FEWEST_ROWS = 200
_CHECKED_ROWS, _TOLERANCE = 8, 1e-10


def held_out_answer(
    recipe: Recipe, estimator: Any, X: Table, class_order: tuple[int, ...], threads: int
) -> np.ndarray:
    """The estimator's answer for these rows, as `respond` gives it."""
    adapter = adapter_of(model := last_step(estimator)[1])

    def ask(rows: Table) -> np.ndarray:
        return respond(estimator, recipe.method, rows, class_order, **adapter.predict_options(threads))

    # A rounding error can change a label. A frozen estimator predicts only once, so its form would not pay.
    is_smooth = recipe.kind in ("probability", "score", "value") and not recipe.opaque
    if X.shape[0] >= _FEWEST_ROWS and is_smooth and cost_class(model) == "pairwise":
        with suppress(Exception):  # whatever stops the form, the estimator answers or says what is wrong
            if (answer := _by_form(recipe, estimator, X, ask)) is not None:
                return answer
    known = [text for piece in pieces_of(model) for text in adapter_of(piece).false_warnings]
    with muted(*known) if known else nullcontext():
        return ask(X)


def _by_form(
    recipe: Recipe, estimator: Any, X: Table, ask: Callable[[Table], np.ndarray]
) -> np.ndarray | None:
    """The form's answer, if it has no steps that jump and agrees with the estimator on the first rows."""
    form, float32 = convert(estimator, recipe.method, recipe.inputs.schema)
    steps = list(descend(form.form))
    if float32 or any(isinstance(step, Trees | Neighbors) for step in steps):
        return None
    if not any(isinstance(step, Kernel) for step in steps):
        return None
    answer = form.apply(Encoder(recipe.inputs, form).from_table(X))
    expected = ask(take_rows(X, np.arange(_CHECKED_ROWS)))
    return answer if np.allclose(answer[:_CHECKED_ROWS], expected, _TOLERANCE, _TOLERANCE) else None
