"""Boosters with `early_stopping_rounds`: they stop on a cut of the training rows, never on held-out ones."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_sample_weight

from stacklite.adapters.traits import family, is_stopper, patience_keys
from stacklite.adapters.walk import last_step
from stacklite.errors import InputError, blaming
from stacklite.fitting.jobs import Job, Plan
from stacklite.fitting.learners.generic import Fit, Part, fit_part, job_for, learn_generic, timed
from stacklite.fitting.learners.shared_bins import learn_on_shared_bins
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.splits import inner_cut
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.snapshots import fresh

_ROUNDS = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"),
    *("nrounds", "num_boost_round", "max_iter"),
)


def learn_with_early_stopping(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Folds stop early, and the refit runs for their mean number of rounds on all its rows."""
    prefix, booster = last_step(recipe.estimator)
    given, callbacks = booster.get_params(), recipe.fit_params.get(f"{prefix}callbacks") or ()
    if not patience_keys(booster) and not any(map(is_stopper, callbacks)):
        return (yield from learn_on_shared_bins(recipe, data, parts))
    refits = [part for part in parts if part.test is None]
    # A meta model has no folds, so a trial on its own rows finds the number of rounds.
    trials = [part for part in parts if part.test is not None] or [replace(refits[0], serves=False)]
    fits = timed((yield [_stopping_job(recipe, data, part) for part in trials]))
    if not refits:
        return fits
    rounds = round(float(np.mean([fit.rounds for fit in fits if fit.rounds is not None] or [1])))
    settings: dict[str, Any] = dict.fromkeys(patience_keys(booster))
    settings |= {key: rounds for key in ("n_estimators", *_ROUNDS) if key in given}
    fixed = fresh(recipe.estimator).set_params(**{prefix + key: value for key, value in settings.items()})
    others = {f"{prefix}callbacks": [c for c in callbacks if not is_stopper(c)]} if callbacks else {}
    recipe = replace(recipe, estimator=fixed, fit_params={**recipe.fit_params, **others})
    return fits + (yield from learn_generic(recipe, data, refits))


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
    def train(
        estimator: Any, X: Any, y: np.ndarray, arguments: dict[str, Any], class_order: tuple[int, ...]
    ) -> int:
        X_stop, y_stop = (
            recipe.table(data, stop),
            np.searchsorted(class_order, data.y[stop]) if class_order else data.y[stop],
        )
        prefix = last_step(estimator)[0]
        by_row = {key.removeprefix(prefix): value for key, value in recipe.arguments(data, stop).items()}
        while isinstance(estimator, Pipeline):
            name, last = estimator.steps[-1]
            if len(estimator) > 1:
                head = estimator[:-1]
                X = head.fit_transform(
                    X, y, **{k: v for k, v in arguments.items() if not k.startswith(f"{name}__")}
                )
                X_stop, estimator.steps[:-1] = head.transform(X_stop), head.steps
            arguments = {
                k.removeprefix(f"{name}__"): v for k, v in arguments.items() if k.startswith(f"{name}__")
            }
            estimator = last
        fit = _fit_lightgbm if family(estimator) == "lightgbm" else _fit_xgboost
        return fit(estimator, X, y, arguments, X_stop, y_stop, by_row)

    return fit_part(recipe, part, data, threads, train)


def _fit_lightgbm(
    booster: Any, X: Any, y: Any, arguments: dict[str, Any], X_stop: Any, y_stop: Any, by_row: dict[str, Any]
) -> int:
    if "eval_X" in inspect.signature(booster.fit).parameters:  # LightGBM 4.7 and later
        watch: dict[str, Any] = {"eval_X": (X_stop,), "eval_y": (y_stop,)}
    else:
        watch = {"eval_set": [(X_stop, y_stop)]}
    weights = by_row.get("sample_weight")
    if booster.class_weight is not None:  # stop on the loss that is being minimised
        both = compute_sample_weight(booster.class_weight, y)
        by_class = both[np.unique(y, return_index=True)[1]][y_stop]
        weights = by_class if weights is None else by_class * weights
    watch |= {"eval_sample_weight": _listed(weights), "eval_init_score": _listed(by_row.get("init_score"))}
    booster.fit(X, y, **arguments, **watch)
    return booster.best_iteration_ or booster.n_iter_


def _fit_xgboost(
    booster: Any, X: Any, y: Any, arguments: dict[str, Any], X_stop: Any, y_stop: Any, by_row: dict[str, Any]
) -> int:
    watch = {f"{key}_eval_set": _listed(by_row.get(key)) for key in ("sample_weight", "base_margin")}
    booster.fit(X, y, eval_set=[(X_stop, y_stop)], **({"verbose": False} | arguments), **watch)
    return booster.best_iteration + 1


def _listed(values: Any) -> list[Any] | None:
    return None if values is None else [np.asarray(values)]
