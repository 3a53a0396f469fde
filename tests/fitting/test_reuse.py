"""Reuse fits only what changed, and predictions from elsewhere join a stack."""

import dataclasses
import threading
import types

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stacklite as sl
from tests.support import RecordingClassifier, fit, table

X, y = table()
X = X.assign(word=np.array(["u", "v"])[y], level=pd.Categorical.from_codes(y, ["p", "q"]))
MODEL = sl.ModelSpec("m", RecordingClassifier(), ["a", "word", "level"])
FACTOR = 1


def fitted(models=(MODEL,), X=X, y=y, groups=None, sample_weight=None, reuse=(), **options):
    spec = sl.StackSpec(models, **{"meta": LogisticRegression(), "cv": 3} | options)
    return sl.fit_stack(spec, X, y, groups=groups, sample_weight=sample_weight, reuse=reuse)


def changed(**changes):
    return {"models": [dataclasses.replace(MODEL, **changes)]}


def one_cell(column, value):
    other = X.copy()
    other.loc[np.argmin(y), column] = value
    return {"X": other}


@pytest.mark.parametrize(
    "change",
    [
        changed(estimator=RecordingClassifier(1)),
        changed(features=["word", "a", "level"]),
        changed(method="predict"),
        changed(serve="blend"),
        changed(fit_params={"extra": 1}),
        one_cell("a", 0.0),
        one_cell("word", "v"),
        one_cell("word", None),
        one_cell("level", "q"),
        {"X": X.assign(level=X["level"].cat.rename_categories(["r", "s"]))},
        {"X": X.astype({"a": np.float32})},
        {"y": np.array(["no", "yes"])[y]},
        {"y": np.roll(y, 1), "cv": sl.make_folds(3, X, y)},
        {"sample_weight": np.ones(120)},
        {"groups": np.arange(120), "cv": sl.make_folds(3, X, y)},
        {"seed": 1, "cv": sl.make_folds(3, X, y)},
        {"cv": 4},
        {"X": X.set_axis(X.index + 1)},
    ],
)
def test_whatever_decides_a_fit_is_in_the_key(change, fits):
    earlier = fitted()
    fits.clear()
    fitted(reuse=[earlier], **change)
    assert fits


def test_another_library_version_means_another_fit(fits, monkeypatch):
    earlier = fitted()
    monkeypatch.setattr(sklearn, "__version__", "0.0")
    fitted(reuse=earlier)
    assert len(fits) == 8


class Settings:
    factors = [1]  # noqa: RUF012


OPTIONS = {"factor": 1}
own_module = types.ModuleType("own_module")
own_module.factor = 1


def helper():
    return FACTOR * Settings.factors[0] * OPTIONS["factor"] * own_module.factor


class Scaling(RecordingClassifier):
    def fit(self, X, y):
        return super().fit(X * helper(), y)


@pytest.mark.parametrize(
    "model", [make_pipeline(FunctionTransformer(lambda X: X * helper()), RecordingClassifier()), Scaling()]
)
@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "FACTOR", 2),
        lambda patch: patch.setitem(OPTIONS, "factor", 2),
        lambda patch: patch.setattr(Settings, "factors", [2]),
        lambda patch: patch.setattr(own_module, "factor", 2),
        lambda patch: patch.setattr(helper, "__code__", (lambda: 2).__code__),
    ],
)
def test_code_whose_surroundings_changed_is_fitted_again(model, change, fits, monkeypatch):
    models = [sl.ModelSpec("m", model, ["a"])]
    earlier = fitted(models)
    fitted(models, reuse=[earlier])
    assert len(fits) == 4
    change(monkeypatch)
    fitted(models, reuse=[earlier])
    assert len(fits) == 8


def test_a_class_that_only_counts_its_fits_stays_the_same():
    tally, lock = {"fits": 0}, threading.Lock()

    class Counting(LogisticRegression):
        calls = 0

        def fit(self, X, y):
            with lock:
                tally["fits"] += 1
                Counting.calls += 1
            return super().fit(X, y)

    models = [sl.ModelSpec("m", Counting(), ["a"])]
    fitted(models, reuse=[fitted(models)])
    assert tally["fits"] == Counting.calls == 4


@pytest.mark.parametrize(
    "change",
    [
        {},
        changed(name="renamed"),
        one_cell("b", 0.0),
        {"X": X.iloc[:, ::-1].assign(new=1)},
        {"meta": None, "passthrough": "b"},
    ],
)
def test_what_does_not_decide_a_fit_costs_none(change, fits):
    earlier = fitted()
    fits.clear()
    again = fitted(reuse=[earlier], **change)
    assert not fits
    new = change.get("X", X)
    assert_array_equal(sl.predict_proba(again, new), sl.predict_proba(fitted(**change), new))


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_matrix])
def test_adding_a_model_fits_that_model_alone(container, fits):
    numbers = container(table()[0].to_numpy())
    models = [sl.ModelSpec(f"m{n}", RecordingClassifier(n), [n]) for n in range(3)]
    earlier = fitted(models[:2], numbers)
    fits.clear()
    fitted(models[::-1], numbers * 1, reuse=[earlier])
    assert {one.tag for one in fits} == {2}
    fitted(models, numbers * 2, reuse=[earlier])
    assert {one.tag for one in fits} == {0, 1, 2}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function", "predict"])
def test_outside_predictions_equal_the_same_model_inside(n_classes, method):
    X, y = table(n_classes=n_classes)
    X, labels = X.set_axis([f"row {n}" for n in range(120)]), np.array(list("zyx"))[y]
    inside = fit(X, labels, LogisticRegression(), method=method)
    made = cross_val_predict(LogisticRegression(), X, labels, cv=list(inside.folds), method=method)
    frame = pd.DataFrame(made, X.index, inside.classes if made.ndim == 2 else ["out"])
    on_new = getattr(LogisticRegression().fit(X, labels), method)(X[:9])
    for given in (made, frame.iloc[::-1, ::-1], frame.add_prefix("net_").iloc[:, ::-1]):
        stack = fit(X, labels, sl.Outside(given), method=method)
        assert_allclose(sl.oof_matrix(stack), sl.oof_matrix(inside), atol=1e-9)
        assert_allclose(
            sl.predict_proba(stack, X[:9], outside={"m0": on_new}), sl.predict_proba(inside, X[:9]), atol=1e-8
        )
    with pytest.raises(sl.StackliteError, match='"m0".*outside='):
        sl.predict(stack, X)


def test_outside_predictions_without_an_index_of_their_own_are_not_guessed_into_place():
    X, y = table(n_classes=0)
    with pytest.raises(sl.StackliteError, match="indexed differently"):
        fit(X.iloc[::-1], y[::-1], Ridge(), sl.Outside(pd.Series(y)))
