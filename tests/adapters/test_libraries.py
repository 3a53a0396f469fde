"""The table of adapters."""

import subprocess
import sys


def test_a_fit_imports_only_the_libraries_of_its_members():
    program = """
import sys, numpy, stacklite as sl
from sklearn.ensemble import RandomForestClassifier
X = numpy.random.default_rng(0).normal(size=(60, 2))
sl.predict(sl.fit_stack(sl.StackSpec([sl.ModelSpec("m", RandomForestClassifier(3))]), X, X[:, 0] > 0), X)
print(sorted({"lightgbm", "xgboost", "catboost", "imblearn"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
