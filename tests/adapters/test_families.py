"""Each model family, saved here and opened with numpy and pandas alone, answers as its estimator does."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import ensemble, neighbors, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from stacklite import testing
from tests.adapters.cases import ABSENT, CLASSES, PROBABILITY
from tests.support import table

pytestmark = pytest.mark.filterwarnings("ignore")
WITH_PROBABILITY = dict.fromkeys(PROBABILITY[-1], True)
NORMAL = preprocessing.QuantileTransformer(n_quantiles=40, output_distribution="normal")
VOTERS = [
    ("linear", LogisticRegression()),
    ("tree", DecisionTreeClassifier()),
    ("near", neighbors.KNeighborsClassifier()),
]
# Each family's estimator, and its number of classes, which is 0 for a regression.
FAMILIES = {
    "svc": (svm.SVC(), 2),
    "svc_probabilities": (svm.SVC(kernel="poly", **WITH_PROBABILITY), 4),
    "svc_many_classes": (svm.NuSVC(nu=0.2, **WITH_PROBABILITY), 14),
    "svc_calibrated": (CalibratedClassifierCV(svm.SVC(), cv=2), 3),
    "svc_isotonic": (CalibratedClassifierCV(svm.SVC(), method="isotonic", cv=2, ensemble=False), 2),
    "svr": (svm.SVR(kernel="sigmoid"), 0),
    "kernel_ridge": (KernelRidge(kernel="rbf"), 0),
    "neighbors": (neighbors.KNeighborsClassifier(), 3),
    "neighbors_by_distance": (neighbors.KNeighborsRegressor(weights="distance", p=1), 0),
    "ada_boost": (ensemble.AdaBoostClassifier(n_estimators=5), 3),
    "ada_boost_regression": (ensemble.AdaBoostRegressor(n_estimators=5), 0),
    "bagging": (ensemble.BaggingClassifier(n_estimators=3, max_features=2), 3),
    "soft_voting": (ensemble.VotingClassifier(VOTERS, voting="soft", weights=[1, 2, 3]), 3),
    "hard_voting": (ensemble.VotingClassifier(VOTERS), 3),
    "one_vs_rest": (OneVsRestClassifier(svm.SVC()), 3),
    "fixed_threshold": (FixedThresholdClassifier(LogisticRegression(), threshold=0.8, pos_label="c00"), 2),
    "tuned_threshold": (TunedThresholdClassifierCV(LogisticRegression(), thresholds=5, cv=2), 2),
    "products": (make_pipeline(preprocessing.PolynomialFeatures(3), Ridge()), 0),
    "powers": (make_pipeline(preprocessing.PowerTransformer(), Ridge()), 0),
    "quantiles": (make_pipeline(NORMAL, Ridge()), 0),
    "quantiles_of_the_target": (TransformedTargetRegressor(Ridge(), transformer=NORMAL), 0),
    "unit_rows": (make_pipeline(preprocessing.Normalizer(), Ridge()), 0),
}
if "BalancedRandomForestClassifier" not in ABSENT:
    from imblearn import over_sampling, pipeline

    steps = preprocessing.StandardScaler(), over_sampling.SMOTE(k_neighbors=2), svm.SVC()
    FAMILIES["resampling"] = pipeline.make_pipeline(*steps), 2
    FAMILIES["balanced_forest"] = CLASSES["BalancedRandomForestClassifier"](3), 3

READER = """
import pickle, sys
sys.modules.update(dict.fromkeys(["sklearn", "scipy", "lightgbm", "imblearn", "joblib", "threadpoolctl"]))
import stacklite as sl
rows, paths = pickle.load(sys.stdin.buffer)
stacks = {name: sl.load(path) for name, path in paths.items()}
answers = {name: [sl.transform(own, X).values for X in (rows, rows[:1])] for name, own in stacks.items()}
pickle.dump(answers, sys.stdout.buffer)
"""


def own_columns(member, labels, rows):
    """The estimator's own answer, in the layout of the member's columns."""
    estimator = member.estimators[0]
    answer = getattr(estimator, member.method)(rows)
    if member.method == "predict" and len(labels):
        answer = np.searchsorted(estimator.classes_, answer)
    answer = answer.reshape(len(rows), -1)
    return answer[:, 1:] if member.method == "predict_proba" and len(labels) == 2 else answer


def test_every_family_opens_with_numpy_and_pandas_alone(tmp_path):
    rows, paths, expected = table(200, seed=1)[0], {}, {}
    for name, (estimator, n_classes) in FAMILIES.items():
        X, y = table(140, n_classes)
        y = np.char.mod("c%02d", y) if n_classes else y
        model = sl.ModelSpec(name, estimator, method="predict" if "threshold" in name else "auto")
        spec = sl.StackSpec([model], LogisticRegression() if n_classes else Ridge(), cv=2)
        stack, paths[name] = sl.fit_stack(spec, X, y, n_jobs=1), tmp_path / f"{name}.stack"
        sl.save(stack, paths[name], pickles=False, allow_training_rows=True)
        expected[name] = own_columns(stack.members[name], np.unique(y) if n_classes else (), rows)
    done = subprocess.run(
        [sys.executable, "-c", READER],
        input=pickle.dumps((rows, paths)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(Path(sl.__file__).parents[1])},
    )
    assert done.returncode == 0, done.stderr.decode()
    answers = pickle.loads(done.stdout)
    for name in FAMILIES:
        for found in answers[name]:
            np.testing.assert_allclose(found, expected[name][: len(found)], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "step", [NORMAL, preprocessing.PowerTransformer("box-cox"), preprocessing.Normalizer(), PCA()], ids=repr
)
def test_training_values_keep_their_side_of_a_histogram_threshold_behind_a_transformer(step):
    X, y = table(400, 0)
    X = np.exp(X)
    model = make_pipeline(step, ensemble.HistGradientBoostingRegressor(max_iter=5, max_bins=40))
    testing.check_array_form(model, testing.Dataset(X, y, X[:1], "regression"))
