"""Least squares and ridge, bare or behind a scaler, from Gram matrices that all folds and penalties share.

Rows that train in the same set of parts form a cell. One pass gives each cell's moments, and a part is
fitted from their sum. A part whose numbers could stray from a plain fit's gets a plain fit.
"""

import hashlib
import numbers as number_types
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import LinAlgError, cho_factor, cho_solve, eigvalsh
from scipy.linalg.lapack import dpocon
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils.validation import validate_data

from stacklite.adapters.clones import fill_seeds
from stacklite.fitting.costs import Cost
from stacklite.fitting.jobs import Job, Plan
from stacklite.fitting.learners.generic import Fit, Part, as_columns, learn_generic
from stacklite.fitting.learners.moments import Moments, moments_by_cell, numbers
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.snapshots import fresh

_MOST_CONDITION = 1e6  # of the normal equations, with a unit diagonal
_MOST_OFFSET = 1e4  # a column's mean, in standard deviations
_MOST_NUMBERS = 2**25  # in all the Gram matrices that are held at once
_ROWS_PER_BLOCK = 8192
_KNOWN_OPTIONS = {
    *("alpha", "copy_X", "fit_intercept", "max_iter", "n_jobs", "positive", "random_state", "solver", "tol"),
    *("copy", "with_mean", "with_std", "clip", "feature_range"),
}


def learn_least_squares(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    layout = _cells(parts, data.n_rows, len(recipe.inputs.positions)) if _suits(recipe, data) else None
    if layout is None:
        return (yield from learn_generic(recipe, data, parts))
    cells, members = layout
    passes = yield _moment_jobs(recipe, data, cells)
    by_cell = [done.value for done in passes]
    moments = [reduce(add, (found[c] for found in by_cell for c in own if c in found)) for own in members]
    size = data.n_rows * len(recipe.inputs.positions)
    (done,) = yield [
        Job(recipe.title, "solving", partial(_solve_parts, recipe, parts, moments), data, Cost(2e-9 * size))
    ]
    seconds = (done.seconds + sum(one.seconds for one in passes)) / len(parts)
    left = [part for part, fit in zip(parts, done.value) if fit is None]
    plain = iter((yield from learn_generic(recipe, data, left)) if left else ())
    return [next(plain) if fit is None else replace(fit, seconds=seconds) for fit in done.value]


def _steps(estimator: Any) -> list[Any]:
    return [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]


def _suits(recipe: Recipe, data: TrainingSet) -> bool:
    *scalers, model = steps = _steps(recipe.estimator)
    if len(scalers) > 1 or not all(type(s) in (StandardScaler, MinMaxScaler, MaxAbsScaler) for s in scalers):
        return False
    options = {key: value for step in steps for key, value in step.get_params(deep=False).items()}
    alpha, types = np.ravel(options.get("alpha", 0)), recipe.inputs.schema.distinct
    return (
        data.schema.container != "sparse"
        and all(column.kind == "number" for column in types)
        # scikit-learn computes in float32 where that holds every column.
        and np.result_type(*(column.dtype for column in types)) not in (np.float16, np.float32)
        and all(column.dtype != "object" for column in data.schema.distinct)
        and isinstance(options.get("fit_intercept"), bool)
        and set(options) <= _KNOWN_OPTIONS
        and options.get("solver", "auto") in ("auto", "cholesky")
        and not (options.get("positive") or options.get("clip") or recipe.spec.fit_params)
        and len(alpha) in (1, data.y[0].size)
        and all(isinstance(a, number_types.Real) and 0 <= float(a) < np.inf for a in alpha)
        and type(model) is not Pipeline
    )


def _cells(parts: Sequence[Part], n_rows: int, width: int) -> tuple[np.ndarray, list[list[int]]] | None:
    """Return each row's cell (0 if it never trains) and each part's cells, or None if sharing is no gain."""
    if len(parts) > 62:
        return None
    pattern = np.zeros(n_rows, dtype=np.int64)
    for number, part in enumerate(parts):
        count = np.ones(n_rows, np.int64) if part.train is None else np.bincount(part.train, minlength=n_rows)
        if count.max() > 1 or count.sum() <= 2 * width:
            return None
        pattern |= count << number
    cells, patterns = pd.factorize(np.append(0, pattern))
    if len(patterns) * width**2 > _MOST_NUMBERS or len(patterns) > 256:
        return None
    members = [np.flatnonzero(patterns >> number & 1).tolist() for number in range(len(parts))]
    return cells[1:].astype(np.uint8), members


def _moment_jobs(recipe: Recipe, data: TrainingSet, cells: np.ndarray) -> list[Job]:
    positions, width = recipe.inputs.positions, len(recipe.inputs.positions)
    extremes = type(_steps(recipe.estimator)[0]) in (MinMaxScaler, MaxAbsScaler)
    # The cuts depend on the data alone, so that the sums are the same for any number of cores.
    n_jobs = min(8, data.n_rows * width // 2**20, _MOST_NUMBERS // ((int(cells.max()) + 1) * width**2))
    cuts = np.linspace(0, data.n_rows, max(n_jobs, 1) + 1).astype(int).tolist()
    key = (id(data), tuple(positions), extremes, hashlib.sha256(cells.data).digest())
    return [
        Job(
            recipe.title,
            "its Gram matrices",
            partial(moments_by_cell, positions, start, cells[start:stop], extremes),
            data,
            Cost((stop - start) * width * (4e-9 + 3e-11 * width)),
            shared=(*key, start),
        )
        for start, stop in pairwise(cuts)
    ]


def _solve_parts(
    recipe: Recipe, parts: Sequence[Part], moments: list[Moments], data: TrainingSet, threads: int
) -> list[Fit | None]:
    solved = [_solve(recipe, data, own, part.serves) for own, part in zip(moments, parts)]
    maps = {n: s[1:] for n, s in enumerate(solved) if s is not None and parts[n].test is not None}
    if maps:
        # Predicting every row with every fold's model is one pass; gathering the held-out rows costs more.
        slopes = np.hstack([slope for slope, _ in maps.values()])
        blocks = (slice(start, start + _ROWS_PER_BLOCK) for start in range(0, data.n_rows, _ROWS_PER_BLOCK))
        with np.errstate(invalid="ignore"):
            everything = np.vstack([numbers(data, recipe.inputs.positions, rows) @ slopes for rows in blocks])
        outputs = dict(zip(maps, np.hsplit(everything, len(maps))))
    fits: list[Fit | None] = []
    for number, (part, solution) in enumerate(zip(parts, solved)):
        values = outputs[number][part.test] + maps[number][1] if number in maps else None
        if solution is None or (values is not None and not np.isfinite(values).all()):
            fits.append(None)
        else:
            columns = None if values is None else as_columns(recipe, data, values, ())
            fits.append(Fit(solution[0] if part.serves else None, (), part.test, columns))
    return fits


def _solve(
    recipe: Recipe, data: TrainingSet, moments: Moments, serves: bool
) -> tuple[Any, np.ndarray, np.ndarray] | None:
    """Return the fitted estimator, and its slope and offset on the unscaled columns.

    The result is None if the equations are too ill-conditioned to give a plain fit's numbers.
    """
    width, rows = len(recipe.inputs.positions), moments.weighted
    deviation = np.sqrt(moments.plain.products[:width] / moments.plain.weight)
    far = (np.abs(moments.plain.mean[:width]) > _MOST_OFFSET * deviation) & (deviation > 0)
    if not (rows.weight and np.isfinite(rows.products).all()) or far.any():
        return None
    estimator = fresh(recipe.estimator)
    fill_seeds(estimator, recipe.seed)
    *scalers, model = _steps(estimator)
    # Checking a frame's names takes longer than solving, and only a model that serves needs them.
    sample = _two_rows(recipe, moments, deviation, named=serves)
    scale, shift = np.ones(width), np.zeros(width)
    if scalers:
        scale, shift = _fit_scaler(scalers[0], sample, moments)
        sample = scalers[0].transform(sample)
    x_mean, y_mean = rows.mean[:width] * scale + shift, rows.mean[width:]
    gram = rows.products[:width, :width] * np.outer(scale, scale)
    cross = rows.products[:width, width:] * scale[:, None]
    if not model.fit_intercept:
        gram += rows.weight * np.outer(x_mean, x_mean)
        cross += rows.weight * np.outer(x_mean, y_mean)
    coef = _solve_normal_equations(gram, cross, np.ravel(getattr(model, "alpha", 0.0)))
    if coef is None:
        return None
    if isinstance(model, LinearRegression):
        singular = np.sqrt(eigvalsh(gram)[::-1].clip(min=0))
        if singular[-1] < singular[0] * max(1e-4, 10 * getattr(model, "tol", 0)):  # it would drop a direction
            return None
        model.rank_, model.singular_ = width, singular
    else:
        model.n_iter_, model.solver_ = None, "cholesky"
    intercept = y_mean - x_mean @ coef if model.fit_intercept else np.zeros_like(y_mean)
    validate_data(model, sample)
    model.coef_ = coef.T.copy() if data.y.ndim == 2 else coef[:, 0]
    model.intercept_ = 0.0 if not model.fit_intercept else intercept if data.y.ndim == 2 else intercept[0]
    return estimator, coef * scale[:, None], intercept + shift @ coef


def _solve_normal_equations(gram: np.ndarray, cross: np.ndarray, alphas: np.ndarray) -> np.ndarray | None:
    coef = np.empty_like(cross)
    for alpha in np.unique(alphas):
        system = gram + alpha * np.eye(len(gram))
        if not (size := np.sqrt(system.diagonal())).all():
            return None
        system /= np.outer(size, size)
        try:
            factor = cho_factor(system, check_finite=False)
        except LinAlgError:
            return None
        if dpocon(factor[0], np.abs(system).sum(axis=0).max())[0] < 1 / _MOST_CONDITION:
            return None
        targets = np.broadcast_to(alphas == alpha, cross.shape[1])
        coef[:, targets] = cho_solve(factor, cross[:, targets] / size[:, None]) / size[:, None]
    return coef


def _two_rows(recipe: Recipe, moments: Moments, deviation: np.ndarray, named: bool) -> Any:
    """Make two rows from which a scaler learns the same names and statistics as from the real ones."""
    schema = recipe.inputs.schema
    mean = moments.plain.mean[: len(schema)]
    rows = np.array([mean - deviation, mean + deviation]) if moments.extremes is None else moments.extremes
    rows = rows[:, : len(schema)].copy()
    return pd.DataFrame(rows, columns=list(schema.names)) if named and schema.container == "frame" else rows


def _fit_scaler(scaler: Any, sample: Any, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Fit the scaler, and return what it does as `x * scale + shift`."""
    width, count = sample.shape[1], moments.plain.weight
    scaler.fit(sample)
    scaler.n_samples_seen_ = type(scaler.n_samples_seen_)(count)
    if isinstance(scaler, MinMaxScaler):
        return scaler.scale_, scaler.min_
    if isinstance(scaler, MaxAbsScaler):
        return 1 / scaler.scale_, np.zeros(width)
    # Two rows give the mean and variance only to rounding.
    if scaler.mean_ is not None:
        scaler.mean_ = moments.plain.mean[:width].copy()
    if scaler.with_std:
        scaler.var_ = moments.plain.products[:width] / count
        scaler.scale_ = np.where(scaler.var_ > 0, np.sqrt(scaler.var_), 1.0)
    scale = 1 / scaler.scale_ if scaler.with_std else np.ones(width)
    return scale, -moments.plain.mean[:width] * scale if scaler.with_mean else np.zeros(width)
