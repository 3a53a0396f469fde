"""Which of scikit-learn's own stacking tests the drop-ins fail, and why. See specs/equivalence.md."""

import pytest

WORDING = "the wording of a message"
EXPECTED_FAILURES = {
    "test_stacking_classifier_error": WORDING,
    "test_stacking_regressor_error": WORDING,
    "test_ensemble_heterogeneous_estimators_name_validation": WORDING,
    "test_ensemble_heterogeneous_estimators_all_dropped": WORDING,
    "test_stacking_prefit": "prefit members are copied",
    "test_metadata_routing_for_stacking_estimators": "it wants a function named fit on the call stack",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    theirs = [item for item in items if item.path.name == "test_sklearn_suite.py"]
    for item in theirs:
        if "voting" in item.name.lower():  # these share a module with the stacking tests
            items.remove(item)
        elif reason := EXPECTED_FAILURES.get(item.originalname):
            # An exception of another type than scikit-learn's would be more than wording.
            raises = AssertionError if reason == WORDING else None
            item.add_marker(pytest.mark.xfail(reason=reason, raises=raises))
