"""Convex losses, each minimised over non-negative weights of terms and a free intercept.

Rows run along the last axis, where numpy is quick: terms have shape (n_terms, width, n_rows), and
targets and outputs (width, n_rows). The width is the number of classes, but 1 for two classes or a value.
Losses are summed over rows and measured in nats, so a penalty is the precision of a Gaussian prior.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import kl_div

BLOCK = 2**17  # numbers handled at once, so that temporaries stay in the cache
WARM_UP_ROWS = 10_000
CLOSE_ENOUGH = 1e-2  # nats that a further Newton step would gain


@dataclass(frozen=True)
class Coefficients:
    weights: np.ndarray  # (n_terms,)
    intercept: np.ndarray  # (width,)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        flat = self.weights @ terms.reshape(len(terms), terms.shape[1] * terms.shape[2])
        return flat.reshape(terms.shape[1:]) + self.intercept[:, None]

    @property
    def point(self) -> np.ndarray:
        return np.concatenate([self.intercept, self.weights])


@dataclass(frozen=True)
class Loss:
    """A loss on fixed rows. It is divided by `variance` to be in nats."""

    targets: np.ndarray
    row_weights: np.ndarray
    variance: float = 1.0
    intercept_penalty: ClassVar[float] = 0.0
    #: Whether `variance` is estimated from the errors, and so grows with them.
    has_noise: ClassVar[bool] = True

    def take(self, rows: Any) -> Self:
        return replace(self, targets=self.targets[:, rows], row_weights=self.row_weights[rows])

    def mean(self, values: np.ndarray) -> np.ndarray:
        return values @ self.row_weights / self.row_weights.sum()

    def level(self, outputs: np.ndarray) -> np.ndarray:
        """Return the constant that is best added to each of these outputs, of shape (n_outputs, n_rows)."""
        return self.mean(self.targets - outputs)

    def helps(self, terms: np.ndarray) -> np.ndarray:
        """Tell which terms improve on a constant. The others cannot help with a non-negative weight."""
        surprise = self.surprise()
        surprise = (surprise - self.mean(surprise)[:, None]) * self.row_weights
        flat = terms.reshape(len(terms), surprise.size)
        rounding = 1e-14 * np.sqrt(np.einsum("tr,tr->t", flat, flat)) * np.linalg.norm(surprise)
        return (terms - terms[..., :1]).reshape(flat.shape) @ surprise.ravel() > rounding

    def softened(self) -> Self:
        """Return a loss like this one whose Hessian changes slowly."""
        return self

    def surprise(self) -> np.ndarray:
        """Return each row's residual under the best constant, up to a shift and a scale."""
        return self.targets

    def pointwise(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's plain loss, its residual (minus the derivative), and its second derivative."""
        raise NotImplementedError

    def of_rows(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's weighted loss."""
        return self.pointwise(outputs[0])[0] * (self.row_weights / self.variance)

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residuals and mean curvature, both weighted."""
        _, residuals, curvature = self.pointwise(outputs[0])
        scale = self.row_weights / self.variance
        return residuals[None] * scale, curvature * scale

    def derivatives(
        self, point: np.ndarray, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised loss, its gradient and its Hessian. `point` is the intercept, then weights."""
        flat, scale = terms[:, 0], self.row_weights / self.variance
        losses, residuals, curvature = self.pointwise(point[1:] @ flat + point[0])
        residuals, curvature = residuals * scale, curvature * scale
        bent, distance = flat * curvature, point[1:] - prior.weights
        hessian, pull = np.empty((len(point), len(point))), penalty @ distance
        hessian[0, 0], hessian[1:, 1:] = curvature.sum(), bent @ flat.T + penalty
        hessian[0, 1:] = hessian[1:, 0] = bent.sum(axis=1)
        return (
            losses @ scale + distance @ pull / 2,
            np.append(-residuals.sum(), pull - flat @ residuals),
            hessian,
        )

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        """Minimise the loss plus `d @ penalty @ d / 2`, where d is the weights minus the prior's."""
        return self.descend(prior, terms, prior, penalty)

    def descend(
        self, start: Coefficients, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray
    ) -> Coefficients:
        """Minimise by Newton's method, which takes about five steps."""
        width, n_rows = self.targets.shape
        if (stride := n_rows // WARM_UP_ROWS) >= 4:  # most of the way on a sample, the last steps on all rows
            sample = slice(None, None, stride)
            start = self.take(sample).descend(start, np.ascontiguousarray(terms[..., sample]), prior, penalty)
        point = start.point
        value, gradient, hessian = self.derivatives(point, terms, prior, penalty)
        for _ in range(100):
            step = solve_bounded(hessian, hessian @ point - gradient, n_free=width) - point
            if -gradient @ step < CLOSE_ENOUGH:
                point = point + step
                break
            while (trial := self.derivatives(point + step, terms, prior, penalty))[0] > value:
                step /= 2
            point = point + step
            value, gradient, hessian = trial
        return Coefficients(np.maximum(point[width:], 0), point[:width])


class SquaredLoss(Loss):
    def pointwise(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residuals = self.targets[0] - outputs
        return residuals**2 / 2, residuals, np.ones(residuals.shape[-1])

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        means, level = self.mean(terms[:, 0]), self.mean(self.targets)
        root = np.sqrt(self.row_weights / self.variance)
        centred = terms[:, 0] - means[:, None]
        centred *= root
        pull = centred @ ((self.targets[0] - level) * root) + penalty @ prior.weights
        weights = solve_bounded(centred @ centred.T + penalty, pull, n_free=0)
        return Coefficients(weights, level - weights @ means)


@dataclass(frozen=True)
class QuantileLoss(Loss):
    """The pinball loss, with its kink rounded over a width of `softness` so that Newton's method applies."""

    quantile: float = 0.5
    softness: float = 1.0

    def level(self, outputs: np.ndarray) -> np.ndarray:
        residuals, even = self.targets - outputs, np.ptp(self.row_weights) == 0
        weights = None if even else self.row_weights
        return np.quantile(residuals, self.quantile, axis=1, weights=weights, method="inverted_cdf")

    def softened(self) -> Self:
        return replace(self, softness=15 * self.softness)

    def surprise(self) -> np.ndarray:
        return np.sign(self.targets - self.level(0 * self.targets))

    def pointwise(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors, tilt = self.targets[0] - outputs, self.quantile - 0.5
        sizes = np.sqrt(errors * errors + self.softness**2)
        return tilt * errors + sizes / 2, tilt + errors / sizes / 2, (self.softness / sizes) ** 2 / sizes / 2

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The curvature sits on the few rows at the kink, so its mean says more of any one row.
        residuals, curvature = super().slopes(outputs)
        return residuals, self.row_weights * curvature.sum() / self.row_weights.sum()

    def minimise(self, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray) -> Coefficients:
        # Far from the answer few rows lie at the kink, so a softer loss leads the way.
        nearby = self.softened().descend(prior, terms, prior, penalty)
        return self.descend(nearby, terms, prior, penalty)


@dataclass(frozen=True)
class TweedieLoss(Loss):
    """Half the Tweedie deviance. The outputs are the logarithms of the means."""

    power: float = 1.0

    def level(self, outputs: np.ndarray) -> np.ndarray:
        damped = np.exp((1 - self.power) * outputs)
        return np.log(self.mean(self.targets * damped) / self.mean(np.exp(outputs) * damped))

    def pointwise(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y, power, outputs = self.targets[0], self.power, np.clip(outputs, -200, 200)
        means = np.exp(outputs)
        damped = means ** (1 - power)
        seen, expected = y * damped, means * damped
        if power == 1:
            losses = kl_div(y, means)
        elif power == 2:
            losses = kl_div(1, seen)
        else:
            losses = (
                y ** (2 - power) / (1 - power) / (2 - power) - seen / (1 - power) + expected / (2 - power)
            )
        return losses, seen - expected, (power - 1) * seen + (2 - power) * expected


class LogLoss(Loss):
    """Targets are 0 or 1. With two classes, the one output is the log odds of the second."""

    intercept_penalty, has_noise = 5.0, False

    def of_rows(self, outputs: np.ndarray) -> np.ndarray:
        return self.row_weights * (softmax(outputs)[1] - np.einsum("wr,wr->r", self.targets, outputs))

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = softmax(outputs)[0]
        curvature = (shares * (1 - shares)).mean(axis=0) + 1e-9
        return (self.targets - shares) * self.row_weights, curvature * self.row_weights

    def derivatives(
        self, point: np.ndarray, terms: np.ndarray, prior: Coefficients, penalty: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised loss, its gradient and its Hessian. `point` is the intercept, then weights."""
        n_terms, width, n_rows = terms.shape
        fit, b, w = Coefficients(point[width:], point[:width]), slice(width), slice(width, None)
        hessian = np.zeros((len(point), len(point)))
        hessian[b, b], hessian[w, w] = self.intercept_penalty * np.eye(width), penalty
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
