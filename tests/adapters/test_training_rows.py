"""Support vector machines and k-NN in stacks: ties, rounding, sparse rows, and what a file holds."""

import io

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import BaggingRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.svm import SVR

import stacklite as sl
from stacklite import testing


def stack_of(estimator, X, y=None):
    y = np.random.default_rng(5).normal(size=X.shape[0]) if y is None else y
    return sl.fit_stack(sl.StackSpec([sl.ModelSpec("m", estimator)], Ridge(), cv=2), X, y, n_jobs=1)


def reopened(stack):
    sl.save(stack, file := io.BytesIO(), pickles=False, allow_training_rows=True)
    return sl.load(io.BytesIO(file.getvalue()))


def assert_answers_as_fitted(served, stack, rows):
    expected = stack.members["m"].estimators[0].predict(rows)
    np.testing.assert_allclose(sl.transform(served, rows).iloc[:, 0], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_fitted_stack_asks_the_estimator_about_ties_and_its_file_gets_no_form(algorithm, weights):
    X, new = np.split(np.random.default_rng(0).integers(6, size=(500, 4)), [300])
    near = KNeighborsRegressor(algorithm=algorithm, weights=weights)
    stack = stack_of(make_pipeline(StandardScaler(), near), X)
    assert sl.serving_summary(stack).loc["m", "served_by"].startswith("arrays")
    for rows in (new, *new[:30, None]):
        assert_answers_as_fitted(stack, stack, rows)
    with pytest.raises(sl.InputError, match="neighbors with different targets at the same distance"):
        reopened(stack)
    with pytest.warns(sl.StackliteWarning, match="allow_pickle"):
        sl.save(stack, file := io.BytesIO())
    assert_answers_as_fitted(sl.load(io.BytesIO(file.getvalue()), allow_pickle=True), stack, new)


def test_copies_of_a_row_with_the_same_target_are_no_obstacle():
    X, new = np.split(np.random.default_rng(0).normal(size=(300, 3)), [100])
    stack = stack_of(BaggingRegressor(KNeighborsRegressor(), 2), X)  # Its samples repeat rows.
    assert_answers_as_fitted(reopened(stack), stack, np.vstack([X, new]))


def test_a_tie_that_only_a_new_row_has_goes_to_the_earlier_training_row_in_a_file():
    X = np.array([[8.0], [2], [0], [21], [55], [144]])
    stack = stack_of(KNeighborsRegressor(1), X, X[:, 0])
    assert sl.transform(reopened(stack), [[1], [5]]).iloc[:, 0].tolist() == [2, 8]
    assert_answers_as_fitted(stack, stack, np.array([[1.0], [5]]))


def test_a_training_row_that_brute_force_misses_by_rounding_gets_the_estimators_answer():
    X = np.random.default_rng(0).normal(30, 1, size=(200, 20))
    stack = stack_of(KNeighborsRegressor(weights="distance"), X)
    assert_answers_as_fitted(stack, stack, X)
    # A file finds the distance 0, and so gives each training row exactly its own target.
    assert sl.transform(reopened(stack), X).iloc[:, 0].tolist() == stack.meta.y.tolist()


@pytest.mark.parametrize(
    "estimator", [SVR(gamma=1.0), SVR(), KNeighborsRegressor(), KNeighborsRegressor(weights="distance")]
)
def test_columns_far_from_zero_and_of_very_different_sizes_lose_no_digits(estimator):
    random = np.random.default_rng(0)
    X = random.normal([1.6e9, 0, 0], size=(700, 3))
    X[:, 1] += 1e6 * random.integers(5, size=700)
    stack = stack_of(estimator, X[:400])
    assert_answers_as_fitted(reopened(stack), stack, X)


@pytest.mark.parametrize(
    "estimator",
    [
        SVR(),
        SVR(kernel="poly"),
        KernelRidge(kernel="laplacian"),
        KNeighborsRegressor(),
        KNeighborsRegressor(metric="cosine", weights="distance"),
        KNeighborsRegressor(p=1),
    ],
)
def test_wide_sparse_training_rows_stay_sparse(estimator):
    random, (n_rows, width, each) = np.random.default_rng(0), (260, 20_000, 30)
    columns = (width * random.random(n_rows * each) ** 6).astype(np.int32)
    pointers = np.arange(n_rows + 1, dtype=np.int32) * each
    X = sparse.csr_matrix((random.random(n_rows * each), columns, pointers), shape=(n_rows, width))
    X.sum_duplicates()
    stack = stack_of(estimator, X[:200])
    sl.save(stack, file := io.BytesIO(), pickles=False, allow_training_rows=True)
    assert len(file.getvalue()) < 200 * width / 8
    for served in (stack, reopened(stack)):
        assert_answers_as_fitted(served, stack, X[200:])
        assert_answers_as_fitted(served, stack, X[200:201])


@pytest.mark.parametrize(
    ("estimator", "holds_rows"),
    [(SVR(), True), (KNeighborsRegressor(), True), (SVR(kernel="linear"), False), (KernelRidge(), False)],
)
def test_a_file_without_pickles_holds_training_rows_only_if_allowed(estimator, holds_rows):
    stack = stack_of(estimator, np.random.default_rng(0).normal(size=(40, 3)))
    if holds_rows:
        with pytest.raises(sl.InputError, match="allow_training_rows"):
            sl.save(stack, io.BytesIO(), pickles=False)
    else:
        sl.save(stack, io.BytesIO(), pickles=False)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (SVR(kernel=RBF()), "sklearn.SVR does not cover kernel=RBF"),
        (KernelRidge(kernel="chi2", gamma=1), "sklearn.KernelRidge does not cover kernel='chi2'"),
        (KNeighborsRegressor(metric="canberra"), "does not cover metric='canberra'"),
        (KNeighborsRegressor(weights=np.exp), "does not cover weights=exp"),
        (KNeighborsRegressor(metric_params={"w": np.ones(3)}), "does not cover metric_params"),
    ],
)
def test_unknown_options_are_declined(estimator, reason):
    stack = stack_of(estimator, np.random.default_rng(0).random((40, 3)))
    assert reason in sl.serving_summary(stack).loc["m", "reason"]


def test_box_cox_names_the_column_that_is_not_positive():
    X = np.random.default_rng(0).lognormal(size=(50, 3))
    model = make_pipeline(PowerTransformer("box-cox"), Ridge())
    testing.check_array_form(model, testing.Dataset(X[:40], X[:40, 0], X[40:], "regression"))
    with pytest.raises(sl.InputError, match="column .*1.* has zero or a negative number"):
        sl.predict(stack_of(model, X), [[1, 0, 1]])
