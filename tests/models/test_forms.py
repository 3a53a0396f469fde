"""The array forms of our own estimators give the estimators' answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from stacklite.adapters.convert import convert
from stacklite.data.casting import describe
from stacklite.forms import ArrayModel
from stacklite.serving.predict import model_outputs
from stacklite.serving.probing import array_forms
from tests.models.simulated import Classes, layout
from tests.models.test_passthrough import messy


def assert_same(estimator, X):
    for method in "predict", "predict_proba", "decision_function":
        if hasattr(estimator, method):
            expected = getattr(estimator, method)(X)
            answer = convert(estimator, method, describe(X))[0].apply(X)
            assert np.allclose(answer.reshape(expected.shape), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "kinds", [["probability"] * 2, ["score", "label", "probability", "value"], ["label"]]
)
def test_pool(n_classes, container, kinds):
    world = Classes(600, n_classes)
    blocks = [world.member(kind, noise=2) for kind in kinds]
    raw = np.where(world.rng.random(world.signal.shape) < 0.1, np.nan, world.signal)
    raw[-1], raw[-2] = np.inf, -1e9
    X = container(np.hstack([*blocks, raw, 0 * world.signal]))
    pool = sl.LogPool(layout(blocks, kinds)).fit(X[:600], world.y[:600])
    assert pool.heads_[0].raw_coef is not None
    assert_same(pool, X)


@pytest.mark.parametrize("final", [sl.LogPool, sl.NonNegativeBlend])
@pytest.mark.parametrize("useful", [slice(0), slice(2), slice(None)])
def test_several_outputs(final, useful):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 6)), rng.integers(0, 2, (300, 2))
    X[:, useful] += np.tile(y, 3)[:, useful]
    assert_same(final([("a", "score", 2), ("b", "value", 2)]).fit(X, y), X)


def assert_served_alike(model, method, X):
    assert all(isinstance(form, ArrayModel) for form in array_forms(model, method)), array_forms(
        model, method
    )
    by_form, by_estimator = (model_outputs(model, method, X, forms) for forms in (True, False))
    assert np.allclose(by_form, by_estimator, rtol=0, atol=1e-9)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_raw_columns_of_every_kind(classes):
    X, y = messy(800)
    y = pd.qcut(y, classes, labels=False) if classes else y
    final = (sl.LogPool if classes else sl.NonNegativeBlend)([("member", "value", 1)])
    meta = sl.fit_meta(final, X, y)
    assert meta.estimator.heads_[0].raw_coef is not None
    for table in X, X.assign(city="new", grade=7, day=X.day.where(X.flag), nothing=1.0):
        assert_served_alike(meta, "predict_proba" if classes else "predict", table)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("as_text", [False, True])
def test_dates(zone, as_text):
    dates = pd.Series(pd.date_range("1969-06-01", periods=400, freq="31h", tz=zone)).where(
        np.arange(400) != 7
    )
    X = pd.DataFrame({"when": dates.astype(str).where(dates.notna()) if as_text else dates})
    model = sl.ModelSpec("dates", make_pipeline(sl.DateNumbers(), SimpleImputer(), StandardScaler(), Ridge()))
    stack = sl.fit_stack(sl.StackSpec([model]), X, dates.dt.day_of_week.fillna(3))
    assert_served_alike(stack.members["dates"], "predict", X)


def test_date_numbers_follow_the_calendar():
    dates = pd.DataFrame({"a": pd.date_range("1950-01-01", periods=500, freq="1777h")})
    numbers = sl.DateNumbers().set_output(transform="pandas").fit_transform(dates) / 86_400
    assert np.array_equal(numbers.a_in_week // 1, dates.a.dt.day_of_week)
    assert np.allclose(numbers.a_in_day * 24, dates.a.dt.hour)
    assert np.abs((numbers.a_in_year - dates.a.dt.day_of_year + 180) % 365 - 180).max() < 3
