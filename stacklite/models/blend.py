"""The default meta model for regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from stacklite.data.labels import read_target
from stacklite.data.tables import Table, index_of
from stacklite.models.base import DefaultMeta, Head, favour_the_best
from stacklite.models.layout import Members, Source, equal_members, one_by_one
from stacklite.models.losses import Coefficients, Loss, SquaredLoss
from stacklite.types import TableLike

SUM_PENALTY = 20.0  # times `penalty`: the weights' sum is better known beforehand than any one weight


class NonNegativeBlend(RegressorMixin, DefaultMeta):
    """Non-negative least squares of the members' predictions, with an intercept.

    Parameters
    ----------
    members : sequence of (name, kind, width), optional
        What the leading columns of X are; `fit_meta` fills it in. Further columns are raw passthrough
        columns, which count only if they help out of fold. By default the leading columns that hold
        nothing but finite numbers are members, one for each output.
    penalty : float
        How strongly the weights are drawn to a mean of the best members. It matters where rows are few
        or a few rows hold most of the error. Zero gives plain non-negative least squares.

    Attributes
    ----------
    weights_ : dict of str to float
        Each member's coefficient; with several outputs, the mean over them.

    Examples
    --------
    >>> y = np.arange(20.0)
    >>> X = np.column_stack([y / 2, np.cos(y)])
    >>> blend = NonNegativeBlend([("half", "value", 1), ("noise", "value", 1)]).fit(X, y)
    >>> {name: round(weight, 2) for name, weight in blend.weights_.items()}
    {'half': 2.0, 'noise': 0.0}
    """

    def __init__(self, members: Members | None = None, penalty: float = 5.0) -> None:
        self.members = members
        self.penalty = penalty

    def predict(self, X: TableLike) -> np.ndarray:
        """The blend, of shape (n_rows,) or (n_rows, n_outputs)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _read_target(self, y: Any, table: Table) -> np.ndarray:
        return read_target(y, "regression", table.shape[0], index_of(table))[1]

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        return equal_members(names, "value", n_outputs)

    def _fit_head(
        self, sources: tuple[Source, ...], columns: np.ndarray, y: np.ndarray, row_weights: np.ndarray
    ) -> tuple[Head, Loss, np.ndarray]:
        sources = tuple(single for source in sources for single in one_by_one(source))
        terms = columns[[source.columns.start for source in sources], None]
        loss = SquaredLoss(y[None], row_weights)
        if self.penalty:
            helps = loss.helps(terms)
            sources, terms = tuple(s for s, keep in zip(sources, helps) if keep), terms[helps]
        count = len(sources)
        fit = loss.minimise(terms, Coefficients(np.zeros(count), np.zeros(1)), np.zeros((count, count)))
        squares, centred_y = (y - fit(terms)[0]) ** 2, y - loss.mean(y)
        floor = 1e-18 * loss.mean(centred_y**2) or 1.0
        loss = replace(loss, variance=float(max(loss.mean(squares), floor)))
        if self.penalty and count:
            centred = terms[:, 0] - loss.mean(terms)
            units = _units(centred, centred_y, row_weights)
            centred *= units[:, None]
            shares, freedom = favour_the_best((centred - centred_y) ** 2 * row_weights)
            # Errors count for more where they fall on the rows that decide the weights.
            sway = row_weights * (centred.var(axis=0) + floor)
            doubt = max(squares @ sway / sway.sum() / loss.variance, 1)
            penalty = self.penalty * doubt * (np.diag(1 / freedom) + SUM_PENALTY) / np.outer(units, units)
            fit = loss.minimise(terms, Coefficients(shares * units, fit.intercept), penalty)
        return Head(sources, fit.weights[:, None], fit.intercept, None), loss, fit.weights


def _units(centred: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return the factors that put the members on y's scale: 1, unless a slope clearly differs from 1."""
    weighted = centred * row_weights
    spreads = np.einsum("mr,mr->m", weighted, centred)
    slopes = weighted @ y / spreads
    pulls = centred * (y - slopes[:, None] * centred)
    variances = (pulls**2 @ row_weights) / spreads**2
    # The slope and 1 count equally where they are four standard errors apart.
    for_slope, for_one = (slopes - 1) ** 4, (4**2 * variances) ** 2 + 1e-300
    return (for_slope * slopes + for_one) / (for_slope + for_one)
