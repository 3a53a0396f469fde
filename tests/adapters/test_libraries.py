"""The table of adapters."""

import subprocess
import sys

import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from stacklite.adapters.sklearn.adapter import draws_from_svm_generator


def test_a_fit_imports_only_the_libraries_of_its_members():
    program = """
import sys, numpy, stacklite as sl
from sklearn.ensemble import RandomForestClassifier
X = numpy.random.default_rng(0).normal(size=(60, 2))
sl.predict(sl.fit_stack(sl.StackSpec([sl.ModelSpec("m", RandomForestClassifier(3))]), X, X[:, 0] > 0), X)
print(sorted({"lightgbm", "xgboost", "catboost", "imblearn"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("model", "draws"),
    [
        (GridSearchCV(LogisticRegression(), {"solver": ["lbfgs", "liblinear"]}), True),
        (RandomizedSearchCV(make_pipeline(SVC()), [{"svc__probability": (True,)}]), True),
        (CalibratedClassifierCV(), True),
        (GridSearchCV(SVC(), {"C": [1]}), False),
        (GridSearchCV(LogisticRegression(), {"solver": ["lbfgs"]}), None),
    ],
)
def test_fits_take_turns_at_the_one_generator_also_if_only_a_grid_names_its_solver(model, draws):
    assert draws_from_svm_generator(model) is draws
