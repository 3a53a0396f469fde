"""For code that builds on stacklite: Hypothesis strategies, and checks for an estimator or a spec.

Needs the `testing` extra. A check takes its subject and a `Dataset`, and raises `AssertionError`.
"""

# ruff: noqa: E402
from stacklite.errors import import_extra

import_extra("hypothesis", "testing")

from stacklite.testing.checks import (
    check_array_form,
    check_no_leak,
    check_purity,
    check_round_trip,
    check_shapes,
)
from stacklite.testing.equivalence import check_sklearn_equivalence
from stacklite.testing.strategies import datasets, folds, model_specs, stack_specs
from stacklite.testing.trials import Dataset, answers, assert_same

__all__ = [
    "Dataset",
    "answers",
    "assert_same",
    "check_array_form",
    "check_no_leak",
    "check_purity",
    "check_round_trip",
    "check_shapes",
    "check_sklearn_equivalence",
    "datasets",
    "folds",
    "model_specs",
    "stack_specs",
]
