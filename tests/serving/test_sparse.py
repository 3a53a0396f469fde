"""Text models and other wide models stay sparse, and open with numpy and pandas alone."""

import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import stacklite as sl
from stacklite.serving.predict import stack_output
from tests.storage.support import saved
from tests.support import booster, fit

WORDS = ["good", "Great", "fine", "bad", "awful", "the", "and", "very", "not"]
WORDS += ["café", "naïve", "it's", "x", "42", "snake_case", "ΟΔΟΣ", "東京"]


def reviews(n=150, seed=0):
    random = np.random.default_rng(seed)
    notes = [" ".join(random.choice(WORDS, random.integers(12))) for _ in range(n)]
    X = pd.DataFrame({"note": notes, "size": random.normal(size=n), "town": random.choice(list("pqr"), n)})
    return X, np.array(
        [(note.count("good") + note.count("fine") - note.count("bad")) for note in notes]
    ).clip(0, 2)


def text_members():
    filled = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="no note"),
        FunctionTransformer(np.ravel),
        TfidfVectorizer(),
    )
    columns = make_column_transformer(
        (filled, ["note"]), (StandardScaler(), ["size"]), (OneHotEncoder(), ["town"])
    )
    both = make_union(
        TfidfVectorizer(ngram_range=(2, 3), stop_words="english"),
        CountVectorizer(binary=True),
        TfidfVectorizer(analyzer="char", ngram_range=(1, 3)),
    )
    return [
        sl.ModelSpec("linear", make_pipeline(both, LogisticRegression()), "note", serve="blend"),
        sl.ModelSpec("bayes", make_pipeline(CountVectorizer(), TfidfTransformer(), MultinomialNB()), "note"),
        sl.ModelSpec("reduced", make_pipeline(TfidfVectorizer(), TruncatedSVD(4), booster()), "note"),
        sl.ModelSpec("forest", make_pipeline(columns, RandomForestClassifier(5))),
    ]


@pytest.fixture(scope="module")
def text_stack():
    return sl.fit_stack(sl.StackSpec(text_members(), LogisticRegression(), cv=2), *reviews(), n_jobs=1)


def test_text_models_answer_from_arrays_as_their_estimators_do(text_stack):
    assert set(sl.serving_summary(text_stack)["served_by"]) == {"arrays"}
    X = reviews(700, seed=1)[0]
    expected = stack_output(text_stack, "predict_proba", X, forms=False)
    for stack in (text_stack, sl.load(io.BytesIO(saved(text_stack, pickles=False)))):
        for n in (1, 30, 700):
            for rows in (X[:n], X[:n].to_dict("records"), X[:n].astype({"note": "category"})):
                assert_allclose(sl.predict_proba(stack, rows), expected[:n], atol=1e-9)


def test_a_missing_text_is_refused_unless_an_imputer_fills_it(text_stack):
    X = reviews(3)[0]
    gap = X.assign(note=["good", None, "bad"])
    with pytest.raises(sl.InputError, match='row 1: model "linear": column "note" has a missing text'):
        sl.predict(text_stack, gap)
    forest = text_stack.members["forest"]
    assert_allclose(
        sl.blend_predict(forest, gap).values, sl.blend_predict(forest, gap.fillna("no note")).values
    )


def test_a_text_stack_opens_without_scipy_or_scikit_learn(text_stack, tmp_path):
    sl.save(text_stack, path := tmp_path / "text.stack")
    rows = reviews(120, seed=2)[0].to_dict("records")
    program = (
        "import json, sys; sys.modules.update(scipy=None, sklearn=None, lightgbm=None); "
        "import stacklite as sl; print(sl.predict_proba(sl.load(sys.argv[1]), json.load(sys.stdin)).tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, path], input=json.dumps(rows), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_allclose(json.loads(done.stdout), sl.predict_proba(text_stack, rows), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"analyzer": "char_wb"}, "analyzer='char_wb'"),
        ({"token_pattern": r"\S+"}, "token_pattern"),
        ({"tokenizer": str.split}, "tokenizer"),
    ],
)
@pytest.mark.filterwarnings("ignore:The parameter 'token_pattern'")
def test_other_ways_to_cut_text_are_left_to_the_estimator(options, reason):
    stack = fit(*reviews(60), make_pipeline(TfidfVectorizer(**options), MultinomialNB()), features="note")
    assert reason in sl.serving_summary(stack).loc["m0", "reason"]


@pytest.mark.parametrize("last", [Ridge(), RandomForestRegressor(2, max_depth=20)])
@pytest.mark.parametrize("n_outputs", [1, 12])
def test_many_one_hot_columns_are_never_spelled_out(last, n_outputs):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": [f"u{n % 5000}" for n in range(6000)], "size": random.normal(size=6000)})
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["id"]), remainder="passthrough"
    )
    stack = fit(X, random.normal(size=(6000, n_outputs)), make_pipeline(columns, last), meta=Ridge(), cv=2)
    X.loc[1, "id"], X.loc[2, "size"] = "new", 0
    loaded, expected = sl.load(io.BytesIO(saved(stack))), stack_output(stack, "predict", X, forms=False)
    for n in (1, 50):
        assert_allclose(sl.predict(loaded, X[:n]).reshape(n, -1), expected[:n], atol=1e-9)
    tracemalloc.start()
    found = sl.predict(loaded, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found.reshape(len(X), -1), expected, atol=1e-9)
    assert peak < 12e6


@pytest.mark.parametrize("name", ["deep forest", "lightgbm", "xgboost"])
def test_trees_on_many_sparse_rows_reach_the_leaves_that_their_estimator_does(name):
    random = np.random.default_rng(0)
    X = sparse.random(
        1500, 300, 0.05, "csr", random_state=0, data_rvs=lambda n: random.integers(-3, 4, n) / 2
    )
    if name != "deep forest":
        X.data[::17] = np.nan
    estimator = {
        "deep forest": lambda: RandomForestClassifier(100),
        "lightgbm": booster,
        "xgboost": lambda: pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, n_jobs=1),
    }[name]()
    stack = fit(X, random.integers(3, size=1500), estimator, cv=2)
    member = sl.load(io.BytesIO(saved(stack, pickles=False))).members["m0"]
    expected = stack.members["m0"].estimators[0].predict_proba(X)
    for n in (1, 50, 1500):
        assert_allclose(
            sl.blend_predict(member, X[:n]).values, expected[:n], atol=1e-6 if name == "xgboost" else 1e-12
        )


@pytest.mark.parametrize(("n_rows", "by_estimator"), [(600, False), (2500, True)])
def test_only_very_large_trees_leave_sparse_batches_to_their_estimator(n_rows, by_estimator):
    X = sparse.random(n_rows, 10, 0.5, "csr", random_state=0)
    stack = fit(X, np.arange(n_rows) ** 0.5, RandomForestRegressor(1, bootstrap=False), cv=2)
    assert ("its estimator is faster" in sl.serving_summary(stack).loc["m0", "reason"]) == by_estimator
