"""Learners: each turns one model and all its folds into jobs, and the jobs' results into fits.

A learner sees all folds, so it can share work between them. It is chosen by exact type, so a subclass
takes the generic path. A learner that finds options it does not know hands over to that path itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stacklite.adapters.finished import as_nested
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_frozen, last_step, lineage
from stacklite.data.labels import Target
from stacklite.data.levels import level_positions
from stacklite.data.outside import read_outside
from stacklite.errors import InputError, blaming, listing
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.early_stopping import learn_with_early_stopping
from stacklite.fitting.learners.generic import (
    Fit,
    Part,
    as_columns,
    finish_part,
    job_for,
    learn_generic,
    timed,
)
from stacklite.fitting.learners.least_squares import learn_least_squares
from stacklite.fitting.learners.out_of_bag import learn_out_of_bag
from stacklite.fitting.recipe import Recipe, arguments_of
from stacklite.fitting.training_set import TrainingSet


def learn(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Train a model by the learner for its type, or for the type that ends its pipeline."""
    prefix, last = last_step(recipe.given)
    if is_frozen(recipe.given):
        return learn_frozen(recipe, data, parts)
    adapter = adapter_of(last)
    if not adapter.runs_user_code(last) and adapter.stops_early(
        last, arguments_of(prefix, recipe.fit_params)
    ):
        return learn_with_early_stopping(recipe, data, parts)
    return LEARNERS.get(lineage(last)[0], learn_generic)(recipe, data, parts)


def learn_frozen(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """The estimator never saw these rows, so one prediction of them all is out of fold."""
    estimator = recipe.estimator.estimator
    with blaming(recipe.title):
        class_order = seen_classes(estimator, data.target) if recipe.classifies else ()
    whole = Part("predicting", None, _held_out(parts, data), serves=True)
    run = partial(finish_part, recipe, whole, estimator=estimator, class_order=class_order)
    (fit,) = timed((yield [job_for(recipe, data, whole, run)]))
    return [replace(fit, estimator=as_nested(estimator, recipe.inputs, class_order, data.target))]


def seen_classes(estimator: object, target: Target) -> tuple[int, ...]:
    """The position among the stack's classes of each class of a frozen estimator."""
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


LEARNERS: dict[str, Callable[[Recipe, TrainingSet, Sequence[Part]], Plan[list[Fit]]]] = {
    "stacklite.OutOfBag": learn_out_of_bag,
    "stacklite.Outside": learn_outside,
    "sklearn.LinearRegression": learn_least_squares,
    "sklearn.Ridge": learn_least_squares,
}
