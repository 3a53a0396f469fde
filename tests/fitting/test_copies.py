"""The copies of a row stay together, unless rows repeat by chance."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsRegressor

import stacklite as sl
from tests.support import booster, spec_of, table

TWICE = np.random.default_rng(0).permutation([*range(150), *range(150)])


def doubled(n_classes=0):
    X, y = table(150, n_classes)
    return X.iloc[TWICE].reset_index(drop=True), y[TWICE]


def splits_a_copy(folds, originals=TWICE):
    return any(np.isin(originals[test], originals[train]).any() for train, test in folds)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "shape",
    [
        lambda X: X,
        lambda X: X[["a"]],
        lambda X: X.to_numpy(np.float32),
        lambda X: sparse.csr_matrix(X.where(X > -1, 0)),
        lambda X: X.assign(b=X.b.where(X.c > 0), c=X.c.round().astype(str), d=pd.to_datetime(X.d, unit="D")),
        lambda X: pd.concat([(X > 0).add_prefix("is"), (X > 1).add_prefix("big"), X], axis=1),
    ],
)
def test_copies_stay_in_one_fold(shape, n_classes):
    X, y = doubled(n_classes)
    folds = sl.make_folds(5, shape(X), y)
    assert not splits_a_copy(folds)
    assert [len(test) for _, test in folds] == [60] * 5
    assert not n_classes or all(np.bincount(y[test]).tolist() == [20] * 3 for _, test in folds)


def test_a_few_copies_count_beside_rows_that_were_measured_twice():
    X, y = table(150, 0)
    rows = np.r_[0:150, 0:10, 10:40]
    folds = sl.make_folds(5, X.to_numpy()[rows], y[rows] + (np.arange(190) >= 160))
    assert not splits_a_copy(folds, np.r_[0:150, 0:10, 150:180])


def test_unshuffled_folds_stay_scikit_learns():
    X, y = doubled()
    for (_, ours), (_, theirs) in zip(sl.make_folds(3, X, y, shuffle=False), KFold(3).split(X)):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "coarse",
    [
        lambda codes, noise: (codes[:, :3] % 2, noise),
        lambda codes, noise: (codes % 5, noise),
        lambda codes, noise: (codes[:, :1], codes[:, 0] % 2),
        lambda codes, noise: (codes[:, :1] * np.arange(1, 9), noise),
    ],
)
def test_rows_that_repeat_by_chance_are_split_as_usual(coarse):
    generator = np.random.default_rng(0)
    X, y = coarse(generator.integers(40, size=(800, 6)), generator.integers(2, size=800))
    assert pd.DataFrame(X).assign(y=y).duplicated().any()
    usual = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    assert sl.make_folds(5, X, y) == sl.Folds(tuple(usual), len(y))


def test_groups_that_share_a_copy_stay_together():
    X, y = table(300, 0)
    rows, groups = np.r_[0:300, 0:300:30], np.r_[np.arange(300) // 3, 100:110]
    folds = sl.make_folds(5, X.to_numpy()[rows], y[rows], groups=groups)
    assert not splits_a_copy(folds, rows)
    assert not splits_a_copy(folds, groups)


def test_a_nested_stack_keeps_copies_together_under_any_outer_folds():
    inner = spec_of(KNeighborsRegressor(1), Ridge(), meta=None)
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("inner", inner)], cv=KFold(2)), *doubled())
    assert stack.members["inner"].estimators[0].meta.weights["m0"] < 0.2


def test_early_stopping_is_not_fooled_by_copies():
    X, _ = table(150)
    rows, noise = np.tile(np.arange(150), 3), np.random.default_rng(1).normal(size=150)
    model = booster("regression", n_estimators=60, early_stopping_rounds=3)
    stack = sl.fit_stack(spec_of(model), X.to_numpy()[rows], noise[rows])
    assert stack.members["m0"].estimators[0].n_estimators < 15


def test_out_of_bag_leaves_out_the_trees_that_drew_a_copy():
    X, _ = doubled()
    noise = np.random.default_rng(1).normal(size=150)[TWICE]
    stack = sl.fit_stack(spec_of(sl.OutOfBag(RandomForestRegressor(80)), meta=Ridge()), X, noise)
    assert np.corrcoef(sl.oof_matrix(stack)["m0"], noise)[0, 1] < 0.3


def test_the_default_meta_model_gets_the_copies_also_by_hand_and_after_loading(monkeypatch):
    X, y = doubled()
    stack, given, fit = sl.fit_stack(spec_of(Ridge(), meta=None), X, y), [], sl.NonNegativeBlend.fit
    sl.save(stack, file := io.BytesIO(), oof=True)
    monkeypatch.setattr(
        sl.NonNegativeBlend,
        "fit",
        lambda self, X, y, **rest: given.append(rest["groups"]) or fit(self, X, y, **rest),
    )
    sl.fit_meta(None, sl.load(file).meta.matrix, y)
    assert_array_equal(given[0], pd.factorize(TWICE)[0])
