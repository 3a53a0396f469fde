"""Boosters that stop early. They stop on a cut of their training rows, and never on held-out ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stacklite.adapters.contract import Rows, Settings
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_pipeline, last_step
from stacklite.errors import InputError, blaming
from stacklite.fitting.jobs import Job, Plan
from stacklite.fitting.learners.generic import Fit, Part, fit_part, job_for, learn_generic, timed
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.splits import inner_cut
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.snapshots import fresh


def learn_with_early_stopping(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Folds stop early, and the refit runs for their mean number of rounds on all its rows."""
    refits = [part for part in parts if part.test is None]
    # A meta model has no folds, so a trial on its own rows finds the number of rounds.
    trials = [part for part in parts if part.test is not None] or [replace(refits[0], serves=False)]
    fits = timed((yield [_stopping_job(recipe, data, part) for part in trials]))
    if not refits:
        return fits
    rounds = round(float(np.mean([fit.rounds for fit in fits if fit.rounds is not None] or [1])))
    return fits + (yield from learn_generic(_with_rounds(recipe, rounds), data, refits))


def arguments_of(prefix: str, arguments: Mapping[str, Any]) -> Settings:
    """Of a pipeline's arguments to `fit`, those for the step with this prefix, as that step gets them."""
    return {key.removeprefix(prefix): value for key, value in arguments.items() if key.startswith(prefix)}


def _with_rounds(recipe: Recipe, rounds: int) -> Recipe:
    """The recipe for a fit of just this many rounds."""
    estimator = fresh(recipe.estimator)
    prefix, booster = last_step(estimator)
    own = adapter_of(booster).fix_rounds(booster, arguments_of(prefix, recipe.fit_params), rounds)
    others = {key: value for key, value in recipe.fit_params.items() if not key.startswith(prefix)}
    return replace(recipe, estimator=estimator, fit_params=others | {prefix + key: own[key] for key in own})


def _stopping_job(recipe: Recipe, data: TrainingSet, part: Part) -> Job:
    rows = np.arange(data.n_rows) if part.train is None else part.train
    with blaming(f"{recipe.title}, {part.name}, early stopping"):
        train, stop = inner_cut(data, rows, recipe.spec.stop_fraction, recipe.seed)
        if recipe.classifies and data.target.n_classes:
            stop = stop[np.isin(data.y[stop], data.y[train])]
            if not stop.size:
                raise InputError("the rows to stop on hold only classes that the rows before them lack")
    return job_for(recipe, data, part, partial(_fit_and_stop, recipe, replace(part, train=train), stop))


def _fit_and_stop(recipe: Recipe, part: Part, stop: np.ndarray, data: TrainingSet, threads: int) -> Fit:
    def train(estimator: Any, rows: Rows, class_order: tuple[int, ...]) -> int:
        X, y, arguments = rows
        X_stop, by_row = (
            recipe.table(data, stop),
            arguments_of(last_step(estimator)[0], recipe.arguments(data, stop)),
        )
        y_stop = np.searchsorted(class_order, data.y[stop]) if class_order else data.y[stop]
        while is_pipeline(estimator):
            name, last = estimator.steps[-1]
            if len(estimator) > 1:
                head = estimator[:-1]
                X = head.fit_transform(
                    X, y, **{k: v for k, v in arguments.items() if not k.startswith(f"{name}__")}
                )
                X_stop, estimator.steps[:-1] = head.transform(X_stop), head.steps
            estimator, arguments = last, arguments_of(f"{name}__", arguments)
        return adapter_of(estimator).fit_and_stop(
            estimator, Rows(X, y, arguments), Rows(X_stop, y_stop, by_row)
        )

    return fit_part(recipe, part, data, threads, train)
