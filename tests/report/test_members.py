"""Contributions, error correlation and calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stacklite as sl
from tests.report.stacks import TASKS, fitted, models, table


@pytest.mark.parametrize("task", TASKS)
def test_a_gain_is_the_difference_to_the_stack_without_the_member(task):
    stack, metric = fitted(task), "r2" if "regression" in fitted(task).task else "log_loss"
    without = sl.fit_stack(replace(stack.spec, models=stack.spec.models[1:]), *table(task))
    whole, rest = (sl.leaderboard(s, metric=metric).loc["stack", "score"] for s in (stack, without))
    gains = sl.contributions(stack, metric=metric)
    assert gains.index[0] == "line"
    assert gains.loc["line", ["gain", "score_without"]].tolist() == pytest.approx([abs(whole - rest), rest])


def test_no_member_is_refitted(monkeypatch):
    stack = fitted("regression")
    monkeypatch.setattr(Ridge, "fit", lambda *_: pytest.fail("refitted"))
    assert sl.contributions(stack).loc["line", "gain"] > 0


def test_a_final_model_that_names_its_columns_can_lose_them():
    by_name = make_pipeline(make_column_transformer(("passthrough", ["line", "tree"])), LinearRegression())
    spec = sl.StackSpec(models("regression"), by_name, cv=3)
    named, plain = (
        sl.contributions(sl.fit_stack(one, *table("regression")))
        for one in (spec, replace(spec, meta=by_name[-1]))
    )
    pd.testing.assert_frame_equal(named, plain)


def test_the_only_member_is_compared_with_a_constant():
    stack = sl.fit_stack(sl.StackSpec(models("binary")[:1]), *table("binary"))
    assert sl.contributions(stack).loc["line", "score_without"] == pytest.approx(np.log(2), abs=0.02)


def test_sparse_raw_columns_give_the_dense_result():
    X, y = table("regression")
    spec = sl.StackSpec(
        [sl.ModelSpec(f"m{p}", LinearRegression(), [p]) for p in (0, 2)], LinearRegression(), [1]
    )
    dense, thin = (sl.contributions(sl.fit_stack(spec, x, y)) for x in (X.to_numpy(), sparse.csr_matrix(X)))
    pd.testing.assert_frame_equal(dense, thin, atol=1e-4)


def test_a_metric_that_the_final_model_cannot_serve_is_refused():
    stack = sl.fit_stack(sl.StackSpec(models("binary"), RidgeClassifier()), *table("binary"))
    assert sl.contributions(stack).attrs["metric"] == "accuracy"
    with pytest.raises(sl.StackliteError, match="the meta model lacks"):
        sl.contributions(stack, metric="log_loss")


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "multi-output"])
def test_error_correlation_is_that_of_the_weighted_residuals(task):
    stack, (X, y), weights = fitted(task), table(task, seed=1), np.arange(150) % 4
    truth = pd.get_dummies(y, drop_first=task == "binary") if stack.classes is not None else pd.DataFrame(y)
    errors = [np.asarray(sl.blend_predict(m, X)) - truth.to_numpy(float) for m in stack.members.values()]
    errors = [
        np.repeat(e / (truth.std().to_numpy() if task == "multi-output" else 1), weights, 0) for e in errors
    ]
    expected = np.corrcoef([(e - e.mean(axis=0)).ravel() for e in errors])
    np.testing.assert_allclose(sl.error_correlation(stack, X, y, sample_weight=weights), expected)


def test_error_correlation_is_out_of_fold_by_default():
    errors = sl.oof_matrix(fitted("regression")).sub(table("regression")[1], axis=0)
    np.testing.assert_allclose(sl.error_correlation(fitted("regression")), errors.corr())


@pytest.mark.parametrize(("task", "label"), [("binary", None), ("binary", "no"), ("multiclass", "mid")])
def test_calibration_is_scikit_learns_curve(task, label):
    stack, (X, y) = fitted(task), table(task, 200, seed=1)
    shares = sl.predict_proba(stack, X)[:, list(stack.classes).index(label or "yes")]
    observed, predicted = calibration_curve(y == (label or "yes"), shares, n_bins=4, strategy="quantile")
    curve = sl.calibration(stack, X, y, output=label, n_bins=4).query("model == 'stack'")
    np.testing.assert_allclose(curve[["predicted", "observed"]].T, [predicted, observed])


@pytest.mark.parametrize("task", TASKS)
def test_one_bin_holds_the_weighted_means(task):
    stack, (X, y), weights = fitted(task), table(task, seed=1), np.arange(150) % 4
    outcomes = {
        "binary": lambda: y == "yes",
        "multiclass": lambda: y == sl.predict(stack, X),
        "regression": lambda: y,
        "multi-output": lambda: y["u"],
        "multi-label": lambda: y.mean(axis=1),
    }[task]()
    curves = sl.calibration(stack, X, y, n_bins=1, sample_weight=weights).set_index("model")
    assert curves.loc["stack", "observed"] == pytest.approx(np.average(outcomes, weights=weights))
    assert sl.calibration(stack).groupby("model")["share"].sum().loc[
        ["tree", "stack"]
    ].tolist() == pytest.approx([1, 1])


def test_calibration_needs_probabilities():
    stack = sl.fit_stack(
        sl.StackSpec([sl.ModelSpec("r", RidgeClassifier())], RidgeClassifier()), *table("binary")
    )
    with pytest.raises(sl.StackliteError, match="needs probabilities"):
        sl.calibration(stack)


@pytest.mark.parametrize(
    "final",
    [
        HistGradientBoostingRegressor(max_iter=10, monotonic_cst=[1, 1]),
        make_pipeline(FunctionTransformer(lambda table: table[:, [0]]), LinearRegression()),
    ],
)
def test_a_final_model_that_counts_on_its_columns_keeps_them(final):
    stack = sl.fit_stack(sl.StackSpec(models("regression"), final, cv=2), *table("regression"))
    gains = sl.contributions(stack, metric="r2")["gain"]
    assert gains["line"] > (0.8 if hasattr(final, "steps") else gains["tree"])


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        *((task, None) for task in TASKS),
        ("regression", "mean_absolute_error"),
        ("binary", "balanced_accuracy"),
    ],
)
def test_the_gains_of_many_members_are_those_of_stacks_without_them(task, metric):
    X, y = table(task, 1500)
    X = X.join(
        (
            X[["a"]].to_numpy() + pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 8)), X.index)
        ).add_prefix("a")
    )
    members = [sl.ModelSpec(name, models(task)[0].estimator, [name]) for name in X if name != "a"]
    stack = sl.fit_stack(sl.StackSpec(members, cv=2, metric=metric), X, y)
    gains = sl.contributions(stack)
    for name in ("b", "a3", "d"):
        fewer = replace(stack.spec, models=[member for member in members if member.name != name])
        board = sl.leaderboard(sl.fit_stack(fewer, X, y, reuse=[stack]), metric=gains.attrs["metric"])
        near = 3e-3 * board.loc["stack", "score"] + 0.02 * abs(gains.loc[name, "gain"])
        assert gains.loc[name, "score_without"] == pytest.approx(board.loc["stack", "score"], abs=near)
