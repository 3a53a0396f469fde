import numpy as np
import pytest
from scipy.optimize import approx_fprime, lsq_linear, minimize

from stacklite.models.losses import Coefficients, LogLoss, solve_bounded


def problem(width, rows=300):
    rng = np.random.default_rng(width)
    terms = rng.normal(size=(4, width, rows))
    logits = np.vstack([np.zeros((int(width == 1), rows)), terms[0] + 0.5 * terms[1] - terms[2]])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    loss = LogLoss(y == np.arange(len(logits))[-width:, None], rng.uniform(0.2, 2, rows))
    return loss, terms, Coefficients(np.full(4, 0.25), rng.normal(size=width)), 3 * np.eye(4) + 1


@pytest.mark.parametrize("width", [1, 3, 7])
def test_gradient_and_hessian_match_finite_differences(width):
    loss, *rest = problem(width)
    point = np.random.default_rng(0).normal(size=width + 4)
    _, gradient, hessian = loss.derivatives(point, *rest)
    assert gradient == pytest.approx(approx_fprime(point, lambda p: loss.derivatives(p, *rest)[0]), abs=1e-3)
    assert hessian == pytest.approx(approx_fprime(point, lambda p: loss.derivatives(p, *rest)[1]), abs=1e-3)


@pytest.mark.parametrize(("width", "rows"), [(1, 300), (4, 300), (1, 45_000)])
def test_newton_finds_what_a_general_optimiser_finds(width, rows):
    loss, *rest = problem(width, rows)
    fit = loss.minimise(*rest)
    bounds = [(None, None)] * width + [(0, None)] * 4
    other = minimize(
        lambda p: loss.derivatives(p, *rest)[:2], np.zeros(width + 4), jac=True, bounds=bounds, tol=1e-14
    )
    assert np.concatenate([fit.intercept, fit.weights]) == pytest.approx(other.x, abs=1e-3)
    assert fit.weights[2] == 0


@pytest.mark.parametrize("n_free", [0, 2, 6])
def test_bounded_solver_matches_bounded_least_squares(n_free):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(40, 6)) * np.logspace(-2, 3, 6), rng.normal(size=40)
    expected = lsq_linear(A, b, (np.where(np.arange(6) < n_free, -np.inf, 0), np.inf), method="bvls").x
    assert solve_bounded(A.T @ A, A.T @ b, n_free) == pytest.approx(expected, rel=1e-6, abs=1e-12)
