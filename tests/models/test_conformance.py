import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from stacklite import BoundedNumbers, LogPool, NetworkClassifier, NetworkRegressor, NonNegativeBlend

ON_PURPOSE = {
    "check_sample_weight_equivalence_on_dense_data": "only the weights' proportions count",
    "check_sample_weight_equivalence_on_sparse_data": "only the weights' proportions count",
    "check_dtype_object": "columns of objects are categories",
    "check_supervised_y_2d": "a single column is taken as a vector, with no warning",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks([LogPool(), NonNegativeBlend()], expected_failed_checks=lambda _: ON_PURPOSE)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(
    [NetworkClassifier((16,), steps=40), NetworkRegressor((16,), steps=40), BoundedNumbers(4)],
    expected_failed_checks=lambda _: {name: why for name, why in ON_PURPOSE.items() if "dtype" not in name},
)
def test_scikit_learn_contract_of_the_starters_parts(estimator, check):
    check(estimator)
