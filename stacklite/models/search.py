"""Searches for metrics that have no convex loss. A search counts only if it gains on held-out rows."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import optimize

from stacklite.models.passthrough import Splits

#: How good a move is on some rows; higher is better.
Merit: TypeAlias = Callable[[np.ndarray, np.ndarray], float]

MOST_ROWS = 20_000
_TRIALS = 40  # for each dimension
_WORST = 1e300


def guarded_search(
    merit: Merit, size: int, n_rows: int, splits: Splits, stepwise: bool = False
) -> np.ndarray:
    """Find the best move, a vector of `size` numbers from -1 to 1. All zeros means no change.

    Each fold searches on its training rows. Unless their mean gain on the held-out rows reaches its standard
    error, nothing is changed. A `stepwise` merit may be flat in places, and is searched all over.
    """
    stay, generator = np.zeros(size), np.random.default_rng(0)

    def cost(rows: np.ndarray, move: np.ndarray) -> float:
        return min(-merit(move, rows), _WORST)

    def search(rows: np.ndarray) -> np.ndarray:
        on_rows = partial(cost, np.sort(generator.permutation(rows)[:MOST_ROWS]))
        bounds, most = [(-1.0, 1.0)] * size, _TRIALS * size
        if stepwise:
            found = optimize.direct(on_rows, bounds, maxfun=most)
        else:
            options = {
                "maxfev": most,
                "initial_simplex": np.vstack([stay, 0.2 * np.eye(size)]),
                "xatol": 1e-2,
            }
            found = optimize.minimize(on_rows, stay, method="Nelder-Mead", bounds=bounds, options=options)
        return found.x if found.fun < on_rows(stay) else stay

    if not splits or not (move := search(np.arange(n_rows))).any():
        return stay
    gains = np.array([cost(test, stay) - cost(test, search(train)) for train, test in splits])
    gains /= np.abs(gains).max() or 1
    return move if gains.mean() > 0.99 * gains.std() / max(len(gains) - 1, 1) ** 0.5 else stay
