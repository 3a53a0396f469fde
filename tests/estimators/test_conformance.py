"""scikit-learn's checks of its estimator interface."""

import pytest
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
    out_of_fold = "fit_transform is out of fold, so it differs from fit and then transform"
    found = dict.fromkeys(["check_transformer_general", "check_transformer_data_not_an_array"], out_of_fold)
    if isinstance(estimator, StackEstimator):
        proportions = "the default meta models read only the proportions of the weights"
        found |= {
            f"check_sample_weight_equivalence_on_{kind}_data": proportions for kind in ("dense", "sparse")
        }
    return found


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
