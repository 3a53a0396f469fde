"""The four stacks on which fitting is measured, each written once for every library."""

from dataclasses import dataclass, field

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from benchmarks.tables import read


class RawColumns(ClassifierMixin, BaseEstimator):
    """How the peers pass only some columns through: a member whose probabilities are its input."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    predict = predict_proba


@dataclass
class Workload:
    """`members` maps each name to an estimator and its columns (None for all)."""

    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray
    members: dict
    meta: object
    raw: list = field(default_factory=list)

    @property
    def classifies(self):
        return is_classifier(self.meta)

    @property
    def cv(self):
        return (StratifiedKFold if self.classifies else KFold)(5, shuffle=True, random_state=0)

    def spec(self, out_of_bag=()):
        models = [
            sl.ModelSpec(name, sl.OutOfBag(model) if name in out_of_bag else model, columns)
            for name, (model, columns) in self.members.items()
        ]
        return sl.StackSpec(models, self.meta, self.raw, self.cv)

    def sklearn(self, n_jobs=None):
        """With `n_jobs` it is tuned: that many worker processes, and LightGBM at one thread in each."""
        kind = StackingClassifier if self.classifies else StackingRegressor
        members = self._peer_members(one_thread=n_jobs is not None)
        if self.raw:
            members.append(("raw", _on_columns(RawColumns(), self.raw)))
        return kind(members, _one_thread(self.meta) if n_jobs else self.meta, cv=self.cv, n_jobs=n_jobs)

    def mlxtend(self):
        from mlxtend.classifier import StackingCVClassifier
        from mlxtend.regressor import StackingCVRegressor

        members = [model for _, model in self._peer_members(one_thread=False)]
        if not self.classifies:
            return StackingCVRegressor(members, self.meta, cv=self.cv)
        members += [_on_columns(RawColumns(), self.raw)] * bool(self.raw)
        drop = "first" if len(np.unique(self.y)) == 2 else None
        return StackingCVClassifier(members, self.meta, use_probas=True, drop_proba_col=drop, cv=self.cv)

    def _peer_members(self, one_thread):
        return [
            (name, _on_columns(_one_thread(model) if one_thread else model, columns))
            for name, (model, columns) in self.members.items()
        ]


def _on_columns(model, columns):
    return make_pipeline(make_column_transformer(("passthrough", columns)), model) if columns else model


def _one_thread(model):
    return clone(model).set_params(n_jobs=1) if isinstance(model, LGBMClassifier | LGBMRegressor) else model


def _split(X, y, **sizes):
    X, X_test, y, y_test = train_test_split(X, y, random_state=42, **sizes)
    return X, y, X_test, y_test


def wine():
    _, X, quality = read("winequality-red")
    members = {
        "linear": (LogisticRegression(), ["fixed acidity", "volatile acidity"]),
        "trees": (
            LGBMClassifier(n_estimators=200, learning_rate=0.05, verbose=-1),
            ["citric acid", "residual sugar"],
        ),
    }
    meta, raw = LGBMClassifier(n_estimators=50, verbose=-1), ["chlorides", "free sulfur dioxide"]
    return Workload(*_split(X, np.digitize(quality, [6, 7]), test_size=0.3), members, meta, raw)


def mixed():
    _, X, y = read("magic")
    members = {
        "logistic": (make_pipeline(StandardScaler(), LogisticRegression()), None),
        "boosted": (LGBMClassifier(n_estimators=150, verbose=-1), None),
        "forest": (RandomForestClassifier(100, random_state=0), None),
        "neighbours": (make_pipeline(StandardScaler(), KNeighborsClassifier(15)), None),
    }
    return Workload(*_split(X, (y == "h").astype(int), train_size=8000), members, LogisticRegression())


def boosted():
    _, X, y = read("diamonds")
    X = X.astype(dict.fromkeys(["cut", "color", "clarity"], "category"))
    members = {
        f"leaves{n}": (LGBMRegressor(n_estimators=150, num_leaves=n, verbose=-1), None) for n in (15, 31, 63)
    }
    return Workload(*_split(X, y.astype(float), test_size=1000), members, RidgeCV())


def linear(n_rows=100_000, n_columns=100):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows + 1000, n_columns))
    y = X @ generator.normal(size=n_columns) + 3 * generator.normal(size=len(X))
    members = {f"ridge{n}": (make_pipeline(StandardScaler(), Ridge(10.0**n)), None) for n in (0, 3, 5)}
    return Workload(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], members, RidgeCV())


WORKLOADS = {workload.__name__: workload for workload in (wine, mixed, boosted, linear)}
