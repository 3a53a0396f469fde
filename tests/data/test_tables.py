"""Tables as users have them give the clean table's result."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import stacklite as sl
from stacklite.estimators import StackEstimator
from tests.support import RecordingClassifier, booster, fit, table


def clean():
    X, y = table()
    words = np.array(["red", "green", np.nan], dtype=object)[(X["c"] + y > 0.5).astype(int) + (X["d"] > 1)]
    return X.assign(b=X["b"].where(X["d"] < 1), c=(X["c"] * 3).astype(int), d=X["d"] > 0, word=words), y


def polars(X):
    module = pytest.importorskip("polars")
    return module.DataFrame({name: [None if pd.isna(v) else v for v in X[name].tolist()] for name in X})


SPELLINGS = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow dtypes": lambda X: pytest.importorskip("pyarrow") and X.convert_dtypes(dtype_backend="pyarrow"),
    "arrow": lambda X: pytest.importorskip("pyarrow").Table.from_pandas(X),
    "polars": polars,
    "polars categorical": lambda X: polars(X).cast({"word": pytest.importorskip("polars").Categorical}),
    "objects with None": lambda X: X.astype(object).where(X.notna(), None),
    "objects with NA": lambda X: X.astype(object).where(X.notna(), pd.NA),
    "categorical": lambda X: X.astype({"word": "category"}),
    "reordered": lambda X: X.iloc[:, ::-1],
    "odd index": lambda X: X.set_axis(["row"] * len(X)),
    "records": lambda X: X.to_dict("records"),
    "named tuples": lambda X: list(X.iloc[:, ::-1].itertuples(index=False)),
    "series": lambda X: [row for _, row in X.iloc[:, ::-1].iterrows()],
    "columns": lambda X: X.to_dict("list"),
}


def mixed_stack(X, y):
    encode = make_column_transformer((SimpleImputer(), list("abcd")), (OneHotEncoder(), ["word"]))
    models = [booster(), make_pipeline(encode, LogisticRegression())]
    return fit(X, y, *models, features=[*"abcd", "word"], passthrough=["word", "b", "d"], meta=booster())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_at_fit_and_at_predict(spelling):
    X, y = clean()
    other, reference = SPELLINGS[spelling](X), mixed_stack(X, y)
    expected, stack = sl.transform(reference, X).iloc[:, :2], mixed_stack(other, y)
    for fitted, new in ((reference, other), (stack, X), (stack, other)):
        assert_allclose(sl.transform(fitted, new).iloc[:, :2], expected, atol=1e-9)
        assert_allclose(sl.predict_proba(fitted, new), sl.predict_proba(reference, X), atol=1e-9)


def test_one_named_tuple_is_read_by_name():
    X, y = table()
    stack, row = fit(X, y), next(X.iloc[:, ::-1].itertuples(index=False))
    assert_allclose(sl.predict_proba(stack, row), sl.predict_proba(stack, X[:1]))


def test_arrays_and_lists_are_read_by_position():
    X, y = table()
    expected = sl.predict_proba(fit(X, y, features=["b", "a"], passthrough=["d"]), X)
    for fitted_on in (X, X.to_numpy(), X.to_numpy().tolist(), X.to_numpy(dtype=object)):
        stack = fit(fitted_on, y.tolist(), features=[1, 0], passthrough=[3])
        for new in (X, X.to_numpy(), X.to_numpy().tolist()):
            assert_allclose(sl.predict_proba(stack, new), expected, atol=1e-9)


def test_a_list_of_mixed_rows_keeps_numbers_and_text_apart():
    X, y = clean()
    rows = X[["a", "word"]].fillna("none").to_numpy().tolist()
    models = [
        sl.ModelSpec("number", LogisticRegression(), [0]),
        sl.ModelSpec("word", make_pipeline(OneHotEncoder(), LogisticRegression()), [1]),
    ]
    stack = sl.fit_stack(sl.StackSpec(models, booster(), passthrough=True), rows, y)
    assert (sl.predict(stack, rows) == y).mean() > 0.8


def test_numbers_and_their_text_are_the_same_level():
    _, y = table()
    for fitted, arriving in (([7, 11], ["7", "11"]), (["07", "11"], [7, 11]), ([7, 11], [7.0, 11.0])):
        stack = fit(pd.DataFrame({"code": pd.Categorical.from_codes(y, fitted)}), y, booster())
        assert sl.predict(stack, pd.DataFrame({"code": arriving})).tolist() == [0, 1]


def test_intervals_as_levels():
    X, y = table()
    X = pd.DataFrame({"band": pd.cut(2 * X["a"] - X["b"], 6)})
    stack = fit(X, y, booster(), passthrough=True, meta=booster())
    assert (sl.predict(stack, X) == y).mean() > 0.75
    assert_array_equal(sl.predict_proba(stack, X.astype(str)), sl.predict_proba(stack, X))
    assert_array_equal(sl.predict_proba(stack, X.iloc[0].to_dict()), sl.predict_proba(stack, X)[:1])


def test_numbers_in_a_text_column_are_ambiguous():
    _, y = table()
    encoded = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    stack = fit(pd.DataFrame({"zip": np.array(["01", "02"])[y]}), y, encoded)
    with pytest.raises(sl.StackliteError, match='column "zip".*text at fit time'):
        sl.predict(stack, pd.DataFrame({"zip": [1, 2]}))


def test_codes_kept_as_objects_reach_a_dtype_selector_as_objects():
    X, y = table()
    X = X[["c"]].assign(code=pd.Series(np.where(y, 5, np.arange(120) % 2 * 9), dtype=object))
    encode = make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include=object)))
    assert_array_equal(sl.predict(fit(X, y, make_pipeline(encode, LogisticRegression())), X), y)


@pytest.mark.parametrize("dtype", ["string", "boolean", "Int64"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "place", ["pipeline", "deep", "wrapped", "features", "final pipeline", "passthrough"]
)
def test_a_dtype_selector_sees_the_users_dtypes(place, nested, dtype):
    X, y = table()
    X["z"] = pd.Series([None, *y[1:]], dtype="Int64").astype(dtype)
    chosen, one_hot = make_column_selector(dtype_include=dtype), OneHotEncoder(handle_unknown="ignore")
    selecting = make_pipeline(make_column_transformer((one_hot, chosen)), LogisticRegression())
    encoding = make_pipeline(one_hot, LogisticRegression())
    blind = [sl.ModelSpec("blind", DummyClassifier(), ["a"])]
    deep = make_pipeline(FunctionTransformer(pd.DataFrame.copy), VotingClassifier([("v", selecting)]))
    wrapped = StackEstimator(sl.StackSpec([sl.ModelSpec("m", encoding, chosen)], cv=2))
    spec = {
        "pipeline": sl.StackSpec([sl.ModelSpec("m", selecting)], cv=2),
        "deep": sl.StackSpec([sl.ModelSpec("m", deep)], cv=2),
        "wrapped": sl.StackSpec([sl.ModelSpec("m", wrapped)], cv=2),
        "features": sl.StackSpec([sl.ModelSpec("m", encoding, chosen)], cv=2),
        "final pipeline": sl.StackSpec(blind, selecting, ["z"], cv=2),
        "passthrough": sl.StackSpec(blind, encoding, chosen, cv=2),
    }[place]
    spec = sl.StackSpec([sl.ModelSpec("inner", spec, ["z", "a"])], cv=2) if nested else spec
    assert_array_equal(sl.predict(sl.fit_stack(spec, X, y), X)[1:], y[1:])


def test_a_selector_behind_a_step_sees_the_new_dtypes():
    X, y = table()
    X = pd.DataFrame({"z": pd.Series([None, *y[1:]], dtype="Int64")})
    floats = make_column_transformer((SimpleImputer(), make_column_selector(dtype_include="float64")))
    model = make_pipeline(StandardScaler().set_output(transform="pandas"), floats, LogisticRegression())
    assert_array_equal(sl.predict(fit(X, y, model), X)[1:], y[1:])


@pytest.mark.parametrize(
    "model", [make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()), BernoulliNB(), booster()]
)
def test_repeated_sparse_entries_count_as_their_sum(model):
    tokens = np.random.default_rng(0).integers(6, size=(120, 8))
    X = sparse.csr_matrix((np.ones(tokens.size), tokens.ravel(), np.arange(121) * 8))
    clean, y = sparse.csr_matrix(X.toarray()), (tokens == 0).sum(axis=1) > 1
    expected = sl.predict_proba(fit(clean, y, model), clean)
    assert_allclose(sl.predict_proba(fit(X, y, model), X), expected, atol=1e-12)
    assert_array_equal(X.indices, tokens.ravel())


def test_dates_in_any_spelling():
    _, y = table()
    X = pd.DataFrame({"day": pd.to_datetime(np.where(y, "2020-03-01", "2021-03-01"))})
    year = FunctionTransformer(lambda X: X["day"].dt.year.to_frame() - 2020)
    stack = fit(X, y, make_pipeline(year, LogisticRegression()))
    for day in ("2020-03-01", datetime.date(2020, 3, 1), np.datetime64("2020-03-01", "s")):
        assert sl.predict(stack, pd.DataFrame({"day": [day]})).tolist() == [1]
    with pytest.raises(sl.StackliteError, match="time zone"):
        sl.predict(stack, pd.DataFrame({"day": ["2020-03-01T00:00Z"]}))


@pytest.mark.parametrize("features", ["review", ["review"]])
def test_a_text_column_goes_to_a_vectorizer(features):
    X, y = table()
    X["review"] = np.array(["a dull film", "a fine film"])[y]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    assert_array_equal(sl.predict(fit(X, y, model, features=features, serve="blend"), X), y)
    assert sl.predict(fit(X["review"].tolist(), y, model), ["so fine", "dull"]).tolist() == [1, 0]


def test_text_also_reaches_vectorizers_behind_other_steps():
    _, y = table()
    texts = np.array(["a dull film", "a fine film"])[y].tolist()
    union = make_pipeline(
        make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char")), LogisticRegression()
    )
    cleaned = make_pipeline(FunctionTransformer(lambda texts: [t.lower() for t in texts]), *union)
    assert_array_equal(sl.predict(fit(texts, y, union, cleaned), texts), y)
    frame = pd.DataFrame({"review": texts})
    assert_array_equal(sl.predict(fit(frame, y, union, cleaned, features="review"), frame), y)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_sparse_stays_sparse(kind, fits):
    X, y = table()
    X = kind(X.where(X > 0, 0).to_numpy())
    stack = fit(X, y, RecordingClassifier(), features=[0, 2], passthrough=True, meta=RecordingClassifier())
    assert len(fits) == 5
    assert all(sparse.issparse(one.X_) for one in fits)
    assert_array_equal(sl.transform(stack, X).iloc[:, 1:].sparse.to_dense(), X.toarray())
    ours = fit(X, y, passthrough=True, shuffle=False)
    theirs = StackingClassifier([("m", LogisticRegression())], cv=3, passthrough=True).fit(X.tocsr(), y)
    for new in (X, X.toarray()):
        assert_allclose(sl.predict_proba(ours, new), theirs.predict_proba(X.tocsr()), atol=1e-9)


@pytest.mark.parametrize("serve", ["refit", "blend"])
@pytest.mark.parametrize("meta", [Ridge(), None])
def test_several_regression_targets(serve, meta):
    X, y = table(n_classes=0)
    Y = pd.DataFrame({"up": y, "down": 5 - y})
    stack = fit(X, Y, Ridge(), MultiOutputRegressor(booster("regression")), serve=serve, meta=meta)
    assert list(sl.oof_matrix(stack)) == ["m0_up", "m0_down", "m1_up", "m1_down"]
    assert np.abs(sl.predict(stack, X) - Y.to_numpy()).mean() < 0.4


@pytest.mark.parametrize("serve", ["refit", "blend"])
@pytest.mark.parametrize(
    "meta",
    [
        KNeighborsClassifier(),
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        None,
    ],
)
def test_multi_label_probabilities_are_those_of_present(serve, meta):
    X, _ = table()
    Y = pd.DataFrame({"often": X["a"] > -1, "seldom": X["b"] > 1})
    models = [RandomForestClassifier(10), OneVsRestClassifier(LogisticRegression()), RidgeClassifier()]
    stack = fit(X, Y, *models, serve=serve, meta=meta)
    assert stack.classes.tolist() == ["often", "seldom"]
    assert ((sl.predict_proba(stack, X) > 0.5) == Y).to_numpy().mean() > 0.9
    assert ((sl.oof_matrix(stack)[["m0_often", "m0_seldom"]] > 0.5).to_numpy() == Y).to_numpy().mean() > 0.9
    assert sl.predict(stack, X).dtype == bool
    assert (sl.predict(stack, X) == Y).to_numpy().mean() > 0.9


def test_a_label_that_some_fold_never_sees():
    X, y = table()
    stack = fit(X, np.c_[y, np.arange(120) == 0], RandomForestClassifier(5), meta=KNeighborsClassifier())
    assert sl.oof_matrix(stack).loc[0, "m0_1"] == 0
