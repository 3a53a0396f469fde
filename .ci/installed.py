"""What must work in a fresh environment that has stacklite and none of its extras. Run by .ci/package."""

import importlib
import pkgutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import stacklite as sl
from stacklite.estimators import StackingClassifier

package = Path(sl.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert version("stacklite") == sl.__version__
# These need an extra, or the library that they adapt.
OPTIONAL = (
    "stacklite.testing",
    *(f"stacklite.adapters.{name}" for name in ("catboost", "imblearn", "xgboost")),
)
for module in pkgutil.walk_packages([str(package)], "stacklite."):
    if not module.name.startswith(OPTIONAL):
        importlib.import_module(module.name)

X, y = load_iris(return_X_y=True)
linear = LogisticRegression(max_iter=500)
trees = LGBMClassifier(n_estimators=10, verbose=-1)
spec = sl.StackSpec([sl.ModelSpec("linear", linear), sl.ModelSpec("trees", trees)])
stack = sl.fit_stack(spec, X, y)
assert (sl.predict(stack, X) == y).mean() > 0.9
assert StackingClassifier([("linear", linear)], verbose=1).fit(X, y).score(X, y) > 0.9

sl.save(stack, "iris.stack")
np.save("rows.npy", X)
SERVE = """
import sys, numpy as np, stacklite as sl
np.save("served.npy", sl.predict_proba(sl.load("iris.stack"), np.load("rows.npy")))
assert not {"sklearn", "lightgbm"} & set(sys.modules)
"""
subprocess.run([sys.executable, "-I", "-c", SERVE], check=True)
subprocess.run([sys.executable, "-I", "-m", "stacklite", "iris.stack"], check=True, capture_output=True)
np.testing.assert_allclose(np.load("served.npy"), sl.predict_proba(stack, X), atol=1e-12)

for extra, use in {
    "testing": lambda: importlib.import_module("stacklite.testing"),
    "progress": lambda: sl.fit_stack(spec, X, y, progress=True),
    "onnx": lambda: sl.to_onnx(stack),
    "plot": lambda: sl.plot_weights(stack),
}.items():
    try:
        use()
    except ImportError as error:
        message = str(error)
    else:
        message = "no error"
    assert f'pip install ".[{extra}]"' in message, f"without the {extra} extra: {message}"
