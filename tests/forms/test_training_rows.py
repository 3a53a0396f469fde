"""`Kernel` and `Neighbors` against specs/forms.md."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stacklite.forms import ArrayModel, FormError, Kernel, Neighbors, stored_rows

METRICS = [("minkowski", 2.0), ("minkowski", 1.0), ("minkowski", 3.0), ("chebyshev", 1.0)]


def without_zeros(rows):
    columns, positions = rows.T.nonzero()
    return (
        np.count_nonzero(rows, axis=0).astype(np.int32),
        positions.astype(np.int32),
        rows[positions, columns],
    )


@given(
    st.integers(0, 2**16),
    st.sampled_from(METRICS),
    st.sampled_from([(1, 1), (7, 7), (40, 3), (900, 5)]),
    st.sampled_from([2, 30]),
    st.booleans(),
    st.booleans(),
)
def test_neighbors_follow_the_definition_also_among_ties(seed, metric, sizes, spread, weighted, dense):
    random, (n_rows, count) = np.random.default_rng(seed), sizes
    rows, x = np.split(random.integers(-spread, spread, size=(n_rows + 50, 3)).astype(float), [n_rows])
    labels, values = random.integers(4, size=n_rows, dtype=np.int32), random.normal(size=(4, 2))
    stored = stored_rows(rows) if dense or metric[0] == "chebyshev" else without_zeros(rows)
    form = Neighbors(*stored, labels, values, count, weighted, *metric)
    assert form.check(3) == 2
    gaps = np.abs(x[:, None] - rows)
    distances = (
        gaps.max(axis=2) if metric[0] == "chebyshev" else (gaps ** metric[1]).sum(axis=2) ** (1 / metric[1])
    )
    expected = []
    for own in distances:
        near = np.argsort(own, kind="stable")[:count]
        weights = None if not weighted else 1 / own[near] if own[near].all() else own[near] == 0
        expected.append(np.average(values[labels[near]], axis=0, weights=weights))
    model = ArrayModel(form, 3)
    np.testing.assert_allclose(model.apply(x), expected, atol=1e-12)
    np.testing.assert_allclose(model.apply(x[:1]), expected[:1], atol=1e-12)


@pytest.mark.parametrize("store", [stored_rows, without_zeros])
@pytest.mark.parametrize("function", ["rbf", "laplacian", "poly", "sigmoid"])
def test_kernels_follow_the_definition(function, store):
    random = np.random.default_rng(0)
    rows, x = np.split(random.normal(size=(1100, 4)) * (random.random((1100, 4)) < 0.6), [1000])
    gaps, weights = np.abs(x[:, None] - rows), random.normal(size=(1000, 2))
    similarities = {
        "rbf": np.exp(-0.3 * (gaps**2).sum(axis=2)),
        "laplacian": np.exp(-0.3 * gaps.sum(axis=2)),
        "poly": (0.3 * x @ rows.T + 0.5) ** 3,
        "sigmoid": np.tanh(0.3 * x @ rows.T + 0.5),
    }
    form = Kernel(*store(rows), weights, function, 0.3, 0.5, 3)
    assert form.check(4) == 2
    np.testing.assert_array_equal(form.rows, rows)
    np.testing.assert_allclose(ArrayModel(form, 4).apply(x), similarities[function] @ weights, atol=1e-10)


ROWS = np.array([[1.0, 0, 2], [0, 0, 3]])
KERNEL = Kernel(*stored_rows(ROWS), np.ones((2, 1)), "rbf", 1.0)
NEIGHBORS = Neighbors(*without_zeros(ROWS), np.array([0, 1], np.int32), np.eye(2), 1)


def test_huge_values_are_far_from_every_training_row():
    x = np.array([[1e200, 0, 0], [-1e30, 0, 0]])
    assert ArrayModel(KERNEL, 3).apply(x).tolist() == [[0], [0]]
    dense = Neighbors(*stored_rows(ROWS), NEIGHBORS.labels, NEIGHBORS.values, 1)
    assert ArrayModel(dense, 3).apply(x).tolist() == [[1, 0], [1, 0]]


def test_memory_does_not_grow_with_rows_times_training_rows():
    random = np.random.default_rng(0)
    stored, x = stored_rows(random.normal(size=(8000, 3))), random.normal(size=(3000, 3))
    kernel = Kernel(*stored, np.ones((8000, 1)), "rbf", 1.0)
    for form in (kernel, Neighbors(*stored, np.zeros(8000, np.int32), np.ones((1, 1)), 5)):
        tracemalloc.start()
        form.apply(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * 8000 * 3000 / 10


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        (KERNEL, {"sizes": ints(2, 2)}, "shape"),
        (KERNEL, {"sizes": ints(1, 2, 3)}, "every row"),
        (KERNEL, {"entries": np.ones(5)}, "a position"),
        (KERNEL, {"entries": np.full(6, np.inf)}, "finite"),
        (KERNEL, {"weights": np.ones((2, 0))}, "weights"),
        (KERNEL, {"weights": np.full((2, 1), np.nan)}, "weights"),
        (KERNEL, {"function": "chi2"}, "unknown function"),
        (KERNEL, {"gamma": -1.0}, "gamma"),
        (KERNEL, {"gamma": "1"}, "gamma"),
        (KERNEL, {"coef0": 10**400}, "coef0"),
        (KERNEL, {"degree": np.nan}, "degree"),
        (NEIGHBORS, {"positions": ints(0, 0, 2)}, "positions"),
        (NEIGHBORS, {"positions": ints(0, 1, 1)}, "rise"),
        (NEIGHBORS, {"sizes": ints(1, 1, 2)}, "add up"),
        (NEIGHBORS, {"labels": ints(0, 2)}, "labels"),
        (NEIGHBORS, {"labels": ints()}, "training rows"),
        (NEIGHBORS, {"values": np.full((2, 2), np.inf)}, "finite"),
        (NEIGHBORS, {"count": 3}, "count"),
        (NEIGHBORS, {"count": True}, "count"),
        (NEIGHBORS, {"weighted": 1}, "true or false"),
        (NEIGHBORS, {"metric": "hamming"}, "unknown metric"),
        (NEIGHBORS, {"metric": "chebyshev"}, "all values"),
        (NEIGHBORS, {"p": 0}, "p must"),
    ],
)
def test_check_refuses(form, change, message):
    form.check(3)
    with pytest.raises(FormError, match=message):
        replace(form, **change).check(3)
