"""Members that were trained elsewhere: a frozen estimator, or the predictions in an `Outside`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stacklite.adapters.finished import as_nested
from stacklite.data.labels import Target
from stacklite.data.levels import level_positions
from stacklite.data.outside import read_outside
from stacklite.errors import InputError, blaming, listing
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.generic import (
    Fit,
    Part,
    as_columns,
    finish_part,
    job_for,
    timed,
)
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet


def learn_frozen(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Predict all rows at once. The estimator never saw them, so its predictions are out of fold."""
    estimator = recipe.estimator.estimator
    with blaming(recipe.title):
        class_order = _class_order(estimator, data.target) if recipe.classifies else ()
    whole = Part("predicting", None, _held_out(parts, data), serves=True)
    run = partial(finish_part, recipe, whole, estimator=estimator, class_order=class_order)
    (fit,) = timed((yield [job_for(recipe, data, whole, run)]))
    return [replace(fit, estimator=as_nested(estimator, recipe.inputs, class_order, data.target))]


def _class_order(estimator: object, target: Target) -> tuple[int, ...]:
    """Return the position of each of a frozen estimator's classes among the stack's."""
    if target.classes is None or not target.n_classes:
        return ()
    own = np.asarray(getattr(estimator, "classes_", target.classes)).tolist()
    class_order = level_positions(own, target.classes.tolist())
    if -1 in class_order:
        raise InputError(f"it has the classes {listing(own)}, but y has {listing(target.classes.tolist())}")
    return tuple(class_order)


def learn_outside(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Line the predictions up with the rows and check them. That takes no job."""
    rows = _held_out(parts, data)
    with blaming(recipe.title):
        given = recipe.estimator.predictions
        raw = read_outside(given, recipe.method, data.target, data.n_rows, data.index)[rows]
        if (lacking := rows[np.isnan(raw).any(axis=1)]).size:
            raise InputError(
                f"the outside prediction is missing for {lacking.size} rows that the folds hold out, "
                f"such as row {lacking[0]}"
            )
        values = as_columns(recipe, data, raw, range(data.target.n_classes))
    yield []
    return [Fit(rows=rows, values=values)]


def _held_out(parts: Sequence[Part], data: TrainingSet) -> np.ndarray:
    tests = [part.test for part in parts if part.test is not None]
    return np.unique(np.concatenate(tests)) if tests else np.arange(data.n_rows)
