"""XGBoost and CatBoost in a stack: a file without pickles answers as the estimators do."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import stacklite as sl
from stacklite.forms import HashLookup, SymmetricTrees
from stacklite.forms.compose import descend
from stacklite.forms.hashed import multipliers
from stacklite.serving.predict import model_outputs
from stacklite.serving.probing import array_forms
from tests.storage.support import loaded, saved

NUMBERS, CATEGORIES = ["a", "gaps", "count"], ["town", "grade", "flag", "shop"]
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}
CAT = {"depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False, "cat_features": CATEGORIES}


def make_rows(n, n_shops):
    random = np.random.default_rng(n)
    X = pd.DataFrame(
        {
            "a": random.normal(size=n),
            "gaps": np.where(random.random(n) < 0.2, np.nan, random.normal(size=n)),
            "count": random.integers(3, size=n),
            "town": pd.Categorical(random.choice(["Oslo", "Köln", "Lima", "Pune"], n)),
            "grade": pd.Categorical(random.choice([30, 10, 20], n), [30, 10, 20]),
            "flag": pd.Categorical(random.choice(["on", "off"], n)),
            "shop": pd.Categorical(1000 * random.integers(n_shops, size=n)),
        }
    )
    town, grade, flag, shop = (X[name].cat.codes for name in CATEGORIES)
    value = X["a"] + X["gaps"].fillna(2) + 3 * ((town + shop) % 2) + 2 * (X["a"] > 0) * flag * grade
    return X, value.rank(pct=True).to_numpy() * 0.98


X, VALUE = make_rows(300, 12)
NEW = make_rows(700, 15)[0]
TARGETS = {"value": VALUE, "two": np.where(VALUE > 0.5, "yes", "no"), "three": (VALUE * 3).astype(int) + 1}


def assert_opens_as_arrays(estimator, y, features=None, table=X, rows=NEW, tolerance=1e-9, **options):
    spec = sl.StackSpec([sl.ModelSpec("m", estimator, features, **options)], cv=2)
    member = sl.fit_stack(spec, table, y, n_jobs=1)
    opened = loaded(saved(member, pickles=False)).members["m"]
    member = member.members["m"]
    (expected,) = model_outputs(member, member.method, rows, forms=False)
    for n in (1, 40, rows.shape[0]):  # each takes another kernel
        found = sl.blend_predict(opened, rows[:n]).values
        np.testing.assert_allclose(found, expected[:n, -found.shape[1] :], rtol=0, atol=tolerance)
    return member


@pytest.mark.parametrize("target", TARGETS)
def test_xgboost_with_categories_gaps_and_new_levels(target):
    kind = XGBRegressor if target == "value" else XGBClassifier
    model = kind(enable_categorical=True, max_cat_to_onehot=3, **XGB)
    assert_opens_as_arrays(model, TARGETS[target], tolerance=0 if target == "value" else 2e-7)


def test_xgboost_leaves_out_the_trees_past_its_best_round():
    model = XGBRegressor(n_estimators=40, learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[NUMBERS], VALUE, eval_set=[(NEW[NUMBERS][:300], VALUE)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_opens_as_arrays(FrozenEstimator(model), VALUE, NUMBERS, tolerance=0, unseen=True)


def test_xgboost_tells_a_stored_zero_from_an_absent_entry():
    table, rows = (csr_matrix(own[NUMBERS].fillna(0).to_numpy()) for own in (X, NEW))
    rows.data[::4] = 0
    member = assert_opens_as_arrays(XGBRegressor(**XGB), VALUE, table=table, rows=rows, tolerance=0)
    (booster,) = member.estimators
    assert (booster.predict(rows) != booster.predict(csr_matrix(rows.toarray()))).any()


def test_xgboost_behind_a_sparse_one_hot_encoder():
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, CATEGORIES), ("passthrough", NUMBERS), sparse_threshold=1)
    assert_opens_as_arrays(make_pipeline(steps, XGBRegressor(**XGB)), VALUE, tolerance=0)


@pytest.mark.parametrize("target", TARGETS)
def test_catboost_with_counters_of_every_kind_of_combination(target):
    kind = CatBoostRegressor if target == "value" else CatBoostClassifier
    model = kind(60, max_ctr_complexity=4, nan_mode="Max", learning_rate=0.1, **CAT | {"depth": 6})
    member = assert_opens_as_arrays(model, TARGETS[target])
    (found,) = (f for f in descend(array_forms(member, member.method)[0].form) if isinstance(f, HashLookup))
    assert found.columns.shape[1] > 2, "the fit must be long enough to combine columns"


@pytest.mark.parametrize(
    "options",
    [
        {"grow_policy": "Depthwise"},
        {
            "simple_ctr": [
                "Buckets:TargetBorderCount=3",
                "BinarizedTargetMeanValue",
                "Borders:TargetBorderCount=3",
            ]
        },
        {"one_hot_max_size": 20},
    ],
    ids=lambda options: next(iter(options)),
)
def test_catboost_with_other_trees_and_counters(options):
    assert_opens_as_arrays(CatBoostRegressor(25, **CAT | options), VALUE)


def test_catboost_with_a_loss_for_counts_under_its_other_name():
    assert_opens_as_arrays(CatBoostRegressor(5, objective="Poisson", **CAT), VALUE)


def test_catboost_behind_an_encoder():
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, dtype=np.int64)
    model = make_pipeline(encoder, CatBoostRegressor(25, **CAT | {"cat_features": None}))
    assert_opens_as_arrays(
        model, VALUE, CATEGORIES, fit_params={"catboostregressor__cat_features": [0, 1, 2, 3]}
    )


NAMED = ["town", "flag", "shop"]
PLAIN = {"depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def as_read(table):
    """The table as `read_csv` gives it: text and whole numbers."""
    return table[[*NAMED, "a"]].astype({"town": str, "flag": str, "shop": int})


def behind(step):
    steps = make_column_transformer(step, remainder="passthrough", verbose_feature_names_out=False)
    return make_pipeline(
        steps.set_output(transform="pandas"), CatBoostRegressor(20, cat_features=NAMED, **PLAIN)
    )


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (CatBoostRegressor(20, cat_features=[0, 1, 2], **PLAIN), lambda table: table.to_numpy(object)),
        (CatBoostRegressor(20, cat_features=[0], **PLAIN), lambda table: table[["shop"]].to_numpy()),
        (behind((StandardScaler(), ["a"])), lambda table: table),
        (
            behind((SimpleImputer(strategy="constant"), ["town"])),
            lambda table: table.assign(town=table["town"].mask(table["a"] > 1)),
        ),
        (
            VotingRegressor([("c", CatBoostRegressor(20, cat_features=tuple(NAMED), **PLAIN))]),
            lambda table: table,
        ),
    ],
    ids=["objects", "integers", "scaler", "imputer", "vote"],
)
def test_catboost_with_levels_that_no_dtype_lists(model, shape):
    table, rows = (shape(as_read(own)) for own in (X.assign(town=["rare", *X["town"][1:]]), NEW))
    member = assert_opens_as_arrays(model, VALUE, table=table, rows=rows)
    expected = deepcopy(model).fit(table, VALUE).predict(rows)
    np.testing.assert_allclose(sl.blend_predict(member, rows).values[:, 0], expected, rtol=0, atol=1e-9)


def test_xgboost_behind_a_transformer_takes_a_new_level_for_missing():
    steps = make_column_transformer((StandardScaler(), NUMBERS), remainder="passthrough")
    model = make_pipeline(steps.set_output(transform="pandas"), XGBRegressor(enable_categorical=True, **XGB))
    table = X.drop(columns="town")
    member = assert_opens_as_arrays(model, VALUE, table=table, tolerance=0)
    expected = model.fit(table, VALUE).predict(table.assign(flag=table["flag"].mask(table["a"] < 9)))
    with pytest.warns(sl.StackliteWarning, match="flag"):
        found = sl.blend_predict(member, table.assign(flag="ok"))
    np.testing.assert_array_equal(found.values[:, 0], expected)


def test_catboost_has_no_form_if_it_knows_levels_that_the_stack_does_not():
    elsewhere = CatBoostRegressor(25, **CAT).fit(NEW, NEW["shop"].cat.codes % 2)
    spec = sl.StackSpec([sl.ModelSpec("m", FrozenEstimator(elsewhere), unseen=True)], cv=2)
    assert "no record of" in sl.serving_summary(sl.fit_stack(spec, X, VALUE)).loc["m", "reason"]


@pytest.mark.parametrize("n_rows", [0, 1, 30, 20_000])
def test_symmetric_trees_of_any_depth(n_rows):
    random, depths = np.random.default_rng(0), np.array([2, 0, 9, 1], np.int32)
    feature, threshold = random.integers(3, size=12, dtype=np.int32), random.normal(size=12).round()
    form = SymmetricTrees(depths, feature, threshold, random.normal(size=(519, 2)))
    x = np.where(random.random((n_rows, 3)) < 0.1, np.nan, random.normal(size=(n_rows, 3)).round())
    tests, leaves = (
        np.split(x[:, feature] > threshold, [2, 2, 11], axis=1),
        np.split(form.leaves, [4, 5, 517]),
    )
    expected = sum(own[bits @ (1 << np.arange(bits.shape[1]))] for bits, own in zip(tests, leaves))
    assert form.check(3) == 2
    np.testing.assert_allclose(form.apply(x), expected, atol=1e-14)


def test_hashed_keys_are_found_even_if_they_all_share_their_top_bits():
    hashes = np.arange(-2000, 200_000).astype(np.uint64) * multipliers(1)
    known = np.flatnonzero(hashes < 2**55)
    known = known[np.argsort(hashes[known])]
    keys, values = hashes[known].view(np.int32).reshape(-1, 2), np.append(known - 2000.0, np.nan)
    form = HashLookup(np.zeros((1, 1), np.int32), np.int32([len(known)]), keys, np.int32([0]), values)
    x = np.arange(-2000.0, 200_000)[:, None]
    assert form.check(1) == 1
    np.testing.assert_array_equal(form.apply(x), np.where(hashes[:, None] < 2**55, x, np.nan))


def test_catboost_itself_serves_the_large_batches_of_a_fitted_stack():
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("m", CatBoostRegressor(10, **CAT))], cv=2), X, VALUE)
    assert "beyond 256 rows" in sl.serving_summary(stack).loc["m", "reason"]
    np.testing.assert_allclose(sl.predict(stack, NEW)[:50], sl.predict(stack, NEW[:50]), rtol=0, atol=1e-12)
