"""The exported graph, under ONNX Runtime, against `predict`."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from scipy.sparse import issparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

import stacklite as sl
from stacklite import forms
from stacklite.forms.numeric import LINKS, OPERATIONS
from stacklite.testing import assert_same, datasets, stack_specs
from tests.export.support import run_form, session_of
from tests.storage.samples import sample
from tests.storage.support import loaded, saved
from tests.support import fit, table


def feed(session, rows):
    """The inputs for these rows, as the documentation says to make them."""
    if not isinstance(rows, pd.DataFrame):
        return {"X": np.asarray(rows.toarray() if issparse(rows) else rows, np.float64)}
    inputs = {}
    for wanted in session.get_inputs():
        column = rows.rename(columns=str)[wanted.name]
        if wanted.type == "tensor(string)":
            values = np.array(["" if pd.isna(value) else str(value) for value in column], object)
        elif wanted.type == "tensor(double)":
            values = column.to_numpy(np.float64, na_value=np.nan)
        elif column.dtype.kind == "M":
            values = pd.DatetimeIndex(column).as_unit("us").asi8
        else:
            values = np.array(
                [-(2**63) if pd.isna(value) else value for value in column.astype(object)], np.int64
            )
        inputs[wanted.name] = values[:, None]
    return inputs


def assert_exports(stack, rows, tolerance=1e-9):
    session = session_of(sl.to_onnx(stack))
    found = dict(
        zip([output.name for output in session.get_outputs()], session.run(None, feed(session, rows)))
    )
    expected = {"prediction": sl.predict(stack, rows)}
    if "predict_proba" in stack.meta.methods:
        expected["probabilities"] = sl.predict_proba(stack, rows)
    assert_same(found, expected, "the graph's and the stack's answers", tolerance)
    return session


@pytest.mark.parametrize("name", ["mixed", "multilabel", "multioutput", "sparse", "pooled", "blended"])
def test_every_kind_of_stack_also_after_loading(name):
    own = sample(name)
    assert_exports(own.stack, own.rows)
    assert_exports(loaded(saved(own.stack, pickles=False)), own.rows)


@settings(max_examples=20)
@given(datasets(max_outputs=2, containers=["frame", "array", "sparse"]), st.data())
@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_drawn_stacks(data, draw):
    stack = data.fit(draw.draw(stack_specs(data)))
    session = session_of(sl.to_onnx(stack))
    found = session.run(None, feed(session, data.X_new))[-1]
    if "predict_proba" in stack.meta.methods:  # labels alone would differ at a tie
        assert_same(found, sl.predict_proba(stack, data.X_new))
    else:
        assert_same(found, sl.predict(stack, data.X_new))


@pytest.mark.parametrize("method", ["predict_proba", "decision_function", "predict"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_fold_models_that_lack_classes(method, n_classes):
    X, y = table(n_classes=n_classes)
    X, y, rows = X.iloc[np.argsort(y)], np.sort(y), np.arange(120)
    folds = [(rows[:end], rows[end:]) for end in (25, 55, 85)] + [(rows[35:], rows[:35])]
    meta = LogisticRegression(C=1e-2)
    assert_exports(fit(X, y, LogisticRegression(), cv=folds, serve="blend", method=method, meta=meta), X)


def test_gaps_new_levels_and_the_types_of_the_inputs():
    own = sample("mixed")
    X = own.rows.assign(town=[None, "Bern", *own.rows["town"][2:]], grade=[None, 99, *own.rows["grade"][2:]])
    X = X.astype({"grade": "Int64"}).assign(since=own.rows["since"].mask(np.arange(8) == 3), unread=[[]] * 8)
    X = pd.concat([X] * 8, ignore_index=True).astype({"grade": "category"})
    spec = sl.StackSpec(
        [
            sl.ModelSpec(
                "levels", LGBMClassifier(min_child_samples=2, min_data_per_group=1, verbose=-1), [0, 2, 3, 5]
            ),
            sl.ModelSpec("dates", make_pipeline(sl.DateNumbers(), ExtraTreesClassifier(3)), ["since"]),
        ]
    )
    stack = sl.fit_stack(spec, X[X["town"] != "Bern"], np.arange(56) % 7 % 3)
    session = assert_exports(stack, X)
    assert {wanted.name: wanted.type[7:-1] for wanted in session.get_inputs()} == {
        "size: cm": "double",
        "town": "string",
        "grade": "int64",
        "member": "double",
        "since": "int64",
    }


def test_levels_that_a_model_spells_in_its_own_way():
    X = pd.DataFrame({"dose": pd.Categorical([1.0, 2.5] * 15)})
    assert_exports(fit(X, np.tile([5.0, 0.0], 15), CatBoostRegressor(iterations=5, verbose=0), cv=2), X)


def test_a_rare_spelling_of_a_common_level_counts_as_that_level():
    X = pd.DataFrame({"size": pd.Categorical(["m", "l"] * 15 + ["M", "xs"])})
    stack = fit(X, np.tile([5.0, 0.0], 16), make_pipeline(sl.CommonLevels(), Ridge()), cv=2)
    for served in (stack, loaded(saved(stack))):
        assert_exports(served, X.drop(30))  # the graph knows only the exact spelling
        answers = sl.transform(served, X).to_numpy()[:, 0]
        assert answers[-2] == answers[0] != answers[-1]


def test_a_tree_on_top_of_xgboost_sees_the_same_bits():
    X, y = table(400, n_classes=0)
    stack = fit(X, y, XGBRegressor(n_estimators=120, max_depth=2), meta=XGBRegressor(n_estimators=9))
    assert_exports(stack, X, tolerance=0)


@pytest.mark.parametrize(
    "form",
    [*map(forms.Link, LINKS), *(forms.Columnwise(name, np.array([-0.7, 0, 2])) for name in OPERATIONS)],
    ids=[*LINKS, *OPERATIONS],
)
def test_every_link_and_operation_keeps_its_relative_precision(form):
    sizes = np.array([0, 1e-300, 1e-12, 1e-5, 0.3, 1, 2, 30, 700, 1e200, np.inf, np.nan])
    x = np.random.default_rng(0).choice(np.append(sizes, -sizes), (400, 3))
    if getattr(form, "function", "") in forms.numeric.ROW_LINKS:
        x = x[(np.abs(x) < 1e3).all(axis=1) & ((x >= 0).all(axis=1) | (form.function != "normalize"))]
    x = np.abs(x) + 1e-9 if getattr(form, "function", "") == "positive" else x
    model = forms.ArrayModel(form, 3)
    np.testing.assert_allclose(run_form(model, x), model.apply(x), rtol=1e-12, atol=1e-299)


@pytest.mark.parametrize("cell", [{"a": np.nan}, {"b": np.inf}, {"town": "Bern"}])
def test_a_run_fails_on_a_row_that_predict_refuses(cell):
    X, y = table()
    X["town"] = np.where(y, "Oslo", "Lima")
    models = [
        sl.ModelSpec("line", RidgeClassifier(), ["a"], "predict"),
        sl.ModelSpec("trees", ExtraTreesClassifier(2), ["b"]),
        sl.ModelSpec("towns", make_pipeline(OneHotEncoder(), LogisticRegression()), ["town"]),
    ]
    stack = sl.fit_stack(sl.StackSpec(models), X, y)
    session = assert_exports(stack, X)
    with pytest.raises(sl.StackliteError):
        sl.predict(stack, X.assign(**cell))
    with pytest.raises(Fail, match="a model cannot take"):
        session.run(None, feed(session, X.assign(**cell)))


def test_names_that_look_like_our_own():
    X, y = table(n_classes=0)
    X = X.set_axis(["_0", "__1", "größe / m²", 7], axis=1)
    assert_exports(fit(X, y, Ridge(), LGBMRegressor(n_estimators=2, min_child_samples=99, verbose=-1)), X)
    with pytest.raises(sl.InputError, match='"prediction" has the name of an output'):
        sl.to_onnx(fit(X.set_axis(["prediction", *"bcd"], axis=1), y, Ridge()))


def test_what_cannot_be_exported_is_refused_by_name():
    with pytest.raises(sl.InputError, match='model "m1": it has no array form .*GaussianProcessRegressor'):
        sl.to_onnx(fit(*table(n_classes=0), Ridge(), GaussianProcessRegressor()))
    with pytest.raises(sl.InputError, match='model "net" was fitted elsewhere'):
        sl.to_onnx(sample("layered").stack)
