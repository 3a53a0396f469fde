from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import stacklite as sl


def table(n_classes=2):
    X, y = make_classification(
        1500,
        8,
        n_informative=4,
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        shuffle=False,
        random_state=1,
    )
    rows = np.random.default_rng(0).permutation(len(y))
    return pd.DataFrame(X[rows], columns=list("abcdefgh")), np.array(list("zxy"))[y[rows]]


MODELS = [
    sl.ModelSpec("noise", LogisticRegression(), list("efgh")),
    sl.ModelSpec("first", LogisticRegression(), list("ab")),
    sl.ModelSpec("guess", DummyClassifier()),
    sl.ModelSpec("second", LogisticRegression(), list("cd")),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("meta", [None, LogisticRegression(), sl.LogPool(penalty=1.0)])
def test_it_gives_the_stack_that_the_smaller_spec_gives(n_classes, meta):
    X, y = table(n_classes)
    given = {"sample_weight": np.linspace(0.5, 2, len(y)), "groups": np.arange(len(y)) // 10}
    stack = sl.fit_stack(sl.StackSpec(MODELS, meta, passthrough=["a"]), X, y, **given)
    pruned = sl.prune(stack)
    assert list(pruned.members) == ["first", "second"]
    assert all(member is stack.members[name] for name, member in pruned.members.items())
    assert pruned.spec == sl.StackSpec(MODELS[1::2], meta, passthrough=["a"], task="classification")
    expected = sl.predict_proba(sl.fit_stack(pruned.spec, X, y, **given), X)
    assert sl.predict_proba(pruned, X[list("abcd")]) == pytest.approx(expected, abs=1e-9)
    assert len(stack.members) == 4
    assert sl.prune(pruned) is pruned


def test_a_tree_as_the_final_model():
    X, y = table()
    stack = sl.fit_stack(
        sl.StackSpec(MODELS, LGBMClassifier(n_estimators=20, num_leaves=4, verbose=-1)), X, y
    )
    assert list(sl.prune(stack).members) == ["first", "second"]


def test_the_heaviest_member_always_stays():
    X, y = table()
    assert len(sl.prune(sl.fit_stack(sl.StackSpec(MODELS), X, y), tolerance=0.99).members) == 1
    useless = sl.StackSpec([sl.ModelSpec(name, DummyClassifier()) for name in "pq"])
    assert list(sl.prune(sl.fit_stack(useless, X, y)).members) == ["p"]


class Thousandfold(LinearRegression):
    def predict(self, X):
        return 1000 * super().predict(X)


@pytest.mark.filterwarnings("error")
def test_a_small_coefficient_on_a_large_scale_is_weight():
    X = np.random.default_rng(0).normal(size=(600, 4))
    models = [
        sl.ModelSpec("large", Thousandfold(), [0]),
        *(sl.ModelSpec(f"m{c}", LinearRegression(), [c]) for c in (1, 2)),
    ]
    with pytest.warns(sl.StackliteWarning, match="never held out"):
        stack = sl.fit_stack(
            sl.StackSpec(models, cv=TimeSeriesSplit(3), passthrough=[3]), X, X @ [1, 1, 0, 1]
        )
    pruned = sl.prune(stack)
    assert list(pruned.members) == ["large", "m1"]
    assert np.std(sl.predict(pruned, X) - X @ [1, 1, 0, 1]) < 0.2


def test_several_labels():
    X, y = make_multilabel_classification(300, n_classes=3, random_state=0)
    spec = sl.StackSpec(
        [sl.ModelSpec("guess", DummyClassifier()), sl.ModelSpec("near", KNeighborsClassifier())]
    )
    pruned = sl.prune(sl.fit_stack(spec, X, y))
    assert list(pruned.members) == ["near"]
    assert sl.predict(pruned, X).shape == y.shape


def test_bad_input():
    stack = sl.fit_stack(sl.StackSpec(MODELS[1:2]), *table())
    with pytest.raises(TypeError, match="not a StackSpec"):
        sl.prune(stack.spec)
    with pytest.raises(ValueError, match="tolerance must be"):
        sl.prune(stack, tolerance=5)
    with pytest.raises(ValueError, match="needs the out-of-fold results"):
        sl.prune(replace(stack, meta=replace(stack.meta, matrix=None)))


def test_a_stack_that_was_loaded_without_pickles(tmp_path):
    X, y = table()
    stack = sl.fit_stack(sl.StackSpec(MODELS), X, y)
    sl.save(stack, tmp_path / "whole.stack", oof=True, pickles=False)
    sl.save(sl.prune(sl.load(tmp_path / "whole.stack")), tmp_path / "pruned.stack", pickles=False)
    pruned = sl.load(tmp_path / "pruned.stack")
    assert list(pruned.members) == ["first", "second"]
    assert sl.predict_proba(pruned, X) == pytest.approx(sl.predict_proba(sl.prune(stack), X))


class Echo(LinearRegression):
    def predict(self, X):
        return X.iloc[:, 0].to_numpy()


def one_column_each(X, y, kind=LinearRegression, **options):
    models = [sl.ModelSpec(name, kind(), [name]) for name in X]
    return sl.fit_stack(sl.StackSpec(models, **options), X, y)


def test_an_output_in_small_units_keeps_its_member():
    X = table()[0][list("efg")]
    y = pd.DataFrame({"large": 1e4 * X.e, "small": X.f})
    assert list(sl.prune(one_column_each(X, y)).members) == ["e", "f"]
    weights = sl.member_weights(one_column_each(X, y, meta=LinearRegression()))
    assert weights.tolist() == pytest.approx([0.5, 0.5, 0], abs=0.03)


@pytest.mark.parametrize(("noise", "stay"), [(0.001, ["e", "f"]), (0.3, ["e"])])
def test_a_light_member_stays_where_it_makes_much_of_the_error(noise, stay):
    raw = table()[0]
    X = raw[["e"]].assign(f=raw.e + raw.f)
    assert list(sl.prune(one_column_each(X, X.e + 0.03 * X.f + noise * raw.h, Echo)).members) == stay


def test_a_final_model_that_picks_by_position_keeps_its_column():
    X, y = table()
    second = make_pipeline(make_column_transformer(("passthrough", [1])), LogisticRegression())
    stack = sl.fit_stack(sl.StackSpec(MODELS[:3], second, passthrough=["h"]), X, y)
    pruned = sl.prune(stack)
    assert list(pruned.members) == ["noise", "first"]
    assert sl.predict_proba(pruned, X) == pytest.approx(sl.predict_proba(stack, X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_final_model_without_probabilities(n_classes):
    stack = sl.fit_stack(sl.StackSpec(MODELS, RidgeClassifier()), *table(n_classes))
    assert list(sl.prune(stack).members) == ["first", "second"]


def copies_and_rivals(**options):
    """Six copies of the member that reads the strongest column, and one member for each weaker column."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    members = [sl.ModelSpec(f"m{n}", Ridge(), [column]) for n, column in enumerate([0] * 6 + [1, 2])]
    return sl.fit_stack(sl.StackSpec(members, cv=2, **options), X, X @ [3, 2, 1] + rng.normal(size=300))


@pytest.mark.parametrize("metric", [None, "mean_absolute_error"])
@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_largest_number_of_members_keeps_one_of_each_kind(most, metric):
    pruned = sl.prune(copies_and_rivals(metric=metric), max_members=most)
    assert [member.columns for member in pruned.members.values()] == [(0,), (1,), (2,)][:most]
    assert pruned.metric == metric


def test_the_metric_decides_whether_a_light_member_may_go():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = 30 * X[:, 0] + X[:, 1] + 50 * (rng.random(1000) < 0.02)
    members = [
        sl.ModelSpec(name, sl.Outside(values), method="predict")
        for name, values in zip("ab", (X * [30, 1]).T)
    ]
    stack = sl.fit_stack(sl.StackSpec(members, metric="mean_absolute_error", task="regression"), X, y)
    assert list(sl.prune(stack).members) == ["a", "b"]
    assert list(sl.prune(stack, metric="root_mean_squared_error").members) == ["a"]
    with pytest.raises(sl.StackliteError, match="max_members must be"):
        sl.prune(stack, max_members=0)


def test_the_spec_keeps_the_task_that_a_dropped_member_decided():
    X, labels = table()
    y = (labels == "x").astype(int)
    spec = sl.StackSpec([sl.ModelSpec("line", LinearRegression()), sl.ModelSpec("guess", DummyClassifier())])
    pruned = sl.prune(sl.fit_stack(spec, X, y))
    assert list(pruned.members) == ["line"]
    again = sl.fit_stack(pruned.spec, X, y)
    np.testing.assert_allclose(sl.predict_proba(again, X), sl.predict_proba(pruned, X))


def test_the_spec_keeps_the_loss_that_the_meta_model_was_fitted_for():
    X = table()[0]
    y = np.exp(X["a"] / 2 + X["h"] / 4)
    spec = sl.StackSpec(
        [sl.ModelSpec("rate", PoissonRegressor(), ["a"]), sl.ModelSpec("mean", DummyRegressor())]
    )
    pruned = sl.prune(sl.fit_stack(spec, X, y))
    assert list(pruned.members) == ["rate"]
    np.testing.assert_allclose(sl.predict(sl.fit_stack(pruned.spec, X, y), X), sl.predict(pruned, X))
