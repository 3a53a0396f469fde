"""However rows arrive and whichever path serves them, the answer and the refusals are the estimators'."""

import copy
import pickle
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)
from threadpoolctl import threadpool_info, threadpool_limits

import stacklite as sl
from stacklite.adapters import convert as converters
from stacklite.adapters.flow import Converter
from stacklite.errors import InputError
from stacklite.forms import Columnwise, Trees
from stacklite.forms.builders import affine
from stacklite.serving.predict import stack_output
from stacklite.serving.probing import array_forms, readers_of
from stacklite.serving.synthetic import check_rows
from tests.storage.support import loaded, saved

NUMBERS = ["size", "single", "count", "flag"]
SMALL = {"n_estimators": 8, "min_child_samples": 3, "min_data_per_group": 3, "verbose": -1}


def make_table(n=200, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.normal(5, 2, n),
            "single": random.random(n).astype(np.float32),
            "count": random.integers(9, size=n),
            "flag": random.random(n) < 0.5,
            "holes": np.where(random.random(n) < 0.2, np.nan, random.random(n)),
            "town": random.choice(np.array(["Ayr", "Bath", "Cork", None]), n),
            "colour": pd.Categorical(random.choice(["red", "blue", "green"], n)),
            "grade": pd.Categorical(random.choice([10, 20, 35], n)),
            "unused": pd.date_range("2020-01-01", periods=n, freq="h"),
        }
    )
    signal = (
        X["size"] / 2 + 2 * X["single"] + (X["town"] == "Ayr") + (X["colour"] == "red") - (X["grade"] == 20)
    )
    return X, np.array(["low", "mid", "top"])[np.digitize(signal + random.normal(0, 0.3, n), [3.2, 4.4])]


def fit(models, X, y, meta=None, **options):
    return sl.fit_stack(sl.StackSpec(models, meta, cv=3, **options), X, y, n_jobs=1)


def members():
    words = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore"))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    prepare = make_column_transformer(
        (numbers, ["size", "single", "holes", "grade"]), (words, ["town", "colour"])
    )
    return [
        sl.ModelSpec("linear", make_pipeline(prepare, LogisticRegression()), serve="blend"),
        sl.ModelSpec("boosted", LGBMClassifier(**SMALL), slice(0, 8)),
        sl.ModelSpec("forest", RandomForestClassifier(5), NUMBERS),
        sl.ModelSpec("votes", RidgeClassifier(), NUMBERS, "predict", "blend"),
    ]


@pytest.fixture(scope="module", params=["plain", "raw columns", "nested", "declined"])
def stack(request):
    inner = sl.StackSpec(members()[:2], LogisticRegression(), cv=2, passthrough=["size"])
    near = KNeighborsClassifier(metric="canberra")
    models, options = {
        "plain": (members(), {}),
        "raw columns": (
            members(),
            {"meta": LGBMClassifier(**SMALL), "passthrough": ["single", "town", "grade"]},
        ),
        "nested": (
            [sl.ModelSpec("inner", inner), *members()[2:]],
            {"meta": sl.StackSpec([sl.ModelSpec("r", RidgeClassifier())], cv=2)},
        ),
        "declined": (
            [*members(), sl.ModelSpec("near", near, ["single", "flag"])],
            {"meta": near, "passthrough": ["count"]},
        ),
    }[request.param]
    fitted = fit(models, *make_table(), **options)
    by_estimator = sl.serving_summary(fitted).query("served_by != 'arrays'")
    assert set(by_estimator.index) == ({"near", "meta"} if request.param == "declined" else set())
    return fitted


def by_estimators(stack, X, method="predict_proba"):
    return stack_output(stack, method, X, forms=False)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def new_rows(n=12):
    X = make_table(n, seed=1)[0].astype({"town": object, "colour": object, "grade": np.int64})
    X.loc[1, "town"], X.loc[2, "colour"], X.loc[3, "colour"], X.loc[4, "grade"] = "Derry", "pink", None, 15
    return X


def as_text(X):
    return X.assign(grade=X["grade"].astype(str), size=X["size"].map(repr))


SHAPES = {
    "frame": lambda X: X,
    "frame in another order, with more": lambda X: X.iloc[:, ::-1].assign(extra="x"),
    "nullable dtypes": lambda X: X.convert_dtypes(convert_floating=False),
    "categoricals": lambda X: X.astype({"town": "category", "colour": "category", "grade": "category"}),
    "float64 for float32": lambda X: X.assign(single=X["single"].astype(float) + 1e-10),
    "numbers as text": as_text,
    "dicts": lambda X: X.to_dict("records"),
    "dicts of text": lambda X: as_text(X).to_dict("records"),
    "dicts of decimals": lambda X: X.assign(size=X["size"].map(Decimal)).to_dict("records"),
    "dicts with pd.NA": lambda X: X.astype(object).where(X.notna(), pd.NA).to_dict("records"),
    "dict of columns": lambda X: X.to_dict("list"),
    "object array": lambda X: X.to_numpy(object),
    "lists": lambda X: X.to_numpy(object).tolist(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_input_gives_the_estimators_answer(stack, shape):
    X = new_rows(600)
    expected = by_estimators(stack, X)
    for rows in (slice(0, 1), slice(1, 2), slice(3, 4), slice(4, 5), slice(0, 12), slice(None)):
        assert_close(sl.predict_proba(stack, SHAPES[shape](X[rows])), expected[rows])


def test_one_row_as_a_dict_a_vector_or_a_series(stack):
    X = new_rows()
    expected = stack.classes[by_estimators(stack, X, "predict").astype(int)[:, 0]]
    for row, label in zip(X.to_dict("records"), expected):
        for given in (row, np.array(list(row.values()), object), pd.Series(row)):
            assert sl.predict(stack, given).tolist() == [label]


def test_the_short_path_builds_no_frame(monkeypatch):
    fitted = fit(members(), *make_table(), LGBMClassifier(**SMALL), passthrough=["town"])
    X = new_rows()
    expected, given = sl.predict_proba(fitted, X), [X[:1], X.to_dict("records"), X.iloc[0].to_dict()]
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    for rows in given:
        assert_close(sl.predict_proba(fitted, rows)[0], expected[0])


@pytest.mark.parametrize("n", [1, 5, 600])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("count", np.nan, 'model "votes": column "count" has a missing value'),
        ("count", None, 'model "votes": column "count" has a missing value'),
        ("size", np.inf, 'column "size" has infinity'),
        ("count", 1e300, 'model "forest": column "count" has infinity or a value too large'),
        ("size", "big", 'column "size": it held numbers'),
        ("size", [1, 2], 'column "size": it held numbers'),
        ("town", 7, 'column "town": it held text'),
        ("grade", "best", 'column "grade" has a category that is not a number'),
    ],
)
def test_bad_values_are_refused_on_either_path(stack, n, column, value, message):
    rows = new_rows(600)[-n:].to_dict("records")
    rows[-1][column] = value
    for given in (rows, pd.DataFrame(rows)):
        with pytest.raises(InputError, match=message):
            sl.predict_proba(stack, given)
    with pytest.raises(sl.StackliteError):
        by_estimators(stack, rows)


def test_bad_tables_are_refused(stack):
    X = new_rows()
    for given, message in [
        (X.drop(columns="size"), 'needs column "size"'),
        (X.drop(columns="size").iloc[0].to_dict(), 'needs column "size"'),
        (X.to_numpy()[:, 1:], "X has 8 columns"),
        (pd.concat([X, X["size"]], axis=1), "duplicate"),
    ]:
        with pytest.raises(InputError, match=message):
            sl.predict(stack, given)


def test_a_frame_whose_columns_are_renamed_in_place_is_read_by_its_new_names(stack):
    X = new_rows()[:1].copy()
    sl.predict_proba(stack, X)
    X.columns = ["count", "single", "size", *X.columns[3:]]
    assert_close(sl.predict_proba(stack, X), by_estimators(stack, X.copy()))


def test_a_large_batch_gives_the_rows_of_a_small_one_and_changes_nothing(stack):
    few, picks = new_rows(300), np.arange(70_001) % 300
    X = few.take(picks).set_axis(range(len(picks), 0, -1))
    before, state = X.copy(), (threadpool_info(), threading.active_count(), warnings.filters[:])
    assert_close(sl.predict_proba(stack, X), by_estimators(stack, few)[picks])
    features = sl.transform(stack, few).take(picks[:9000]).set_axis(X.index[:9000])
    pd.testing.assert_frame_equal(sl.transform(stack, X[:9000]), features, atol=1e-9)
    with pytest.raises(InputError, match='"count" has a missing value'):
        sl.predict(stack, X.assign(count=[1.0] * 70_000 + [np.nan]))
    pd.testing.assert_frame_equal(X, before)
    assert (threadpool_info(), threading.active_count(), warnings.filters) == state


class Homebody(Ridge):
    def predict(self, X):
        assert threading.current_thread() is threading.main_thread()
        return super().predict(X)


def test_an_estimator_is_only_called_in_the_callers_thread():
    X = make_table()[0][NUMBERS]
    inner = sl.StackSpec([sl.ModelSpec("home", Homebody())], cv=2)
    models = [sl.ModelSpec("home", Homebody()), sl.ModelSpec("ridge", Ridge()), sl.ModelSpec("inner", inner)]
    fitted = fit(models, X, X["size"] ** 2, Homebody())
    picks = np.arange(600_000) % len(X)
    assert_close(sl.predict(fitted, X.take(picks)), by_estimators(fitted, X, "predict")[picks, 0])


def test_threads_stay_within_the_limits_that_users_set(monkeypatch):
    X = np.random.default_rng(0).random((600_000, 4))
    fitted, started = fit([sl.ModelSpec("ridge", Ridge())], X[:50], X[:50, 0]), []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    with threadpool_limits(1):
        sl.predict(fitted, X)
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        sl.predict(fitted, X)
    assert not started
    sl.predict(fitted, X)
    assert started or min(pool["num_threads"] for pool in threadpool_info()) == 1


def test_many_threads_at_once_build_each_form_once_and_agree(stack, monkeypatch):
    converted, convert = [], converters.convert
    monkeypatch.setattr(converters, "convert", lambda e, *rest: converted.append(id(e)) or convert(e, *rest))
    X, fresh, start = new_rows(120), copy.deepcopy(stack), threading.Barrier(6)
    expected = by_estimators(stack, X)

    def work(number):
        start.wait()
        for rows in (slice(number, number + 1), slice(0, 7), slice(None)) * 2:
            assert_close(sl.predict_proba(fresh, X[rows].iloc[:, :: (-1) ** number]), expected[rows])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(converted) == len(set(converted)) > 0


def test_equal_steps_run_once_and_a_rows_tree_ensembles_run_as_one(monkeypatch):
    X, y = make_table()
    models = [
        sl.ModelSpec("linear", make_pipeline(StandardScaler(), LogisticRegression()), NUMBERS),
        sl.ModelSpec("scores", make_pipeline(StandardScaler(), RidgeClassifier()), NUMBERS),
        sl.ModelSpec("boosted", LGBMClassifier(**SMALL, num_leaves=4), slice(0, 8), serve="blend"),
        sl.ModelSpec("short", LGBMClassifier(**SMALL | {"n_estimators": 3}, num_leaves=4), NUMBERS),
    ]
    fitted, calls = fit(models, X, y), []
    sl.serving_summary(fitted)
    for kind in (Columnwise, Trees):
        monkeypatch.setattr(
            kind, "apply", lambda form, x, apply=kind.apply: calls.append(form) or apply(form, x)
        )
    rows = new_rows()
    one_by_one = np.vstack([sl.transform(fitted, rows[n : n + 1]) for n in range(len(rows))])
    assert sum(getattr(form, "operation", "") == "divide" for form in calls) == len(rows)
    assert sum(isinstance(form, Trees) for form in calls) == len(rows)
    np.testing.assert_array_equal(one_by_one[:, 6:], sl.transform(fitted, rows).to_numpy()[:, 6:])


def test_fitting_builds_no_forms(monkeypatch):
    asked = []
    monkeypatch.setattr(converters, "convert", lambda *given: asked.append(given))
    fit([sl.ModelSpec("inner", sl.StackSpec(members()[2:], cv=2))], *make_table())
    assert asked == []


def peak(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


@pytest.mark.parametrize("as_table", [np.asarray, pd.DataFrame])
def test_memory_beyond_input_and_output_stays_flat(as_table, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    X = np.random.default_rng(0).random((800_000, 4), np.float32)
    models = [sl.ModelSpec("ridge", Ridge()), sl.ModelSpec("boosted", LGBMRegressor(**SMALL))]
    fitted = fit(models, as_table(X[:200]), X[:200, 0])
    sl.predict(fitted, X[:20_000])
    few, many = (peak(sl.predict, fitted, as_table(X[:n])) - 8 * n for n in (260_000, 800_000))
    assert many < 1.1 * few


def test_sparse_rows_are_never_dense_all_at_once():
    random = np.random.default_rng(0)
    X = sparse.csr_matrix(
        (random.random(15_000), random.integers(40_000, size=15_000) // 2 * 2, np.arange(3001) * 5),
        (3000, 40_000),
    )
    X.sum_duplicates()
    linear, forest = make_pipeline(MaxAbsScaler(), Ridge()), RandomForestRegressor(3, max_depth=6)
    fitted = fit(
        [sl.ModelSpec("linear", linear), sl.ModelSpec("forest", forest)],
        X[:200],
        random.random(200),
        Ridge(),
        passthrough=True,
    )
    assert set(sl.serving_summary(fitted)["served_by"]) == {"arrays"}
    assert_close(sl.predict(fitted, X), by_estimators(fitted, X, "predict")[:, 0])
    assert_close(sl.predict(fitted, X[:2].toarray()), sl.predict(fitted, X[:2]))
    assert peak(sl.predict, fitted, X) < 10e6


def test_the_estimator_takes_over_where_it_is_faster_and_refuses_in_the_same_words(monkeypatch):
    X = pd.DataFrame({"size": np.random.default_rng(0).random(5000)})
    fitted = fit([sl.ModelSpec("deep", RandomForestRegressor(2, n_jobs=2))], X[:900], X["size"][:900])
    assert "its estimator is faster" in sl.serving_summary(fitted).loc["deep", "reason"]
    calls, predict = [], RandomForestRegressor.predict
    monkeypatch.setattr(RandomForestRegressor, "predict", lambda e, X: calls.append(len(X)) or predict(e, X))
    assert_close(sl.predict(fitted, X[:100]), sl.predict(fitted, X)[:100])
    assert calls == [5000]
    for n in (100, 5000):
        with pytest.raises(InputError, match='"deep": column "size" has infinity'):
            sl.predict(fitted, X[:n] * np.inf)


def summary_of(estimator):
    X = make_table()[0][NUMBERS]
    fitted = fit(
        [sl.ModelSpec("it", estimator), sl.ModelSpec("other", RandomForestRegressor(2))], X, X["size"] ** 2
    )
    assert_close(sl.predict(fitted, X), by_estimators(fitted, X, "predict")[:, 0])
    summary = sl.serving_summary(fitted)
    assert summary.loc[["it", "other"], "served_by"].tolist() == ["estimator", "arrays"]
    return summary.loc["it", "reason"]


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (Homebody(), "no converter for tests.Homebody"),
        (LGBMRegressor(linear_tree=True, **SMALL), "linear_tree=True"),
        (LGBMRegressor(pred_early_stop=True, **SMALL), "pred_early_stop=True"),
        (make_pipeline(StandardScaler(), FunctionTransformer(np.sin), Ridge()), "func=sin"),
        (make_pipeline(SimpleImputer(missing_values=0), Ridge()), "missing_values=0"),
    ],
)
def test_a_declined_model_serves_beside_converted_ones_and_says_why(estimator, reason):
    assert reason in summary_of(estimator)


def test_an_option_that_the_converter_does_not_list_declines(monkeypatch):
    known = converters.PREDICTORS["sklearn.Ridge"]
    monkeypatch.setitem(converters.PREDICTORS, "sklearn.Ridge", replace(known, options="random_state"))
    assert "does not cover alpha=3" in summary_of(Ridge(alpha=3))


@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda e, method, flow: affine(e.coef_[:, None] * (1 + 1e-6), e.intercept_), "off by"),
        (lambda e, method, flow: affine(np.ones((4, 2))), "2 columns"),
        (lambda e, method, flow: e.gone_, "AttributeError"),
    ],
)
def test_a_form_that_fails_its_probe_is_not_used(monkeypatch, convert, reason):
    monkeypatch.setitem(converters.PREDICTORS, "sklearn.Ridge", Converter(convert, "random_state"))
    assert reason in summary_of(Ridge())


def test_the_best_iteration_is_the_one_that_serves():
    X, y = make_table()
    fitted = fit(
        [
            sl.ModelSpec(
                "b",
                LGBMClassifier(n_estimators=200, learning_rate=0.5, early_stopping_rounds=3, verbose=-1),
                NUMBERS,
            )
        ],
        X,
        y,
    )
    assert set(sl.serving_summary(fitted)["served_by"]) == {"arrays"}
    assert_close(sl.predict_proba(fitted, X), by_estimators(fitted, X))


def test_forms_are_built_once_for_threads_and_renamed_members():
    X, y = make_table()
    member = fit(members()[2:3], X, y).members["forest"]
    copies = [replace(member, name=f"copy {number}", oof=None) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        forms = list(pool.map(lambda own: array_forms(own, "predict_proba")[0], copies))
    assert all(form is array_forms(member, "predict_proba")[0] for form in forms)


def test_loaded_forms_survive_copies_but_not_other_estimators():
    X, y = make_table()
    stacks = [fit(members()[2:3], X[rows], y[rows]) for rows in (slice(100), slice(100, 200))]
    first, second = (stack.members["forest"] for stack in stacks)
    given = loaded(saved(stacks[0]), allow_pickle=True).members["forest"]
    bare = pickle.loads(pickle.dumps(replace(given, estimators=())))
    assert_close(sl.blend_predict(bare, X).values, sl.blend_predict(first, X).values)
    for swapped in (
        replace(given, estimators=second.estimators),
        replace(first, estimators=second.estimators),
    ):
        assert_close(sl.blend_predict(swapped, X).values, sl.blend_predict(second, X).values)
    with pytest.raises(InputError, match='"forest" has no array form.*allow_pickle'):
        sl.blend_predict(replace(first, estimators=()), X)


def test_check_rows_are_taken_by_the_stack_and_tell_its_answers_apart(stack):
    rows, again = (check_rows(stack.schema, readers_of(stack.members.values())) for _ in range(2))
    pd.testing.assert_frame_equal(rows, again)
    assert len(rows) == 16
    assert set(rows["town"]) <= {"Ayr", "Bath", "Cork", "missing_value"}
    assert not rows["size"].isin(make_table()[0]["size"]).any()
    assert len(set(sl.predict(stack, rows))) > 1


@pytest.mark.parametrize(
    ("estimator", "dtype", "n_classes"),
    [
        (GaussianNB(), "float64", 2),
        (GaussianNB(), "float32", 3),
        (LogisticRegression(), "float32", 2),
        (LogisticRegression(), "float32", 3),
        (SGDClassifier("log_loss", alpha=1), "float32", 2),  # its intercept, and so its answer, is float64
    ],
)
def test_probabilities_near_one_round_as_the_estimators_do(estimator, dtype, n_classes):
    """A tree as the meta model splits between such values."""
    random = np.random.default_rng(0)
    y = np.arange(300) % n_classes
    X = (random.normal(size=(300, 40)) + 0.3 * y[:, None]).astype(dtype)
    member = fit([sl.ModelSpec("it", estimator)], X, y).members["it"]
    rows = (random.normal(size=(12_000, 40)) + random.uniform(0, 1, (12_000, 1)) ** 3 * 30).astype(dtype)
    expected = member.estimators[0].predict_proba(rows)[:, -1]
    near = (expected < 1) & (expected > 1 - 300 * np.finfo(expected.dtype).eps)
    assert near.sum() > 30
    # Naive Bayes has steps of many bits, and ends in an exp that numpy does not round exactly in float32.
    slack = 1.3e-7 if (type(estimator), dtype) == (GaussianNB, "float32") else 0
    assert np.mean(np.abs(sl.blend_predict(member, rows).values[near, -1] - expected[near]) <= slack) > 0.95


def test_a_target_encoder_of_several_classes_gives_a_column_for_each():
    X, y = make_table()
    model = sl.ModelSpec("it", make_pipeline(TargetEncoder(), LogisticRegression()), ["town", "grade"])
    fitted = fit([model], X, y)
    assert set(sl.serving_summary(fitted)["served_by"]) == {"arrays"}
    assert_close(sl.predict_proba(fitted, new_rows()), by_estimators(fitted, new_rows()))


@pytest.mark.parametrize(
    "estimator", [MultiOutputClassifier(LGBMClassifier(**SMALL)), RandomForestClassifier(3)]
)
def test_a_label_that_a_fold_never_has(estimator):
    X = make_table()[0][NUMBERS]
    y = np.column_stack([X["size"] > 5, np.arange(len(X)) == 0]).astype(int)
    fitted = fit([sl.ModelSpec("it", estimator, serve="blend")], X, y)
    assert set(sl.serving_summary(fitted)["served_by"]) == {"arrays"}
    assert_close(sl.predict_proba(fitted, X), by_estimators(fitted, X))
