"""The two losses, each minimised over non-negative weights of terms and a free intercept.

Rows run along the last axis, where numpy is quick: terms have shape (n_terms, width, n_rows), and
targets and outputs (width, n_rows). The width is the number of classes, but 1 for two classes or a value.
Losses are summed over rows and measured in nats, so a penalty is the precision of a Gaussian prior.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import nnls

BLOCK = 2**17  # numbers handled at once, so that temporaries stay in the cache
WARM_UP_ROWS = 10_000
INTERCEPT_PENALTY = 5.0


@dataclass(frozen=True)
class Coefficients:
    weights: np.ndarray  # (n_terms,)
    intercept: np.ndarray  # (width,)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        return np.einsum("t,twr->wr", self.weights, terms) + self.intercept[:, None]


@dataclass(frozen=True)
class Loss:
    targets: np.ndarray
    row_weights: np.ndarray

    def take(self, rows: Any) -> Self:
        return replace(self, targets=self.targets[:, rows], row_weights=self.row_weights[rows])

    def mean(self, values: np.ndarray) -> np.ndarray:
        return values @ self.row_weights / self.row_weights.sum()

    def helps(self, terms: np.ndarray) -> np.ndarray:
        """Tell which terms rise with the targets. The others cannot help with a non-negative weight."""
        surprise = (self.targets - self.mean(self.targets)[:, None]) * self.row_weights
        flat = terms.reshape(len(terms), surprise.size)
        rounding = 1e-14 * np.sqrt(np.einsum("tr,tr->t", flat, flat)) * np.linalg.norm(surprise)
        return (terms - terms[..., :1]).reshape(flat.shape) @ surprise.ravel() > rounding

    def of_rows(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's weighted loss."""
        raise NotImplementedError

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residuals and mean curvature, both weighted."""
        raise NotImplementedError

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        """Minimise the loss plus `d @ penalty @ d / 2`, where d is the weights minus the prior's."""
        raise NotImplementedError


@dataclass(frozen=True)
class SquaredLoss(Loss):
    variance: float = 1.0

    def of_rows(self, outputs: np.ndarray) -> np.ndarray:
        return self.row_weights * (self.targets - outputs)[0] ** 2 / (2 * self.variance)

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curvature = self.row_weights / self.variance
        return (self.targets - outputs) * curvature, curvature

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        means, level = self.mean(terms[:, 0]), self.mean(self.targets)
        root = np.sqrt(self.row_weights / self.variance)
        centred = terms[:, 0] - means[:, None]
        centred *= root
        pull = centred @ ((self.targets[0] - level) * root) + penalty @ prior.weights
        weights = solve_bounded(centred @ centred.T + penalty, pull, n_free=0)
        return Coefficients(weights, level - weights @ means)


class LogLoss(Loss):
    """Targets are 0 or 1. With two classes, the one output is the log odds of the second."""

    def of_rows(self, outputs: np.ndarray) -> np.ndarray:
        return self.row_weights * (softmax(outputs)[1] - np.einsum("wr,wr->r", self.targets, outputs))

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = softmax(outputs)[0]
        curvature = (shares * (1 - shares)).mean(axis=0) + 1e-9
        return (self.targets - shares) * self.row_weights, curvature * self.row_weights

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        width, n_rows = self.targets.shape
        start = prior
        if (stride := n_rows // WARM_UP_ROWS) >= 4:  # most of the way on a sample, the last steps on all rows
            sample = slice(None, None, stride)
            start = self.take(sample).minimise(np.ascontiguousarray(terms[..., sample]), prior, penalty)
        point = np.concatenate([start.intercept, start.weights])
        value, gradient, hessian = self.derivatives(point, terms, prior, penalty)
        for _ in range(100):  # Newton's method, which takes about five
            step = solve_bounded(hessian, hessian @ point - gradient, n_free=width) - point
            if -gradient @ step < 1e-2:
                point = point + step
                break
            while (trial := self.derivatives(point + step, terms, prior, penalty))[0] > value:
                step /= 2
            point = point + step
            value, gradient, hessian = trial
        return Coefficients(np.maximum(point[width:], 0), point[:width])

    def derivatives(
        self, point: np.ndarray, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised loss, its gradient and its Hessian. `point` is the intercept, then weights."""
        n_terms, width, n_rows = terms.shape
        fit, b, w = Coefficients(point[width:], point[:width]), slice(width), slice(width, None)
        hessian = np.zeros((len(point), len(point)))
        hessian[b, b], hessian[w, w] = INTERCEPT_PENALTY * np.eye(width), penalty
        distance = point - np.concatenate([prior.intercept, prior.weights])
        gradient = hessian @ distance
        value = distance @ gradient / 2
        size = max(BLOCK // max(n_terms * width, 1), 256)
        for start in range(0, n_rows, size):
            rows = slice(start, start + size)
            block, targets, row_weights = terms[..., rows], self.targets[:, rows], self.row_weights[rows]
            outputs = fit(block)
            shares, log_total = softmax(outputs)
            value += row_weights @ (log_total - np.einsum("wr,wr->r", targets, outputs))
            errors, mass = (shares - targets) * row_weights, shares * row_weights
            gradient[b] += errors.sum(axis=1)
            gradient[w] += np.einsum("twr,wr->t", block, errors)
            hessian[b, b] += np.diag(mass.sum(axis=1)) - mass @ shares.T
            if width == 1:
                curvature = mass[0] * (1 - shares[0])
                hessian[w, b] += block[:, 0] @ curvature[:, None]
                spread = block[:, 0] * np.sqrt(curvature)
            else:
                centred = block - np.einsum("twr,wr->tr", block, shares)[:, None]
                hessian[w, b] += np.einsum("twr,wr->tw", centred, mass)
                centred *= np.sqrt(mass)
                spread = centred.reshape(n_terms, mass.size)
            hessian[w, w] += spread @ spread.T
        hessian[b, w] = hessian[w, b].T
        return value, gradient, hessian


def softmax(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities and the log of their normaliser. A single output is the log odds of a class."""
    lone = len(outputs) == 1
    top = np.maximum(outputs[0], 0) if lone else outputs.max(axis=0)
    shares = np.exp(outputs - top)
    total = shares[0] + np.exp(-top) if lone else shares.sum(axis=0)
    shares /= total
    return shares, top + np.log(total)


def solve_bounded(hessian: np.ndarray, pull: np.ndarray, n_free: int) -> np.ndarray:
    """Minimise `x @ hessian @ x / 2 - pull @ x`, with all but the first `n_free` entries non-negative."""
    scale = np.sqrt(np.maximum(np.diag(hessian), 1e-300))
    # The small ridge makes the answer unique for duplicated terms: they share their weight.
    root = np.linalg.cholesky(hessian / scale / scale[:, None] + 1e-11 * np.eye(len(pull))).T
    target = np.linalg.solve(root.T, pull / scale)
    free, bound = slice(n_free), slice(n_free, None)
    x = np.zeros(len(pull))
    if n_free < len(x):
        x[bound] = nnls(root[bound, bound], target[bound], maxiter=100 * len(x))[0]
    x[free] = np.linalg.solve(root[free, free], target[free] - root[free, bound] @ x[bound])
    return x / scale
