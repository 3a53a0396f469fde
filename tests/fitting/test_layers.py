"""Stacks as members and as meta models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import stacklite as sl
from tests.support import RecordingClassifier, booster, fit, spec_of, table

MEMBERS = [("bayes", GaussianNB()), ("trees", booster())]


def both_inner():
    ours = spec_of(*dict(MEMBERS).values(), shuffle=False, passthrough=True)
    return ours, StackingClassifier(MEMBERS, LogisticRegression(), cv=3, passthrough=True)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("place", ["member", "meta"])
def test_nested_stacks_give_scikit_learns_numbers(place, n_classes):
    X, y = table(150, n_classes)
    labels = np.array(list("zyx"))[y]
    ours, theirs = both_inner()
    if place == "member":
        stack = fit(X, labels, ours, GaussianNB(), shuffle=False)
        reference = StackingClassifier([("inner", theirs), ("bayes", GaussianNB())], cv=3)
    else:
        stack = fit(X, labels, GaussianNB(), meta=ours, shuffle=False)
        reference = StackingClassifier([("bayes", GaussianNB())], theirs, cv=3)
    assert_allclose(sl.predict_proba(stack, X), reference.fit(X, labels).predict_proba(X), atol=1e-8)
    assert (sl.predict(stack, X) == reference.predict(X)).all()


def test_a_blended_inner_stack_is_the_mean_of_whole_stacks_on_the_folds():
    X, y = table(n_classes=0)
    inner = spec_of(booster("regression"), features=["b"], passthrough=[0], serve="blend")
    stack = fit(X, y, inner, features=["c", "b", "a"], serve="blend", meta=None)
    chosen = X[["c", "b", "a"]]
    separate = [sl.fit_stack(inner, chosen.iloc[train], y[train]) for train, _ in stack.folds]
    assert_allclose(
        sl.transform(stack, X)["m0"], np.mean([sl.predict(one, chosen) for one in separate], axis=0)
    )


def test_three_layers_with_class_weights_and_out_of_bag():
    X, y = table()
    bottom = spec_of(LogisticRegression(class_weight={"b": 3}), sl.OutOfBag(RandomForestClassifier(30)), cv=2)
    labels = np.array(["b", "a"])[y]
    assert (sl.predict(fit(X, labels, spec_of(bottom, cv=2), cv=2), X) == labels).mean() > 0.9


def test_no_inner_stack_waits_for_another_to_finish(fits):
    inner = spec_of(RecordingClassifier("member"), meta=RecordingClassifier("meta"))
    fit(*table(), inner)
    tags = [one.tag for one in fits]
    assert tags == sorted(tags, key=["member", "meta"].index)
    assert tags.count("meta") > 1
