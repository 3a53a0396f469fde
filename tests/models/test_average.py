import io
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from tests.report.stacks import TASKS, models, quietly, table


def reopened(stack):
    file = io.BytesIO()
    sl.save(stack, file, pickles=False)
    return sl.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("weights", [None, {"tree": 1, "line": 3}])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_is_scikit_learns_soft_vote(task, weights):
    (X, y), new = table(task), table(task, seed=1)[0]
    members = [replace(model, features=None) for model in models(task)]
    stack = sl.fit_stack(sl.StackSpec(members, sl.Average(weights)), X, y)
    pairs, shares = [(m.name, m.estimator) for m in members], weights and [3, 1]
    vote = VotingRegressor(pairs) if task == "regression" else VotingClassifier(pairs, voting="soft")
    vote.set_params(weights=shares).fit(X, y)
    for own in (stack, reopened(stack)):
        assert sl.predict(own, new).tolist() == pytest.approx(vote.predict(new).tolist())
        if task != "regression":
            np.testing.assert_allclose(sl.predict_proba(own, new), vote.predict_proba(new), atol=1e-12)
        assert sl.member_weights(own).tolist() == ([0.75, 0.25] if weights else [0.5, 0.5])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_labels_vote_and_a_tie_goes_to_the_first_class(task):
    (X, y), new = table(task), table(task, seed=1)[0]
    pairs = [("a", RidgeClassifier()), ("b", GaussianNB()), ("c", DecisionTreeClassifier(random_state=0))]
    members = [sl.ModelSpec(*pair, method="predict") for pair in pairs]
    stack = sl.fit_stack(sl.StackSpec(members, sl.Average({"a": 1, "b": 2, "c": 3})), X, y)
    expected = VotingClassifier(pairs, weights=[1, 2, 3]).fit(X, y).predict(new)
    for own in (stack, reopened(stack)):
        np.testing.assert_array_equal(sl.predict(own, new), expected)


@pytest.mark.parametrize("task", TASKS)
def test_one_member_is_its_own_average(task):
    X, y = table(task)
    stack = sl.fit_stack(sl.StackSpec(models(task)[1:], sl.Average()), X, y)
    alone = models(task)[1].estimator.fit(X[["c", "a"]], y)
    for own in (stack, reopened(stack)):
        np.testing.assert_array_equal(sl.predict(own, X), alone.predict(X[["c", "a"]]))


def test_a_member_that_is_left_out_takes_its_weight_with_it():
    spec = sl.StackSpec(models("regression"), sl.Average({"line": 99, "tree": 1}))
    stack = sl.fit_stack(spec, *table("regression"))
    assert sl.member_weights(sl.prune(stack)).to_dict() == {"line": 1.0}
    without_line = sl.contributions(stack).loc["line", "score_without"]
    assert without_line == pytest.approx(sl.leaderboard(stack).loc["tree", "score"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"meta": sl.Average({"line": 1, "tre": 1})}, 'did you mean "tree"'),
        ({"meta": sl.Average({"line": 1})}, 'lacks "tree"'),
        ({"meta": sl.Average({"line": 1, "tree": -1})}, "zero or more"),
        ({"meta": sl.Average({"line": 0, "tree": 0})}, "above zero"),
        ({"meta": sl.Average([1, 2])}, "map members' names"),
        ({"passthrough": ["a"]}, "no passthrough"),
        (
            {"models": [*models("binary"), sl.ModelSpec("scores", RidgeClassifier())]},
            '"scores" does not give',
        ),
    ],
)
def test_slips_are_refused_before_any_fit(change, message, monkeypatch):
    monkeypatch.setattr(LogisticRegression, "fit", lambda *_: pytest.fail("fitted"))
    with pytest.raises(sl.StackliteError, match=message):
        sl.fit_stack(replace(sl.StackSpec(models("binary"), sl.Average()), **change), *table("binary"))


def test_a_class_that_the_held_out_rows_lack():
    X, y = table("multiclass")
    y.iloc[:3] = "early"
    with quietly():
        stack = sl.fit_stack(sl.StackSpec(models("multiclass"), sl.Average(), cv=TimeSeriesSplit(2)), X, y)
    assert sl.predict_proba(stack, X)[:, 0].max() > 0
