"""Other people's tools take the drop-ins and a loaded stack. `.ci/recipes` installs those tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from stacklite import estimators

pytestmark = pytest.mark.filterwarnings("ignore")

TABLE, CODES = load_wine(return_X_y=True, as_frame=True)
X, y = TABLE.iloc[:, :4], np.array(["red", "white", "rosé"])[CODES]
MEMBERS = [("bayes", GaussianNB()), ("tree", DecisionTreeClassifier(max_depth=2, random_state=0))]


@pytest.fixture(params=["drop-in", "loaded"])
def models(request, tmp_path):
    """One of ours, and scikit-learn's stack with the same numbers."""
    final = LogisticRegression(tol=1e-10)
    ours, theirs = (own.StackingClassifier(MEMBERS, final, cv=2).fit(X, y) for own in (estimators, ensemble))
    if request.param == "loaded":
        sl.save(ours.stack_, tmp_path / "wine.stack")
        ours = estimators.as_estimator(sl.load(tmp_path / "wine.stack"))
    return ours, theirs


def test_shaps_kernel_explainer(models):
    shap = pytest.importorskip("shap")
    values = [shap.KernelExplainer(m.predict_proba, X[::20]).shap_values(X[:2], silent=True) for m in models]
    assert_allclose(*values, atol=1e-6)
    assert list(models[0].feature_names_in_) == list(X)


@pytest.mark.parametrize("prefit", [True, False])
def test_mapies_prediction_sets(models, prefit):
    mapie = pytest.importorskip("mapie.classification")
    ours, theirs = models
    if not prefit and ours.stack_.spec is None:
        pytest.skip("a stack that was loaded without pickles cannot be fitted again")

    def sets(model):
        conformal = mapie.SplitConformalClassifier(model, prefit=prefit)
        conformal = conformal if prefit else conformal.fit(X[::2], y[::2])
        return conformal.conformalize(X[1::2], y[1::2]).predict_set(X + 0.01)[1]

    assert_array_equal(sets(ours), sets(theirs))


def test_mlflows_scikit_learn_flavour(models, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    ours, theirs = models
    options = {"serialization_format": "cloudpickle", "pip_requirements": [], "input_example": X[:2]}
    mlflow.sklearn.save_model(ours, tmp_path / "model", **options)
    assert_array_equal(mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(X), theirs.predict(X))
