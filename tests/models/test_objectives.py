"""The default meta model of a regression, fitted for other metrics than squared error."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy.optimize import minimize
from sklearn import metrics
from sklearn.linear_model import QuantileRegressor, Ridge, TweedieRegressor

import stacklite as sl
from stacklite import NonNegativeBlend

HIGH = partial(metrics.mean_pinball_loss, alpha=0.9)
TWEEDIE = partial(metrics.mean_tweedie_deviance, power=1.5)
CONVEX = [
    metrics.mean_absolute_error,
    HIGH,
    metrics.mean_poisson_deviance,
    TWEEDIE,
    metrics.root_mean_squared_log_error,
]


def skewed(n_rows, seed=0):
    """Three members of different noise, and a positive y with a long tail."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=n_rows)
    return np.exp(signal[:, None] + rng.normal(size=(n_rows, 3)) * [0.2, 0.4, 0.8]), np.exp(
        signal + rng.normal(size=n_rows)
    )


def test_without_a_penalty_it_is_weighted_quantile_regression():
    (X, y), weights = skewed(400), np.arange(400) % 3
    ours = NonNegativeBlend(penalty=0).fit(X[:, :1], y, weights, metric=HIGH)
    exact = QuantileRegressor(quantile=0.9, alpha=0).fit(X[:, :1], y, weights)
    losses = [HIGH(y, model.predict(X[:, :1]), sample_weight=weights) for model in (ours, exact)]
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_without_a_penalty_it_is_tweedie_regression_on_logarithms(power):
    X, y = skewed(400)
    ours = NonNegativeBlend(penalty=0).fit(X[:, :1], y, metric=f"mean_tweedie_deviance(power={power})")
    exact = TweedieRegressor(power=power, alpha=0, tol=1e-8).fit(np.log(X[:, :1]), y)
    np.testing.assert_allclose(ours.predict(X[:, :1]), exact.predict(np.log(X[:, :1])), rtol=2e-3)


@pytest.mark.parametrize(
    "metric", [*CONVEX, metrics.mean_gamma_deviance, metrics.mean_absolute_percentage_error]
)
def test_it_beats_its_best_member_and_least_squares_on_new_rows(metric):
    (X, y), (new, truth) = skewed(2000), skewed(20_000, seed=1)
    ours = metric(truth, NonNegativeBlend().fit(X, y, metric=metric).predict(new))
    assert ours < metric(truth, new[:, 0]) * 1.002
    assert ours < metric(truth, NonNegativeBlend().fit(X, y).predict(new).clip(0.01))


@pytest.mark.parametrize("metric", CONVEX[:4])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_unit_of_y_does_not_matter(metric, unit):
    X, y = skewed(300)
    plain, scaled = (
        NonNegativeBlend().fit(X * u, y * u, metric=metric).predict(X * u) / u for u in (1, unit)
    )
    np.testing.assert_allclose(scaled, plain, rtol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", CONVEX)
def test_awkward_members_and_targets(metric):
    X, y = skewed(200)
    counts, fit = np.floor(y), lambda X, y: NonNegativeBlend().fit(X, y, metric=metric)
    odd = np.column_stack([X[:, 0] - 1, X[:, 0] - 1, 0 * y, -y])
    answers = fit(odd, counts).predict(np.vstack([odd, np.full((1, 4), -1e6)]))
    assert np.isfinite(answers).all()
    assert answers.min() > 0 if metric in CONVEX[2:] else answers.min() >= 0
    np.testing.assert_allclose(fit(y[:, None], y).predict(y[:, None]), y, rtol=1e-3, atol=1e-3)
    for constant in (0, 3):
        np.testing.assert_allclose(fit(X, 0 * y + constant).predict(X), constant, atol=1e-3)
    assert np.isfinite(fit(X[:2], y[:2]).predict(X)).all()


def test_a_metric_of_the_users_own_is_searched_for():
    def late_costs_more(truth, guess):
        return np.mean(np.where(guess < truth, 6, 1) * (guess - truth) ** 2)

    rng = np.random.default_rng(0)
    y = rng.normal(size=1500)
    X = y[:, None] + rng.normal(size=(1500, 2)) * [0.5, 1]
    best = minimize(lambda p: late_costs_more(y, X @ p[1:] + p[0]), np.zeros(3)).fun
    assert late_costs_more(y, NonNegativeBlend().fit(X, y, metric=late_costs_more).predict(X)) < 1.02 * best


def test_a_search_does_not_chase_noise():
    rng, worse = np.random.default_rng(0), []
    for _ in range(5):
        y = rng.normal(size=5100)
        X = y[:, None] + rng.normal(size=(5100, 3))
        ours, plain = (
            NonNegativeBlend().fit(X[:100], y[:100], metric=metric).predict(X[100:])
            for metric in (lambda a, b: np.median(abs(a - b)), None)
        )
        worse.append(
            metrics.median_absolute_error(y[100:], ours) / metrics.median_absolute_error(y[100:], plain)
        )
    assert np.mean(worse) < 1.05


@pytest.mark.parametrize("metric", [*CONVEX, "max_error"])
def test_raw_columns_several_outputs_and_array_forms(metric):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"]).assign(kind=rng.choice(["x", "y"], 600))
    means = np.exp(1.5 + 0.3 * X.a) + 2 * (X.b + 3).clip(0) + 5 * (X.kind == "x")
    y = pd.DataFrame({"u": rng.poisson(means), "v": rng.poisson(means)})
    y = y if metric in (HIGH, CONVEX[-1]) else y["u"]
    spec = partial(sl.StackSpec, [sl.ModelSpec("line", Ridge(), ["a"])], cv=2, metric=metric)
    stack, alone, file = (
        sl.fit_stack(spec(passthrough=["b", "kind"]), X, y),
        sl.fit_stack(spec(), X, y),
        io.BytesIO(),
    )
    sl.save(stack, file, pickles=False)
    answers = sl.predict(sl.load(io.BytesIO(file.getvalue())), X)
    np.testing.assert_allclose(answers, stack.meta.estimator.predict(sl.transform(stack, X)), rtol=1e-9)
    if callable(metric):
        assert metric(y, answers) < 0.85 * metric(y, sl.predict(alone, X))


@pytest.mark.parametrize("nested", [False, True])
def test_a_stack_of_quantile_boosters_keeps_their_coverage(nested):
    X, y = skewed(3000)
    member = sl.ModelSpec("m", LGBMRegressor(objective="quantile", num_leaves=4, n_estimators=40, verbose=-1))
    meta = sl.StackSpec([sl.ModelSpec("line", Ridge())], cv=2) if nested else None
    stack = sl.fit_stack(sl.StackSpec([member], meta, cv=2), X[:1500], y[:1500])
    assert 0.87 < np.mean(y[1500:] <= sl.predict(stack, X[1500:])) < 0.93
