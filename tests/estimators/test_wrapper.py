import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from stacklite.estimators import StackEstimator, StackingRegressor
from stacklite.testing import assert_same

IRIS = load_iris(return_X_y=True, as_frame=True)
X, y = load_diabetes(return_X_y=True)
PETALS = ["petal length (cm)", "petal width (cm)"]
CLASSES = sl.StackSpec([sl.ModelSpec("bayes", GaussianNB(), PETALS, serve="blend")], passthrough=[0], cv=3)
VALUES = sl.StackSpec([sl.ModelSpec("ridge", Ridge())], meta=Ridge(), cv=3)


def test_it_answers_as_the_functions_do():
    model, stack = StackEstimator(CLASSES).fit(*IRIS), sl.fit_stack(CLASSES, *IRIS)
    assert_same(model.predict_proba(IRIS[0]), sl.predict_proba(stack, IRIS[0]))
    assert_same(model.predict(IRIS[0]), sl.predict(stack, IRIS[0]))
    assert_same(model.set_output(transform="pandas").transform(IRIS[0]), sl.transform(stack, IRIS[0]))
    assert_same(model.fit_transform(*IRIS), sl.oof_matrix(stack))


def test_its_kind_and_methods_follow_the_spec():
    assert is_classifier(StackEstimator(CLASSES))
    assert is_regressor(StackEstimator(VALUES))
    assert not hasattr(StackEstimator(VALUES), "predict_proba")
    scores_only = StackEstimator(CLASSES).set_params(meta=RidgeClassifier())
    assert hasattr(scores_only, "decision_function")
    assert not hasattr(scores_only, "predict_proba")


def test_cross_val_score_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), StackEstimator(CLASSES))
    assert cross_val_score(pipeline, *IRIS, cv=3, scoring="roc_auc_ovr").min() > 0.95


def test_calibration():
    labels = IRIS[1].map({0: "c", 1: "a", 2: "b"})
    assert (
        CalibratedClassifierCV(StackEstimator(CLASSES), cv=2).fit(IRIS[0], labels).score(IRIS[0], labels)
        > 0.9
    )


def test_a_search_reaches_members_the_final_model_and_the_spec():
    grid = {"ridge__alpha": [1e9, 0.01], "meta__alpha": [1e12, 1.0], "cv": [4]}
    best = GridSearchCV(StackEstimator(VALUES), grid, cv=2).fit(X, y).best_estimator_.stack_
    assert (best.members["ridge"].estimators[0].alpha, best.meta.estimator.alpha, len(best.folds)) == (
        0.01,
        1,
        4,
    )
    assert (VALUES.models[0].estimator.alpha, VALUES.cv) == (1, 3)


def test_parameters_of_nested_specs_and_whole_members():
    bag = sl.ModelSpec("bag", sl.OutOfBag(RandomForestRegressor()))
    model = StackEstimator(sl.StackSpec([sl.ModelSpec("inner", VALUES), bag], meta=VALUES))
    changes = {"inner__ridge__alpha": 7, "inner__cv": 2, "bag__max_depth": 3, "meta__meta__alpha": 5}
    assert changes.items() <= clone(model.set_params(**changes)).get_params().items()

    model.set_params(inner=Ridge(), inner__alpha=4, bag=sl.ModelSpec("any", Ridge(), serve="blend"))
    assert model.spec.models == (sl.ModelSpec("inner", Ridge(4)), sl.ModelSpec("bag", Ridge(), serve="blend"))


@pytest.mark.parametrize(
    ("key", "message"),
    [("rigde__alpha", 'did you mean "ridge"'), ("ridge__alfa", "alfa"), ("cv__n_splits", "must be one of")],
)
def test_a_wrong_parameter_is_named(key, message):
    with pytest.raises(sl.StackliteError, match=message):
        StackEstimator(VALUES).set_params(**{key: 1})


def test_a_misaligned_target_is_refused():
    with pytest.raises(sl.StackliteError, match="indexed differently"):
        StackEstimator(CLASSES).fit(IRIS[0], pd.Series(IRIS[1][::-1]))


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_stacks_own_folds(routing):
    groups = np.arange(len(y)) % 30
    given = {"params": {"groups": groups}} | ({} if routing else {"groups": groups})
    with config_context(enable_metadata_routing=routing):
        result = cross_validate(
            StackEstimator(VALUES), X, y, cv=GroupKFold(2), return_estimator=True, **given
        )
    assert all(model.stack_.folds.groups is not None for model in result["estimator"])


class ThreadCounter(RegressorMixin, BaseEstimator):
    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def fit(self, X, y):
        self.threads_ = self.n_jobs
        return self

    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize(
    "model",
    [
        StackEstimator(sl.StackSpec([sl.ModelSpec("counter", ThreadCounter(-1))])),
        StackingRegressor([("counter", ThreadCounter(-1))]),
    ],
)
def test_inside_a_parallel_search_it_takes_one_core(model):
    with joblib.parallel_config("threading"):
        fitted = cross_validate(model, X, y, cv=KFold(2), n_jobs=2, return_estimator=True)["estimator"]
    assert [one.stack_.members["counter"].estimators[0].threads_ for one in fitted] == [1, 1]
