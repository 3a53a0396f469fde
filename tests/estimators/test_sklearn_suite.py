"""The stacking tests that ship inside the installed scikit-learn, run against the drop-ins.

Their modules are loaded afresh while `sklearn.ensemble` holds our classes. Nothing of them is copied.
Those that are expected to fail are listed, with reasons, in conftest.py.
"""

import importlib.util
from unittest import mock

import pytest
from sklearn import ensemble

from stacklite import estimators

pytestmark = pytest.mark.filterwarnings("ignore")


def load(name):
    spec = importlib.util.find_spec(f"sklearn.ensemble.tests.{name}")
    module = importlib.util.module_from_spec(spec)
    ours = {kind: getattr(estimators, kind) for kind in ("StackingClassifier", "StackingRegressor")}
    with mock.patch.multiple(ensemble, **ours):
        spec.loader.exec_module(module)
    assert module.StackingClassifier is estimators.StackingClassifier
    return {name: test for name, test in vars(module).items() if name.startswith("test_")}


globals().update(load("test_stacking"), **load("test_common"))
