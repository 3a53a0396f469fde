import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stacklite import testing

from shrunken import ShrunkenCentroids, centroid_stack

CHECKS = [
    testing.check_shapes,
    testing.check_no_leak,
    testing.check_purity,
    testing.check_round_trip,
    testing.check_array_form,
    testing.check_sklearn_equivalence,
]
tables = testing.datasets(task="classification", grouped=None, weighted=None)
quick = settings(max_examples=4, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize("check", CHECKS)
@quick
@given(tables, st.floats(0.1, 100))
def test_the_estimator(check, data, strength):
    check(ShrunkenCentroids(strength), data)


@pytest.mark.parametrize("check", CHECKS)
@quick
@given(tables)
def test_the_stack(check, data):
    check(centroid_stack(), data)


@quick
@given(tables, st.data())
def test_the_estimator_in_any_stack(data, draw):
    testing.check_no_leak(draw.draw(testing.stack_specs(data, estimators=[ShrunkenCentroids()])), data)
