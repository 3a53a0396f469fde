"""Levels, booleans, dates and codes as people spell them are read the same by every model, in any batch."""

import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import stacklite as sl
from stacklite.data.levels import Levels
from tests.storage.support import saved
from tests.support import booster, fit, table

TOWNS = {"New York": 0.0, "Oslo": 5.0, "São Paulo": -3.0}


class Formless(Ridge):
    """A subclass has no array form."""


def town_values(X):
    return X["town"].astype(object).map(TOWNS).fillna(99).to_frame()


def towns(n=90):
    X = pd.DataFrame({"town": np.resize(list(TOWNS), n), "size": np.linspace(0, 1, n)})
    return X, X["town"].map(TOWNS) + X["size"]


def one_hot(last=Ridge, column="town"):
    return make_pipeline(make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [column])), last())


STACKS = {
    "form": lambda X, y: fit(X, y, one_hot(), meta=Ridge()),
    "booster": lambda X, y: fit(X, y, booster("regression", min_data_per_group=3)),
    "encoder without a form": lambda X, y: fit(X, y, one_hot(Formless), meta=Ridge()),
    "own code": lambda X, y: fit(
        X, y, make_pipeline(FunctionTransformer(town_values), Ridge()), meta=Ridge()
    ),
    "passthrough": lambda X, y: fit(X, y, Ridge(), features=["size"], passthrough=["town"], meta=None),
    "nested": lambda X, y: fit(X, y, sl.StackSpec([sl.ModelSpec("inner", one_hot())], cv=2), meta=Ridge()),
}


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("name", STACKS)
def test_a_level_in_other_spaces_or_case_is_that_level(name, dtype):
    X, y = towns()
    stack = STACKS[name](X.astype({"town": dtype}), y)
    clean = towns(2400)[0]
    typed = clean.assign(
        town=np.resize(["newyork", " OSLO\t", "SÃO  PAULO", "New York", "oslo", " São Paulo"], 2400)
    )
    expected, before = sl.predict(stack, clean), typed.copy()
    assert np.ptp(expected[:3]) > 2
    for each in (stack, sl.load(io.BytesIO(saved(stack)), allow_pickle=True)):
        for n in (1, 6, 2400):
            rows = typed[:n]
            for given in (rows, rows.astype({"town": "category"}), rows.to_dict("records"), rows.to_numpy()):
                assert_allclose(sl.predict(each, given), expected[:n], atol=1e-9)
    pd.testing.assert_frame_equal(sl.transform(stack, typed), sl.transform(stack, clean))
    pd.testing.assert_frame_equal(typed, before)


@pytest.mark.parametrize("last", [Ridge, Formless])
def test_a_rare_level_that_a_model_knows_is_found_too(last):
    X, y = towns()
    X.loc[0, "town"], y[0] = "Hell", 50
    stack = fit(X, y, one_hot(last), meta=Ridge())
    rare, typed, new = (sl.predict(stack, {"town": town, "size": 0}) for town in ("Hell", "hell ", "Rome"))
    assert rare == typed != new


@pytest.mark.parametrize(
    ("levels", "value", "position"),
    [
        (["a", "A", "b"], "A", 1),
        (["a", "A", "b"], "B", -1),
        (["a", "A", "b"], " A", 1),
        (["a", " a", "b"], "b ", -1),
        (["a", " a", "b"], "B", 2),
        (["a", " a", "A"], "a ", -1),
        (["Sao", "São"], "sa\u0303o", 1),
        ([False, True], " true", 1),
        ([7, 8], " 8.0", 1),
        (["7", "07"], 7.0, -1),
        ([str(2**53), str(2**53 + 1)], 2**53 + 1, 1),
    ],
)
def test_a_difference_counts_where_the_levels_have_it(levels, value, position):
    assert Levels(levels).find(value) == position


def test_a_rare_spelling_in_the_training_table_stays_a_level_of_its_own():
    X, y = towns()
    X.loc[0, "town"] = "OSLO"
    with pytest.warns(sl.StackliteWarning, match='"town" has "Oslo" and, rarely, "OSLO"'):
        stack = STACKS["own code"](X, y)
    rare, new = sl.predict(stack, [{"town": town, "size": 0} for town in ("OSLO", "Rome")])
    assert rare == new


@pytest.mark.parametrize(("pattern", "stray"), [("{:,.1f}", "1.0"), ("${:.0f}", "$1"), ("{:.0f}", "#DIV/0!")])
def test_a_booster_does_not_take_written_numbers_for_categories_without_a_word(pattern, stray):
    X, y = table()
    written = (X["a"] * 1e4).map(pattern.format).mask(X.index == 3, stray)
    with pytest.warns(sl.StackliteWarning, match='column "a" holds numbers as text'):
        fit(X.assign(a=written), y, booster())
    with warnings.catch_warnings(action="error"):
        fit(X.assign(a=written.astype("category"), b=X.index.map("{:05}".format)), y, booster())


def test_a_file_keeps_no_rare_value_identifier_or_free_text_for_this():
    X, y = towns()
    X = X.assign(mail=[f"p{n // 2}@example.org" for n in range(90)], note="it was a long and winding road")
    X.loc[0, "town"] = "Hell"
    stack = STACKS["own code"](X, y)
    manifest = zipfile.ZipFile(io.BytesIO(saved(stack))).read("manifest.json").decode()
    assert "Oslo" in manifest
    assert not any(word in manifest for word in ("Hell", "example.org", "winding"))


@pytest.mark.parametrize("name", ["form", "booster", "own code", "nested"])
@pytest.mark.parametrize("n", [4, 2400, 5000])
def test_a_column_of_nothing_but_unknown_values_gets_one_warning(name, n):
    stack, X = STACKS[name](*towns()), towns(n)[0]
    with pytest.warns(sl.StackliteWarning, match='column "town".*"NY".*"New York"') as caught:
        sl.predict(stack, X.assign(town="NY"))
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        for rows in (
            X.assign(town="NY")[:1],
            X.assign(town=["Oslo", *["NY"] * (n - 1)]),
            X.assign(town=None),
        ):
            sl.predict(stack, rows)


@pytest.mark.parametrize("last", [Ridge, Formless])
def test_free_text_is_neither_respelled_nor_warned_of(last):
    X, y = towns()
    stack = fit(X, y, make_pipeline(CountVectorizer(lowercase=False), last()), features="town", meta=Ridge())
    with warnings.catch_warnings(action="error"):
        loud, other = sl.predict(stack, pd.DataFrame({"town": ["OSLO", "far away"]}))
    assert loud == other


def test_a_dict_that_lacks_a_key_is_refused_in_a_list_too():
    X, y = table()
    stack, rows = fit(X, y, booster(), features=["a", "b"]), X[:3].to_dict("records")
    del rows[1]["d"]
    assert_allclose(sl.predict_proba(stack, rows), sl.predict_proba(stack, X[:3]))
    rows[2]["B"] = rows[2].pop("b")
    for answer in (sl.predict, sl.transform, lambda *given: sl.leaderboard(*given, y[:3])):
        with pytest.raises(sl.InputError, match='row 2: .* column "b", which this row lacks; it has "B"'):
            answer(stack, rows)


@pytest.mark.parametrize("estimator", [Ridge(), Formless()])
@pytest.mark.parametrize("value", [np.nan, "n/a"])
def test_an_error_names_the_first_bad_row(estimator, value):
    X, y = table(300, 0)
    stack, X = fit(X, y, estimator), X.astype({"b": object})
    X.loc[[123, 200], "b"] = value
    for answer in (sl.predict, sl.transform):
        with pytest.raises(sl.InputError, match='^row 123: model "m0"'):
            answer(stack, X)
    with pytest.raises(sl.InputError, match=r"^row 3 \(index 123\)"):
        sl.predict(stack, X[120:130])
    with pytest.raises(sl.InputError, match=r'row 1 has "\?"'):
        fit(X[:4], [1, "?", 3, 4], Ridge(), task="regression")


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize("cell", ["now", "today", 2024, "other zone"])
def test_what_is_no_date_is_refused_wherever_it_stands(zone, cell):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30, tz=zone)})
    stack = fit(X, np.arange(30.0), make_pipeline(sl.DateNumbers(), Ridge()), meta=Ridge())
    good, other = ("2024-01-05T00:00:00Z", "2024-01-05")[:: 1 if zone else -1]
    bad = {"day": other if cell == "other zone" else cell}
    assert sl.predict(stack, [{"day": good}] * 300)[0] == pytest.approx(sl.predict(stack, X[4:5])[0])
    many = X.sample(4097, replace=True, random_state=0).assign(day=lambda own: own["day"].dt.as_unit("s"))
    assert_allclose(sl.predict(stack, many), sl.predict(stack, X)[many.index])
    with pytest.raises(sl.InputError, match="time zone"):
        sl.predict(stack, many.assign(day=many["day"].dt.tz_localize(None if zone else "UTC")))
    for rows in (bad, [{"day": good}, bad], [{"day": good}] * 4097 + [bad]):
        with pytest.raises(sl.InputError, match='column "day"'):
            sl.predict(stack, rows)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_may_be_written_as_text(dtype):
    X = pd.DataFrame({"flag": [True, False] * 15}).astype(dtype)
    stack = fit(X, X["flag"].astype(float), Ridge())
    typed = pd.DataFrame({"flag": ["true", "False", " TRUE", "0"]})
    assert_allclose(sl.predict(stack, typed), sl.predict(stack, X[:4]))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_an_empty_batch_gives_an_empty_answer(n_classes):
    X, y = table(60, n_classes)
    stack = fit(X, y, RidgeClassifier() if n_classes else Ridge(), passthrough=["a"])
    answers = [sl.predict, sl.transform, *([sl.predict_proba, sl.decision_function] if n_classes else [])]
    for answer in answers:
        full = answer(stack, X)
        for empty in (X[:0], X.to_numpy()[:0], [], pd.DataFrame()):
            found = answer(stack, empty)
            assert (found.shape, np.asarray(found).dtype) == ((0, *full.shape[1:]), np.asarray(full).dtype)
    with pytest.raises(sl.InputError, match='needs column "a"'):
        sl.predict(stack, X[:0].drop(columns="a"))


@pytest.mark.parametrize("kind", ["int64", "Int64", "category", "gaps"])
def test_large_integer_codes_stay_distinct(kind):
    codes = [2**60 + n % 3 for n in range(60)]
    X = pd.DataFrame({"code": pd.Series(codes, dtype="Int64" if kind == "gaps" else kind), "size": 0.5})
    X = X.mask(X.index.to_series().eq(59), axis=0).fillna({"size": 0.5}) if kind == "gaps" else X
    inner = sl.StackSpec([sl.ModelSpec("inner", one_hot(column="code"))], cv=2)
    stack = fit(X, np.arange(60.0) % 3, one_hot(column="code"), inner, meta=Ridge())
    expected = sl.predict(stack, X[:3])
    assert_allclose(expected, [0, 1, 2], atol=0.2)
    rows = [{"code": code, "size": 0.5} for code in [*codes[:3], None]]
    columns = {name: [row[name] for row in rows] for name in X}
    as_text = [row | {"code": str(row["code"])} for row in rows[:3]]
    batches = [rows, columns, as_text, [list(row.values()) for row in rows[:3]]]
    batches += [
        pytest.importorskip("polars").DataFrame(columns),
        pytest.importorskip("pyarrow").table(columns),
    ]
    for batch in batches:
        assert_allclose(sl.predict(stack, batch)[:3], expected)
    assert_allclose(sl.predict(stack, [codes[1], 0.5]), expected[1])


@pytest.mark.parametrize("nested", [False, True])
def test_large_integers_that_a_booster_takes_as_categories_stay_distinct(nested):
    catboost = pytest.importorskip("catboost")
    X = pd.DataFrame({"code": [2**60 + n % 3 for n in range(60)], "size": 0.5})
    model = catboost.CatBoostRegressor(
        5, 1.0, cat_features=["code"], one_hot_max_size=5, verbose=0, allow_writing_files=False
    )
    model = sl.StackSpec([sl.ModelSpec("inner", model)], cv=2) if nested else model
    stack = fit(X, np.arange(60.0) % 3, model, meta=Ridge(), cv=2)
    assert_allclose(sl.predict(stack, X[:3]), [0, 1, 2], atol=0.2)
