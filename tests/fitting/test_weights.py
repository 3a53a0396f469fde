"""Sample weights and fit parameters."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import stacklite as sl
from tests.support import RecordingClassifier, RecordingRegressor, booster, fit, spec_of, table

WEIGHTS = np.arange(120) + 1.0


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(FunctionTransformer(), make_pipeline(FunctionTransformer(), model)),
        lambda model: GridSearchCV(make_pipeline(model), {}, cv=2, scoring="r2"),
        lambda model: spec_of(model),
    ],
    ids=["bare", "pipelines", "search", "nested"],
)
@pytest.mark.filterwarnings("ignore:The scoring")
def test_weights_reach_every_fit(wrap, routing, fits):
    X, y = table(n_classes=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        stack = fit(X, y, wrap(RecordingRegressor()), meta=RecordingRegressor("meta"), sample_weight=WEIGHTS)
    assert len(fits) >= 5
    for one in fits[:-1]:
        assert_array_equal(one.sample_weight_, WEIGHTS[one.X_.index])
    assert_array_equal(stack.meta.estimator.sample_weight_, WEIGHTS)


def test_weighted_stacks_give_scikit_learns_numbers():
    X, y = table(n_classes=3)
    models = [LogisticRegression(), booster()]
    ours = fit(X, y, *models, shuffle=False, sample_weight=WEIGHTS / 60)
    theirs = StackingClassifier(list(zip("ab", models)), cv=3).fit(X, y, sample_weight=WEIGHTS / 60)
    assert_allclose(sl.predict_proba(ours, X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.filterwarnings("ignore:Since Pipeline")
def test_weights_reach_a_pipeline_inside_a_wrapper(fits):
    X, y = table()
    calibrated = CalibratedClassifierCV(make_pipeline(RecordingClassifier()), cv=2)
    fit(X, y, calibrated, sample_weight=WEIGHTS)
    fit(X, X[["a", "b"]], MultiOutputRegressor(make_pipeline(RecordingRegressor())), sample_weight=WEIGHTS)
    assert len(fits) == 16
    assert all(len(one.sample_weight_) == len(one.y_) for one in fits)


def test_metadata_requests_change_nothing():
    X, y = table(n_classes=0)

    def predictions(scaler):
        model = TransformedTargetRegressor(make_pipeline(scaler, Ridge(1e4)))
        return sl.predict(fit(X, y, model, sample_weight=WEIGHTS), X)

    with sklearn.config_context(enable_metadata_routing=True):
        routed = predictions(StandardScaler().set_fit_request(sample_weight=True))
    assert_array_equal(routed, predictions(StandardScaler()))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_fit_parameters_are_cut_to_the_fold_where_they_have_a_row_each(weights, fits):
    X, y = table(n_classes=0)
    models = [
        sl.ModelSpec(
            "cut", RecordingRegressor("cut"), fit_params={"extra": X["a"], "sample_weight": list(WEIGHTS)}
        ),
        sl.ModelSpec(
            "whole", make_pipeline(RecordingRegressor()), fit_params={"recordingregressor__extra": [1, 2]}
        ),
    ]
    sl.fit_stack(sl.StackSpec(models, Ridge(), cv=3), X, y, sample_weight=weights, n_jobs=1)
    assert len(fits) == 8
    for one in fits:
        assert_array_equal(one.extra_, one.X_["a"] if one.tag else [1, 2])
        if one.tag:
            assert_array_equal(one.sample_weight_, WEIGHTS[one.X_.index] ** (1 if weights is None else 2))
