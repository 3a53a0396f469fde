"""Reuse fits only what changed, and predictions from elsewhere join a stack."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stacklite as sl
from tests.support import booster, fit, table

X, y = table()
X = X.assign(word=np.array(["u", "v"])[y], level=pd.Categorical.from_codes(y, ["p", "q"]))
MODEL = sl.ModelSpec("m", DummyClassifier(), ["a", "word", "level"])
FACTOR = 1


def fitted(models=(MODEL,), X=X, y=y, groups=None, sample_weight=None, reuse=(), **options):
    spec = sl.StackSpec(models, **{"meta": LogisticRegression(), "cv": 3} | options)
    return sl.fit_stack(spec, X, y, groups=groups, sample_weight=sample_weight, reuse=reuse)


def kept(earlier, stack):
    """The names of the stack's members that were not fitted again."""
    old = {id(member.estimators[0]) for member in earlier.members.values()}
    return {name for name, member in stack.members.items() if id(member.estimators[0]) in old}


def changed(**changes):
    return {"models": [dataclasses.replace(MODEL, **changes)]}


def one_cell(column, value):
    other = X.copy()
    other.loc[np.argmin(y), column] = value
    return {"X": other}


@pytest.mark.parametrize(
    "change",
    [
        changed(estimator=DummyClassifier(strategy="uniform")),
        changed(features=["word", "a", "level"]),
        changed(method="predict"),
        changed(serve="blend"),
        changed(fit_params={"sample_weight": None}),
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
    ],
)
def test_a_change_to_whatever_decides_a_fit_means_another_fit(change):
    earlier = fitted()
    assert not kept(earlier, fitted(reuse=[earlier], **change))


def test_another_library_version_means_another_fit(monkeypatch):
    earlier = fitted()
    monkeypatch.setattr(sklearn, "__version__", "0.0")
    assert not kept(earlier, fitted(reuse=earlier))


def scale(X):
    return X * FACTOR


class Scaling(LogisticRegression):
    def fit(self, X, y):
        return super().fit(scale(X), y)


class NamedScale:
    """Pickles by a global name, as compiled and cached functions do."""

    def __call__(self, X):
        return scale(X)

    def __reduce__(self):
        return "named_scale"


named_scale = NamedScale()
DISGUISES = [scale, functools.partial(scale), functools.wraps(np.copy)(lambda X: scale(X)), named_scale]


@pytest.mark.parametrize(
    "model", [Scaling(), *(make_pipeline(FunctionTransformer(f), LogisticRegression()) for f in DISGUISES)]
)
def test_the_users_own_code_is_never_stale(model, monkeypatch):
    models = [sl.ModelSpec("m", model, ["a"])]
    earlier = fitted(models)
    monkeypatch.setitem(globals(), "FACTOR", -2)
    assert_array_equal(sl.oof_matrix(fitted(models, reuse=[earlier])), sl.oof_matrix(fitted(models)))


def test_a_librarys_functions_are_reused():
    models = [sl.ModelSpec("m", make_pipeline(FunctionTransformer(np.arcsinh), LogisticRegression()), ["a"])]
    earlier = fitted(models)
    assert kept(earlier, fitted(models, reuse=[earlier]))


def test_a_model_that_reads_a_file_is_fitted_again(tmp_path):
    (path := tmp_path / "splits.json").write_text('{"feature": 0, "threshold": 0}')
    models = [sl.ModelSpec("m", booster(forcedsplits_filename=str(path)), ["a"])]
    earlier = fitted(models)
    assert not kept(earlier, fitted(models, reuse=[earlier]))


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
def test_what_does_not_decide_a_fit_costs_none(change):
    earlier = fitted()
    again = fitted(reuse=[earlier], **change)
    assert kept(earlier, again)
    new = change.get("X", X)
    assert_array_equal(sl.predict_proba(again, new), sl.predict_proba(fitted(**change), new))


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_matrix])
def test_adding_a_model_fits_that_model_alone(container):
    numbers = container(table()[0].to_numpy())
    models = [sl.ModelSpec(f"m{n}", LogisticRegression(), [n]) for n in range(3)]
    earlier = fitted(models[:2], numbers)
    assert kept(earlier, fitted(models[::-1], numbers * 1, reuse=[earlier])) == {"m0", "m1"}
    assert not kept(earlier, fitted(models, numbers * 2, reuse=[earlier]))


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
