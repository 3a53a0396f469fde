from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

import stacklite as sl
from tests.report.stacks import TASKS, fitted, models, quietly, table


def alone(estimator, X, y, **options):
    return sl.fit_stack(sl.StackSpec([sl.ModelSpec("m", estimator, **options)], cv=2), X, y)


def by_feature(frame, column="coefficient"):
    return frame.set_index("feature")[column].drop("(intercept)", errors="ignore")


def test_coefficients_are_averaged_over_fold_models_for_each_class():
    stack = fitted("multiclass", "blend")
    own = np.array([np.c_[e.coef_, e.intercept_] for e in stack.members["line"].estimators])
    found = sl.coefficients(stack, "line")
    assert list(zip(found["output"], found["feature"])) == [
        (label, feature) for label in stack.classes for feature in ("a", "b", "(intercept)")
    ]
    np.testing.assert_allclose(found[["coefficient", "std"]].T, [own.mean(0).ravel(), own.std(0).ravel()])


def test_a_fold_that_lacks_a_class_does_not_shift_the_others():
    X, y = table("multiclass")
    y.iloc[0] = "a rare one"
    with quietly():
        stack = alone(LogisticRegression(), X, y, serve="blend")
    found = sl.coefficients(stack, "m").set_index(["output", "feature"])["coefficient"]
    assert found["mid", "a"] == pytest.approx(
        np.mean([e.coef_[-1, 0] for e in stack.members["m"].estimators])
    )


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_both_tables(task):
    stack = fitted(task, "blend")
    found, shares = sl.coefficients(stack), sl.feature_importances(stack)
    outputs = {"binary": ["yes"], "multiclass": ["high", "low", "mid"], "regression": [None]}.get(
        task, ["u", "v"]
    )
    assert {name: list(rows["output"].unique()) for name, rows in found.groupby("model")} == dict.fromkeys(
        ["line", "stack"], outputs
    )
    assert shares.groupby("model")["importance"].sum().to_dict() == pytest.approx({"tree": 1, "stack": 1})
    own = np.mean([e.feature_importances_ for e in stack.members["tree"].estimators], axis=0)
    assert by_feature(shares.query("model == 'tree'"), "importance").to_dict() == pytest.approx(
        dict(zip("ca", own))
    )


def test_the_default_finals_coefficients_give_its_output():
    X, y = table("regression")
    X["kind"] = np.where(X["b"] > 0, "up", "down")
    stack = sl.fit_stack(sl.StackSpec(models("regression")[1:], passthrough=["kind"]), X, y)
    terms = pd.get_dummies(sl.transform(stack, X)).assign(**{"(intercept)": 1}).astype(float)
    found = sl.coefficients(stack, "stack").set_index("feature")
    assert found.loc["kind_up", "column"] == "kind"
    assert found.loc["kind_up", "coefficient"] > 0
    np.testing.assert_allclose(terms @ found["coefficient"], sl.predict(stack, X))


def test_features_are_traced_through_a_column_transformer():
    X, y = table("regression")
    X = X.assign(a_b=np.where(X["c"] > 0, "p", "q"), text=["red fox", "red"] * 75, b=X["b"].where(X["d"] < 1))
    X.iloc[0, X.columns.get_loc("a_b")] = "once"
    prepare = ColumnTransformer(
        [
            (
                "gaps",
                make_pipeline(SimpleImputer(add_indicator=True), FunctionTransformer(np.arcsinh)),
                ["b"],
            ),
            ("levels", OneHotEncoder(handle_unknown="ignore"), make_column_selector("a_b")),
            ("none", StandardScaler(), []),
            ("words", CountVectorizer(), "text"),
            (
                "both",
                make_union(PCA(1), PolynomialFeatures(interaction_only=True, include_bias=False)),
                ["c", "d"],
            ),
            ("again", "passthrough", ["d"]),
        ],
        remainder="passthrough",
    )
    stack = alone(make_pipeline(prepare, Ridge()), X, y, serve="blend")
    found = sl.coefficients(stack, "m")
    assert by_feature(found, "column").to_dict() == {
        "b": "b",
        "missingindicator_b": "b",
        "a_b_once": "a_b",
        "a_b_p": "a_b",
        "a_b_q": "a_b",
        "fox": "text",
        "red": "text",
        "pca0": None,
        "c": "c",
        "both__d": "d",
        "c d": None,
        "again__d": "d",
        "a": "a",
    }
    ridges = [pipeline[-1] for pipeline in stack.members["m"].estimators]
    assert by_feature(found)["a"] == pytest.approx(np.mean([ridge.coef_[-1] for ridge in ridges]))
    assert by_feature(found)["a_b_once"] == pytest.approx(
        max(ridges, key=lambda r: len(r.coef_)).coef_[2] / 2
    )


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SelectKBest(f_regression, k=2), "passthrough", Ridge()),
        make_pipeline(FunctionTransformer(lambda frame: frame[["b", "a"]]), Ridge()),
        make_pipeline(StandardScaler(), RFE(Ridge(), n_features_to_select=2)),
        GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 2]}, cv=2),
        TransformedTargetRegressor(Ridge()),
        BaggingRegressor(Ridge(), 3, max_features=4),
    ],
)
def test_wrappers_keep_each_coefficient_with_its_column(estimator):
    X, y = table("regression")
    found = by_feature(sl.coefficients(alone(estimator, X, y, features=list("dcba")), "m"))
    assert found[["a", "b"]].tolist() == pytest.approx([2, 1], abs=0.25)


def test_names_are_never_guessed_past_a_function():
    X, y = table("regression")
    flipped = make_pipeline(FunctionTransformer(lambda frame: frame.to_numpy()[:, ::-1]), Ridge())
    assert list(by_feature(sl.coefficients(alone(flipped, X, y), "m")).index) == ["#0", "#1", "#2", "#3"]


@pytest.mark.parametrize(
    ("task", "estimator", "outputs"),
    [
        ("multiclass", SVC(kernel="linear"), ["high vs low", "high vs mid", "low vs mid"]),
        ("multiclass", OneVsRestClassifier(LogisticRegression()), ["high", "low", "mid"]),
        ("binary", OneVsRestClassifier(LogisticRegression()), ["yes"]),
        ("binary", CalibratedClassifierCV(LogisticRegression(), cv=2), ["yes"]),
        ("multi-output", MultiOutputRegressor(Ridge()), ["u", "v"]),
    ],
)
def test_each_row_of_coefficients_names_its_output(task, estimator, outputs):
    found = sl.coefficients(alone(estimator, *table(task)), "m").query("feature == 'a'")
    assert found["output"].tolist() == outputs
    assert found["coefficient"].iloc[0] > 0


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMRegressor(n_estimators=5, importance_type="gain", verbose=-1),
        make_pipeline(StandardScaler(), LGBMRegressor(n_estimators=5, importance_type="gain", verbose=-1)),
        sl.OutOfBag(RandomForestRegressor(30)),
        AdaBoostRegressor(n_estimators=3),
    ],
)
def test_importances_have_the_users_spelling(estimator):
    X, y = table("regression")
    names = ["a: [x]", "b y", "b_y", 7]
    found = sl.feature_importances(alone(estimator, X.set_axis(names, axis=1), y), "m")
    assert found["column"].iloc[:2].tolist() == names[:2]
    assert set(found["feature"]) == {*names[:3], "x7"}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_a_nested_stacks_members_read_the_outer_positions(container):
    X, y = table("regression")
    inner = sl.StackSpec([sl.ModelSpec("line", Ridge(), [1])], LinearRegression(), passthrough=[0], cv=2)
    found = sl.coefficients(alone(inner, container(X), y, features=[1, 0], serve="blend"), "m")
    assert found[["model", "feature", "column"]].query("feature != '(intercept)'").to_numpy().tolist() == [
        ["m > line", "x0", 0],
        ["m > stack", "line", None],
        ["m > stack", "x1", 1],
    ]


def test_what_is_missing_is_named():
    stack = alone(KNeighborsRegressor(), *table("regression"))
    with pytest.raises(sl.StackliteError, match='model "m" has no coefficients'):
        sl.coefficients(stack, "m")
    with pytest.raises(sl.StackliteError, match='did you mean "stack"'):
        sl.feature_importances(stack, "stak")
    partly = replace(stack, members={"m": replace(stack.members["m"], estimators=())})
    with pytest.warns(sl.StackliteWarning, match='"m" are absent'):
        assert set(sl.coefficients(partly)["model"]) == {"stack"}


def shuffled_by_hand(stack, X, y, name, weights=None):
    metric, random = r2_score if stack.task == "regression" else accuracy_score, np.random.default_rng(0)
    tables = [X, *(X.assign(**{name: X[name].array.take(random.permutation(len(X)))}) for _ in range(3))]
    usual, *scores = (metric(y, sl.predict(stack, one), sample_weight=weights) for one in tables)
    return [usual - np.mean(scores), np.std(scores)]


@pytest.mark.parametrize(("task", "n_rows"), [*((task, 150) for task in TASKS), ("regression", 40_000)])
def test_permutation_importance_is_the_whole_stacks(task, n_rows):
    stack, (X, y), weights = fitted(task, "blend"), table(task, n_rows, seed=1), 1 + np.arange(n_rows) % 4
    X, metric = X.round()[list("dcba")].assign(extra="x"), "r2" if stack.task == "regression" else "accuracy"
    before = X.copy()
    found = sl.permutation_importance(
        stack, X, y, metric=metric, n_repeats=3, max_rows=None, sample_weight=weights
    )
    assert sorted(found.index) == list("abcd")
    for name in "abcd":
        assert found.loc[name].tolist() == pytest.approx(shuffled_by_hand(stack, X, y, name, weights))
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_a_passthrough_column_with_gaps_counts(dtype):
    X, y = table("regression")
    X["kind"] = pd.Series(np.where(X["b"] > 0, "up", "down"), X.index).where(X["d"] < 1).astype(dtype)
    stack = sl.fit_stack(sl.StackSpec(models("regression")[1:], passthrough=["kind"]), X, y)
    found = sl.permutation_importance(stack, X, y, metric="r2", features=["kind"], n_repeats=3)
    assert found.loc["kind"].tolist() == pytest.approx(shuffled_by_hand(stack, X, y, "kind"))
    assert found.loc["kind", "importance"] > 0.05


def test_sparse_dense_and_named_tables_agree():
    stack, (X, y) = fitted("regression"), table("regression", seed=1)
    named, *others = (
        sl.permutation_importance(stack, container(X.clip(lower=0)), y, max_rows=100)
        for container in (pd.DataFrame, np.asarray, sparse.csr_matrix)
    )
    for other in others:
        pd.testing.assert_frame_equal(named, other)
    assert named.index[0] == "a"


def test_only_the_members_that_read_a_column_predict_again():
    class Counting(Ridge):
        calls = 0

        def predict(self, X):
            Counting.calls += 1
            return super().predict(X)

    X, y = table("regression")
    stack = sl.fit_stack(
        sl.StackSpec([sl.ModelSpec("one", Counting(), ["a"]), sl.ModelSpec("two", Ridge())]), X, y
    )
    Counting.calls = 0
    sl.permutation_importance(stack, X, y)
    assert Counting.calls == 2  # as it is, and with "a" shuffled


@pytest.mark.parametrize("option", [{"n_repeats": 0}, {"max_rows": 0.5}, {"seed": -1}, {"features": ["z"]}])
def test_bad_options_are_named(option):
    with pytest.raises(sl.StackliteError, match=next(iter(option))):
        sl.permutation_importance(fitted("binary"), *table("binary"), **option)
