"""What the raw columns add to the members: a ridge fit to the residuals, if it holds out of fold."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import stdtrit
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from stacklite.data.tables import take_columns
from stacklite.models.losses import Coefficients, Loss

FOLDS = 4
FEWEST_ROWS = 40
MOST_TESTED = 100_000
MOST_COLUMNS = 256
BLOCK_ROWS = 2048
PENALTIES = np.array([1e-3, 0.3, 10.0, 300.0])
CONFIDENCE = 0.99  # that the held-out loss falls

Splits = list[tuple[np.ndarray, np.ndarray]]


def inner_splits(n_rows: int, groups: np.ndarray | None, time_ordered: bool, gap: int = 0) -> Splits:
    """Make folds that keep time order and its gap, or else groups. Too few rows or groups give none."""
    rows = np.empty((n_rows, 0))
    if n_rows < FEWEST_ROWS:
        return []
    if time_ordered:
        splits = ((past[past < test[0] - gap], test) for past, test in TimeSeriesSplit(FOLDS).split(rows))
        return [(train, test) for train, test in splits if len(train) >= FEWEST_ROWS // (FOLDS + 1)]
    if groups is None:
        return list(KFold(FOLDS, shuffle=True, random_state=0).split(rows))
    folds = min(FOLDS, len(np.unique(groups)))
    return list(GroupKFold(folds).split(rows, groups=groups)) if folds > 1 else []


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
    trials = np.dstack([_Ridge(design[on], pulls[on], curvature[on])(design[test]) for on, test in splits])
    fixes = trials[:, :width]
    best = np.sum(fixes * (fixes * curvature[rows] - 2 * residuals[:, rows]), axis=(1, 2)).argmin()
    fix, explained = np.split(trials[best], 2)
    held_out, alone = loss.take(rows), outputs[None, :, rows]
    terms = np.stack([alone[0] - explained, explained, fix])
    without = held_out.minimise(alone, Coefficients(np.ones(1), level), np.eye(1))
    fit = held_out.minimise(terms, Coefficients(np.array([1.0, 1.0, 0.0]), level), np.eye(3))
    gains = held_out.of_rows(without(alone)) - held_out.of_rows(fit(terms))
    if not _is_real(gains, None if groups is None else groups[rows], time_ordered):
        return unchanged
    scale, of_explained, of_fix = fit.weights
    ridge = _Ridge(design, pulls, curvature)
    mixed = of_fix * ridge.coefs[best, :, :width] + (of_explained - scale) * ridge.coefs[best, :, width:]
    coef = unchanged[1]
    coef[ridge.chosen] = mixed
    return scale, coef, fit.intercept - scale * level - ridge.means @ mixed


def _is_real(gains: np.ndarray, groups: np.ndarray | None, time_ordered: bool) -> bool:
    """A one-sided t-test of the rows' gains. Rows of one group, or close in time, count as one."""
    if time_ordered:
        groups = np.arange(len(gains)) // int(len(gains) ** 0.5)
    if groups is not None:
        gains = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    return bool(gains.mean() > stdtrit(len(gains) - 1, CONFIDENCE) * gains.std(ddof=1) / len(gains) ** 0.5)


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
        self.means = means[self.chosen]
        gram = np.zeros((len(self.chosen), len(self.chosen)))
        for start in range(0, n_rows, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = take_columns(design[rows], self.chosen.tolist())
            block = (block.toarray() if sparse.issparse(block) else block) - self.means
            block *= np.sqrt(curvature[rows, None])
            gram += block.T @ block
        by_chance = 2 * np.log(n_columns + 1)  # the most evidence that one of so many noise columns has
        doubt = 1 + (by_chance / (evidence[self.chosen] + 0.1)) ** 2
        unit = np.diag(doubt * spread[self.chosen] / n_rows)
        self.coefs = np.array([np.linalg.solve(gram + p * unit, moments[self.chosen]) for p in PENALTIES])

    def __call__(self, design: Any) -> np.ndarray:
        """The fitted values, of shape (n_penalties, n_pulls, n_rows)."""
        chosen = take_columns(design, self.chosen.tolist())
        return np.array([(chosen @ coef - self.means @ coef).T for coef in self.coefs])
