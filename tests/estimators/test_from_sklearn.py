from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, StackingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from stacklite import estimators
from stacklite.testing import assert_same, datasets

generator = np.random.default_rng(0)
X = generator.normal(size=(90, 3))
y = np.digitize(X[:, 0] + generator.normal(size=90) / 2, [-0.5, 0.5])
TABLE = pd.DataFrame(
    {
        "size": X[:, 0],
        "town": np.array(["Oslo", "Bonn", "Lyon"], dtype=object)[y],
        "rooms": generator.integers(1, 4, 90),
        "kind": pd.Categorical(generator.choice(["flat", "house"], 90), categories=["house", "flat"]),
    }
)
TABLE.loc[::9, "town"] = np.nan


def assert_taken_over(theirs, rows, sample=None, saved=None):
    stack = sl.from_sklearn(theirs, sample)
    if saved:
        sl.save(stack, saved / "imported.stack")
        stack = sl.load(saved / "imported.stack")
    for method in ("transform", *stack.meta.methods):
        assert_same(getattr(sl, method)(stack, rows), getattr(theirs, method)(rows), method)
    return stack


@settings(max_examples=15)
@given(datasets(containers=["frame", "array", "sparse"]), st.booleans(), st.sampled_from(["auto", "predict"]))
def test_fitted_and_unfitted_stacks_give_scikit_learns_numbers(data, passthrough, method):
    if data.task == "regression":
        final = Ridge(tol=1e-14)
        members = [("tree", DecisionTreeRegressor(random_state=1)), ("gone", "drop"), ("ridge", final)]
        theirs = StackingRegressor(members, final, cv=3, passthrough=passthrough)
    else:
        final = RidgeClassifier(tol=1e-14)
        members = [
            ("tree", DecisionTreeClassifier(random_state=1)),
            ("ridge", final),
            ("value", Ridge(tol=1e-14)),
        ]
        theirs = StackingClassifier(members, final, cv=3, passthrough=passthrough, stack_method=method)
    refitted = data.fit(sl.from_sklearn(theirs))
    imported = assert_taken_over(theirs.fit(data.X, data.y), data.X_new)
    assert_taken_over(theirs, data.X_new, data.X[:2])
    scores = getattr(sl, imported.meta.methods[0])
    assert_same(scores(refitted, data.X_new), scores(imported, data.X_new))
    assert imported.target == refitted.target


def test_nothing_is_trained_or_shared(tmp_path):
    members = [("linear", LogisticRegression()), ("forest", RandomForestClassifier(5))]
    theirs = StackingClassifier(members).fit(X, y)
    with mock.patch.object(LogisticRegression, "fit", side_effect=AssertionError):
        stack = sl.from_sklearn(theirs)
    expected = theirs.predict_proba(X)
    assert_taken_over(theirs, X, saved=tmp_path)
    theirs.final_estimator_.coef_[:] = theirs.estimators_[0].coef_[:] = 0
    assert_same(sl.predict_proba(stack, X), expected)
    with pytest.raises(sl.StackliteError, match="imported"):
        sl.oof_matrix(stack)


def encoded(model):
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")),
            ["town"],
        ),
        (OrdinalEncoder(), make_column_selector(dtype_include="category")),
        (OneHotEncoder(), [2]),
        remainder="passthrough",
    )
    return make_pipeline(columns, model)


@pytest.mark.filterwarnings("ignore:(?s).*remainder", "ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "sample", [None, TABLE.iloc[1:3, ::-1], TABLE[::9]], ids=["inferred", "given", "no town given"]
)
def test_text_and_categories_reach_the_durable_file(sample, tmp_path):
    members = [
        ("linear", encoded(LogisticRegression())),
        ("trees", encoded(LGBMClassifier(n_estimators=3, verbose=-1))),
    ]
    theirs = StackingClassifier(members, cv=2).fit(TABLE, y)
    stack = assert_taken_over(theirs, TABLE.replace("Bonn", "Rome"), sample, tmp_path)
    assert [column.kind for column in stack.schema.types][:3] == ["number", "text", "number"]


@pytest.mark.parametrize("table", [X, TABLE], ids=["array", "frame"])
def test_columns_that_no_member_reads(table, tmp_path):
    first = make_column_transformer((FunctionTransformer(np.arcsinh), [0]))
    theirs = StackingRegressor([("ridge", make_pipeline(first, Ridge()))]).fit(table, y)
    assert_taken_over(theirs, table)
    assert_taken_over(theirs, table, saved=tmp_path)


def test_lightgbm_keeps_its_categories(tmp_path):
    table = TABLE.astype({"town": "category"})
    booster = LGBMClassifier(n_estimators=5, min_child_samples=2, min_data_per_group=2, verbose=-1)
    theirs = StackingClassifier([("trees", booster)], cv=2).fit(table, y)
    stack = assert_taken_over(theirs, table, saved=tmp_path)
    assert_same(sl.predict_proba(stack, TABLE.astype({"kind": object})), theirs.predict_proba(table))


@pytest.mark.filterwarnings("ignore:(?s).*remainder")
@pytest.mark.parametrize("kind", [StackingClassifier, estimators.StackingClassifier])
def test_a_stack_that_ends_a_pipeline(kind, tmp_path):
    theirs = encoded(kind([("linear", LogisticRegression())], cv=2)).fit(TABLE, y)
    assert_taken_over(theirs, TABLE, saved=tmp_path)


def test_layers_become_nested_stacks(tmp_path):
    layer = StackingClassifier([("linear", LogisticRegression())], LogisticRegression(), cv=2)
    theirs = StackingClassifier([("inner", layer), ("ridge", RidgeClassifier())], layer, cv=2)
    spec, labels = sl.from_sklearn(theirs), np.array(["c", "a", "b"])[y]
    assert {type(spec.meta), type(spec.models[0].estimator)} == {sl.StackSpec}
    assert_taken_over(theirs.fit(X, labels), X, saved=tmp_path)
    assert_same(sl.predict_proba(sl.fit_stack(spec, X, labels), X), theirs.predict_proba(X), tolerance=1e-6)


@pytest.mark.parametrize("method", ["auto", "predict"])
def test_prefit_members_keep_their_own_labels(method, tmp_path):
    labels = np.array([30, 10, 20])[y]
    members = [("tree", DecisionTreeClassifier(max_depth=2).fit(X[:45], labels[:45]))]
    theirs = StackingClassifier(members, RidgeClassifier(), cv="prefit", stack_method=method)
    assert sl.from_sklearn(theirs).models[0].unseen
    assert_taken_over(theirs.fit(X[45:], labels[45:]), X, saved=tmp_path if method == "auto" else None)


def test_documents_searches_and_multi_label():
    texts = [f"{word} number{n}" for n in range(10) for word in ("good fine", "bad awful")]
    words = make_pipeline(TfidfVectorizer(), MultinomialNB())
    assert_taken_over(StackingClassifier([("words", words)]).fit(texts, ["+", "-"] * 10), texts)

    search = GridSearchCV(
        make_pipeline(FunctionTransformer(np.arcsinh), Ridge()), {"ridge__alpha": [1, 9]}, cv=2
    )
    assert_taken_over(StackingRegressor([("search", search)], cv=2).fit(X, y), X)

    theirs = StackingClassifier([("near", KNeighborsClassifier())], RidgeClassifier()).fit(
        X, (X > 0).astype(int)
    )
    assert_taken_over(theirs, X)


def test_a_sparse_sample_keeps_the_table_sparse():
    theirs = StackingRegressor([("ridge", Ridge())], Ridge(), passthrough=True).fit(csr_matrix(X), y)
    assert assert_taken_over(theirs, csr_matrix(X), csr_matrix(X[:1])).schema.container == "sparse"


def test_xgboost_on_a_table_without_names_needs_rows():
    booster = pytest.importorskip("xgboost").XGBRegressor(n_estimators=3, n_jobs=1)
    table = csr_matrix(np.where(X > 0.5, 0, X))
    theirs = StackingRegressor([("trees", booster)], Ridge(), cv=2).fit(table, y)
    with pytest.raises(sl.StackliteError, match="if the table was sparse"):
        sl.from_sklearn(theirs)
    assert_same(sl.predict(sl.from_sklearn(theirs, table[:2]), table), theirs.predict(table), tolerance=1e-5)


def test_types_that_cannot_be_read_off_are_asked_for():
    spelled = FunctionTransformer(lambda table: table[["rooms"]].astype(str))
    theirs = StackingClassifier([("own", make_pipeline(spelled, OneHotEncoder(), LogisticRegression()))])
    with pytest.raises(sl.StackliteError, match=r"FunctionTransformer .* from_sklearn\(stack, X\)"):
        sl.from_sklearn(theirs.fit(TABLE, y))
    assert_taken_over(theirs, TABLE, TABLE[:5])
    with pytest.raises(sl.StackliteError, match='needs column "size"'):
        sl.from_sklearn(theirs, TABLE.iloc[:, 1:])


def test_what_would_give_other_numbers_is_refused():
    towns = np.array([["Oslo"], [None], ["Lyon"]], dtype=object)[y]
    one_hot = StackingClassifier([("linear", make_pipeline(OneHotEncoder(), LogisticRegression()))])
    narrow = StackingClassifier([("bayes", GaussianNB().fit(X[y < 2], y[y < 2]))], cv="prefit")
    for theirs, message in [
        (one_hot.fit(towns, y), "tells None from NaN"),
        (narrow.fit(X, y), "knows 2 classes"),
        (make_pipeline(StandardScaler(), StackingRegressor([("ridge", Ridge())])), "must be fitted"),
        (make_pipeline(StandardScaler(), Ridge()).fit(X, y), "not Ridge"),
        (Ridge(), "not Ridge"),
        (None, "not NoneType"),
    ]:
        with pytest.raises(sl.StackliteError, match=message):
            sl.from_sklearn(theirs)


def test_our_own_estimators_hand_over_what_they_hold():
    ours = estimators.StackingRegressor([("ridge", Ridge())])
    spec = sl.from_sklearn(ours)
    assert spec == sl.from_sklearn(StackingRegressor([("ridge", Ridge())]))
    assert sl.from_sklearn(estimators.StackEstimator(spec)) is spec
    assert sl.from_sklearn(ours.fit(X, y)) is ours.stack_


def test_without_rows_float32_is_refused_where_it_would_get_other_answers(tmp_path):
    # On a coarse grid new values fall on the thresholds, where one rounding decides.
    table = pd.DataFrame(np.random.default_rng(0).integers(60, size=(400, 2)) / 10, columns=["a", "b"])
    target, single = table["a"] * table["b"], table.astype("float32")
    tree = DecisionTreeRegressor(random_state=0)
    scaled = StackingRegressor([("tree", make_pipeline(StandardScaler(), tree))], cv=2)
    stack = sl.from_sklearn(scaled.fit(single[:60], target[:60]))
    assert not np.allclose(scaled.predict(single), scaled.predict(single.astype(float)))

    sl.save(stack, tmp_path / "scaled.stack")
    row = dict(zip(single, single.to_numpy()[0]))
    tables = single, single[:1], single.astype("Float32"), single.to_numpy(), single.iloc[0], row, [row]
    for ours in (stack, sl.load(tmp_path / "scaled.stack")):
        for rows in (*tables, csr_matrix(single.to_numpy())):
            with pytest.raises(sl.InputError, match=r"float32 .* from_sklearn\(model, X\[:5\]\)"):
                sl.predict(ours, rows)
        with pytest.raises(sl.InputError, match="float32"):
            sl.transform(ours, single)
        assert_same(sl.predict(ours, table.assign(unread=single["a"])), scaled.predict(table))
    assert_taken_over(scaled, single, single[:5])

    plain = StackingRegressor([("tree", make_pipeline(SimpleImputer(), tree))], cv=2)
    assert_taken_over(plain.fit(single[:60], target[:60]), single)
