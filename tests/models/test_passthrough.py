import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import stacklite as sl
from stacklite import LogPool, NonNegativeBlend
from stacklite.models.passthrough import inner_splits
from tests.models.simulated import TEST_ROWS, Classes, layout, rmse

ONE_VALUE = [("member", "value", 1)]


def fitted(final, X, y, **arguments):
    return final.fit(X[:-TEST_ROWS], y[:-TEST_ROWS], **arguments)


@pytest.mark.parametrize(("rows", "width"), [(45, 10), (200, 300), (1000, 50)])
def test_noisy_columns_do_no_harm(rows, width):
    for seed in range(3):
        world = Classes(rows, 3, seed)
        member, junk = world.member(), world.rng.standard_t(2, (len(world.y), width))
        y = world.signal[:, 0] + world.rng.standard_t(3, len(world.y))
        with_junk, without = [], []
        for losses, raw in (with_junk, junk), (without, junk[:, :0]):
            X, Z = np.hstack([member, raw]), np.hstack([world.signal[:, :1], raw])
            losses.append(world.loss(fitted(LogPool(layout([member]), 3), X, world.y).predict_proba(X)))
            losses.append(rmse(fitted(NonNegativeBlend(ONE_VALUE), Z, y).predict(Z), y))
        assert with_junk == pytest.approx(without, rel=0.01)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_useful_columns_are_found_among_noise(n_classes):
    world = Classes(1500, n_classes)
    member = world.member(noise=1.5)
    X = np.hstack([member, world.rng.normal(size=(len(member), 300)), 1e4 * world.signal + 1e9])
    pool = fitted(LogPool(layout([member])), X, world.y)
    assert world.loss(pool.predict_proba(X)) < 1.05 * world.loss(world.member())


def test_columns_that_overlap_with_a_member_are_fitted_jointly():
    rng = np.random.default_rng(0)
    a, b, error = rng.normal(size=(3, 1000 + TEST_ROWS))
    X, y = np.column_stack([a + b, b]), a - b + 0.1 * error
    assert rmse(fitted(NonNegativeBlend(ONE_VALUE), X, y + 2 * a).predict(X), y + 2 * a) < 0.105


def messy(rows=1500 + TEST_ROWS):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "member": rng.normal(size=rows),
            "gappy": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "city": pd.Series(rng.choice(np.array(["x", "y", "z", None]), rows)),
            "grade": pd.Categorical(rng.integers(0, 3, rows)),
            "day": pd.Timestamp("2020-01-01", tz="Europe/Oslo")
            + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "flag": rng.random(rows) < 0.5,
            "nothing": np.nan,
            "constant": 0.1,
        }
    )
    effects = [X.member, X.gappy.fillna(2), X.city == "y", X.city.isna(), X.grade == 1, X.flag]
    return X, np.sum(effects, axis=0) + X.day.rank(pct=True).to_numpy() * 3 - 3


def test_every_kind_of_raw_column_counts():
    X, truth = messy()
    rng = np.random.default_rng(1)
    y = truth + 0.2 * rng.normal(size=len(X))
    assert rmse(fitted(NonNegativeBlend(ONE_VALUE), X, y).predict(X), y) < 0.215
    labels = rng.random(len(X)) < expit(truth)
    pool = fitted(LogPool([("member", "score", 1)]), X, labels)
    assert log_loss(labels, pool.predict_proba(X)) < 1.025 * log_loss(labels, expit(truth))


def test_new_levels_other_spellings_and_wild_values():
    X, y = messy()
    blend = fitted(NonNegativeBlend(ONE_VALUE), X, y)
    respelled = X.assign(city=X.city.astype("category"), grade=X.grade.cat.reorder_categories([2, 0, 1]))
    assert blend.predict(respelled) == pytest.approx(blend.predict(X))
    assert np.abs(blend.predict(X.assign(city="new", gappy=np.inf, constant=1e300)) - y).max() < 12


def test_sparse_columns_stay_sparse():
    rng = np.random.default_rng(0)
    rows, width = 2000 + TEST_ROWS, 2_000_000  # 96 GB if dense
    member, word = rng.normal(size=rows), rng.random(rows) < 0.2
    junk = sparse.csr_matrix((np.ones(rows), (np.arange(rows), rng.integers(0, width, rows))), (rows, width))
    X, y = (
        sparse.hstack([np.column_stack([member, word]), junk], "csr"),
        member + 2 * word + 0.1 * rng.normal(size=rows),
    )
    assert rmse(fitted(NonNegativeBlend(ONE_VALUE), X, y).predict(X), y) < 0.11


def test_columns_that_only_name_the_group_are_not_trusted():
    rng = np.random.default_rng(0)
    groups = np.arange(1000 + TEST_ROWS) // 50
    member, of_group = rng.normal(size=len(groups)), rng.normal(size=(100, 16))[groups]
    X, y = np.column_stack([member, of_group[:, 1:]]), member + of_group[:, 0]
    careless = fitted(NonNegativeBlend(ONE_VALUE), X, y)
    careful = fitted(NonNegativeBlend(ONE_VALUE), X, y, groups=groups[:1000])
    assert rmse(careful.predict(X), y) < 1.06 * rmse(member, y) < 0.8 * rmse(careless.predict(X), y)


@pytest.mark.parametrize("n_groups", [1, 2, 3, 5])
def test_a_strong_column_counts_with_few_groups_of_unequal_size_and_level(n_groups):
    for rng in map(np.random.default_rng, range(5)):
        groups, X = rng.choice(n_groups, 600, p=rng.dirichlet([3] * n_groups)), rng.normal(size=(600, 2))
        y = X @ [1, 3] + 0.3 * rng.normal(size=600) + 0.5 * rng.normal(size=n_groups)[groups]
        assert (NonNegativeBlend(ONE_VALUE).fit(X, y, groups=groups).predict(X) - y).std() < 1


@pytest.mark.parametrize("n_rows", [30, 45, 100])
def test_a_strong_trend_counts_in_a_short_series(n_rows):
    for rng in map(np.random.default_rng, range(5)):
        X = np.column_stack([rng.normal(size=n_rows), np.linspace(0, 3, n_rows)])
        y = X @ [1, 3] + 0.3 * rng.normal(size=n_rows)
        assert (NonNegativeBlend(ONE_VALUE).fit(X, y, time_ordered=True).predict(X) - y).std() < 0.5


def test_inner_splits_keep_groups_and_time_order():
    groups = np.arange(60) % 3
    assert [set(groups[a]) & set(groups[b]) for a, b in inner_splits(60, groups, False)] == [set()] * 3
    assert [a.max() < b.min() for a, b in inner_splits(60, groups, True)] == [True] * 4


@pytest.mark.parametrize(("gap", "folds"), [(3, 4), (28, 3)])
def test_inner_splits_keep_a_gap(gap, folds):
    assert [test.min() - train.max() - 1 for train, test in inner_splits(150, None, True, gap)] == [
        gap
    ] * folds


@pytest.mark.filterwarnings("ignore:.*never held out")
@pytest.mark.parametrize(("gap", "trusted"), [(0, True), (150, False)])
def test_raw_columns_are_not_trusted_if_the_folds_gap_leaves_nothing_to_test_them_on(gap, trusted):
    X = np.random.default_rng(0).normal(size=(400, 2))
    spec = sl.StackSpec(
        [sl.ModelSpec("one", Ridge(), [0])], None, [1], TimeSeriesSplit(3, test_size=50, gap=gap)
    )
    errors = sl.predict(sl.fit_stack(spec, X, X.sum(axis=1)), X) - X.sum(axis=1)
    assert (errors.std() < 0.1) == trusted


def test_very_many_rows_in_groups():
    member, raw = X = np.random.default_rng(0).normal(size=(2, 120_000))
    blend = NonNegativeBlend(ONE_VALUE).fit(X.T, member + raw, groups=np.arange(120_000) // 100)
    assert blend.score(X.T, member + raw) > 0.999


@pytest.mark.filterwarnings("error")
def test_far_dates_and_huge_numbers():
    rng = np.random.default_rng(0)
    member, open_ended = rng.normal(size=200), rng.random(200) < 0.5
    open_ended[0] = False  # pandas 2 reads the zone off the first date, in nanoseconds
    ends = np.where(open_ended, "9999-12-31", "2020-01-01").astype("datetime64[s]")
    X, y = pd.DataFrame({"member": member, "ends": ends, "huge": 1e200 * member}), member + open_ended
    assert NonNegativeBlend(ONE_VALUE).fit(X, y).score(X, y) > 0.99
