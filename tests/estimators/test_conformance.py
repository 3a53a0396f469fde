"""scikit-learn's checks of its estimator interface."""

import pytest
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import stacklite as sl
from stacklite.estimators import StackEstimator, StackingClassifier, StackingRegressor

CLASSIFIERS = [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier(max_depth=3))]
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3))]


def wrapped(pairs):
    return StackEstimator(sl.StackSpec([sl.ModelSpec(*pair) for pair in pairs], cv=2))


def exceptions(estimator):
    """The drop-ins have none."""
    if not isinstance(estimator, StackEstimator):
        return {}
    checks = ("check_transformer_general", "check_transformer_data_not_an_array")
    listed = dict.fromkeys(checks, "fit_transform is out of fold, so it differs from fit and then transform")
    if is_classifier(estimator):
        checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
        listed |= dict.fromkeys(checks, "LogPool smooths by the number of rows, whatever their weights")
    return listed


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        StackingClassifier(CLASSIFIERS, cv=2),
        StackingRegressor(REGRESSORS, cv=2),
        wrapped(CLASSIFIERS),
        wrapped(REGRESSORS),
    ],
    expected_failed_checks=exceptions,
)
def test_interface(estimator, check):
    check(estimator)
