import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from stacklite import NonNegativeBlend
from tests.models.simulated import TEST_ROWS, rmse


def regression(rows, noises, seed=0):
    """Members that see the truth through these amounts of noise; None sees nothing."""
    rng = np.random.default_rng(seed)
    truth, *errors, own = rng.normal(size=(len(noises) + 2, rows + TEST_ROWS))
    members = [
        e if noise is None else (truth + noise * e) / (1 + noise**2) for noise, e in zip(noises, errors)
    ]
    return np.column_stack(members), truth + 0.5 * own


def blended(X, y, **arguments):
    blend = NonNegativeBlend().fit(X[:-TEST_ROWS], y[:-TEST_ROWS], **arguments)
    return blend, rmse(blend.predict(X), y)


def test_without_a_penalty_it_is_non_negative_least_squares():
    X, y = regression(100, [0.2, 0.5, None, None, 1])
    X, y, weights = X[:100], y[:100] - X[:100, 2] + 7, np.linspace(0.1, 3, 100)
    expected = LinearRegression(positive=True).fit(X, y, weights)
    blend = NonNegativeBlend(penalty=0).fit(X, y, weights)
    assert list(blend.weights_.values()) == pytest.approx(expected.coef_, abs=1e-8)
    assert blend.predict(X) == pytest.approx(expected.predict(X))


def test_noise_and_constants_get_a_weight_near_zero():
    X, y = regression(1000, [0.3, None])
    blend, _ = blended(np.column_stack([X, np.full(len(y), 0.1)]), y)
    assert blend.weights_ == pytest.approx({0: 1, 1: 0, 2: 0}, abs=0.04)
    assert blend.weights_[2] == 0


def test_a_duplicate_changes_little():
    X, y = regression(500, [0.4, 0.6])
    (once, loss), (twice, again) = blended(X, y), blended(X[:, [0, 1, 0]], y)
    assert again == pytest.approx(loss, rel=0.001)
    assert twice.weights_[0] == pytest.approx(twice.weights_[2])
    assert 2 * twice.weights_[0] == pytest.approx(once.weights_[0], abs=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_unit_of_y_does_not_matter(scale, shift):
    X, y = regression(200, [0.4, 0.6, None])
    moved = blended(scale * X + shift, scale * y + shift)[0]
    assert moved.weights_ == pytest.approx(blended(X, y)[0].weights_, abs=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 0.3, 1e3])
def test_a_member_on_another_scale_is_rescaled(scale):
    X, y = regression(300, [0, 2])
    assert blended(X * [scale, 1], y)[1] < 1.02 * rmse(X[:, 0], y)


def test_exact_and_constant_targets():
    X, _ = regression(50, [0, 1])
    assert NonNegativeBlend().fit(X, X[:, 0]).predict(X) == pytest.approx(X[:, 0], abs=1e-8)
    assert NonNegativeBlend().fit(X, np.full(len(X), 0.1)).predict(X) == pytest.approx(0.1)


@pytest.mark.parametrize(("rows", "noises"), [(30, [0, *[None] * 9]), (50, [0, 0.3, 0.6, 1])])
def test_few_rows_are_not_markedly_worse_than_a_perfect_member(rows, noises):
    problems = [regression(rows, noises, seed) for seed in range(20)]
    assert np.mean([blended(X, y)[1] / rmse(X[:, 0], y) for X, y in problems]) < 1.06


def test_heavy_tails_do_not_throw_the_weights_off():
    ours, plain = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        truth = rng.lognormal(0, 1.3, 300 + TEST_ROWS)
        y, X = (
            truth * rng.lognormal(-0.245, 0.7, len(truth)),
            truth[:, None] * rng.lognormal(-0.045, 0.3, (len(truth), 4)),
        )
        best = min(rmse(member, y) for member in X.T)
        ours.append(blended(X, y)[1] / best)
        plain.append(rmse(NonNegativeBlend(penalty=0).fit(X[:300], y[:300]).predict(X), y) / best)
    assert np.mean(ours) < min(1.04, np.mean(plain) - 0.03)


def test_each_output_has_its_own_weights():
    (A, a), (B, b) = regression(500, [0, None]), regression(500, [None, 0], seed=1)
    X, y = np.column_stack([A[:, 0], B[:, 0], A[:, 1], B[:, 1]]), np.column_stack([a, b])
    blend = NonNegativeBlend([("first", "value", 2), ("second", "value", 2)]).fit(X[:500], y[:500])
    assert rmse(blend.predict(X), y) < 0.51
    assert blend.weights_ == pytest.approx({"first": 0.5, "second": 0.5}, abs=0.04)


@pytest.mark.parametrize("metric", [None, "mean_absolute_error"])
def test_members_that_each_read_their_own_column_add_up(metric):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(1000, 20))
    blend = NonNegativeBlend().fit(parts, parts.sum(axis=1) + rng.normal(size=1000), metric=metric)
    assert np.mean(list(blend.weights_.values())) > 0.88
