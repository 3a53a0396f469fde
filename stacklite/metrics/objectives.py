"""The convex losses of regression that members are trained for, and that the default meta model can fit."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from stacklite.metrics.names import Call, by_label, call_of
from stacklite.types import MetricLike, Metrics
from stacklite.values.predictions import provenance_of

Family = Literal["squared", "quantile", "percentage", "tweedie", "log"]


class Objective(NamedTuple):
    """A family of losses and its parameter.

    That is the level of a "quantile" (0.5 for absolute error), the power of a "tweedie" deviance (1 for
    Poisson, 2 for gamma), or what a "log" error adds to y before it takes the logarithm.
    """

    family: Family
    parameter: float = 0.0

    @property
    def metric(self) -> str:
        """The name of the metric that measures it."""
        if names := [name for name, own in _PLAIN.items() if own == self]:
            return names[0]
        name, (_, option, _) = next(row for row in _WITH_OPTION.items() if row[1][0] == self.family)
        return str(Call(name, {option: self.parameter}))


SQUARED, ABSOLUTE, PERCENTAGE = Objective("squared"), Objective("quantile", 0.5), Objective("percentage")
POISSON, GAMMA, LOG1P = Objective("tweedie", 1.0), Objective("tweedie", 2.0), Objective("log", 1.0)

_PLAIN = {
    "root_mean_squared_error": SQUARED,
    "mean_squared_error": SQUARED,
    "r2_score": SQUARED,
    "explained_variance_score": SQUARED,
    "mean_absolute_error": ABSOLUTE,
    "d2_absolute_error_score": ABSOLUTE,
    "mean_absolute_percentage_error": PERCENTAGE,
    "mean_poisson_deviance": POISSON,
    "mean_gamma_deviance": GAMMA,
    "root_mean_squared_log_error": LOG1P,
    "mean_squared_log_error": LOG1P,
}
# The family, the option that holds its parameter, and that option's default.
_WITH_OPTION: dict[str, tuple[Family, str, float]] = {
    "mean_pinball_loss": ("quantile", "alpha", 0.5),
    "d2_pinball_score": ("quantile", "alpha", 0.5),
    "mean_tweedie_deviance": ("tweedie", "power", 0),
    "d2_tweedie_score": ("tweedie", "power", 0),
    "shifted_log_error": ("log", "offset", 1),
}


def objective_of(metric: Metrics | None) -> Objective | None:
    """Return the convex loss that a metric stands for, if any. Of several metrics the first counts."""
    first = next(iter(by_label(metric).values()), None)
    if first is None or (call := call_of(first)) is None:
        return None
    if call.function not in _WITH_OPTION:
        return _PLAIN.get(call.function)
    family, option, default = _WITH_OPTION[call.function]
    return convex(family, call.options.get(option, default))


def convex(family: Family, parameter: float) -> Objective | None:
    """Return the objective under its usual name, or None if its parameter lies outside what we can fit."""
    if family == "quantile":  # so that 1 - 0.9 agrees with 0.1
        parameter = round(float(parameter), 7)
    if (objective := Objective(family, float(parameter))) == Objective("tweedie", 0):
        return SQUARED
    # Higher powers are not convex in the logarithms. The gamma deviance aims at the same positive mean.
    if family == "tweedie" and objective.parameter > 2:
        return GAMMA
    fits = {"tweedie": objective.parameter >= 1, "quantile": 0 < objective.parameter < 1}
    return objective if fits.get(objective.family, True) else None


def agreed(objectives: Iterable[Objective | None]) -> Objective | None:
    """Return the loss that all models share. Tweedie powers agree on the lowest, as do logs' offsets."""
    distinct = set(objectives)
    known = [own for own in distinct if own is not None]
    agree = len(known) == 1 or {own.family for own in known} in ({"tweedie"}, {"log"})
    return min(known) if agree and None not in distinct else None


def metrics_for(metric: Metrics | None, matrix: Any, y: np.ndarray) -> dict[str, MetricLike]:
    """Return the given metrics by label, or else the loss that the matrix's members were all trained for."""
    if metric is not None:
        return by_label(metric)
    shared = agreed(map(objective_of, provenance_of(matrix).get("losses", ())))
    # Boosters, and members that were fitted on other rows, put up with targets that these metrics do not.
    if shared and shared.family == "tweedie" and y.min() < 0:
        return {}
    if shared and shared.family == "log" and y.min() <= -shared.parameter:
        return {}
    if shared == GAMMA and y.min() <= 0:
        shared = POISSON
    if shared == PERCENTAGE and np.abs(y).min() < 1:
        shared = ABSOLUTE
    return by_label(shared and shared.metric)
