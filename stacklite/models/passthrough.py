"""What raw columns add to the members: a ridge fit to the residuals, kept if it holds out of fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from stacklite.data.casting import cast, normalise
from stacklite.data.levels import level_positions
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, take_columns
from stacklite.errors import blaming, quote
from stacklite.models.dates import seconds
from stacklite.models.encoders import frequent_levels
from stacklite.models.losses import Coefficients, Loss

MOST_LEVELS = 256
REACH = 6.0  # standard deviations; a wilder value would let one column outvote every member
FOLDS = 4
FEWEST_ROWS = 20
MOST_TESTED = 100_000
MOST_COLUMNS = 256
BLOCK_ROWS = 2048
PENALTIES = np.array([1e-3, 0.3, 10.0, 300.0])
CONFIDENCE = 0.99  # how sure we must be that the held-out loss falls

Splits = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class RawEncoder:
    """Standardises and clips numbers and dates, flags the missing ones, and gives each level a column.

    A sparse matrix is not centred, and is clipped to its range at fit time.
    Positions count from the first raw column.
    """

    schema: Schema
    numbers: tuple[int, ...]
    means: np.ndarray
    scales: np.ndarray
    flagged: np.ndarray  # places in `numbers`
    levels: dict[int, tuple[Any, ...]]
    reach: float = REACH

    def __call__(self, table: Table) -> Any:
        table = cast(table, self.schema, self.schema.names)
        if sparse.issparse(table):
            data = np.nan_to_num(np.clip(table.data / self.scales[table.indices], -self.reach, self.reach))
            return sparse.csr_matrix((data, table.indices, table.indptr), shape=table.shape, copy=True)
        numbers = (_as_floats(table, self.schema, self.numbers) - self.means) / self.scales
        missing = np.isnan(numbers)
        np.clip(numbers, -self.reach, self.reach, out=numbers)
        numbers[missing] = 0
        if self.flagged.size:
            numbers = np.hstack([numbers, missing[:, self.flagged]])
        if not self.levels:
            return numbers
        blocks = [_one_hot(table.iloc[:, place], levels) for place, levels in self.levels.items()]
        return sparse.hstack([sparse.csr_matrix(numbers), *blocks], format="csr")


def fit_encoder(table: Table) -> RawEncoder:
    table, schema = normalise(table)
    if schema.container == "sparse":
        largest, finite = np.zeros(len(schema)), np.isfinite(table.data)
        np.maximum.at(largest, table.indices[finite], np.abs(table.data[finite]))
        scales = np.where(largest > 0, largest / REACH, 1)
        return RawEncoder(schema, tuple(range(len(schema))), 0 * scales, scales, np.empty(0, int), {})
    numbers = tuple(p for p, column in enumerate(schema.types) if column.kind in ("number", "datetime"))
    values = _as_floats(table, schema, numbers)
    known = np.abs(values) < 1e150  # finite, also when squared
    counts = np.maximum(known.sum(axis=0), 1)
    means = np.sum(values, axis=0, where=known) / counts
    scales = np.sqrt(np.sum(np.where(known, values - means, 0) ** 2, axis=0) / counts)
    scales[scales <= 1e-14 * np.abs(means)] = 1
    levels = {}
    for place in sorted(set(range(len(schema))) - set(numbers)):
        with blaming(f"column {quote(schema.names[place])}"):
            levels[place] = tuple(frequent_levels(table.iloc[:, place], fewest=2)[:MOST_LEVELS])
    return RawEncoder(schema, numbers, means, scales, np.flatnonzero(np.isnan(values).any(axis=0)), levels)


def _as_floats(table: Table, schema: Schema, positions: tuple[int, ...]) -> np.ndarray:
    """Return the columns as floats, with dates in seconds since 1970."""
    table = take_columns(table, positions)
    if any(schema.types[p].kind == "datetime" for p in positions):
        table = table.apply(lambda column: seconds(column) if column.dtype.kind == "M" else column)
    return np.asarray(table, dtype=np.float64)


def _one_hot(column: pd.Series, levels: tuple[Any, ...]) -> Any:
    codes, uniques = pd.factorize(column)
    places = np.array([*level_positions(uniques.tolist(), levels), -1])[codes]
    rows = np.flatnonzero(places >= 0)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, places[rows])), shape=(len(column), len(levels)))


def inner_splits(n_rows: int, groups: np.ndarray | None, time_ordered: bool, gap: int = 0) -> Splits:
    """Make folds that keep time order and its gap, or else keep groups whole. Too few rows give no folds."""
    rows = np.empty((n_rows, 0))
    if n_rows < FEWEST_ROWS:
        return []
    if time_ordered:
        splits = ((past[past < test[0] - gap], test) for past, test in TimeSeriesSplit(FOLDS).split(rows))
        return [(train, test) for train, test in splits if len(train) >= FEWEST_ROWS // (FOLDS + 1)]
    if groups is None or (n_groups := len(np.unique(groups))) == 1:
        return list(KFold(FOLDS, shuffle=True, random_state=0).split(rows))
    return list(GroupKFold(min(FOLDS, n_groups)).split(rows, groups=groups))


def fit_correction(
    design: Any, outputs: np.ndarray, loss: Loss, groups: np.ndarray | None, time_ordered: bool, gap: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Find (scale, coef, shift) so that `scale * outputs + (design @ coef + shift).T` is a better output.

    The raw columns also explain a part of the members' outputs. Weighing that part by itself gives
    what a joint fit would, at the price of one linear solve.
    """
    width = len(outputs)
    unchanged = 1.0, np.zeros((design.shape[1], width)), np.zeros(width)
    # The folds settle only a penalty and three weights, for which a sample is enough.
    sample = np.arange(n_rows := design.shape[0])
    if n_rows > MOST_TESTED:
        sample = np.sort(np.random.default_rng(0).choice(n_rows, MOST_TESTED, replace=False))
    splits = inner_splits(len(sample), None if groups is None else groups[sample], time_ordered, gap)
    if not splits or not design.shape[1]:
        return unchanged
    residuals, curvature = loss.slopes(outputs)
    level = outputs @ curvature / curvature.sum()
    outputs = outputs - level[:, None]
    pulls = np.vstack([residuals, outputs * curvature]).T
    splits = [(sample[train], sample[test]) for train, test in splits]
    rows = np.concatenate([test for _, test in splits])
    # All folds are centred alike, as the last fit is. Their own means differ where a column has a trend.
    means = design.T @ curvature / curvature.sum()
    trials = np.dstack(
        [_Ridge(design[on], pulls[on], curvature[on])(design[test], means) for on, test in splits]
    )
    fixes = trials[:, :width]
    best = np.sum(fixes * (fixes * curvature[rows] - 2 * residuals[:, rows]), axis=(1, 2)).argmin()
    fix, explained = np.split(trials[best], 2)
    held_out, alone = loss.take(rows), outputs[None, :, rows]
    terms = np.stack([alone[0] - explained, explained, fix])
    without = held_out.minimise(alone, Coefficients(np.ones(1), level), np.eye(1))
    fit = held_out.minimise(terms, Coefficients(np.array([1.0, 1.0, 0.0]), level), np.eye(3))
    units = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    if time_ordered:
        units = np.arange(len(rows)) * int(len(rows) ** 0.5) // len(rows)
    if not _is_real(held_out, without(alone), fit(terms), fix, units):
        return unchanged
    scale, of_explained, of_fix = fit.weights
    ridge = _Ridge(design, pulls, curvature)
    mixed = of_fix * ridge.coefs[best, :, :width] + (of_explained - scale) * ridge.coefs[best, :, width:]
    coef = unchanged[1]
    coef[ridge.chosen] = mixed
    return scale, coef, fit.intercept - scale * level - means[ridge.chosen] @ mixed


def _is_real(
    loss: Loss, before: np.ndarray, after: np.ndarray, fix: np.ndarray, units: np.ndarray | None
) -> bool:
    """Test whether the outputs got better. Rows of one unit, a group or a stretch of time, count as one."""
    losses = np.array([loss.of_rows(before), loss.of_rows(after)])
    if units is None or losses[1].sum() >= losses[0].sum():
        return _above_zero(losses[0] - losses[1])
    old, new = (np.bincount(units, own) for own in losses)
    # Each unit's gain is taken in proportion to its loss, since units differ much in size and difficulty.
    if _above_zero((old - new) / (old + new + 1e-300) * np.sqrt(np.bincount(units))):
        return True

    def within(values: np.ndarray) -> np.ndarray:
        means = np.array([np.bincount(units, own) for own in values]) / np.bincount(units)
        return values - means[:, units]

    # A few units can never be that sure. Then nearly all must gain, and the raw columns' `fix` must follow
    # the residuals within them. A column that merely tells the units apart does not.
    agreement = within(loss.slopes(before)[0]) * within(fix)
    return bool(np.mean(new < old) > 0.75) and _above_zero(agreement.sum(axis=0))


def _above_zero(gains: np.ndarray) -> bool:
    """A one-sided t-test of the mean."""
    n = len(gains)
    return n > 1 and bool(gains.mean() > stdtrit(n - 1, CONFIDENCE) * gains.std(ddof=1) / n**0.5)


class _Ridge:
    """Weighted ridge fits at every penalty. Columns that explain little of the residuals shrink more."""

    def __init__(self, design: Any, pulls: np.ndarray, curvature: np.ndarray) -> None:
        n_rows, n_columns = design.shape
        means = design.T @ curvature / curvature.sum()
        squares = (design.power(2) if sparse.issparse(design) else design**2).T @ curvature
        spread = squares - curvature.sum() * means**2
        varied = spread > 1e-12 * squares
        moments = design.T @ pulls - np.outer(means, pulls.sum(axis=0))
        evidence = np.mean(moments[:, : pulls.shape[1] // 2] ** 2, axis=1) / np.where(varied, spread, np.inf)
        strongest = np.argsort(-evidence, kind="stable")
        self.chosen = np.sort(strongest[varied[strongest]][:MOST_COLUMNS])
        gram = np.zeros((len(self.chosen), len(self.chosen)))
        for start in range(0, n_rows, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = take_columns(design[rows], self.chosen.tolist())
            block = (block.toarray() if sparse.issparse(block) else block) - means[self.chosen]
            block *= np.sqrt(curvature[rows, None])
            gram += block.T @ block
        by_chance = 2 * np.log(n_columns + 1)  # the most evidence that one of so many noise columns has
        doubt = 1 + (by_chance / (evidence[self.chosen] + 0.1)) ** 2
        unit = np.diag(doubt * spread[self.chosen] / n_rows)
        self.coefs = np.array([np.linalg.solve(gram + p * unit, moments[self.chosen]) for p in PENALTIES])

    def __call__(self, design: Any, means: np.ndarray) -> np.ndarray:
        """Return the fitted values about these means, of shape (n_penalties, n_pulls, n_rows)."""
        chosen = take_columns(design, self.chosen.tolist())
        return np.array([(chosen @ coef - means[self.chosen] @ coef).T for coef in self.coefs])
