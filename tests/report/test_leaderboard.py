from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor

import stacklite as sl
from tests.report.stacks import TASKS, fitted, linear_final, models, quietly, table


def in_sklearn(stack, name, X, y, scoring):
    spec = stack.members[name].spec
    return cross_val_score(spec.estimator, X[list(spec.features)], y, cv=list(stack.folds), scoring=scoring)


@pytest.mark.parametrize(
    ("task", "name", "scoring"),
    [
        ("binary", "line", "neg_log_loss"),
        ("binary", "line", "roc_auc"),
        ("binary", "tree", metrics.make_scorer(metrics.f1_score, pos_label="no")),
        ("binary", "tree", lambda estimator, X, y: np.mean(estimator.predict(X) == y)),
        ("multiclass", "line", "neg_log_loss"),
        ("multiclass", "line", "roc_auc_ovr"),
        ("multiclass", "tree", "accuracy"),
        ("multiclass", "tree", "f1_macro"),
        ("regression", "line", "r2"),
        ("multi-output", "tree", "neg_root_mean_squared_error"),
        ("multi-output", "line", "neg_mean_absolute_error"),
        ("multi-label", "tree", "accuracy"),
        ("multi-label", "tree", "roc_auc"),
        ("multi-label", "line", "f1_micro"),
    ],
)
def test_a_members_row_is_cross_val_score(task, name, scoring):
    expected = in_sklearn(fitted(task), name, *table(task), scoring)
    row = sl.leaderboard(fitted(task), metric=scoring).loc[name]
    assert [row["score"], row["std"]] == pytest.approx([expected.mean(), expected.std()])


@pytest.mark.parametrize(
    ("task", "function", "name", "sign"),
    [
        ("binary", partial(metrics.log_loss), "neg_log_loss", -1),
        ("binary", metrics.brier_score_loss, "neg_brier_score", -1),
        ("binary", metrics.roc_auc_score, "roc_auc", 1),
        ("binary", metrics.f1_score, "f1", 1),
        ("binary", metrics.adjusted_rand_score, "adjusted_rand_score", 1),
        ("binary", metrics.matthews_corrcoef, "matthews_corrcoef", 1),
        ("multiclass", partial(metrics.f1_score, average="macro"), "f1_macro", 1),
        ("multiclass", partial(metrics.roc_auc_score, multi_class="ovr"), "roc_auc_ovr", 1),
        ("regression", lambda truth, guess: np.abs(truth - guess).mean(), "neg_mean_absolute_error", -1),
        ("regression", "mean_squared_error", "neg_mean_squared_error", -1),
        ("multi-label", metrics.average_precision_score, "average_precision", 1),
    ],
)
def test_a_function_keeps_its_own_sign_and_the_best_comes_first(task, function, name, sign):
    board, expected = (sl.leaderboard(fitted(task), metric=metric) for metric in (function, name))
    assert list(board.index) == list(expected.index)
    np.testing.assert_allclose(board["score"], sign * expected["score"])
    assert board.attrs["greater_is_better"] == (sign > 0)
    assert expected["score"].is_monotonic_decreasing


@pytest.mark.parametrize(
    "cv", [KFold(3), GroupKFold(3), RepeatedKFold(n_splits=2, n_repeats=2), TimeSeriesSplit(4)]
)
def test_the_stacks_row_refits_the_final_model_on_the_same_weighted_folds(cv):
    X, y = table("regression")
    weights = np.random.default_rng(0).uniform(0, 3, len(X))
    groups = np.arange(len(X)) % 10 if isinstance(cv, GroupKFold) else None
    spec = sl.StackSpec(models("regression"), Ridge(50), ["b"], cv)
    with quietly():
        stack = sl.fit_stack(spec, X, y, groups=groups, sample_weight=weights)
    matrix, y, own, line = sl.oof_matrix(stack).to_numpy(), y.to_numpy(), [], []
    for train, test in stack.folds:
        if (train := train[~np.isnan(matrix[train, 0])]).size:
            final = Ridge(50).fit(matrix[train], y[train], weights[train])
            for scores, guess in ((own, final.predict(matrix[test])), (line, matrix[test, 0])):
                scores.append(metrics.root_mean_squared_error(y[test], guess, sample_weight=weights[test]))
    board = sl.leaderboard(stack)
    assert board.loc[["stack", "line"], "score"].tolist() == pytest.approx([np.mean(own), np.mean(line)])
    assert board.loc["stack", "std"] == pytest.approx(np.std(own))


def test_counts_with_zeros_and_a_metric_that_takes_no_weights():
    X, y = table("regression")
    y, spec = (
        y.clip(lower=0).round(),
        sl.StackSpec([sl.ModelSpec("mean", DummyRegressor())], DummyRegressor()),
    )
    stack = sl.fit_stack(spec, X, y, sample_weight=1 + y)
    assert sl.leaderboard(stack, metric=metrics.mean_poisson_deviance).attrs["greater_is_better"] is False
    with pytest.warns(sl.StackliteWarning, match="takes no sample_weight") as caught:
        board = sl.leaderboard(stack, metric=metrics.max_error)
    errors = (sl.oof_matrix(stack)["mean"] - y).abs().to_numpy()
    assert board.loc["mean", "score"] == pytest.approx(
        np.mean([errors[test].max() for _, test in stack.folds])
    )
    assert len(caught) == 1


def test_a_final_model_that_memorises_gains_nothing():
    X, y = table("regression")
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("noise", Ridge(), ["c"])], KNeighborsRegressor(1)), X, y)
    assert sl.leaderboard(stack, metric="r2").loc["stack", "score"] < 0


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_the_final_models_own_splits_get_the_groups_and_the_time_order(monkeypatch):
    X, y = table("regression")
    groups, calls, fit = np.arange(len(X)) // 5, [], sl.NonNegativeBlend.fit
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(models("regression"), cv=TimeSeriesSplit(2)), X, y, groups=groups)

    def spy(self, X, y, sample_weight=None, groups=None, time_ordered=False, gap=0):
        calls.append((groups.tolist(), time_ordered))
        return fit(self, X, y, sample_weight, groups, time_ordered, gap)

    monkeypatch.setattr(sl.NonNegativeBlend, "fit", spy)
    sl.leaderboard(stack)
    assert calls == [(groups[50:100].tolist(), True)]


def test_a_single_holdout_scores_the_members_but_not_the_stack():
    X, y = table("regression")
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(models("regression"), cv=ShuffleSplit(1, test_size=0.3)), X, y)
    board = sl.leaderboard(stack, metric="r2")
    assert board.loc["line", "score"] == pytest.approx(in_sklearn(stack, "line", X, y, "r2")[0])
    assert board["std"].isna().all()
    assert np.isnan(board.loc["stack", "score"])
    with pytest.raises(sl.StackliteError, match="single holdout"):
        sl.contributions(stack)


def test_folds_of_one_row_are_scored_together():
    X, y = table("regression", 12)
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("line", Ridge())], cv=LeaveOneOut()), X, y)
    expected = metrics.root_mean_squared_error(y, cross_val_predict(Ridge(), X, y, cv=LeaveOneOut()))
    assert sl.leaderboard(stack).loc["line", "score"] == pytest.approx(expected)


def test_a_class_that_some_folds_lack_still_gives_scores():
    X, y = table("multiclass")
    y.iloc[:2] = "rare"
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(models("multiclass"), cv=3), X, y)
    ours, theirs = (sl.leaderboard(stack, metric=metric) for metric in (None, partial(metrics.log_loss)))
    np.testing.assert_allclose(ours[["score", "std"]], theirs[["score", "std"]])
    pooled = metrics.roc_auc_score(y, np.asarray(stack.members["line"].oof), multi_class="ovr")
    assert sl.leaderboard(stack, metric="roc_auc_ovr").loc["line", "score"] == pytest.approx(pooled)


@pytest.mark.parametrize("serve", ["refit", "blend"])
@pytest.mark.parametrize("task", TASKS)
def test_held_out_scores_are_those_of_the_serving_stack(task, serve):
    stack, (X, y), weights = fitted(task, serve), table(task, 60, seed=1), np.arange(60)
    metric = metrics.mean_absolute_error if stack.task == "regression" else metrics.accuracy_score
    expected = metric(y, sl.predict(stack, X), sample_weight=weights)
    y = y[["v", "u"]] if y.ndim == 2 else y
    board = sl.leaderboard(stack, X[list("dcba")], y, metric=metric, sample_weight=weights)
    assert board.loc["stack", "test_score"] == pytest.approx(expected)
    assert board.loc[["line", "tree"], "weight"].to_dict() == stack.meta.estimator.weights_
    assert board.loc["stack", "fit_seconds"] > board.loc[["line", "tree"], "fit_seconds"].sum() > 0
    assert board.drop(columns="weight").notna().all(axis=None)


@pytest.mark.parametrize("task", TASKS)
def test_a_y_without_an_index_is_read_by_position(task):
    stack, (X, y) = fitted(task), table(task, seed=1)
    for plain in (y.to_numpy(), y.to_numpy().tolist()):
        pd.testing.assert_frame_equal(sl.leaderboard(stack, X, plain), sl.leaderboard(stack, X, y))


def test_held_out_rows_of_one_class_keep_the_stacks_encoding():
    stack, (X, y) = fitted("binary"), table("binary", seed=1)
    X, y = X[y == "yes"], y[y == "yes"]
    expected = -np.log(sl.predict_proba(stack, X)[:, 1]).mean()
    for metric in (None, partial(metrics.log_loss)):
        assert sl.leaderboard(stack, X, y, metric=metric).loc["stack", "test_score"] == pytest.approx(
            expected
        )


def test_the_log_loss_of_several_labels_is_their_mean():
    stack, (X, y) = fitted("multi-label"), table("multi-label", seed=1)
    expected = metrics.log_loss(y.to_numpy().ravel(), sl.predict_proba(stack, X).ravel())
    for metric in ("log_loss", metrics.log_loss):
        assert sl.leaderboard(stack, X, y, metric=metric).loc["stack", "test_score"] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_every_kind_of_member(task):
    X, y = table(task)
    folds = sl.make_folds(3, X, y)
    given = cross_val_predict(LogisticRegression(), X, y, cv=list(folds), method="predict_proba")
    members = [
        sl.ModelSpec("stack", LogisticRegression()),
        sl.ModelSpec("outside", sl.Outside(given)),
        sl.ModelSpec("scores", RidgeClassifier()),
        sl.ModelSpec("labels", RidgeClassifier(), method="predict", serve="blend"),
        sl.ModelSpec("values", LinearRegression()),
        sl.ModelSpec("bag", sl.OutOfBag(RandomForestClassifier(8))),
        sl.ModelSpec("nested", sl.StackSpec(models(task), cv=2)),
    ]
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(members, cv=folds), X, y)
    board = sl.leaderboard(stack, X, y, outside={"outside": given})
    assert board.attrs == {"metric": "accuracy", "greater_is_better": True, "stack": "(stack)"}
    assert board[["score", "test_score"]].notna().all(axis=None)
    assert board.loc["outside", "score"] == board.loc["stack", "score"]
    assert list(board.index[board["fit_seconds"].isna()]) == ["outside"]
    assert board.loc["labels", "score"] == board.loc["scores", "score"]
    for metric in ("log_loss", partial(metrics.log_loss)):
        losses = sl.leaderboard(stack, metric=metric)["score"]
        assert set(losses.index[losses.isna()]) == {"scores", "labels", "values"}
    assert sl.error_correlation(stack).loc["labels", "scores"] == pytest.approx(1)
    assert set(sl.calibration(stack)["model"]) == {"stack", "outside", "bag", "nested", "(stack)"}
    assert sl.permutation_importance(stack, X, y, max_rows=80, outside={"outside": given}).index[0] == "a"
    assert sl.contributions(stack).notna().all(axis=None)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_any_final_model_has_weights_by_name(task):
    noise = sl.ModelSpec("noise", models(task)[0].estimator, ["d"])
    stack = sl.fit_stack(sl.StackSpec([noise, models(task)[0]], linear_final(task)), *table(task))
    weights = sl.member_weights(stack)
    assert weights.sum() == pytest.approx(1)
    assert weights["line"] > 0.8
    assert sl.leaderboard(stack).loc["line", "weight"] == weights["line"]


def test_a_stack_without_out_of_fold_results_is_scored_on_held_out_rows():
    whole, (X, y) = fitted("binary"), table("binary", seed=1)
    stack = replace(whole, meta=replace(whole.meta, matrix=None, y=None))
    board = sl.leaderboard(stack, X, y)
    assert board["score"].isna().all()
    assert board["test_score"].tolist() == sorted(sl.leaderboard(whole, X, y)["test_score"])
    for read in (sl.leaderboard, sl.error_correlation, sl.calibration):
        with pytest.raises(sl.StackliteError, match="no out-of-fold results.*pass held-out X and y"):
            read(stack)


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("binary", {"metric": "acuracy"}, 'did you mean "accuracy"'),
        ("binary", {"metric": 5}, "a name, scorer or function"),
        ("binary", {"metric": metrics.confusion_matrix}, "one number"),
        ("regression", {"metric": "roc_auc"}, "task is regression"),
        ("regression", {"metric": "accuracy"}, 'metric "accuracy".*continuous'),
        ("binary", {"y": pd.Series([["no"]] * 150).to_numpy()}, "one label per row"),
        ("binary", {"y": None}, "both X and y"),
        ("binary", {"y": ["maybe"] * 150}, '"maybe", which the stack never saw'),
        ("binary", {"y": table("binary")[1].sort_index()}, "indexed differently"),
        ("multi-output", {"y": np.zeros(150)}, "y has 1 columns"),
        ("multi-output", {"y": table("multi-output")[1].add_prefix("x")}, 'predicts "u", "v"'),
        ("binary", {"stack": sl.StackSpec(models("binary"))}, "expected a fitted stack"),
    ],
)
def test_bad_input(task, change, message):
    X, y = table(task)
    with pytest.raises(sl.StackliteError, match=message):
        sl.leaderboard(**{"stack": fitted(task), "X": X, "y": y} | change)


def test_nested_cross_validation_is_scikit_learns():
    X, y = table("multiclass")
    members, outer = (
        {"firm": LogisticRegression(fit_intercept=False), "free": LogisticRegression()},
        StratifiedKFold(3),
    )
    spec = sl.StackSpec(
        [sl.ModelSpec(*m) for m in members.items()], LogisticRegression(), cv=2, shuffle=False
    )
    board = sl.cross_validate_stack(spec, X, y, cv=outer)
    theirs = StackingClassifier(list(members.items()), LogisticRegression(), cv=2)
    for name, estimator in (members | {"stack": theirs}).items():
        expected = -cross_val_score(estimator, X, y, cv=outer, scoring="neg_log_loss")
        assert board.loc[name, ["score", "std"]].tolist() == pytest.approx([expected.mean(), expected.std()])


@pytest.mark.parametrize("task", TASKS)
def test_nested_cross_validation_of_fixed_grouped_and_weighted_folds(task):
    (X, y), groups = table(task), np.arange(150) // 5
    spec = sl.StackSpec(models(task), cv=sl.make_folds(2, X, y, groups=groups))
    shared = {"groups": groups, "sample_weight": np.arange(150) % 3}
    nested, plain = (
        sl.cross_validate_stack(spec, X, y, **shared),
        sl.leaderboard(sl.fit_stack(spec, X, y, **shared)),
    )
    pd.testing.assert_series_equal(nested["score"].drop("stack"), plain["score"].drop("stack"))
    assert np.isfinite(nested.loc["stack", "score"])


def test_an_integer_of_outer_folds_keeps_the_specs_time_order():
    X, y = table("regression")
    spec = sl.StackSpec([sl.ModelSpec("mean", DummyRegressor())], cv=TimeSeriesSplit(2))
    expected = cross_val_score(DummyRegressor(), X, y, cv=TimeSeriesSplit(3), scoring="r2").mean()
    assert sl.cross_validate_stack(spec, X, y, cv=3, metric="r2").loc["mean", "score"] == pytest.approx(
        expected
    )


def test_nested_cross_validation_refuses_early(monkeypatch):
    X, y = table("regression")
    monkeypatch.setattr(Ridge, "fit", lambda *_: pytest.fail("fitted"))
    with pytest.raises(sl.StackliteError, match='did you mean "r2"'):
        sl.cross_validate_stack(sl.StackSpec(models("regression")), X, y, metric="R2")
    with pytest.raises(sl.StackliteError, match="continuous"):
        sl.cross_validate_stack(sl.StackSpec(models("regression")), X, y, metric="accuracy")
    with pytest.raises(sl.StackliteError, match='"given" was fitted elsewhere'):
        sl.cross_validate_stack(sl.StackSpec([sl.ModelSpec("given", sl.Outside(y))]), X, y)


def test_a_partial_of_a_stock_metric_takes_the_second_text_label():
    stack = fitted("binary")
    scores = sl.leaderboard(stack, metric=partial(metrics.fbeta_score, beta=1))["score"]
    assert scores.tolist() == pytest.approx(sl.leaderboard(stack, metric="f1")["score"].tolist())


@pytest.mark.parametrize("nested", [False, True])
def test_predictions_that_the_metric_refuses_cost_only_that_models_score(nested):
    X, y = table("regression")
    y, mean = np.exp(y), sl.ModelSpec("mean", DummyRegressor())
    spec = sl.StackSpec([mean, sl.ModelSpec("below", DummyRegressor(strategy="constant", constant=-5))], cv=2)
    read = (
        partial(sl.cross_validate_stack, spec, X, y)
        if nested
        else partial(sl.leaderboard, sl.fit_stack(spec, X, y))
    )
    with pytest.warns(sl.StackliteWarning, match="leaves a score NaN"):
        scores = read(metric="mean_squared_log_error")["score"]
    assert scores.isna().to_dict() == {"mean": False, "stack": False, "below": True}


def test_several_metrics_each_get_columns_and_the_first_ranks():
    stack, (X, y) = fitted("binary"), table("binary", seed=1)
    board = sl.leaderboard(stack, X, y, metric=["f1", metrics.log_loss])
    for name in ("f1", "log_loss"):
        alone = sl.leaderboard(stack, X, y, metric=name)
        np.testing.assert_allclose(
            board.loc[alone.index, [name, f"test_{name}"]], alone[["score", "test_score"]]
        )
    assert board["score"].equals(board["f1"])
    assert board["score"].is_monotonic_decreasing


@pytest.mark.parametrize("task", TASKS)
def test_members_alone_score_as_they_do_in_a_stack(task):
    (X, y), new, weights = table(task), table(task, seed=1), 1 + np.arange(150) % 3
    stack = sl.fit_stack(sl.StackSpec(models(task), cv=3), X, y, sample_weight=weights)
    members = sl.oof_predict(models(task), X, y, stack.folds, sample_weight=weights)
    board, columns = sl.leaderboard(members, *new), ["score", "std", "test_score"]
    pd.testing.assert_frame_equal(board[columns], sl.leaderboard(stack, *new).drop("stack")[columns])


@pytest.mark.parametrize("task", TASKS)
def test_the_stacks_own_out_of_fold_predictions_give_its_score(task):
    stack, y = fitted(task), table(task)[1]
    metric = metrics.mean_absolute_error if stack.task == "regression" else metrics.accuracy_score
    said = sl.oof_stack_predict(stack)
    assert said.index.equals(y.index)
    assert said.shape == y.shape
    expected = np.mean([metric(y.iloc[test], said.iloc[test]) for _, test in stack.folds])
    assert sl.leaderboard(stack, metric=metric).loc["stack", "score"] == pytest.approx(expected)


def test_rows_that_no_fold_can_predict_are_missing():
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(models("binary"), cv=TimeSeriesSplit(2)), *table("binary"))
    shares, labels = sl.oof_stack_predict(stack, "predict_proba"), sl.oof_stack_predict(stack)
    assert list(shares) == ["no", "yes"]
    assert labels.isna().tolist() == shares["yes"].isna().tolist() == [True] * 100 + [False] * 50
    assert labels[100:].tolist() == shares[100:].idxmax(axis=1).tolist()


@pytest.mark.parametrize("option", [{"sample_weight": np.arange(20.0)}, {"outside": {"a": np.zeros(20)}}])
def test_a_table_of_members_ignores_no_argument(option):
    members = sl.oof_predict([sl.ModelSpec("a", Ridge())], np.eye(20), np.arange(20.0), 2)
    with pytest.raises(sl.InputError, match=next(iter(option))):
        sl.leaderboard(members, **option)
