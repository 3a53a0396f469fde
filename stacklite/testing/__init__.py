"""For code that builds on stacklite: Hypothesis strategies, and checks for an estimator or a spec.

Needs the `testing` extra. A check takes its subject and a `Dataset`, and raises `AssertionError`.
"""

from stacklite.errors import import_extra

import_extra("hypothesis", "testing")

from stacklite.testing.checks import check_no_leak, check_purity, check_round_trip, check_shapes  # noqa: E402
from stacklite.testing.equivalence import check_sklearn_equivalence  # noqa: E402
from stacklite.testing.strategies import datasets, folds, model_specs, stack_specs  # noqa: E402
from stacklite.testing.trials import Dataset, answers, assert_same  # noqa: E402

__all__ = [
    "Dataset",
    "answers",
    "assert_same",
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
