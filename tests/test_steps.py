"""Each step on its own, and the kinds of model that they take."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from tests.support import booster, fit, spec_of, table

MIXED = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": pd.Categorical(["x", "y"]), "d": ["p", "q"]})


@pytest.mark.parametrize(
    ("features", "chosen"),
    [
        (None, "abcd"),
        ("b", "b"),
        (-1, "d"),
        (["c", "a"], "ca"),
        (np.array([2, 0]), "ca"),
        (MIXED.columns[1:], "bcd"),
        (slice(1, 3), "bc"),
        (slice("b", "c"), "bc"),
        (slice("c", "a", -1), "cba"),
        (range(2), "ab"),
        ([True, False, False, True], "ad"),
        (pd.Series({"d": True, "a": False, "b": True, "c": False}), "db"),
        (make_column_selector(dtype_include="number"), "ab"),
    ],
)
def test_select_features(features, chosen):
    pd.testing.assert_frame_equal(sl.select_features(MIXED, features), MIXED[list(chosen)])


def test_select_features_keeps_the_kind_of_table():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_array_equal(sl.select_features(array, [2, 0]), array[:, [2, 0]], strict=True)
    assert sl.select_features(array, None) is not array
    assert sparse.issparse(sl.select_features(sparse.csr_matrix(array), [1]))


def test_integer_folds_are_shuffled_seeded_and_stratified():
    X, y = table(n_classes=3)
    y = np.sort(y)
    folds = sl.make_folds(4, X, y)
    assert folds == sl.make_folds(4, X, y) != sl.make_folds(4, X, y, seed=1)
    assert all(np.bincount(y[test]).tolist() == [10, 10, 10] for _, test in folds)
    assert folds != sl.make_folds(4, X, y, shuffle=False) == sl.make_folds(StratifiedKFold(4), X, y)
    assert sl.make_folds(4, X, np.arange(120), shuffle=False) == sl.make_folds(KFold(4), X, y)


def test_masks_serve_as_folds():
    X, y = table()
    first = np.arange(120) < 50
    assert sl.make_folds([(first, ~first)], X, y) == sl.make_folds([(range(50), range(50, 120))], X, y)


@pytest.mark.parametrize("as_array", [False, True])
def test_the_steps_by_hand_serve_new_rows(as_array):
    X, y = table(n_classes=3)
    X = X.to_numpy() if as_array else X
    models = [
        sl.ModelSpec("linear", LogisticRegression(), [0]),
        sl.ModelSpec("trees", booster(), [1], serve="blend"),
    ]
    members = sl.oof_predict(models, X, y, sl.make_folds(3, X, y))
    meta = sl.fit_meta(LogisticRegression(), sl.build_meta_matrix(members, sl.select_features(X, [3, 2])), y)
    new = sl.build_meta_matrix(
        [sl.blend_predict(m, X) for m in members.values()], sl.select_features(X, [3, 2])
    )
    stack = sl.assemble_stack(members, meta, passthrough=[3, 2] if as_array else None)
    assert_allclose(sl.predict_proba(stack, X), meta.estimator.predict_proba(np.asarray(new)))
    assert new.columns[:4] == ("linear_0", "linear_1", "linear_2", "trees_0")
    with pytest.raises(sl.StackliteError, match="meta model reads"):
        sl.assemble_stack(reversed(list(members.values())), meta, passthrough=[3, 2])


def test_fit_meta_takes_a_table_of_ones_own():
    X, y = table(n_classes=0)
    assert_allclose(sl.fit_meta(Ridge(), X, y).estimator.coef_, Ridge().fit(X, y).coef_)


class Duck:
    """No base class, no parameters, no classes_."""

    def fit(self, X, y):
        self.centres = np.array([np.asarray(X)[y == label].mean(axis=0) for label in np.unique(y)])

    def predict(self, X):
        return np.linalg.norm(np.asarray(X)[:, None] - self.centres, axis=2).argmin(axis=1)


class ScoringDuck(Duck):
    def decision_function(self, X):
        return -np.linalg.norm(np.asarray(X)[:, None] - self.centres, axis=2)


class MeasuringDuck(Duck):
    def predict(self, X):
        return np.asarray(X)[:, 0]


def test_any_object_with_fit_and_a_predicting_method():
    X, y = table(n_classes=3)
    models = [
        LogisticRegression(),
        RidgeClassifier(),
        ScoringDuck(),
        Duck(),
        MeasuringDuck(),
        LinearRegression(),
    ]
    stack = fit(X, np.array(list("xyz"))[y], *models, serve="blend", meta=LogisticRegression(max_iter=500))
    kinds = [member.kind for member in stack.members.values()]
    assert kinds == ["probability", "score", "score", "label", "value", "value"]
    assert list(sl.transform(stack, X))[6:] == ["m2_x", "m2_y", "m2_z", "m3", "m4", "m5"]
    assert (sl.transform(stack, X)["m3"] == y).mean() > 0.7


def test_multiclass_labels_combine_by_vote():
    X, y = table(n_classes=3)
    stack = fit(X, y, DecisionTreeClassifier(), features=["c"], method="predict", serve="blend", cv=5)
    new = table(seed=1)[0]
    labels = np.array([tree.predict(new[["c"]]) for tree in stack.members["m0"].estimators])
    assert_array_equal(sl.transform(stack, new)["m0"], [np.bincount(row).argmax() for row in labels.T])


@pytest.mark.parametrize(
    ("estimator", "options", "y", "task"),
    [
        (Ridge(), {}, [0, 1], "regression"),
        (Ridge(), {}, ["a", "b"], "classification"),
        (Ridge(), {"task": "classification"}, [0, 1], "classification"),
        (Ridge(), {"meta": LogisticRegression()}, [0, 1], "classification"),
        (RidgeClassifier(), {}, [0, 1], "classification"),
    ],
)
def test_how_the_task_is_decided(estimator, options, y, task):
    assert fit(table()[0], y * 60, estimator, **{"meta": None} | options).task == task


def test_the_seed_fills_nested_random_states_and_no_others():
    X, y = table()
    search = GridSearchCV(
        BaggingClassifier(DecisionTreeClassifier(), 2), {"bootstrap": [True]}, cv=KFold(2, shuffle=True)
    )
    stack = fit(X, y, make_pipeline(search), RandomForestClassifier(2, random_state=3), booster(), seed=7)
    search, forest, lightgbm = (member.estimators[0] for member in stack.members.values())
    assert search[0].cv.random_state == search[0].estimator.estimator.random_state == 7
    assert (forest.random_state, lightgbm.random_state, lightgbm.n_jobs) == (3, 7, None)


def test_a_precomputed_kernel_is_cut_to_the_training_rows():
    X, y = table()
    kernel = (X @ X.T).to_numpy()
    by_kernel, direct = fit(kernel, y, SVC(kernel="precomputed")), fit(X, y, SVC(kernel="linear"))
    assert_allclose(sl.predict_proba(by_kernel, kernel[:5]), sl.predict_proba(direct, X[:5]), atol=1e-6)


def test_a_scikit_learn_stack_is_a_member_like_any_other():
    stack = fit(*table(), StackingClassifier([("inner", RidgeClassifier())], cv=2))
    assert stack.members["m0"].method == "predict_proba"


def test_a_meta_model_that_names_columns_gets_a_frame():
    stack = fit(*table(), meta=HistGradientBoostingClassifier(max_iter=2, monotonic_cst={"m0_1": 1}))
    assert stack.meta.estimator.feature_names_in_.tolist() == ["m0_1"]


def test_a_target_encoder_is_seeded():
    X, y = table()
    model, seen = make_pipeline(TargetEncoder(), LogisticRegression()), []
    for state in (1, 2):
        np.random.seed(state)
        seen.append(sl.oof_matrix(fit(X.round(), y, model)))
    assert_array_equal(*seen)


def test_a_constant_dummy_follows_the_encoding():
    X, y = table()
    stack = fit(X, y + 1, DummyClassifier(strategy="constant", constant=1))
    assert (sl.oof_matrix(stack)["m0_2"] == 0).all()


def test_a_wrong_guess_of_the_task_is_reported_by_the_next_step():
    X, y = table(n_classes=4)
    spec = spec_of(Ridge())
    with pytest.warns(sl.StackliteWarning, match='pass task="regression" to make_folds'):
        sl.oof_predict(spec.models, X, y, sl.make_folds(3, X, y))
    assert sl.make_folds(3, X, y, task="regression") == sl.fit_stack(spec, X, y).folds


@pytest.mark.parametrize("y", [np.arange(300) % 4, np.arange(300) % 25, np.arange(300) % 25 + 18])
def test_make_folds_and_the_starter_guess_the_same_task(y):
    X = table(300)[0]
    assert sl.make_folds(3, X, y).guessed_task == sl.starter_spec(X, y).task


def test_the_steps_that_only_predict_import_no_model_library(tmp_path):
    X, y = table()
    sl.save(fit(X, y, LogisticRegression(), booster(), passthrough=["c"]), tmp_path / "one.stack")
    script = """
import sys, stacklite as sl, pandas as pd
stack, X = sl.load(sys.argv[1]), pd.DataFrame([[0.5, 1.0, 2.0, 3.0]], columns=list("abcd"))
blocks = [sl.blend_predict(member, X) for member in stack.members.values()]
matrix = sl.build_meta_matrix(blocks, sl.select_features(X, ["c"])).to_frame()
print(matrix.equals(sl.transform(stack, X)), {"sklearn", "scipy", "lightgbm", "joblib"} & {*sys.modules})
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "one.stack"], capture_output=True, text=True
    )
    assert done.stdout.strip() == "True set()", done.stderr


@pytest.mark.parametrize(("before", "after"), [(None, "recall"), ("recall", None)])
def test_the_spec_follows_the_metric_of_a_swapped_meta_model(before, after):
    X, y = make_classification(120, 5, weights=[0.8], flip_y=0.3, random_state=0)
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("line", LogisticRegression())], metric=before), X, y)
    swapped = replace(stack, meta=sl.fit_meta(None, stack.meta.matrix, y, metric=after))
    again = sl.fit_stack(swapped.spec, X, y)
    assert again.metric == after
    assert sl.predict(again, X).tolist() == sl.predict(swapped, X).tolist() != sl.predict(stack, X).tolist()
