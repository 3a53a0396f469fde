"""The learners' conformance suite: every automatic path gives what the generic one does."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.svm import SVC, SVR

import stacklite as sl
from stacklite.fitting import learners
from stacklite.fitting.learners import least_squares
from tests.support import fit, table

pytestmark = pytest.mark.filterwarnings("ignore")

FOLDS = st.sampled_from(
    [
        KFold(3, shuffle=True),
        KFold(2),
        TimeSeriesSplit(2),
        RepeatedKFold(n_splits=2, n_repeats=2),
        ShuffleSplit(1),
    ]
)
SCALERS = st.one_of(
    st.none(),
    st.builds(StandardScaler, with_mean=st.booleans(), with_std=st.booleans()),
    st.sampled_from(
        [
            MinMaxScaler((-1, 3)),
            MinMaxScaler(clip=True),
            MaxAbsScaler(),
            StandardScaler().set_output(transform="pandas"),
        ]
    ),
)
LEAST_SQUARES = st.one_of(
    st.builds(Ridge, st.sampled_from([0, 1e-8, 1.0, 300.0]), fit_intercept=st.booleans()),
    st.builds(LinearRegression, fit_intercept=st.booleans()),
    st.sampled_from([Ridge(positive=True), Ridge(solver="lsqr")]),
)
AWKWARD = {
    "plain": lambda X: X,
    "collinear": lambda X: X.assign(d=X["a"] - X["b"]),
    "nearly collinear": lambda X: X.assign(d=X["a"] + 1e-5 * X["d"]),
    "correlated": lambda X: X.assign(d=X["a"] + 1e-2 * X["d"]),
    "constant": lambda X: X.assign(c=0.0, d=3.0),
    "inexact constant": lambda X: X.assign(d=0.1),
    "constant in a fold": lambda X: X.assign(d=np.arange(len(X)) == len(X) - 1),
    "badly scaled": lambda X: X * [1e-7, 1, 1e7, 1e3],
    "off centre": lambda X: X + np.array([5e3, 0, -1e2, 0]),
    "far from zero": lambda X: X + np.array([1e9, 0, -1e6, 0]),
    "integers": lambda X: (X * 9).astype(int),
    "float32": lambda X: X.astype(np.float32),
    "array": lambda X: np.ascontiguousarray(X),
}


def against_generic(models, X, y, cv, **options):
    """The members by the table of learners and by the generic path, after comparing their numbers."""
    ours = sl.oof_predict(models, X, y, cv, **options)
    with mock.patch.dict(learners.LEARNERS, clear=True):
        plain = sl.oof_predict(models, X, y, cv, **options)
    for name, member in ours.items():
        assert_allclose(member.oof, plain[name].oof, rtol=1e-9, atol=1e-9)
        assert_allclose(sl.blend_predict(member, X), sl.blend_predict(plain[name], X), rtol=1e-9, atol=1e-9)
    return ours, plain


def weights_for(n_rows, weighted):
    return np.arange(n_rows) % 4 * 0.7 if weighted else None


@pytest.mark.parametrize("awkward", AWKWARD)
@settings(max_examples=12)
@given(SCALERS, LEAST_SQUARES, FOLDS, st.booleans(), st.booleans(), st.sampled_from(["refit", "blend"]))
def test_least_squares(awkward, scaler, model, cv, weighted, several, serve):
    X, y = table(90, n_classes=0)
    spec = sl.ModelSpec("m", make_pipeline(scaler, model) if scaler else model, serve=serve)
    y = np.c_[y, 100 - y**2] if several else y
    against_generic([spec], AWKWARD[awkward](X), y, cv, sample_weight=weights_for(90, weighted))


@pytest.mark.parametrize(
    "scaler", [StandardScaler(), StandardScaler(with_mean=False), MinMaxScaler(), MaxAbsScaler()]
)
@pytest.mark.parametrize(
    "model", [Ridge(2.0), Ridge(np.array([1.0, 5.0])), LinearRegression(), Ridge(fit_intercept=False)]
)
def test_least_squares_yields_the_estimators_that_a_plain_fit_does(scaler, model):
    X, y = table(n_classes=0)
    y = np.c_[y, X["c"]] if np.ndim(getattr(model, "alpha", 0)) else y
    spec = sl.ModelSpec("m", make_pipeline(scaler, model))
    with mock.patch.object(least_squares, "learn_generic", side_effect=AssertionError):
        ours, plain = against_generic([spec], X + 3, y, 3, sample_weight=weights_for(120, True))
    for step, reference in zip(ours["m"].estimators[0], plain["m"].estimators[0]):
        assert vars(step).keys() == vars(reference).keys()
        for key, value in vars(reference).items():
            assert np.shape(vars(step)[key]) == np.shape(value)
            if np.asarray(value).dtype.kind == "f":
                assert_allclose(vars(step)[key], value, rtol=1e-9)
            else:
                assert_array_equal(vars(step)[key], value)


def test_all_penalties_on_the_same_columns_share_one_pass_over_many_blocks():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(70_000, 30)) + np.linspace(0, 50, 70_000)[:, None]
    models = [sl.ModelSpec(str(a), make_pipeline(StandardScaler(), Ridge(a))) for a in (1, 10, 100)]
    with mock.patch.object(least_squares, "moments_by_cell", wraps=least_squares.moments_by_cell) as passes:
        against_generic(models, X, X[:, 0] - X[:, 1], 2)
    assert sum(len(call.args[2]) for call in passes.call_args_list) == len(X)


def test_held_out_rows_do_not_touch_a_folds_model_even_in_the_last_bit():
    X, y = table(n_classes=0)
    folds = sl.make_folds(3, X, y)
    factor = np.ones((len(X), 1))
    factor[folds[0][1]] = 3
    X, other = X * np.ones_like(factor), X * factor  # made alike, so that both lie alike in memory
    spec = sl.ModelSpec("m", make_pipeline(StandardScaler(), Ridge()), serve="blend")
    first, second = (sl.oof_predict(spec, data, y, folds)["m"].estimators[0] for data in (X, other))
    assert_array_equal(first[-1].coef_, second[-1].coef_)


def test_least_squares_refuses_infinity_as_a_plain_fit_does():
    X, y = table(n_classes=0)
    X.iloc[3, 1] = np.inf
    with pytest.raises(ValueError, match='"m0".*inf'):
        fit(X, y, Ridge())


def test_a_subclass_takes_the_generic_path():
    class Shifted(Ridge):
        def fit(self, X, y):
            return super().fit(X, y + 100)

    assert sl.oof_matrix(fit(*table(n_classes=0), Shifted()))["m0"].mean() > 90


@pytest.mark.parametrize(
    ("bag", "n_classes"),
    [
        (ensemble.RandomForestClassifier(30), 3),
        (ensemble.ExtraTreesClassifier(30, bootstrap=True), 2),
        (ensemble.BaggingClassifier(n_estimators=30, max_features=3), 3),
        (ensemble.RandomForestRegressor(30), 0),
        (ensemble.BaggingRegressor(Ridge(), 30), 0),
    ],
)
def test_out_of_bag_is_one_fit_with_scikit_learns_out_of_bag_predictions(bag, n_classes):
    X, y = table(n_classes=n_classes)
    member = fit(X, y, sl.OutOfBag(make_pipeline(SimpleImputer(), bag)), meta=None).members["m0"]
    bag.set_params(oob_score=True, random_state=0).fit(X, y)
    expected = bag.oob_decision_function_[:, n_classes == 2 :] if n_classes else bag.oob_prediction_[:, None]
    assert_allclose(member.oof, expected, atol=1e-12)
    assert len(member.estimators) == 1


@pytest.mark.skipif(
    "categorical_features" not in ensemble.RandomForestClassifier().get_params(),
    reason="forests take categories from scikit-learn 1.10 on",
)
def test_out_of_bag_with_a_categorical_forest():
    X, y = table()
    X["a"] = pd.cut(X["a"], 4, labels=list("sqpr"))
    forest = ensemble.RandomForestClassifier(30, categorical_features="from_dtype", random_state=0)
    member = fit(X, y, sl.OutOfBag(forest)).members["m0"]
    assert_allclose(member.oof, forest.set_params(oob_score=True).fit(X, y).oob_decision_function_[:, 1:])


def test_rows_that_were_never_out_of_bag_are_uncovered():
    X, y = table(n_classes=0)
    with pytest.warns(sl.StackliteWarning, match="never held out"):
        stack = fit(X, y, sl.OutOfBag(ensemble.RandomForestRegressor(2)), meta=Ridge())
    first, second = stack.members["m0"].estimators[0].estimators_samples_
    assert set(np.flatnonzero(sl.oof_matrix(stack)["m0"].isna())) == set(first) & set(second)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (ensemble.RandomForestClassifier(), {"groups": np.arange(120) % 9}, "leak with groups"),
        (ensemble.RandomForestClassifier(), {"cv": TimeSeriesSplit(2)}, "leak with time-ordered"),
        (ensemble.ExtraTreesClassifier(), {}, "bootstrap=True"),
        (make_pipeline(SelectKBest(k=2), ensemble.RandomForestClassifier()), {}, "leak through SelectKBest"),
    ],
)
def test_out_of_bag_is_refused_where_it_would_leak(model, options, message):
    with pytest.raises(sl.StackliteError, match=message):
        fit(*table(), sl.OutOfBag(model), **options)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(SVR(), 0), (make_pipeline(StandardScaler(), SVC()), 3), (CalibratedClassifierCV(SVC(), cv=2), 2)],
)
def test_many_held_out_rows_of_a_kernel_model_get_its_numbers_without_its_slow_prediction(model, n_classes):
    X, y = table(600, n_classes)
    folds, kind = sl.make_folds(2, X, y), SVC if n_classes else SVR
    name, sizes = "decision_function" if n_classes else "predict", []
    real = getattr(kind, name)

    def spy(self, X):
        sizes.append(len(X))
        return real(self, X)

    spy.__name__ = name
    with mock.patch.object(kind, name, spy):
        member = sl.oof_predict(sl.ModelSpec("m", model), X, y, folds, n_jobs=1)["m"]
    assert sizes.count(300) == 2 * isinstance(model, CalibratedClassifierCV)  # the refit's own two folds
    expected = cross_val_predict(model, X, y, cv=list(folds), method=member.method).reshape(600, -1)
    assert_allclose(member.oof.values, expected[:, -member.oof.shape[1] :], rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SimpleImputer(), StandardScaler().set_output(transform="pandas"), SVR()),
        ensemble.ExtraTreesRegressor(3, random_state=0),
        ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=("code",)),
        ensemble.HistGradientBoostingRegressor(max_iter=3, monotonic_cst={"size": -1}),
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), SVR()),
        make_pipeline(FunctionTransformer(pd.DataFrame.rank), SVR()),
    ],
)
def test_the_folds_of_a_frame_of_numbers_give_what_the_estimator_makes_of_the_frame(estimator):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"size": random.normal(size=90), "code": 2**60 + random.integers(3, size=90)})
    X["code"] -= 0 if "OneHot" in repr(estimator) else 2**60  # as floats, such codes would merge
    y = X["size"] + X["code"] % 2
    member = sl.oof_predict(sl.ModelSpec("m", estimator), X, y, KFold(3))["m"]
    assert_array_equal(member.oof.values[:, 0], cross_val_predict(estimator, X, y, cv=KFold(3)))
    assert list(member.estimators[0].feature_names_in_) == ["size", "code"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"boosting_type": "dart"},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        {"linear_tree": True},
        {"objective": "multiclassova"},
    ],
)
def test_lightgbms_fold_models_predict_as_they_would_alone(options):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"size": random.normal(size=300), "kind": pd.Categorical(random.choice(list("abc"), 300))}
    )
    y = (X["kind"].cat.codes + (X["size"] > 0.5)) % 3
    model = LGBMClassifier(n_estimators=8, n_jobs=1, random_state=0, verbose=-1, **options)
    member = sl.oof_predict(sl.ModelSpec("m", make_pipeline(model)), X, y, KFold(2))["m"]
    assert_array_equal(member.oof.values, cross_val_predict(model, X, y, cv=KFold(2), method="predict_proba"))
    assert "Tree=7" in member.estimators[0][-1].booster_.model_to_string()
