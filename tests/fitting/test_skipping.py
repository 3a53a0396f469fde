"""With errors="skip" a member that fails is left out, and the others are as if it had never been there."""

import io
from dataclasses import replace

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import stacklite as sl
from tests.support import spec_of, table

X, y = table(n_classes=0)
GOOD = [sl.ModelSpec("first", Ridge(), ["a"]), sl.ModelSpec("last", LinearRegression())]


class Fragile(Ridge):
    """It fails if it is given this many rows or more, or just the rows of one fold."""

    def __init__(self, rows=0):
        super().__init__()
        self.rows = rows

    def fit(self, X, y):
        if len(X) >= self.rows > 0 or (not self.rows and 0 not in X.index):
            raise ArithmeticError("it broke")
        return super().fit(X, y)


class Speechless(Ridge):
    def predict(self, X):
        return np.full(len(X), np.nan)


def skipping(bad, reason, meta=None, X=X, groups=None, **options):
    spec = sl.StackSpec([GOOD[0], bad, GOOD[1]], meta, cv=3, groups=groups)
    with pytest.warns(sl.StackliteWarning, match=f'model "bad" is left out: .*{reason}'):
        return sl.fit_stack(spec, X, y, errors="skip", **options)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (sl.ModelSpec("bad", Ridge(), ["nowhere"]), "which X lacks"),
        (sl.ModelSpec("bad", LogisticRegression()), "is a classifier"),
        (sl.ModelSpec("bad", sl.OutOfBag(Ridge())), "needs a scikit-learn forest"),
        (sl.ModelSpec("bad", sl.Outside(np.zeros(3))), "3 rows"),
        (sl.ModelSpec("bad", Ridge(alpha=-1)), "alpha"),
        (sl.ModelSpec("bad", Fragile()), r"fold \d of 3: ArithmeticError: it broke"),
        (sl.ModelSpec("bad", Fragile(120)), "refit: ArithmeticError: it broke"),
        (sl.ModelSpec("bad", Speechless()), "NaN"),
        (sl.ModelSpec("bad", spec_of(Ridge(), Fragile(1))), "it broke"),
    ],
)
def test_the_stack_is_that_of_the_other_members(bad, reason):
    stack, spec = skipping(bad, reason), sl.StackSpec(GOOD, cv=3, task="regression")
    assert stack.spec == spec
    assert_allclose(sl.predict(stack, X), sl.predict(sl.fit_stack(spec, X, y), X))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_on_threads_and_processes(backend):
    with joblib.parallel_config(backend):
        stack = skipping(sl.ModelSpec("bad", Fragile()), r"fold \d of 3.*it broke", n_jobs=2)
    assert list(stack.members) == ["first", "last"]


def test_reports_files_and_reuse_know_only_the_members_that_stayed():
    bad = sl.ModelSpec("bad", Fragile())
    stack = skipping(bad, "it broke")
    sl.save(stack, file := io.BytesIO())
    assert set(sl.leaderboard(stack).index) == {"first", "last", "stack"}
    assert list(sl.load(file).members) == ["first", "last"]
    assert (
        skipping(bad, "it broke", reuse=stack).members["last"].estimators == stack.members["last"].estimators
    )


def test_fixed_weights_are_shared_among_the_members_that_stayed():
    stack = skipping(
        sl.ModelSpec("bad", Fragile()), "it broke", sl.Average({"first": 1, "bad": 4, "last": 3})
    )
    assert stack.meta.weights == {"first": 0.25, "last": 0.75}


def test_with_a_column_of_groups():
    stack = skipping(
        sl.ModelSpec("bad", Ridge(), ["nowhere"]), "X lacks", X=X.assign(g=X.index % 9), groups="g"
    )
    assert stack.spec.groups == "g"


def test_oof_predict_skips_too_and_what_is_not_a_members_fault_is_raised():
    bad = sl.ModelSpec("bad", Fragile())
    with pytest.warns(sl.StackliteWarning, match="it broke"):
        assert list(sl.oof_predict([bad, *GOOD], X, y, 3, errors="skip")) == ["first", "last"]
    with pytest.raises(sl.ModelError, match='(?s)every model failed.*"bad".*"worse"'):
        sl.oof_predict([bad, replace(bad, name="worse")], X, y, 3, errors="skip")
    with pytest.raises(sl.ModelError, match="the meta model"):
        sl.fit_stack(sl.StackSpec(GOOD, Fragile(1)), X, y, errors="skip")
    with pytest.raises(sl.InputError, match='did you mean "skip"'):
        sl.oof_predict(GOOD, X, y, 3, errors="skp")
