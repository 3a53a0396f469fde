"""A fitted or loaded stack as a scikit-learn estimator, and as a frozen member of another stack."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from stacklite.estimators import StackingClassifier, StackingRegressor, as_estimator
from stacklite.testing import assert_same

generator = np.random.default_rng(0)
X = pd.DataFrame(generator.normal(size=(160, 3)), columns=["unread", "size", "age"])
X["town"] = generator.choice(["Oslo", "Bonn", "Lyon"], 160)
VALUES = (X["size"] + (X["town"] == "Oslo") + generator.normal(size=160) / 2).to_numpy()
LABELS = np.array(["low", "mid", "high"])[np.digitize(VALUES, [0, 1])]
OLD, NEW = slice(80), slice(80, None)
TARGETS = pytest.mark.parametrize("y", [VALUES, LABELS], ids=["values", "labels"])


def finished(y):
    regression = y.dtype.kind == "f"
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["size"]))
    linear = make_pipeline(encoder, Ridge() if regression else LogisticRegression())
    tree = (DecisionTreeRegressor if regression else DecisionTreeClassifier)(max_depth=2)
    models = [sl.ModelSpec("linear", linear, ["town", "size"]), sl.ModelSpec("tree", tree, ["size"])]
    return sl.fit_stack(sl.StackSpec(models, passthrough=["age"], cv=2), X[OLD], y[OLD])


def reopened(stack):
    sl.save(stack, file := io.BytesIO(), pickles=False)
    file.seek(0)
    return sl.load(file)


def answer(stack, table):
    return (sl.predict if stack.task == "regression" else sl.predict_proba)(stack, table)


@TARGETS
@pytest.mark.parametrize("keep", [copy.copy, reopened], ids=["fitted", "loaded"])
def test_scikit_learns_tools_take_it(y, keep):
    stack = keep(finished(y))
    model = pickle.loads(pickle.dumps(as_estimator(stack)))
    assert (is_regressor(model), is_classifier(model)) == (y is VALUES, y is LABELS)
    assert hasattr(model, "predict_proba") == hasattr(model, "classes_") == (y is LABELS)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (4, list(X))
    assert_same(model.predict(X), sl.predict(stack, X))

    curve = partial_dependence(model, X, ["size"], grid_resolution=2)
    expected = [answer(stack, X.assign(size=size)).mean(axis=0) for size in curve["grid_values"][0]]
    assert_same(curve["average"], np.atleast_2d(np.transpose(expected)))
    unread, size, *_ = permutation_importance(model, X, y, n_repeats=1, random_state=0).importances_mean
    assert unread == 0 < size
    if y is LABELS:
        calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[NEW], y[NEW])
        assert list(calibrated.classes_) == list(stack.classes)
        assert calibrated.score(X, y) > 0.5


def test_a_clone_trains_the_spec_again_or_says_that_there_is_none():
    stack = finished(VALUES)
    with pytest.raises(NotFittedError):
        clone(as_estimator(stack)).predict(X)
    assert_same(clone(as_estimator(stack)).fit(X[OLD], VALUES[OLD]).predict(X), sl.predict(stack, X))
    with pytest.raises(sl.StackliteError, match="cannot be fitted again; wrap it in FrozenEstimator"):
        clone(as_estimator(reopened(stack))).fit(X, VALUES)
    with pytest.raises(sl.StackliteError, match="expected a fitted stack"):
        as_estimator(stack.spec)
    with pytest.raises(sl.StackliteError, match=r"FrozenEstimator\(as_estimator\(stack\)\)"):
        sl.ModelSpec("old", stack)


def test_tools_may_overwrite_the_fitted_attributes_and_a_new_fit_renews_them():
    table = X[["size", "age"]]
    model = StackingRegressor([("ridge", Ridge())], cv=2).fit(table, VALUES)
    anonymous = copy.deepcopy(model)
    anonymous.feature_names_in_ = None  # as SHAP does
    assert_same(anonymous.predict(table.to_numpy()), model.predict(table))
    assert not hasattr(model.fit(table.to_numpy(), VALUES), "feature_names_in_")


@TARGETS
@pytest.mark.parametrize("keep", [copy.copy, reopened], ids=["fitted", "loaded"])
@pytest.mark.parametrize("columns", [list(X), ["town", "age", "size"]], ids=["all", "those read"])
def test_a_finished_stack_is_a_frozen_member_that_needs_no_pickle(y, keep, columns):
    old = keep(finished(y))
    frozen = sl.ModelSpec("old", FrozenEstimator(as_estimator(old)), unseen=True)
    outer = sl.fit_stack(sl.StackSpec([frozen], cv=2), X[NEW][columns], y[NEW])
    assert_same(sl.oof_matrix(outer).to_numpy().squeeze(), answer(old, X[NEW]))
    assert outer.members["old"].estimators[0].meta.y is None  # the old stack's training rows stay behind
    for stack in (outer, reopened(outer)):
        assert_same(sl.transform(stack, X[columns]).to_numpy().squeeze(), answer(old, X))
        assert_same(answer(stack, X[columns].iloc[0].to_dict()), answer(outer, X[columns])[:1])


def test_a_frozen_stack_that_knows_fewer_classes_gives_the_others_no_probability():
    known, table = LABELS[OLD] != "low", X[["size"]]
    old = StackingClassifier([("linear", LogisticRegression())], cv=2).fit(
        table[OLD][known], LABELS[OLD][known]
    )
    outer = StackingClassifier([("old", old)], cv="prefit").fit(table[NEW], LABELS[NEW])
    assert_same(outer.transform(table), np.insert(old.predict_proba(table), 1, 0, axis=1))
