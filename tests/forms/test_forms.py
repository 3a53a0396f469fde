"""The forms against specs/forms.md: what they compute, and what their checks refuse."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from stacklite.data.schema import ColumnType, Schema
from stacklite.forms import (
    FORMS,
    Affine,
    ArrayModel,
    Chain,
    Chebyshev,
    Columnwise,
    Combine,
    Concat,
    Coupling,
    Finite,
    FormError,
    Interpolate,
    Link,
    Lookup,
    Median,
    OneHot,
    RejectedValue,
    Select,
    Trees,
    Vocabulary,
    chain,
    concat,
)
from stacklite.forms.numeric import LINKS, OPERATIONS

VALUES = np.array([-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 3, 70, 1e300, np.inf, np.nan])
SINGLES = np.array(
    [-np.inf, -2, -1, -0.1, -0.0, 0, 0.1, 0.5, 1, 2, 3, 3e38, np.inf, np.nan], np.float32
).astype(float)


def ints(*values):
    return np.array(values, np.int32)


def floats(*values):
    return np.array(values, np.float64)


def random_trees(random, most_splits, rounds, groups, v, width=3):
    roots, children = [], []
    for _ in range(rounds * groups):
        roots.append(~random.integers(50))
        places = [(roots, -1)]
        for _ in range(random.choice([0, most_splits, random.integers(most_splits + 1)])):
            holder, side = places.pop(random.choice([-1, random.integers(len(places))]))
            holder[side] = len(children)
            children.append(list(~random.integers(50, size=2)))
            places += [(children[-1], 0), (children[-1], 1)]
    n = len(children)
    set_splits = np.flatnonzero(random.random(n) < random.choice([0, 0, 0.3, 1]))
    sets = [np.flatnonzero(random.random(4) < 0.5) for _ in set_splits]
    return Trees(
        roots=ints(*roots),
        children=ints(*children).reshape(n, 2),
        feature=ints(*random.integers(width, size=n)),
        threshold=random.choice([*VALUES[:-1], -0.1, 0.1, -1e-60], n),
        missing_left=random.random(n) < 0.5,
        set_splits=ints(*set_splits),
        set_sizes=ints(*map(len, sets)),
        set_members=ints(*np.concatenate([[], *sets])),
        leaves=random.standard_normal((50, v)),
        bias=random.standard_normal((groups, v)),
    )


def by_the_book(trees, row):
    sets = dict(zip(trees.set_splits, np.split(trees.set_members, np.cumsum(trees.set_sizes))))
    total = trees.bias.copy()
    for number, at in enumerate(trees.roots):
        while at >= 0:
            value = row[trees.feature[at]]
            if np.isnan(value):
                left = trees.missing_left[at]
            else:
                left = np.trunc(value) in sets[at] if at in sets else value <= trees.threshold[at]
            at = trees.children[at, 0 if left else 1]
        total[number % len(total)] += trees.leaves[~at]
    return total.ravel()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("most_splits", [0, 1, 7, 8, 31, 63, 64, 255, 256])
@given(st.integers(0, 2**16), st.sampled_from([1, 10]), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_every_tree_kernel_gives_the_bits_of_the_definition(most_splits, seed, rounds, groups, v, holes):
    random = np.random.default_rng(seed)
    trees = random_trees(random, most_splits, rounds if most_splits < 100 else 2, groups, v)
    assert trees.check(4) == groups * v
    values = random.choice([VALUES, SINGLES])
    x = random.choice(values if holes else values[:-1], (6, 4))
    expected = np.array([by_the_book(trees, row) for row in x])
    for rows in ([0], [5], range(6), random.integers(6, size=131)):
        np.testing.assert_array_equal(trees.apply(x[rows]), expected[rows])


@pytest.mark.parametrize("values", [VALUES, SINGLES])
@pytest.mark.parametrize(("most_splits", "rounds"), [(30, 90), (300, 6)])
def test_tree_kernels_across_the_edges_of_their_blocks(most_splits, rounds, values):
    random = np.random.default_rng(0)
    trees, x = random_trees(random, most_splits, rounds, 2, 1), random.choice(values, (20, 4))
    trees = trees if values is VALUES else replace(trees, **NO_SETS)
    rows = random.integers(20, size=17_001)
    np.testing.assert_array_equal(
        trees.apply(x[rows]), np.array([by_the_book(trees, row) for row in x])[rows]
    )


def test_the_kernels_tables_grow_linearly_with_the_trees():
    def kept(rounds):
        trees = random_trees(np.random.default_rng(3), 20, rounds, 1, 1)
        trees = replace(trees, threshold=np.linspace(0, 1, len(trees.feature)), **NO_SETS)
        tracemalloc.start()
        for n in (1, 2, 200):
            trees.apply(np.zeros((n, 4)))
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / len(trees.feature)

    assert kept(1600) < 1.2 * kept(200)


NO_SETS = {"set_splits": ints(), "set_sizes": ints(), "set_members": ints()}
LOOKUP = Lookup(
    ints(2, 0, 1), floats(1, 5, 5), floats(10, 50, 7), floats(-1, -2, -3), floats(91, 92, 93), False
)
CURVES = Interpolate(ints(3, 1, 2), floats(0, 1, 1, 5, 0, 2), floats(10, 20, 30, 7, 0, -4))
STUMPS = Trees(
    ints(0), ints([1, -1], [-2, -3]), ints(0, 1), floats(0, 0), np.array([True, False]),
    ints(1), ints(2), ints(0, 3), floats([1], [2], [3]), floats([0]),
)  # fmt: skip


@pytest.mark.parametrize("copies", [1, 40])
def test_lookup_keeps_each_column_to_its_own_table(copies):
    x = np.tile([[5, 5, 5], [np.nan, np.nan, 1], [np.inf, 1, np.nan], [1, -np.inf, 6]], (copies, 1))
    expected = [[50, 92, 7], [-1, -2, 93], [91, 92, -3], [10, 92, 93]]
    np.testing.assert_array_equal(LOOKUP.apply(x), np.tile(expected, (copies, 1)))


def test_interpolate_jumps_at_a_repeated_key_and_is_flat_outside():
    assert CURVES.check(3) == 3
    x = floats([0.5, 5, 0.5], [1, -np.inf, 9], [-1, np.nan, np.nan])
    np.testing.assert_array_equal(CURVES.apply(x), [[15, 7, -1], [30, 7, -4], [10, np.nan, np.nan]])


def test_combine_works_from_left_to_right():
    assert Combine("divide", 3).apply(floats([8, 1, 4, 2, 2, 4])).tolist() == [[1, 0.125]]


def test_median_takes_the_first_value_that_reaches_half_the_weight():
    assert Median(floats(1, 1, 2)).apply(floats([1, 2, 3], [3, 2, 1], [9, 1, 5])).tolist() == [[2], [1], [5]]


def test_coupling_recovers_consistent_probabilities_alone_as_in_a_batch():
    p = floats([0.5, 0.3, 0.2], [0.01, 0.01, 0.98], [np.nan, 0.5, 0.5])
    pairs = p[:, [0, 0, 1]] / (p[:, [0, 0, 1]] + p[:, [1, 2, 2]])
    together = Coupling(3).apply(pairs)
    np.testing.assert_allclose(together, [*p[:2], [np.nan] * 3], atol=0.005)
    np.testing.assert_allclose(together, [Coupling(3).apply(row[None])[0] for row in pairs], atol=1e-15)


def test_one_hot_turns_nothing_on_for_what_is_no_code():
    out = OneHot(ints(2, 0, 1)).apply(floats([1, 0, 0], [np.nan, 0, 1], [0.5, 0, -1]))
    assert out.tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("as_table", [np.array, sparse.csr_matrix])
def test_a_refusal_points_at_the_input_that_caused_it(as_table):
    spread = concat(Select(ints(0)), chain(Select(ints(2, 1)), Link("abs")))
    x = as_table(floats([1, 2, np.nan]))
    for form, column in [(spread, 2), (Affine(np.eye(3), np.zeros(3)), None)]:
        with pytest.raises(RejectedValue, match="missing") as caught:
            ArrayModel(chain(form, Finite(False)), 3).apply(x)
        assert caught.value.column == column


@pytest.mark.parametrize(
    "form",
    [Link(name) for name in LINKS if name != "positive"]
    + [Columnwise(name, floats(2, -1, 0)) for name in OPERATIONS]
    + [LOOKUP],
)
def test_sparse_rows_give_what_dense_ones_do(form):
    x = floats([0, 2, 0], [0, 0, 0], [5, np.nan, -3])
    model = ArrayModel(concat(form, Select(ints(1))), 3)
    np.testing.assert_array_equal(model.apply(sparse.csr_matrix(x)), model.apply(x))


def nested(depth):
    return Link("abs") if depth == 0 else Chain((nested(depth - 1),))


def ladder(n):
    children = np.column_stack([np.full(n, -1), [*range(1, n), -1]]).astype(np.int32)
    zeros = np.zeros(n)
    return Trees(
        ints(0),
        children,
        zeros.astype(np.int32),
        zeros,
        zeros > 0,
        *NO_SETS.values(),
        floats([1]),
        floats([0]),
    )


MALFORMED = [
    (Affine(np.ones((2, 1)), floats(0)), "shape"),
    (Affine(np.ones((3, 1), np.float32), floats(0)), "float64"),
    (Affine(np.ones((3, 1)), floats(np.nan)), "finite"),
    (Affine([[1.0]] * 3, floats(0)), "float64"),
    (Columnwise("power", floats(1)), "unknown operation"),
    (Columnwise("add", floats(1, 2)), "2 operands"),
    (Combine("power", 3), "unknown operation"),
    (Combine("add", 2), "divides"),
    (Combine("add", 0), "divides"),
    (Combine("add", 3.0), "whole number"),
    (Median(floats(1, 1)), "shape"),
    (Median(floats(1, 1, np.nan)), "finite"),
    (Coupling(4), "each pair"),
    (Coupling(10**6), "2 to 256"),
    (Coupling("3"), "2 to 256"),
    (Chebyshev(floats()), "1 to 256"),
    (Chebyshev(np.ones(257)), "1 to 256"),
    (Chebyshev(floats(np.inf)), "finite"),
    (replace(CURVES, sizes=ints(4, 2, 0)), "sizes"),
    (replace(CURVES, sizes=ints(3, 1, 1)), "add up"),
    (replace(CURVES, keys=floats(0, 1, 0, 5, 0, 2)), "rise"),
    (replace(CURVES, values=floats(0, 0, 0, 0, 0, np.nan)), "finite"),
    (Link(["exp"]), "unknown function"),
    (Chain((Select(ints()), Link("argmax"))), "needs a column"),
    (Chain((Select(ints(0)), Select(ints(1)))), "0 to 0"),
    (Chain(("exp",)), "must be forms"),
    (Concat(()), "needs a branch"),
    (nested(33), "nested"),
    (Select(ints(-1)), "0 to 2"),
    (Finite(1), "true or false"),
    (OneHot(ints(1, -1, 1)), "sizes"),
    (OneHot(ints(2**24, 2**24, 0)), "limit"),
    (replace(LOOKUP, keys=floats(5, 1, 5)), "rise"),
    (replace(LOOKUP, sizes=ints(2, 2, 1)), "add up"),
    (replace(LOOKUP, sizes=ints(3, -1, 1)), "sizes"),
    (replace(LOOKUP, missing=floats(0)), "shape"),
    (replace(STUMPS, children=ints([1, -1], [0, -3])), "cycle"),
    (replace(STUMPS, children=ints([1, 1], [-2, -3])), "exactly once"),
    (replace(STUMPS, children=ints([-1, -1], [-2, -3])), "exactly once"),
    (replace(STUMPS, children=ints([1, -4], [-2, -3])), "references"),
    (replace(STUMPS, roots=ints(2)), "references"),
    (replace(STUMPS, feature=ints(0, 3)), "feature"),
    (replace(STUMPS, threshold=floats(0, np.nan)), "NaN"),
    (replace(STUMPS, missing_left=np.array([2, 0], np.uint8).view(bool)), "missing_left"),
    (replace(STUMPS, set_splits=ints(2)), "set_splits"),
    (replace(STUMPS, set_members=ints(3, 3)), "rise"),
    (replace(STUMPS, set_members=ints(-1, 3)), "set_members"),
    (replace(STUMPS, bias=floats([0], [0])), "whole rounds"),
    (replace(STUMPS, leaves=floats([1], [np.inf], [3])), "finite"),
    (ladder(4097), "deep"),
]


def test_the_forms_that_are_spoilt_below_are_sound():
    assert [form.check(3) for form in (LOOKUP, STUMPS, nested(32), ladder(4096))] == [3, 1, 3, 1]


@pytest.mark.parametrize(("form", "message"), MALFORMED)
def test_check_refuses(form, message):
    with pytest.raises(FormError, match=message):
        form.check(3)


@pytest.mark.parametrize(
    "change",
    [
        {"width": 2},
        {"form": None},
        {"by_value": (0,)},
        {"by_value": (2,)},
        {"vocabularies": (Vocabulary(0, ("a",)),)},
        {"vocabularies": (Vocabulary(1, ("a", "a")),)},
        {"vocabularies": (Vocabulary(1, (1,)),)},
        {"vocabularies": (Vocabulary(2, ("u",)),)},
        {"vocabularies": (Vocabulary(1, ()), Vocabulary(1, ()))},
    ],
)
def test_an_array_model_must_fit_its_schema(change):
    types = (ColumnType("number", "float64"), ColumnType("text"), ColumnType("category", levels=("u",)))
    schema, model = Schema("frame", "abc", types), ArrayModel(STUMPS, 3, (Vocabulary(1, ("a",)),))
    assert model.check(schema) == 1
    with pytest.raises(FormError):
        replace(model, **change).check(schema)


def test_the_specification_names_every_form_field_and_function():
    text = (Path(__file__).parents[2] / "specs" / "forms.md").read_text()
    fields = [
        name for form in (*FORMS.values(), ArrayModel, Vocabulary) for name in form.__dataclass_fields__
    ]
    assert [name for name in (*FORMS, *fields, *LINKS, *OPERATIONS) if f"`{name}`" not in text] == []
