"""Bagged models, fitted once: each row is predicted by the trees that did not draw it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn import ensemble
from sklearn.feature_selection import VarianceThreshold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from stacklite.adapters.sklearn.adapter import FORESTS, package_of
from stacklite.adapters.walk import last_step, pieces_of
from stacklite.data.tables import is_sparse, take_rows
from stacklite.errors import InputError, blaming
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.generic import Fit, Part, as_columns, fit_part, job_for, timed
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet
from stacklite.models.dates import DateNumbers
from stacklite.models.encoders import BoundedNumbers, CommonLevels
from stacklite.serving.responses import respond

# Steps that do not look at y, by their package in scikit-learn and by class.
_BLIND_PACKAGES = ("compose", "decomposition", "feature_extraction", "impute", "pipeline", "preprocessing")
_BLIND_CLASSES = (VarianceThreshold, BoundedNumbers, CommonLevels, DateNumbers)
_BAGGING = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)


def learn_out_of_bag(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    with blaming(recipe.title):
        _check(recipe.estimator, data)
    whole = Part("its one fit", _own_rows(parts, data.n_rows), None, serves=True)
    return timed((yield [job_for(recipe, data, whole, partial(_fit_once, recipe, whole))]))


def _own_rows(parts: Sequence[Part], n_rows: int) -> np.ndarray | None:
    """The rows to fit on: None for all, or those that the enclosing fold gives a nested stack."""
    if any(part.train is None for part in parts):
        return None
    rows = np.unique(np.concatenate([r for part in parts for r in (part.train, part.test) if r is not None]))
    return rows if len(rows) < n_rows else None


def _check(estimator: Any, data: TrainingSet) -> None:
    bag = last_step(estimator)[1]
    if data.groups is not None or data.time_ordered:
        cause = "groups" if data.groups is not None else "time-ordered folds"
        raise InputError(
            f"OutOfBag would leak with {cause}, since trees draw single rows; use the plain model"
        )
    if not isinstance(bag, FORESTS + _BAGGING):
        raise InputError(
            f"OutOfBag needs a scikit-learn forest or bagging ensemble, not {type(bag).__name__}"
        )
    if not bag.bootstrap and (isinstance(bag, FORESTS) or bag.max_samples in (None, 1.0)):
        raise InputError("OutOfBag needs bootstrap=True; without it every tree sees every row")
    pieces = pieces_of(estimator)
    for step in pieces[: next(place for place, piece in enumerate(pieces) if piece is bag)]:
        blind = package_of(step) in _BLIND_PACKAGES or type(step) in _BLIND_CLASSES
        if not blind or isinstance(step, TargetEncoder):
            raise InputError(
                f"OutOfBag could leak through {type(step).__name__}, which is fitted on all rows and sees y"
            )


def _fit_once(recipe: Recipe, part: Part, data: TrainingSet, threads: int) -> Fit:
    fit = fit_part(recipe, part, data, threads)
    rows = np.arange(data.n_rows) if part.train is None else part.train
    X, bag = recipe.table(data, part.train), fit.estimator
    while isinstance(bag, Pipeline):
        X, bag = bag[:-1].transform(X) if len(bag) > 1 else X, bag[-1]
    if len(fit.class_order) == 1:
        raw = np.zeros((len(rows), 1))
    else:
        units = np.arange(len(rows)) if data.copies is None else data.copies[rows]
        covered, raw = _mean_out_of_bag(bag, X.tocsr() if is_sparse(X) else X, units, threads)
        rows = rows[covered]
    if recipe.kind == "label":
        raw = (raw.argmax(axis=1, keepdims=True) if fit.class_order else raw > 0.5).astype(np.float64)
    return replace(fit, rows=rows, values=as_columns(recipe, data, raw, fit.class_order))


def _mean_out_of_bag(bag: Any, X: Any, units: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the rows that some model did not draw, and those models' mean answer for each."""

    def answer(number: int, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A tree that drew a copy of a row has seen that row.
        rows = np.flatnonzero(np.bincount(units[drawn], minlength=units.max() + 1)[units] == 0)
        # An ensemble of this one model reads X, and lines up its classes, just as the whole one does.
        one = copy.copy(bag).set_params(n_estimators=1, n_jobs=None, verbose=0)
        for name in vars(bag).keys() & {"estimators_", "estimators_features_"}:
            setattr(one, name, getattr(bag, name)[number : number + 1])
        method = "predict_proba" if hasattr(bag, "predict_proba") else "predict"
        return rows, respond(one, method, take_rows(X, rows if rows.size else drawn[:1]), ())[: rows.size]

    total, count = None, np.zeros(X.shape[0])
    calls = (delayed(answer)(*each) for each in enumerate(bag.estimators_samples_))
    for rows, output in Parallel(threads, backend="threading", return_as="generator")(calls):
        total = np.zeros((X.shape[0], output.shape[1])) if total is None else total
        total[rows] += output
        count[rows] += 1
    if total is None or not (covered := count > 0).any():
        raise InputError("no row was left out of any bag")
    return covered, total[covered] / count[covered, None]
