"""The form of nearest-neighbor models, and its helper for rows with tied neighbors."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np

from stacklite.forms.base import Form, FormError
from stacklite.forms.compose import Chain, Concat
from stacklite.forms.distances import TrainingRows
from stacklite.forms.sparse import SparseRows

METRICS = ("chebyshev", "cosine", "minkowski")
# Two sums this close to each other, relative to their size, may come out in either order.
_TIE = 1e-12
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Neighbors(TrainingRows):
    """Averages the values of the training rows that are nearest to a row.

    Of two training rows at the same distance, the earlier one is nearer.

    Attributes
    ----------
    sizes, positions, entries
        The s training rows, as `stored_rows` gives them. For "cosine" each has length 1 or 0.
    labels : int32 array of shape (s,)
        For each training row, its row of `values`.
    values : float64 array of shape (l, m)
    count : int
        The number of neighbors.
    weighted : bool
        Whether a neighbor's weight is 1 / distance.
    metric : {"minkowski", "chebyshev", "cosine"}
    p : float
        The order of the Minkowski distance.
    """

    labels: np.ndarray
    values: np.ndarray
    count: int
    weighted: bool = False
    metric: str = "minkowski"
    p: float = 2.0

    pairs = 2**19

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    def check(self, width: int, nesting: int = 0) -> int:
        values = self._array("values", np.float64, None, None)
        self._demand(values.size and np.isfinite(values).all(), "it needs finite values")
        self._within("labels", self._array("labels", np.int32, None), 0, len(values))
        self._check_rows(width)
        fits = type(self.count) is int and 1 <= self.count <= self.n_rows
        self._demand(fits, "count must be a whole number from 1 to the number of training rows")
        self._flag("weighted")
        self._choice("metric", METRICS)
        self._demand(self.is_dense or self.metric != "chebyshev", "chebyshev needs all values of its rows")
        self._number("p", 0.01)
        self._width(self.count * values.shape[1])
        return values.shape[1]

    def apply(self, x: Any) -> np.ndarray:
        return self.search(x)[0]

    def outputs(self, width: int) -> int:
        return self.values.shape[1]

    def widest(self, width: int) -> int:
        return self.count * self.values.shape[1]

    def search(self, x: Any, blur: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs, and a mask of the rows whose answer depends on how ties and rounding fall.

        `blur` is how far another search may be off in each row's sums, which `_sums` defines. A tie between
        training rows with the same label changes no answer.
        """
        if len(x) == 1 and self.is_dense:
            near, sums, doubtful = self._nearest(x, blur)
        else:
            near, sums = np.empty((len(x), self.count), np.intp), np.empty((len(x), self.count))
            doubtful, blur = np.empty(len(x), bool), np.broadcast_to(blur, len(x))
            for where, block in self._blocks(x):
                near[where], sums[where], doubtful[where] = self._nearest(block, blur[where])
        if not self.weighted:
            return self.average(sums, near), doubtful
        # The weight of a very near row is little more than the other search's rounding.
        doubtful |= sums.min(axis=1) < 1e8 * blur
        return self.average(sums ** (1 / self.p) if self.metric == "minkowski" else sums, near), doubtful

    def average(self, distances: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Return the outputs for the neighbors at the positions `near`, of shape (n, count)."""
        values = self.values.take(self.labels.take(near.T), axis=0)
        if not self.weighted:
            return np.add.reduce(values) / self.count
        weights = 1 / distances.T
        if (matches := np.isinf(weights)).any():
            weights = np.where(matches.any(axis=0), matches, weights)
        return np.add.reduce(values * weights[:, :, None]) / np.add.reduce(weights)[:, None]

    @cached_property
    def by_product(self) -> bool:
        """Whether a matrix product finds the candidates, before their distances are computed exactly."""
        return self.is_dense and self.metric == "minkowski" and self.p == 2

    @cached_property
    def _table(self) -> np.ndarray:
        """The table for `_rough_squares`. It is float32, which is faster, unless that blurs the neighbors."""
        table = self._square_table()
        sums, norms = self._rough_squares(self.sample(16), table)
        reach = _smallest(sums, min(self.count + 1, self.n_rows))[1][:, -1]
        sharp = np.mean(self._rounding(np.float32) * 8 * norms + 1e-25 < 0.02 * reach) > 0.8
        return table.astype(np.float32) if sharp and table[1].max() < 1e30 else table

    def _rounding(self, dtype: Any) -> float:
        return (len(self.sizes) + 4) * (2.0**-23 if dtype == np.float32 else _EPSILON)

    def _sums(self, x: Any) -> np.ndarray:
        """Return the distances to all training rows, or for "minkowski" their p-th powers."""
        if self.metric != "cosine":
            return self._power_sums(x, self.p if self.metric == "minkowski" else 0)
        lengths = np.sqrt(squared_lengths(x))[:, None]
        out = self._products(x)
        out /= np.where(lengths, lengths, 1)
        return np.maximum(np.subtract(1, out, out=out), 0, out=out)

    def _nearest(self, x: Any, blur: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's neighbors, nearest first, their sums, and whether a tie matters."""
        k, slack, stretch = self.count, blur, 1 + 4 * _TIE
        if self.by_product:
            sums, norms = self._rough_squares(x, self._table)
            # These bound the product's rounding, so no training row beyond `reach` can be a neighbor.
            rounding = self._rounding(sums.dtype)
            slack, stretch = blur + 8 * rounding * norms + 1e-35, stretch + 4 * rounding
        else:
            sums = self._sums(x)
        near, least = _smallest(sums, min(k + 1, self.n_rows))
        reach = least[:, k - 1] * stretch + slack
        unclear = ~(least[:, -1] > reach) if k < self.n_rows else np.zeros(len(x), bool)
        near, least = near[:, :k], least[:, :k]
        if self.by_product and self.weighted:
            least = self._exact_squares(x, np.arange(len(x)).repeat(k), near.ravel()).reshape(-1, k)
        if len(rows := unclear.nonzero()[0]):
            # Rank all the training rows within reach by their exact sums, and then by their order.
            new, old = np.nonzero(~(sums[rows] > reach[rows, None]))
            exact = self._exact_squares(x, rows[new], old) if self.by_product else sums[rows[new], old]
            order = np.lexsort((exact, new))
            old, exact, starts = old[order], exact[order], new.searchsorted(np.arange(len(rows)))
            chosen = starts[:, None] + np.arange(k)
            near[rows], least[rows], last = old[chosen], exact[chosen], chosen[new, -1]
            margin = _TIE * exact[last] + np.broadcast_to(blur, len(x))[rows[new]]
            tied = ~(np.abs(exact - exact[last]) > margin)
            left_out = tied & (np.arange(len(new)) > last)
            differs = tied & (self.labels[old] != self.labels[old[last]])
            unclear[rows] = np.logical_or.reduceat(left_out, starts) & np.logical_or.reduceat(differs, starts)
        return near, least, unclear

    def tied_share(self, n_rows: int) -> float:
        """Return the share of about so many training rows whose answer a tie would decide.

        Each is tried as it is, and as a new row, which would have one more neighbor than itself.
        """
        x = self.sample(n_rows)
        counts = range(self.count, min(self.count + 1, self.n_rows) + 1)
        plain = (replace(self, count=count, weighted=False) for count in counts)
        return float(np.any([form.search(x, self._blur(x))[1] for form in plain], axis=0).mean())

    def _blur(self, x: Any) -> Any:
        """Return how far rounding may move the sums of each row. Sums of differences hardly move."""
        return 0.0 if self.is_dense and self.metric != "cosine" else _product_error(self, x, _EPSILON)


@dataclass(frozen=True, eq=False)
class AssistedNeighbors(Neighbors):
    """`Neighbors` beside the estimator that they come from. A fitted stack has these, and a file never does.

    Attributes
    ----------
    ask
        `ask(x, rows)` returns the estimator's own outputs for those rows of x, by default for all.
    precision : float
        The machine epsilon with which the estimator rounds products of rows, or 0 if it takes differences.
    most_rows : float
        The estimator is faster on larger batches, and gets them whole.
    """

    ask: Callable[..., np.ndarray] = field(kw_only=True)
    precision: float = 0.0
    most_rows: float = np.inf

    def apply(self, x: Any) -> np.ndarray:
        if len(x) > self.most_rows:
            return self.ask(x)
        out, doubtful = self.search(x, self._blur(x))
        if len(rows := doubtful.nonzero()[0]):
            out[rows] = self.ask(x, rows)
        return out

    def _blur(self, x: Any) -> Any:
        return _product_error(self, x, self.precision) if self.precision else super()._blur(x)

    @cached_property
    def alone(self) -> Neighbors | None:
        """The form without its estimator, or None if the training rows show that ties change answers."""
        # Ties count as they would in float64. Rounding to float32 is within what a file promises.
        judged = replace(self, precision=min(self.precision, _EPSILON))
        work = self.n_rows if self.by_product else self.n_rows + len(self.entries)
        if judged.tied_share(max(512, 2**28 // work)):
            return None
        return Neighbors(**{own.name: getattr(self, own.name) for own in fields(Neighbors)})


def unassisted(form: Form) -> Form:
    """Return a form that needs no estimator, or raise FormError with the reason why there is none."""
    if isinstance(form, Chain):
        return Chain(tuple(map(unassisted, form.steps)))
    if isinstance(form, Concat):
        return Concat(tuple(map(unassisted, form.branches)))
    if not isinstance(form, AssistedNeighbors):
        return form
    if form.alone is None:
        raise FormError(
            "some of its training rows have neighbors with different targets at the same distance, "
            "and only the estimator itself breaks such ties its own way"
        )
    return form.alone


def squared_lengths(x: Any) -> np.ndarray:
    return x.row_sums(x.data**2) if isinstance(x, SparseRows) else np.vecdot(x, x)


def _product_error(form: Neighbors, x: Any, epsilon: float) -> Any:
    """Return how far sums may be off that are computed from the rows' lengths and not from differences."""
    if form.metric == "cosine":
        return 16 * epsilon
    if form.p == 2:
        return 16 * epsilon * squared_lengths(x)
    return 16 * epsilon * (x.row_sums(np.abs(x.data)) if isinstance(x, SparseRows) else np.abs(x).sum(axis=1))


def _smallest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the smallest values in each row, and those values, in rising order."""
    n, s = values.shape
    starts = np.arange(0, n * s, s)[:, None]
    size = isqrt(s // count)
    if size < 4 or values.size < 2**14:
        places = values.argpartition(count - 1, axis=1)[:, :count] + starts
    else:
        # The smallest values lie in the groups with the smallest minima, and minima are much faster to find.
        groups = s // size
        minima = np.minimum.reduce(values[:, : size * groups].reshape(n, size, groups), axis=1)
        best = minima.argpartition(count - 1, axis=1)[:, None, :count] + starts[:, None]
        members = (best + np.arange(0, size * groups, groups)[:, None]).reshape(n, -1)
        places = np.concatenate([members, np.arange(size * groups, s) + starts], axis=1)
        places = _along_rows(places, values.take(places).argpartition(count - 1, axis=1)[:, :count])
    places = _along_rows(places, values.take(places).argsort(axis=1))
    return places - starts, values.take(places)


def _along_rows(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return table.take(
        columns if len(table) == 1 else columns + np.arange(0, table.size, table.shape[1])[:, None]
    )
