"""Specs, folds and artifacts are values."""

import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector
from sklearn.ensemble import BaggingRegressor, RandomForestClassifier
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import stacklite as sl
from tests.support import RecordingRegressor, booster, fit, spec_of, table


def test_a_spec_keeps_private_snapshots():
    model, splitter, columns = make_pipeline(StandardScaler(), Ridge()), KFold(3), ["a"]
    spec = sl.StackSpec([sl.ModelSpec("m", model, columns)], model, columns, splitter)
    before = pickle.loads(pickle.dumps(spec))
    for reachable in (model, spec.meta, spec.models[0].estimator):
        reachable.set_params(ridge__alpha=9)
    splitter.n_splits = spec.cv.n_splits = 4
    columns.append("b")
    assert spec == before
    assert (spec.meta[-1].alpha, spec.cv.n_splits, spec.passthrough) == (1, 3, ("a",))
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.cv = 2
    assert dataclasses.replace(spec, seed=1) != spec == dataclasses.replace(spec, seed=0)


def test_a_generator_of_splits_is_kept():
    X, y = table()
    spec = spec_of(LogisticRegression(), cv=KFold(3).split(X))
    assert sl.fit_stack(spec, X, y).folds == sl.fit_stack(spec, X, y).folds


def scaled(factor):
    return make_pipeline(FunctionTransformer(lambda X: X * factor), Ridge())


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        (Ridge(), Ridge(), True),
        (Ridge().fit([[0], [1]], [0, 1]), Ridge(), True),
        (booster(a=1, b=2), booster(b=2, a=1), True),
        (RecordingRegressor(np.nan), RecordingRegressor(float("nan")), True),
        (RecordingRegressor(make_column_selector("a")), RecordingRegressor(make_column_selector("a")), True),
        (RecordingRegressor(np.log1p), RecordingRegressor(np.log1p), True),
        (RecordingRegressor(np.log1p), RecordingRegressor(np.log), False),
        (RandomForestClassifier(max_features=1), RandomForestClassifier(max_features=1.0), False),
        (RecordingRegressor(1), RecordingRegressor(True), False),
        (RecordingRegressor(np.arange(5000) == 2500), RecordingRegressor(np.arange(5000) == 2501), False),
        (Ridge(random_state=np.random.RandomState(0)), Ridge(random_state=np.random.RandomState(1)), False),
        (Ridge(), type("Ridge", (Ridge,), {})(), False),
        (scaled(1), scaled(2), False),
        (
            make_pipeline(StandardScaler(), Ridge()),
            make_pipeline(StandardScaler().set_output(transform="pandas"), Ridge()),
            False,
        ),
    ],
)
def test_specs_compare_by_class_and_parameters(first, second, equal):
    first, second = sl.ModelSpec("m", first), sl.ModelSpec("m", second)
    assert (first == second) is equal
    assert (len({first, second}) == 1) is equal


def test_what_will_not_show_its_state_is_different():
    class Opaque:
        def __reduce_ex__(self, protocol):
            raise TypeError

        def __deepcopy__(self, memo):
            return self

    model = RecordingRegressor(Opaque())
    spec = sl.ModelSpec("m", model)
    assert spec == spec != sl.ModelSpec("m", model)


@pytest.mark.parametrize(
    "duplicate", [lambda stack: stack, copy.deepcopy, lambda stack: pickle.loads(pickle.dumps(stack, 4))]
)
def test_an_artifact_is_frozen_in_depth(duplicate):
    X, y = table()
    stack = duplicate(fit(X, y, passthrough=["a"], groups=np.arange(120) % 9, sample_weight=np.ones(120)))
    before = sl.oof_matrix(stack)
    member, meta = stack.members["m0"], stack.meta
    for array in (
        stack.classes,
        member.oof.values,
        meta.y,
        meta.sample_weight,
        stack.folds[0][0],
        stack.folds.groups,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(TypeError):
        stack.members["other"] = member
    with pytest.raises(dataclasses.FrozenInstanceError):
        member.serve = "blend"
    for handed_out in (X, meta.matrix.raw, sl.oof_matrix(stack)):
        handed_out.iloc[:] = 0.0
    assert sl.oof_matrix(stack).equals(before)


def test_an_artifact_shares_no_memory_with_the_callers_data():
    X, y = (np.array(part) for part in table(n_classes=0))
    stack, new = fit(X, y, KNeighborsRegressor()), X.copy()
    before = sl.predict(stack, new)
    X[:], y[:] = 0, 0
    assert (sl.predict(stack, new) == before).all()


def test_an_artifact_holds_no_feature_rows_but_the_raw_columns():
    X, y = table()
    stored = pickle.dumps(fit(X, y, passthrough=["a"]))
    assert X["a"].to_numpy()[7].tobytes() in stored
    assert not any(value.tobytes() in stored for value in X["b"].to_numpy())


def test_reprs_are_short():
    X, y = table()
    models = [sl.ModelSpec(f"model {n}", LogisticRegression(), list("abcd")) for n in range(12)]
    spec = sl.StackSpec(models, LogisticRegression(), cv=list(KFold(2).split(X)))
    stack = sl.fit_stack(spec, X, y)
    shown = (
        spec,
        models[0],
        stack,
        stack.folds,
        stack.meta,
        stack.meta.matrix,
        stack.members["model 0"],
        sl.Outside(X),
    )
    assert max(len(repr(value)) for value in shown) < 200


def test_a_spec_from_plain_configuration():
    config = {
        "linear": {"feature_names": ["a"], "estimators": LogisticRegression, "hyperparameters": {"C": 2}},
        "plain": {"feature_names": None, "estimators": LogisticRegression, "hyperparameters": None},
        "raw": {"feature_names": ["c", "d"], "estimators": None, "hyperparameters": None},
        "more": {"feature_names": ["d", "b"], "estimators": None},
    }
    models = [
        sl.ModelSpec("linear", LogisticRegression(C=2), ["a"]),
        sl.ModelSpec("plain", LogisticRegression()),
    ]
    assert sl.spec_from_config(config, booster(), cv=3) == sl.StackSpec(
        models, booster(), ["c", "d", "b"], cv=3
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"estimator": Ridge}, 'entry "m".*did you mean "estimators"'),
        ({"estimators": Ridge, "features": ["a"]}, 'did you mean "feature_names"'),
        ({"estimators": Ridge, "hyperparams": {}}, 'did you mean "hyperparameters"'),
        ({"estimators": Ridge, "hyperparameters": {"alfa": 1}}, 'entry "m".*did you mean "alpha"'),
        ({"feature_names": ["a"]}, 'lacks "estimators"'),
        ({"estimators": None, "hyperparameters": {"C": 1}}, "no estimator"),
        ({"estimators": None}, "at least one model"),
        (Ridge, "must be a dict"),
    ],
)
def test_bad_configuration(entry, message):
    with pytest.raises(sl.StackliteError, match=message):
        sl.spec_from_config({"m": entry})


@pytest.mark.parametrize("as_table", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.01),
        Lasso(0.01, copy_X=False),
        make_pipeline(StandardScaler(), KNeighborsRegressor(algorithm="brute")),
        KNeighborsRegressor(algorithm="brute"),
        BaggingRegressor(KNeighborsRegressor(algorithm="brute"), bootstrap=False),
    ],
)
def test_a_refit_neither_writes_to_x_nor_keeps_it(model, as_table):
    rows = np.random.default_rng(0).normal(3, size=(60, 3))
    X = as_table(rows.copy())
    member = sl.oof_predict(sl.ModelSpec("m", model), X, rows.sum(axis=1), 2)["m"]
    np.testing.assert_array_equal(X, rows)
    before = sl.blend_predict(member, rows).values
    X[:] = 0
    np.testing.assert_array_equal(sl.blend_predict(member, rows).values, before)
