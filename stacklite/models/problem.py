"""The convex problem behind one head: its terms, its loss and the prior of its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np

from stacklite.models.heads import Head
from stacklite.models.losses import CLOSE_ENOUGH, Coefficients, Loss, solve_bounded

#: Given a mask of the sources that take part, it gives the prior's mean and precision for their terms.
Prior: TypeAlias = Callable[[np.ndarray], tuple[Coefficients, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Problem:
    """What a head's weights are fitted to.

    Attributes
    ----------
    head : Head
        It makes the terms, and has no weights yet.
    terms : ndarray of shape (n_terms, width, n_rows)
        Those of the training rows, less their `centres`, of shape (n_terms, width).
    """

    head: Head
    terms: np.ndarray
    centres: np.ndarray
    loss: Loss
    prior: Prior

    def solve(self) -> Coefficients:
        return self.loss.minimise(self.terms, *self.prior(np.ones(len(self.head.sources), bool)))

    def head_for(self, fit: Coefficients, raw_coef: np.ndarray | None) -> Head:
        weights = fit.weights.reshape(self.head.weights.shape)
        intercept = fit.intercept - fit.weights @ self.centres
        return replace(self.head, weights=weights, intercept=intercept, raw_coef=raw_coef)

    def terms_of(self, columns: np.ndarray) -> np.ndarray:
        """Return the centred terms of other rows."""
        terms = [self.head.terms(number, columns) for number in range(len(self.head.sources))]
        return np.reshape(terms, (*self.centres.shape, columns.shape[1])) - self.centres[..., None]

    def solve_without_each(self, whole: Coefficients, n_members: int) -> Iterator[Coefficients]:
        """Yield the solution without each member in turn, given the `whole` one."""
        if (soft := self.loss.softened()) is self.loss:
            yield from self._continue_without_each(whole, n_members)
            return
        # The softer loss shows how the solution moves, but its own solution is a little off.
        problem = replace(self, loss=soft)
        near = problem.solve()
        for fit in problem._continue_without_each(near, n_members):
            weights = np.maximum(fit.weights + whole.weights - near.weights, 0) * (fit.weights > 0)
            yield Coefficients(weights, fit.intercept + whole.intercept - near.intercept)

    def _continue_without_each(self, whole: Coefficients, n_members: int) -> Iterator[Coefficients]:
        """Take Newton's steps from the whole fit, and keep its Hessian, which one member changes little."""
        width, flat = len(whole.intercept), self.terms.reshape(len(self.terms), self.loss.targets.size)
        # With no penalty on the weights, since theirs changes with the members.
        base = self.prior(np.ones(len(self.head.sources), bool))[0]
        _, slope, curvature = self.loss.derivatives(whole.point, self.terms, base, np.zeros((len(flat),) * 2))

        usual = self.loss.of_rows(whole(self.terms)).sum()

        def slope_at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            outputs = Coefficients(point[width:], point[:width])(self.terms)
            residuals, held = self.loss.slopes(outputs)[0], point[:width] - base.intercept
            of_intercept = self.loss.intercept_penalty * held - residuals.sum(axis=1)
            return np.append(of_intercept, -(flat @ residuals.ravel())), outputs

        for member in range(n_members):
            kept = np.array([source.member != member for source in self.head.sources], bool)
            (prior, penalty), own = self.prior(kept), kept.repeat(self.head.weights.shape[1])
            free = np.append(np.ones(width, bool), own)
            point, previous = whole.point * free, np.inf
            gradient, noise = slope + curvature @ (point - whole.point), 1.0
            for number in range(10):
                if number:
                    gradient, outputs = slope_at(point)
                if number == 1 and self.loss.has_noise and usual > 0:  # noisier rows give the prior more say
                    noise = self.loss.of_rows(outputs).sum() / usual
                gradient, hessian = gradient[free], curvature[np.ix_(free, free)]
                gradient[width:] += noise * penalty @ (point[width:][own] - prior.weights)
                hessian[width:, width:] += noise * penalty
                step = solve_bounded(hessian, hessian @ point[free] - gradient, width) - point[free]
                point[free] += step
                gain = -gradient @ step / noise
                if number and not CLOSE_ENOUGH <= gain < previous:
                    break
                previous = gain if number else np.inf
            if not gain < CLOSE_ENOUGH:  # the member mattered too much for that
                point[free] = self.loss.minimise(self.terms[own], prior, noise * penalty).point
            yield Coefficients(point[width:], point[:width])


def favour_the_best(losses: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Make the prior of the members' weights from their losses, of shape (n_members, n_rows).

    For a mask of the members that take part, it gives the means, which sum to 1, and the relative variances.
    Members share alike unless they are clearly behind the best; those need more evidence to gain weight.
    """
    totals = losses.sum(axis=1)

    @cache
    def standard_errors_behind(best: int) -> np.ndarray:
        behind, rounding = losses - losses[best], 1e-4 * np.linalg.norm(losses[best]) + 1e-300
        return behind.sum(axis=1) / (np.sqrt(np.einsum("mr,mr->m", behind, behind)) + rounding)

    def prior(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not kept.any():
            return np.empty(0), np.empty(0)
        best = int(np.where(kept, totals, np.inf).argmin())
        shares = np.exp(-(standard_errors_behind(best)[kept] ** 2) / 2)
        shares /= shares.sum()
        return shares, shares + 0.5 / len(shares)

    return prior
