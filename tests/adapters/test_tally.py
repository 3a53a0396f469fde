"""The stacks that public scripts build answer as scikit-learn's do, also with numpy and pandas alone."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn import ensemble, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import stacklite as sl
from stacklite import estimators
from tests.support import booster, table

pytestmark = pytest.mark.filterwarnings("ignore")
XGB = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
CAT = {"iterations": 6, "depth": 3, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
FEW = {"n_estimators": 3, "random_state": 0}

READER = """
import pickle, sys
others = "sklearn scipy lightgbm xgboost catboost imblearn joblib threadpoolctl cloudpickle"
sys.modules.update(dict.fromkeys(others.split()))
import stacklite as sl
answers = []
for path, method, rows in pickle.load(sys.stdin.buffer):
    stack = sl.load(path)
    answers.append([getattr(sl, method)(stack, X) for X in (rows, rows[:1])])
pickle.dump(answers, sys.stdout.buffer)
"""


def scripts(library):
    """Each script's model, its number of classes, the method that it serves, and whether it reads text."""

    def stack(*members, meta, **options):
        kind = (
            library.StackingRegressor
            if isinstance(meta, Ridge | XGBRegressor)
            else library.StackingClassifier
        )
        return kind([(f"m{n}", member) for n, member in enumerate(members)], meta, cv=2, **options)

    def encoded(*steps):
        encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
        return make_pipeline(encoder, *steps)

    forest, logistic = ensemble.RandomForestClassifier(**FEW), LogisticRegression()
    calibrated = CalibratedClassifierCV(svm.SVC(), cv=2)
    balanced, boosted = BalancedRandomForestClassifier(**FEW), ensemble.AdaBoostClassifier(**FEW)
    xgb, cat = XGBClassifier(use_label_encoder=False, **XGB), CatBoostClassifier(**CAT)
    regressors = svm.SVR(), KNeighborsRegressor(), XGBRegressor(**XGB), ensemble.AdaBoostRegressor(**FEW)
    logarithm = TransformedTargetRegressor(stack(*regressors, meta=Ridge()), func=np.log, inverse_func=np.exp)
    resampled = encoded(SMOTE(random_state=0), stack(balanced, boosted, meta=svm.SVC(), passthrough=True))
    on_text = (
        CatBoostRegressor(cat_features=("town",), **CAT),
        encoded(ensemble.GradientBoostingRegressor(**FEW)),
    )
    threshold = FixedThresholdClassifier(stack(forest, logistic, meta=xgb), threshold=0.7)
    return [
        (stack(xgb, cat, booster(), meta=logistic), 3, "predict_proba", False),
        (stack(calibrated, KNeighborsClassifier(), svm.SVC(), meta=cat), 2, "predict_proba", False),
        (threshold, 2, "predict", False),
        (resampled, 3, "decision_function", True),
        (encoded(logarithm), 0, "predict", True),
        (stack(*on_text, meta=XGBRegressor(**XGB)), 0, "predict", True),
    ]


def rows_for(n_classes, with_text, seed):
    X, y = table(150, n_classes, seed)
    if with_text:
        X["town"] = np.array(["Oslo", "Lima", "Pune", "Bonn"])[(2 * X["a"].abs()).astype(int) % 4]
    return X, np.array(["no", "yes", "maybe"])[y] if n_classes else np.exp(y / 4)


def test_each_kind_of_stack_opens_with_numpy_and_pandas_alone(tmp_path):
    asked, expected = [], []
    for (theirs, n_classes, method, with_text), (ours, *_) in zip(scripts(ensemble), scripts(estimators)):
        (X, y), (rows, _) = (rows_for(n_classes, with_text, seed) for seed in (0, 1))
        for model in (theirs.fit(X, y), ours.fit(X, y)):
            path, stack = tmp_path / f"{len(asked)}.stack", sl.from_sklearn(model, X if with_text else None)
            sl.save(stack, path, pickles=False, allow_training_rows=True)
            asked.append((path, method, rows))
            expected.append(getattr(theirs, method)(rows))
    done = subprocess.run(
        [sys.executable, "-c", READER],
        input=pickle.dumps(asked),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(Path(sl.__file__).parents[1])},
    )
    assert done.returncode == 0, done.stderr.decode()
    for (path, *_), answers, own in zip(asked, pickle.loads(done.stdout), expected, strict=True):
        for found in answers:
            if own.dtype.kind == "f":  # XGBoost computes in float32
                np.testing.assert_allclose(found, own[: len(found)], rtol=1e-6, atol=1e-6, err_msg=path.name)
            else:
                np.testing.assert_array_equal(found, own[: len(found)], err_msg=path.name)
