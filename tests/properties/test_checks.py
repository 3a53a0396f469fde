"""Each public check passes a sound estimator and fails a faulty one, for the right reason."""

import os
import random
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import find
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import stacklite as sl
from stacklite import testing

X = np.random.default_rng(0).normal(size=(40, 2))
VALUES = testing.Dataset(X[:30], X[:30].sum(axis=1), X[30:], "regression")
CLASSES = replace(VALUES, y=np.arange(30) % 3, task="classification")
CHECKS = [getattr(testing, name) for name in testing.__all__ if name.startswith("check_")]
CHECKS.remove(
    testing.check_array_form
)  # A sound estimator needs no form; adapters/test_supplied.py tests it.


class Sound(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.slope_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return X @ self.slope_


class Squeezes(Sound):
    def predict(self, X):
        return super().predict(X).squeeze()


class CentresItsBatch(Sound):
    def predict(self, X):
        return super().predict(X - X.mean(axis=0))


class ForgetsToNormalise(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), len(self.classes_)), 0.5)


class SharesItsMemory(Sound):
    memory = {}  # noqa: RUF012 - the fault: all folds write into one

    def fit(self, X, y):
        self.memory.update(zip(X[:, 0], y))
        return self

    def predict(self, X):
        return np.array([self.memory.get(key, 0.0) for key in X[:, 0]])


class DrawsFromNumpy(Sound):
    def fit(self, X, y):
        return super().fit(X, y + np.random.random())


class DrawsWhilePredicting(Sound):
    def predict(self, X):
        return super().predict(X) + 0 * np.random.random()


class DrawsFromPython(Sound):
    def fit(self, X, y):
        random.random()
        return super().fit(X, y)


class SetsAVariable(Sound):
    def fit(self, X, y):
        os.environ["SET_BY_FIT"] = "1"
        return super().fit(X, y)


class LearnsWhilePredicting(Sound):
    def predict(self, X):
        self.slope_ = self.slope_ * 0.9
        return super().predict(X)


class IgnoresItsSeed(Sound):
    def fit(self, X, y):
        return super().fit(X, y + np.random.default_rng().random())


class WritesToTheCallersTable(Sound):
    def fit(self, X, y):
        VALUES.X_new[0, 0] += 1
        return super().fit(X, y)


class WritesToItsInput(Sound):
    def fit(self, X, y):
        X[:, 0] = 0
        return super().fit(X, y)


class LooksAtEarlierRows(Sound):
    def predict(self, X):
        return super().predict(X).cumsum()


class PicklesBadly(Sound):
    def __reduce__(self):
        return type(self), (), {name: np.round(value * 0.9, 1) for name, value in vars(self).items()}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("subject", [Sound(), sl.ModelSpec("sound", Sound(), [1])], ids=["estimator", "spec"])
def test_a_sound_estimator_passes(check, subject):
    check(subject, VALUES)


@pytest.mark.parametrize(
    ("check", "faulty", "complaint"),
    [
        (testing.check_shapes, Squeezes, r"returned shape \(\) for 1 rows"),
        (testing.check_shapes, CentresItsBatch, "alone and among others"),
        (testing.check_shapes, ForgetsToNormalise, "do not sum to 1"),
        (testing.check_shapes, LooksAtEarlierRows, "alone and among others"),
        (testing.check_purity, WritesToItsInput, "writes to the table"),
        (testing.check_no_leak, SharesItsMemory, "leaks"),
        (testing.check_purity, DrawsFromNumpy, "global random generator"),
        (testing.check_purity, DrawsWhilePredicting, "numpy's global random generator"),
        (testing.check_purity, DrawsFromPython, "Python's global random generator"),
        (testing.check_purity, SetsAVariable, "environment variables"),
        (testing.check_purity, WritesToTheCallersTable, "changed X_new"),
        (testing.check_purity, LearnsWhilePredicting, "two predictions"),
        (testing.check_purity, IgnoresItsSeed, "two fits"),
        (testing.check_round_trip, PicklesBadly, "subject|before and after saving"),
        (testing.check_sklearn_equivalence, IgnoresItsSeed, "scikit-learn's out-of-fold matrices"),
    ],
)
def test_a_faulty_estimator_fails(check, faulty, complaint):
    with mock.patch.dict(os.environ), pytest.raises(AssertionError, match=complaint):
        check(faulty(), CLASSES if faulty is ForgetsToNormalise else VALUES)


@pytest.mark.parametrize("check", CHECKS)
def test_text_float32_and_weights_by_label_pass(check):
    table = pd.DataFrame(
        {"size": X[:, 0].astype("float32"), "note": ["good one", "bad one", "so so"] * 13 + ["one"]}
    )
    data = testing.Dataset(table[:30], ["+", "-", "-"] * 10, table[30:], "classification")
    models = [
        sl.ModelSpec("words", make_pipeline(CountVectorizer(), MultinomialNB()), "note"),
        sl.ModelSpec("size", RidgeClassifier(class_weight={"+": 3}), ["size"]),
    ]
    check(sl.StackSpec(models, cv=3), data)


def test_round_trip_can_demand_a_file_without_pickles():
    testing.check_round_trip(Ridge(), VALUES, allow_pickle=False)
    with pytest.raises(AssertionError, match="allow_pickle"):
        testing.check_round_trip(Sound(), VALUES, allow_pickle=False)


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (sl.StackSpec([sl.ModelSpec("a", Ridge(), serve="blend")]), "refit"),
        (sl.StackSpec([sl.ModelSpec("a", Ridge())], cv=ShuffleSplit(2)), "exactly once"),
    ],
)
def test_a_stack_that_scikit_learn_cannot_build_is_an_error_and_no_pass(spec, message):
    with pytest.raises(sl.StackliteError, match=message):
        testing.check_sklearn_equivalence(spec, VALUES)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([1.0], [1.0 + 1e-8]),
        ([np.nan], [0.0]),
        ([0.0], [np.inf]),
        ([[1.0]], [1.0]),
        (["1"], [1]),
        ({"predict": [1]}, {"transform": [1]}),
    ],
)
def test_assert_same_sees_a_difference(actual, expected):
    with pytest.raises(AssertionError, match="differ"):
        testing.assert_same(actual, expected)


@pytest.mark.parametrize("bounds", [{"min_rows": 5}, {"task": "regresion"}, {"containers": ["list"]}])
def test_bounds_that_cannot_be_met_are_refused(bounds):
    with pytest.raises(sl.StackliteError):
        find(testing.datasets(**bounds), bool)


def test_every_invariant_is_cited_by_a_property():
    here = Path(__file__).parent
    listed = re.findall(r"^\| (\d+) \|", (here.parents[1] / "specs/invariants.md").read_text(), re.MULTILINE)
    citations = re.findall(
        r'"""Invariants? (\d+)(?: and (\d+))?', "".join(map(Path.read_text, here.glob("*.py")))
    )
    assert {number for pair in citations for number in pair if number} == set(listed)
