"""Boosters that stop early. They stop on a cut of their training rows, and never on held-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from stacklite.adapters.contract import Rows
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_pipeline, last_step
from stacklite.errors import InputError, blaming
from stacklite.fitting.jobs import Job, Plan
from stacklite.fitting.learners.generic import Fit, Part, fit_part, job_for, learn_generic, timed
from stacklite.fitting.recipe import Recipe, arguments_of, with_last_step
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
    found = [fit.stopped_at for fit in fits if fit.stopped_at] or [{"rounds": 1}]  # all had a single class
    mean = {key: float(np.mean([one[key] for one in found])) for key in found[0]}
    estimator = fresh(recipe.estimator)
    arguments = with_last_step(
        estimator, recipe.fit_params, lambda last, own: adapter_of(last).fix_rounds(last, own, mean)
    )
    return fits + (
        yield from learn_generic(replace(recipe, estimator=estimator, fit_params=arguments), data, refits)
    )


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
    def train(estimator: Any, rows: Rows, class_order: tuple[int, ...]) -> dict[str, float]:
        (prefix, booster), X_stop = last_step(estimator), recipe.table(data, stop)
        if is_pipeline(estimator):
            # The pipeline itself knows how to fit its other steps, and which of them, like samplers, to skip.
            estimator.set_params(**{prefix.removesuffix("__"): (end := _PipelineEnd())})
            X_stop, rows = estimator.fit(rows.X, rows.y, **rows.arguments).predict(X_stop), end.rows_
            estimator.set_params(**{prefix.removesuffix("__"): booster})
        y_stop = np.searchsorted(class_order, data.y[stop]) if class_order else data.y[stop]
        if recipe.on_labels and data.target.classes is not None:
            y_stop = data.target.classes[data.y[stop]]
        stopping = Rows(X_stop, y_stop, arguments_of(prefix, recipe.arguments(data, stop)))
        return adapter_of(booster).fit_and_stop(booster, rows, stopping)

    return fit_part(recipe, part, data, threads, train)


class _PipelineEnd(BaseEstimator):
    """Stands in for the booster at the end of a pipeline, and hands back what reaches it."""

    def fit(self, X: Any, y: np.ndarray, **arguments: Any) -> "_PipelineEnd":
        self.rows_ = Rows(X, y, arguments)
        return self

    def predict(self, X: Any) -> Any:
        return X
