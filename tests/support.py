"""Small tables, quick models and spies for the core tests."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge

import stacklite as sl


def table(n_rows=120, n_classes=2, seed=0):
    """Four number columns and a y that follows them; `n_classes=0` is a regression."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(n_rows, 4)), columns=list("abcd"))
    signal = (2 * X["a"] - X["b"] + 0.3 * generator.normal(size=n_rows)).to_numpy()
    return X, signal if n_classes == 0 else signal.argsort().argsort() * n_classes // n_rows


def booster(task="classification", **options):
    kind = LGBMClassifier if task == "classification" else LGBMRegressor
    return kind(**{"n_estimators": 8, "min_child_samples": 5, "verbose": -1} | options)


def spec_of(*estimators, features=None, serve="refit", method="auto", **options):
    """Members "m0", "m1", ...; three folds, and a plain linear model on top unless another is given."""
    models = [sl.ModelSpec(f"m{n}", model, features, method, serve) for n, model in enumerate(estimators)]
    regression = any(isinstance(model, RegressorMixin | LGBMRegressor) for model in estimators)
    return sl.StackSpec(
        models, **{"meta": Ridge() if regression else LogisticRegression(), "cv": 3} | options
    )


def fit(X, y, *estimators, groups=None, sample_weight=None, **options):
    spec = spec_of(*estimators or [LogisticRegression()], **options)
    return sl.fit_stack(spec, X, y, groups=groups, sample_weight=sample_weight, n_jobs=1)


FITS = []


class Recorder(BaseEstimator):
    """Notes each fit in `FITS` and on itself."""

    def __init__(self, tag=None):
        self.tag = tag

    def fit(self, X, y, sample_weight=None, extra=None):
        self.X_, self.y_, self.sample_weight_, self.extra_ = X, y, sample_weight, extra
        FITS.append(self)
        return self


class RecordingClassifier(ClassifierMixin, Recorder):
    def fit(self, X, y, sample_weight=None, extra=None):
        self.classes_ = np.unique(y)
        return super().fit(X, y, sample_weight, extra)

    def predict_proba(self, X):
        return np.tile(np.bincount(self.y_) / len(self.y_), (X.shape[0], 1))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


class RecordingRegressor(RegressorMixin, Recorder):
    def predict(self, X):
        return np.full(X.shape[0], self.y_.mean())
