"""Estimators that supply their own array form."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from stacklite import forms, testing

_random = np.random.default_rng(0)
NUMBERS = pd.DataFrame(_random.normal(size=(70, 2)), columns=["a", "b"])
TOWNS = pd.DataFrame({"town": _random.choice(["Oslo", "Rome", "Bern"], 70, p=[0.6, 0.3, 0.1])})
TOWNS.loc[68:, "town"] = ["Lima", None]
Y = NUMBERS["a"].to_numpy()[:60] + _random.normal(size=60)


def dataset(X):
    return testing.Dataset(X[:60], Y, X[60:], "regression")


class Slopes(RegressorMixin, BaseEstimator):
    def __init__(self, spoil=None):
        self.spoil = spoil

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return np.asarray(X) @ self.slopes_

    def __stacklite_form__(self, method, inputs):
        form = forms.affine(self.slopes_[:, None])
        return self.spoil(form) if self.spoil else form


class Shares(TransformerMixin, BaseEstimator):
    """Replaces a word by its share of the training rows."""

    def fit(self, X, y=None):
        self.shares_ = X.iloc[:, 0].value_counts(normalize=True).to_dict()
        return self

    def transform(self, X):
        return np.array([[self.shares_.get(word, 0.0)] for word in X.iloc[:, 0]])

    def __stacklite_form__(self, method, inputs):
        return forms.lookup([(inputs.codes(0, self.shares_), self.shares_.values(), 0, 0)])


class Doubling(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.scaler_ = StandardScaler().fit(X)
        self.model_ = KNeighborsRegressor().fit(self.scaler_.transform(X), y / 2)
        return self

    def predict(self, X):
        return 2 * self.model_.predict(self.scaler_.transform(X))

    def __stacklite_form__(self, method, inputs):
        scaling = inputs.form_of(self.scaler_, "transform")
        model = inputs.form_of(self.model_, method, inputs.width)
        return forms.chain(scaling, model, forms.columnwise("multiply", 2))


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (Slopes(), NUMBERS),
        (VotingRegressor([("own", make_pipeline(StandardScaler(), Slopes())), ("ridge", Ridge())]), NUMBERS),
        (make_pipeline(Shares(), Ridge()), TOWNS),
        (make_pipeline(Shares(), Ridge()), TOWNS.astype("category")),
        (Doubling(), NUMBERS),
        (sl.StackSpec([sl.ModelSpec("ridge", Ridge())], Slopes(), passthrough=True), NUMBERS),
    ],
)
def test_a_supplied_form_serves_without_pickles(estimator, X):
    testing.check_array_form(estimator, dataset(X))


class Homemade(forms.Link):
    pass


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda form: None, "tests.Slopes.__stacklite_form__ gives no form of predict"),
        (lambda form: form.weights, "ndarray is not a form"),
        (lambda form: forms.chain(form, form), "malformed Affine form: weights has shape"),
        (lambda form: forms.concat(form, form), "gives 2 columns, not 1"),
        (lambda form: forms.chain(form, Homemade("float32")), "Homemade, which is not one of stacklite's"),
        (lambda form: forms.chain(form, forms.columnwise("add", 1e-3)), "off by 0.001"),
        (lambda form: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_form_is_never_used_and_fails_the_check(spoil, reason):
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("own", Slopes(spoil))], cv=2), NUMBERS[:60], Y)
    expected = Slopes().fit(NUMBERS[:60], Y).predict(NUMBERS)
    np.testing.assert_allclose(sl.transform(stack, NUMBERS).iloc[:, 0], expected)
    with pytest.raises(AssertionError, match=reason):
        testing.check_array_form(Slopes(spoil), dataset(NUMBERS))


def test_the_check_finds_a_fault_that_only_real_rows_show():
    def wrong_for_one_row(form):
        blanked = forms.chain(forms.select([0]), forms.columnwise("mask", NUMBERS.iloc[65, 0]))
        return forms.combined("add", form, forms.chain(blanked, forms.Link("isnan"), forms.affine([[1]])))

    guarded = Slopes(lambda form: forms.chain(forms.Finite(False), wrong_for_one_row(form)))
    with pytest.raises(AssertionError, match="first at row 5"):
        testing.check_array_form(guarded, dataset(NUMBERS))


def test_text_is_never_read_as_numbers():
    class Careless(Shares):
        def __stacklite_form__(self, method, inputs):
            return forms.chain()

    with pytest.raises(AssertionError, match="does not hold numbers"):
        testing.check_array_form(make_pipeline(Careless(), Ridge()), dataset(TOWNS))
