"""The default meta model for regression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from stacklite.data.labels import Target, read_target
from stacklite.data.tables import Table, index_of
from stacklite.metrics.answers import Answers
from stacklite.metrics.objectives import ABSOLUTE, LOG1P, PERCENTAGE, SQUARED, Objective, objective_of
from stacklite.models.base import DefaultMeta, MetaRows, Solution
from stacklite.models.heads import BoundedHead, Head, LogHead
from stacklite.models.layout import Members, Source, equal_members, one_by_one
from stacklite.models.losses import Coefficients, Loss, QuantileLoss, SquaredLoss, TweedieLoss
from stacklite.models.problem import Problem, favour_the_best
from stacklite.types import TableLike

SOFTNESS, WINDOW = 0.02, 0.3  # in typical errors: for a quantile's kink, and for the density there
SUM_PENALTY = 20.0  # times `penalty`: the weights' sum is better known beforehand than any one weight
_USUAL_SUM = 1.3  # at most, for members that all predict the whole of y


class NonNegativeBlend(RegressorMixin, DefaultMeta):
    """Non-negative least squares of the members' predictions, with an intercept.

    Given a metric, it minimises that instead. Under the losses for positive values it blends logarithms.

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

    def _read_target(self, y: Any, table: Table) -> tuple[Target, np.ndarray]:
        return read_target(y, "regression", table.shape[0], index_of(table))

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        return equal_members(names, "value", n_outputs)

    def _choices(self, rows: MetaRows) -> tuple[Sequence[Objective], bool]:
        call = rows.metric and rows.metric.call
        if known := SQUARED if rows.metric is None else call and objective_of(str(call)):
            return [known], False
        tails = (Objective("quantile", level) for level in (0.1, 0.9))
        return [SQUARED, ABSOLUTE, *tails, *[LOG1P] * bool(rows.y.min() >= 0)], True

    def _problem(
        self, sources: tuple[Source, ...], rows: MetaRows, y: np.ndarray, choice: Objective
    ) -> Problem:
        sources = tuple(single for source in sources for single in one_by_one(source))
        head, plain = _empty_head(choice, sources, rows.columns, y), _plain_loss(choice, y, rows.row_weights)
        terms = np.reshape([head.terms(n, rows.columns) for n in range(len(sources))], (-1, 1, len(y)))
        if self.penalty and not (helps := plain.helps(terms)).all():
            sources = tuple(source for source, kept in zip(sources, helps) if kept)
            head, terms = _empty_head(choice, sources, rows.columns, y), terms[helps]
        centres, units = plain.mean(terms), np.ones(len(terms))
        terms -= centres[..., None]
        if choice == SQUARED and self.penalty:
            units = _units(terms[:, 0], y - plain.mean(y), rows.row_weights)
        alone = terms[:, 0] * units[:, None]
        alone += plain.level(alone)[:, None]
        standings = favour_the_best(np.reshape([plain.of_rows(own[None]) for own in alone], alone.shape))
        first = _first_fit(plain, terms, standings(np.ones(len(terms), bool))[0])
        loss, doubt = _in_nats(plain, first(terms), alone)
        strength = self.penalty * doubt
        on_sum = strength * SUM_PENALTY
        on_sum /= 1 + on_sum * _surplus(loss, first, terms, units) ** 2

        def prior(kept: np.ndarray) -> tuple[Coefficients, np.ndarray]:
            (shares, freedom), own = standings(kept), units[kept]
            penalty = (np.diag(strength / freedom) + on_sum) / np.outer(own, own)
            return Coefficients(shares * own, first.intercept), penalty

        return Problem(head, terms, centres, loss, prior)

    def _source_weights(self, solution: Solution) -> np.ndarray:
        return solution.fit.weights

    def _answers(self, outputs: np.ndarray, rule: np.ndarray | None = None) -> Answers:
        return {"predict": lambda: outputs}


def _empty_head(
    objective: Objective, sources: tuple[Source, ...], columns: np.ndarray, y: np.ndarray
) -> Head:
    """Make a head without weights, on the scale and within the bounds that suit the objective."""
    empty = sources, np.zeros((len(sources), 1)), np.zeros(1), None
    if objective.family not in ("tweedie", "log"):
        return BoundedHead(*empty, 0.0) if objective != SQUARED and y.min() == 0 else Head(*empty)
    offset = objective.parameter if objective.family == "log" else 0.0
    bound = 0.0 if y.min() >= 0 <= offset else -offset
    tiny = 1e-9 * (y.mean() - bound or 1)

    small = np.quantile(y[y > bound] - bound, 0.05) if y.max() > bound else tiny

    def floor(values: np.ndarray) -> float:
        """Choose what replaces values that have no logarithm: about the mean of y in such rows."""
        if not (impossible := values <= bound).any():
            return bound + (values.min() - bound) / 10
        seen = np.append(y[impossible], bound + small)
        # A log error is least at the mean of the logarithms, which can lie far below the plain mean.
        return np.exp(np.log(seen + offset).mean()) - offset if objective.family == "log" else seen.mean()

    return LogHead(*empty, bound + tiny, offset, np.array([floor(columns[s.columns.start]) for s in sources]))


def _plain_loss(objective: Objective, y: np.ndarray, row_weights: np.ndarray) -> Loss:
    """Make the objective's loss, which is not yet in nats."""
    if objective.family == "tweedie":
        return TweedieLoss(
            y[None] if y.any() else np.full((1, len(y)), 1e-9), row_weights, power=objective.parameter
        )
    if objective == PERCENTAGE:
        row_weights = row_weights / np.maximum(np.abs(y), np.finfo(float).eps)
        return QuantileLoss(y[None], row_weights / row_weights.mean(), softness=1e-150)
    if objective.family == "quantile":
        return QuantileLoss(y[None], row_weights, quantile=objective.parameter, softness=1e-150)
    return SquaredLoss(
        np.log(y + objective.parameter)[None] if objective.family == "log" else y[None], row_weights
    )


def _first_fit(loss: Loss, terms: np.ndarray, shares: np.ndarray) -> Coefficients:
    """Fit with next to no penalty, so that the errors show how noisy the rows are."""
    start, none = Coefficients(shares, np.zeros(1)), np.zeros((len(terms),) * 2)
    if isinstance(loss, SquaredLoss):
        return loss.minimise(terms, start, none)
    start = Coefficients(shares, loss.level(start(terms)))
    rough = _in_nats(loss, start(terms), terms[:0, 0])[0].softened()
    return rough.descend(start, terms, start, none + 0.1 * np.eye(len(terms)))


def _in_nats(loss: Loss, outputs: np.ndarray, alone: np.ndarray) -> tuple[Loss, float]:
    """Scale the loss to the noise around these outputs. Also return a factor for the prior's strength.

    That factor is above 1 if the large errors fall on the rows that decide the weights, which are those where
    the members' outputs `alone` differ.
    """
    spread = loss.mean((loss.targets[0] - loss.mean(loss.targets[0])) ** 2)
    floor = 1e-18 * (1.0 if isinstance(loss, TweedieLoss) else spread + 1e-9 * loss.targets[0, 0] ** 2 or 1.0)
    if isinstance(loss, QuantileLoss):
        errors = np.abs(loss.targets - outputs)
        typical = max(np.median(errors), 0.05 * loss.mean(errors)[0], floor**0.5)
        # The noise is the inverse density at the quantile, which only a wider window can measure.
        density = loss.mean(replace(loss, softness=WINDOW * typical).pointwise(outputs[0])[2])
        return replace(
            loss, softness=SOFTNESS * typical, variance=loss.quantile * (1 - loss.quantile) / density
        ), 1.0
    _, residuals, curvature = loss.pointwise(outputs[0])
    variance = max(loss.mean(residuals**2) / loss.mean(curvature), floor)
    sway = loss.row_weights * ((alone.var(axis=0) if len(alone) else 0) + floor)
    return replace(loss, variance=variance), max(residuals**2 @ sway / (curvature @ sway) / variance, 1)


def _surplus(loss: Loss, first: Coefficients, terms: np.ndarray, units: np.ndarray) -> float:
    """Return by how much the weights clearly sum to more than 1, as when members read different columns."""
    if (first.weights / units).sum() <= _USUAL_SUM:
        return 0.0
    scaled = terms[:, 0] * units[:, None] * np.sqrt(loss.slopes(first(terms))[1])
    # A member that hardly varies can take any weight, which says nothing of the sum.
    known = (first.weights > 0) & (np.einsum("mr,mr->m", scaled, scaled) > 25)
    standard_error = np.sqrt(np.linalg.pinv(scaled[known] @ scaled[known].T, hermitian=True).sum())
    return max((first.weights / units)[known].sum() - _USUAL_SUM - 3 * standard_error, 0.0)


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
