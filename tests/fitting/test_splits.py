"""Groups, time order, and folds that are no partition."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    TimeSeriesSplit,
)
from sklearn.tree import DecisionTreeRegressor

import stacklite as sl
from tests.support import RecordingRegressor, fit, spec_of, table

ROWS = np.arange(120)


@given(
    st.lists(st.integers(1, 30), min_size=4, max_size=25), st.integers(2, 4), st.booleans(), st.integers(0, 9)
)
def test_integer_folds_keep_groups_whole_and_none_is_empty(sizes, k, classes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    y = groups % 3 if classes else groups + 0.5
    folds = sl.make_folds(k, groups[:, None], y, groups=[f"g{g}" for g in groups], seed=seed)
    assert len(folds) == k
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(groups)))
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)


def test_grouped_folds_are_stratified_and_seeded():
    groups = ROWS // 3
    X, y = ROWS[:, None], groups < 8
    folds = sl.make_folds(4, X, y, groups=groups)
    assert [(len(test), y[test].sum()) for _, test in folds] == [(30, 6)] * 4
    assert folds != sl.make_folds(4, X, y, groups=groups, seed=1)


def test_unshuffled_grouped_folds_are_scikit_learns():
    (X, y), groups = table(), ROWS % 11
    assert sl.make_folds(3, X, y, groups=groups, shuffle=False) == sl.make_folds(
        StratifiedGroupKFold(3), X, y, groups=groups
    )
    assert sl.make_folds(3, X, X["a"], groups=groups, shuffle=False) == sl.make_folds(
        GroupKFold(3), X, y, groups=groups
    )


def test_several_columns_name_a_group_together():
    X, y = table()
    assert (
        len(sl.make_folds(LeaveOneGroupOut(), X, y, groups=pd.DataFrame({"site": ROWS % 2, "day": ROWS % 3})))
        == 6
    )


def test_groups_keep_a_memorising_member_from_looking_good():
    groups = ROWS % 20
    X, y = groups[:, None], np.random.default_rng(0).normal(size=20)[groups]
    leaky, grouped = (fit(X, y, DecisionTreeRegressor(), groups=g) for g in (None, groups))
    assert (
        np.mean((sl.oof_matrix(leaky)["m0"] - y) ** 2)
        < 0.1 * y.var()
        < np.mean((sl.oof_matrix(grouped)["m0"] - y) ** 2)
    )


def test_time_ordered_folds_may_split_a_group():
    X, y = table()
    assert sl.make_folds([(ROWS[:60], ROWS[60:])], X, y, groups=ROWS % 7).time_ordered


@pytest.mark.parametrize("serve", ["refit", "blend"])
@pytest.mark.parametrize(
    "cv",
    [TimeSeriesSplit(3), ShuffleSplit(1, random_state=0), ShuffleSplit(4, test_size=0.4, random_state=0)],
)
def test_a_row_gets_the_mean_of_its_own_predictions_and_uncovered_rows_are_left_out(cv, serve):
    X, y = table(n_classes=0)
    tree = DecisionTreeRegressor(random_state=0)
    each = pd.concat(pd.Series(tree.fit(X.iloc[a], y[a]).predict(X.iloc[b]), b) for a, b in cv.split(X))
    expected = each.groupby(level=0).mean()
    with pytest.warns(sl.StackliteWarning, match=f"{120 - len(expected)} of 120 rows were never held out"):
        stack = fit(
            X,
            y,
            tree,
            cv=cv,
            serve=serve,
            meta=RecordingRegressor(),
            sample_weight=np.ones(120),
            passthrough="a",
        )
    assert_allclose(sl.oof_matrix(stack)["m0"], expected.reindex(ROWS))
    assert_allclose(stack.meta.estimator.X_, np.c_[expected, X["a"][expected.index]])
    assert_array_equal(stack.meta.estimator.y_, y[expected.index])
    assert_array_equal(np.flatnonzero(stack.folds.covered), expected.index)


def test_repeated_folds_blend_all_their_models():
    stack = fit(*table(n_classes=0), Ridge(), cv=RepeatedKFold(n_splits=3, n_repeats=2), serve="blend")
    assert len(stack.members["m0"].estimators) == 6


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_missing_values_in_rows_that_are_never_held_out_do_not_stop_the_meta_model():
    X, y = table(n_classes=0)
    stack = fit(
        X.assign(lag=pd.Series(y).shift(3)),
        y,
        Ridge(),
        features="a",
        passthrough="lag",
        cv=TimeSeriesSplit(3),
    )
    assert stack.meta.estimator.coef_.shape == (2,)


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
@pytest.mark.parametrize("place", ["member", "meta"])
@pytest.mark.parametrize("rule", ["groups", "time", "both"])
def test_inner_folds_keep_groups_and_time_order(rule, place):
    answered = []

    class Spy(RecordingRegressor):
        def predict(self, X):
            answered.append((self.X_["row"].to_numpy(), X["row"].to_numpy()))
            return super().predict(X)

    X, y = table(n_classes=0)
    groups = {"groups": ROWS % 13, "time": None, "both": ROWS // 6}[rule]
    inner, cv = spec_of(Spy(), features=["row"]), 3 if rule == "groups" else TimeSeriesSplit(3, gap=2)
    options = {"meta": inner, "passthrough": "row"} if place == "meta" else {"meta": Ridge()}
    fit(X.assign(row=ROWS), y, inner if place == "member" else Ridge(), cv=cv, groups=groups, **options)
    assert len(answered) >= 3
    for trained, predicted in answered:
        assert rule == "groups" or trained.max() + 2 < predicted.min()
        assert rule == "time" or not set(groups[trained.astype(int)]) & set(groups[predicted.astype(int)])
