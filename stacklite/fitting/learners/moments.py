"""Means and centred Gram matrices of sets of rows, and how those of a union follow from its pieces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stacklite.data.tables import slice_rows, take_columns
from stacklite.fitting.training_set import TrainingSet

_CELLS_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Spread:
    """Weighted columns: total weight, means, and the centred products (all of them, or just squares)."""

    weight: float
    mean: np.ndarray
    products: np.ndarray

    def __add__(self, other: "Spread") -> "Spread":
        # Chan's update. It adds and never subtracts, so no precision is lost to cancellation.
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        between = np.outer(step, step) if self.products.ndim == 2 else step**2
        products = self.products + other.products + between * (self.weight * other.weight / weight)
        return Spread(weight, self.mean + step * (other.weight / weight), products)


@dataclass(frozen=True)
class Moments:
    """All that least squares behind a scaler needs to know of some rows. Columns are X's, then y's.

    A scaler does not see the weights, so its statistics stand apart, in `plain`.
    """

    weighted: Spread
    plain: Spread
    extremes: np.ndarray | None

    def __add__(self, other: "Moments") -> "Moments":
        extremes = None
        if self.extremes is not None and other.extremes is not None:
            extremes = _extremes(np.vstack([self.extremes, other.extremes]))
        return Moments(self.weighted + other.weighted, self.plain + other.plain, extremes)


def moments_by_cell(
    positions: Sequence[int],
    start: int,
    cells: np.ndarray,
    with_extremes: bool,
    data: TrainingSet,
    threads: int,
) -> dict[int, Moments]:
    """One pass over the rows from `start` on, which `cells` sorts into sets; cell 0 is skipped."""
    found: dict[int, Moments] = {}
    step = max(_CELLS_PER_BLOCK // len(positions), 16 * len(positions))
    y = data.y.reshape(data.n_rows, -1)
    for first in range(0, len(cells), step):
        labels = cells[first : first + step]
        rows = slice(start + first, start + first + len(labels))
        X = numbers(data, positions, rows)
        for cell in np.flatnonzero(np.bincount(labels)[1:]).tolist():
            chosen = np.flatnonzero(labels == cell + 1)
            weights = None if data.weights is None else data.weights[rows][chosen]
            piece = _moments(_side_by_side(X, y[rows], chosen), weights, with_extremes)
            found[cell + 1] = found[cell + 1] + piece if cell + 1 in found else piece
    return found


def numbers(data: TrainingSet, positions: Sequence[int], rows: slice) -> np.ndarray:
    """A block of X as floats; a view where it can be."""
    return np.asarray(take_columns(slice_rows(data.X, rows), positions), dtype=np.float64)


def _side_by_side(X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if X.strides[0] < X.strides[1]:  # gather in the order in which the numbers lie in memory
        return np.vstack([X.T.take(rows, axis=1), y[rows].T]).T
    return np.hstack([X.take(rows, axis=0), y[rows]])


def _moments(block: np.ndarray, weights: np.ndarray | None, with_extremes: bool) -> Moments:
    extremes, count = _extremes(block) if with_extremes else None, len(block)
    with np.errstate(all="ignore"):  # NaN and infinity show in the result, which is then not used
        mean = np.ones(count) @ block / count
        block -= mean
        if weights is None:
            products = block.T @ block
            return Moments(Spread(count, mean, products), Spread(count, mean, products.diagonal()), extremes)
        plain, total = Spread(count, mean, np.einsum("ij,ij->j", block, block)), float(weights.sum())
        shift = weights @ block / (total or 1)
        block -= shift
        block *= np.sqrt(weights)[:, None]
        return Moments(Spread(total, mean + shift, block.T @ block), plain, extremes)


def _extremes(block: np.ndarray) -> np.ndarray:
    return np.array([block.min(axis=0), block.max(axis=0)])
