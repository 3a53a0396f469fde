"""No row is predicted by a model that trained on it. The numbers are those of specs/invariants.md."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import stacklite as sl
from stacklite.testing import check_no_leak, datasets, folds, stack_specs
from tests.properties.drawing import cases, quiet

pytestmark = quiet

ALARM = 1e6  # still above 1 after averaging over folds
IDENTITY = [-2, -1]


class Spy(BaseEstimator):
    """Answers ALARM for a row that it must not be asked about, and hands on the alarms of spies below it.

    The last two columns say which row and group each is; any before them come from other spies.
    """

    def __init__(self, rule="row"):
        self.rule = rule

    def fit(self, X, y, sample_weight=None):
        X = np.asarray(X)
        assert not (X[:, :-2] > 1).any(), "trained on predictions that leak"
        self.rows_, self.groups_, self.classes_ = X[:, -2], X[:, -1], np.unique(y)
        return self

    def alarms(self, X):
        X = np.asarray(X)
        known = {
            "row": np.isin(X[:, -2], self.rows_),
            "group": np.isin(X[:, -1], self.groups_),
            "time": X[:, -2] <= self.rows_.max(),
        }
        return ALARM * (known[self.rule] | (X[:, :-2] > 1).any(axis=1))


class SpyRegressor(RegressorMixin, Spy):
    def predict(self, X):
        return self.alarms(X)


class SpyClassifier(ClassifierMixin, Spy):
    def predict_proba(self, X):
        return np.tile(self.alarms(X)[:, None], len(self.classes_))


@st.composite
def watched(draw, rule, **bounds):
    """A data set whose two columns name the row and the group, and a cv under which the rule must hold."""
    data = draw(datasets(containers=["array"], grouped=rule == "group" or None, weighted=None, **bounds))
    rows = np.arange(len(data.y))
    if rule == "time" and data.groups is not None:
        data = replace(data, groups=rows // 2)
    groups = rows if data.groups is None else pd.factorize(data.groups)[0]
    data = replace(data, X=np.column_stack([rows, groups]).astype(float))
    if rule == "time":
        return data, draw(folds(data, kinds=["time"]))
    return data, draw(st.integers(2, 4) | folds(data, kinds=["partition", "repeated", "holdout"]))


def spies(draw, data, rule, member=None, meta=None, cv=2):
    spy = (SpyRegressor if data.task == "regression" else SpyClassifier)(rule)
    model = sl.ModelSpec("spy", member or spy, serve=draw(st.sampled_from(["refit", "blend"])))
    return sl.StackSpec([model], meta or spy, IDENTITY, cv, draw(st.booleans()), draw(st.integers(0, 99)))


def assert_no_alarm(spec, data):
    stack = data.fit(spec)
    predictions = stack.members["spy"].oof.values
    assert (predictions[stack.folds.covered] <= 1).all()
    assert np.isnan(predictions[~stack.folds.covered]).all()
    # The spies are awake: the models that serve do know training rows.
    assert (sl.blend_predict(stack.members["spy"], data.X).values > 1).any()


@pytest.mark.parametrize("rule", ["row", "group", "time"])
@given(st.data())
def test_no_model_predicts_what_it_trained_on(rule, draw):
    """Invariants 2 and 3."""
    data, cv = draw.draw(watched(rule))
    assert_no_alarm(spies(draw.draw, data, rule, cv=cv), data)


@pytest.mark.parametrize("rule", ["row", "group", "time"])
@pytest.mark.parametrize("place", ["member", "meta"])
@settings(max_examples=12)
@given(st.data())
def test_nor_does_any_model_of_a_nested_stack(place, rule, draw):
    """Invariant 5."""
    data, cv = draw.draw(watched(rule, min_rows=72, max_rows=96, max_classes=3))
    inner = spies(draw.draw, data, rule, cv=draw.draw(st.integers(2, 3)))
    assert_no_alarm(spies(draw.draw, data, rule, cv=cv, **{place: inner}), data)


@pytest.mark.parametrize("rule", ["row", "group", "time"])
@settings(max_examples=12)
@given(st.data())
def test_early_stopping_watches_a_cut_of_the_training_fold(rule, draw):
    """Invariant 4."""
    data, cv = draw.draw(watched(rule, max_classes=2))
    kind = LGBMRegressor if data.task == "regression" else LGBMClassifier
    booster = kind(n_estimators=3, early_stopping_rounds=1, verbose=-1)
    model = draw.draw(st.sampled_from([booster, make_pipeline(FunctionTransformer(), booster)]))
    cuts, real_fit = [], kind.fit

    @functools.wraps(real_fit)
    def fit(self, X, y, **options):
        if watch := options.get("eval_X") or options.get("eval_set", [()])[0]:
            cuts.append((X, watch[0]))
        return real_fit(self, X, y, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "fit", fit)
        stack = data.fit(sl.StackSpec([sl.ModelSpec("booster", model, stop_fraction=0.3)], cv=cv))

    used = [sorted([*train[:, 0], *stop[:, 0]]) for train, stop in cuts]
    assert sorted(used) == sorted(sorted(train) for train, _ in stack.folds)
    for train, stop in cuts:
        assert not SpyRegressor(rule).fit(train, train[:, 0]).predict(stop).any()


@settings(max_examples=15)
@given(cases(max_models=2))
def test_hidden_targets_do_not_reach_a_prediction(case):
    """Invariants 2 and 3, from outside, with real estimators."""
    check_no_leak(*case)


@settings(max_examples=12)
@given(datasets(task="regression", grouped=None, weighted=None), st.data())
def test_nor_through_early_stopping_or_a_nested_stack(data, draw):
    """Invariants 4 and 5, from outside."""
    booster = LGBMRegressor(n_estimators=20, min_child_samples=3, early_stopping_rounds=2, verbose=-1)
    nested = sl.StackSpec([sl.ModelSpec("tree", DecisionTreeRegressor())], cv=2)
    check_no_leak(draw.draw(stack_specs(data, max_models=1, estimators=[booster, nested])), data)


@settings(max_examples=6)
@given(datasets(task="regression"), st.sampled_from([RandomForestRegressor, BaggingRegressor]))
def test_nor_out_of_bag(data, kind):
    """Invariant 2, from outside."""
    check_no_leak(sl.OutOfBag(kind(n_estimators=8)), data)
