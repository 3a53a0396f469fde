"""Two models on their own columns and two raw columns, with the same numbers as scikit-learn.

    python examples/wine.py path/to/winequality-red.csv

Data: P. Cortez, A. Cerdeira, F. Almeida, T. Matos and J. Reis (2009), UCI Wine Quality.
"""

import sys

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import stacklite as sl

wine = pd.read_csv(sys.argv[1], sep=";")
quality = pd.cut(wine.pop("quality"), [0, 5, 6, 10], labels=["low", "medium", "high"])
X, X_test, y, y_test = train_test_split(wine, quality, test_size=0.3, random_state=42)

spec = sl.StackSpec(
    models=[
        sl.ModelSpec("linear", LogisticRegression(), features=["fixed acidity", "volatile acidity"]),
        sl.ModelSpec(
            "trees",
            LGBMClassifier(n_estimators=200, learning_rate=0.05, verbose=-1),
            features=["citric acid", "residual sugar"],
        ),
    ],
    passthrough=["chlorides", "free sulfur dioxide"],
    meta=LGBMClassifier(n_estimators=50, verbose=-1),
    shuffle=False,
)
stack = sl.fit_stack(spec, X, y)
print(sl.transform(stack, X_test).iloc[0], end="\n\n")


class RawColumns(ClassifierMixin, BaseEstimator):
    """scikit-learn passes all columns through or none, so there the two raw ones pose as a member."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return X

    predict = predict_proba


def on_columns(model, columns):
    return make_pipeline(make_column_transformer(("passthrough", list(columns))), model)


members = [(model.name, on_columns(model.estimator, model.features)) for model in spec.models]
theirs = StackingClassifier([*members, ("raw", on_columns(RawColumns(), spec.passthrough))], spec.meta).fit(
    X, y
)

print(f"accuracy, stacklite:    {np.mean(sl.predict(stack, X_test) == y_test):.4f}")
print(f"accuracy, scikit-learn: {theirs.score(X_test, y_test):.4f}")
gap = np.abs(sl.predict_proba(stack, X_test) - theirs.predict_proba(X_test)).max()
print(f"largest gap in probability: {gap:.1e}")
