"""Explain one prediction of the whole stack with SHAP."""

import numpy as np
import pandas as pd
import shap

import stacklite as sl
from stacklite.estimators import as_estimator

model = as_estimator(sl.load("diabetes.stack"))
X = pd.read_csv("patients.csv").drop(columns="progression")

# SHAP mixes rows as numbers, so text travels through it as codes.
codes, levels = pd.factorize(X["sex"])
numbers = X.assign(sex=codes)


def predict(rows):
    return model.predict(rows.assign(sex=levels[rows["sex"].astype(int)]))


explanation = shap.PermutationExplainer(predict, numbers[100:200], seed=0)(numbers[:1], silent=True)[0]
shares = pd.Series(explanation.values, X.columns).sort_values(key=abs, ascending=False)
print(f"the average prediction is {explanation.base_values:.1f}, and this patient's columns add:")
print(shares.round(1).to_string())
assert np.isclose(explanation.base_values + shares.sum(), model.predict(X[:1])[0])
