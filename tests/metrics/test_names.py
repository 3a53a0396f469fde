"""A stack's metric, as it is given, named, saved and reported."""

import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import stacklite as sl
from tests.report.stacks import models, table


def reopened(stack, pickles=False):
    file = io.BytesIO()
    sl.save(stack, file, oof=True, pickles=pickles)
    return sl.load(io.BytesIO(file.getvalue()), allow_pickle=pickles)


def fit(task, metric, **options):
    return sl.fit_stack(sl.StackSpec(models(task), cv=3, metric=metric, **options), *table(task))


def cost(truth, guess):
    return np.mean(5 * ((truth == "no") & (guess == "yes")) + ((truth == "yes") & (guess == "no")))


@pytest.mark.parametrize(
    ("task", "metric", "name"),
    [
        ("regression", "neg_mean_absolute_error", "neg_mean_absolute_error"),
        (
            "regression",
            partial(metrics.mean_pinball_loss, alpha=np.float64(0.9)),
            "mean_pinball_loss(alpha=0.9)",
        ),
        (
            "regression",
            metrics.make_scorer(metrics.mean_pinball_loss, greater_is_better=False, alpha=0.1),
            "neg_mean_pinball_loss(alpha=0.1)",
        ),
        (
            "binary",
            metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="no"),
            "fbeta_score(beta=2, pos_label='no')",
        ),
        ("binary", {"main": "f1", "other": metrics.roc_auc_score}, "main"),
        ("multiclass", ["f1_macro", "log_loss"], "f1_macro"),
    ],
)
def test_a_metric_of_scikit_learns_survives_a_file_without_pickles(task, metric, name):
    stack = fit(task, metric)
    loaded, board = reopened(stack), sl.leaderboard(stack, metric=metric)
    assert loaded.metric == stack.metric == sl.contributions(loaded).attrs["metric"] == name
    again = sl.leaderboard(loaded)
    assert again.attrs == board.attrs
    np.testing.assert_allclose(again, board)


def test_of_the_users_own_metric_a_file_keeps_the_name_and_the_rule():
    stack, X = fit("binary", cost), table("binary", seed=1)[0]
    loaded, expected = reopened(stack), sl.leaderboard(stack)["score"].to_dict()
    assert loaded.metric == "cost"
    np.testing.assert_array_equal(sl.predict(loaded, X), sl.predict(stack, X))
    with pytest.warns(sl.StackliteWarning, match="keeps only the name"):
        assert np.isnan(sl.leaderboard(loaded).loc["stack", "score"])
    assert sl.leaderboard(loaded, metric=cost)["score"].to_dict() == expected
    assert sl.leaderboard(reopened(stack, pickles=True))["score"].to_dict() == expected


@pytest.mark.parametrize(
    ("labels", "metric", "positive"),
    [
        (["no", "yes"], "f1", "yes"),
        (["no", "yes"], partial(metrics.recall_score, pos_label="no"), "no"),
        ([1, 2], "precision", 1),
        ([2, 4], "f1", 4),
        ([False, True], "average_precision", True),
    ],
)
def test_the_leaderboard_names_the_positive_class(labels, metric, positive):
    X, y = table("binary")
    y = y.map(dict(zip(["no", "yes"], labels)))
    stack = sl.fit_stack(sl.StackSpec(models("binary"), cv=2), X, y)
    board = sl.leaderboard(stack, X, y, metric=metric)
    assert board.attrs["positive_class"] == positive
    assert str(positive) in board.columns.name
    if metric != "average_precision":
        function = {"f1": metrics.f1_score, "precision": metrics.precision_score}.get(metric, metric)
        expected = function(y, sl.predict(stack, X), pos_label=positive)
        assert board.loc["stack", "test_score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "MAE"}, 'did you mean "mean_absolute_error"'),
        ({"metric": "F1"}, 'did you mean "f1"'),
        ({"metric": ["f1", "recal"]}, 'did you mean "recall"'),
        ({"metric": "fbeta_score(2)"}, "must name its options"),
        ({"metric": "fbeta_score(beta=len('ab'))"}, "must name its options"),
        ({"metric": []}, "name, scorer or function"),
        ({"metric": [lambda a, b: 0, lambda a, b: 1]}, "two metrics are called"),
        ({"metric": metrics.make_scorer(cost)}, "prefers wrong predictions"),
        ({"metric": partial(metrics.f1_score, pos_label="maybe")}, "maybe"),
        ({"metric": "log_loss", "meta": RidgeClassifier()}, "the meta model lacks"),
    ],
)
def test_a_bad_metric_is_refused_before_any_fit(change, message, monkeypatch):
    monkeypatch.setattr(LogisticRegression, "fit", lambda *_: pytest.fail("fitted"))
    with pytest.raises(sl.StackliteError, match=message):
        sl.fit_stack(replace(sl.StackSpec(models("binary")), **change), *table("binary"))


def test_a_configuration_can_name_the_metric():
    spec = sl.spec_from_config({"line": {"estimators": LogisticRegression}}, metric="fbeta_score(beta=2)")
    assert sl.fit_stack(spec, *table("binary")).metric == "fbeta_score(beta=2)"
