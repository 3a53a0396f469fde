"""Fit the stack that the other recipes use, and write it to diabetes.stack in the working folder."""

from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stacklite as sl

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "first", 2: "second"})  # the source does not say which is which

encoder = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["sex"]), remainder=StandardScaler()
)
spec = sl.StackSpec(
    [
        sl.ModelSpec("linear", make_pipeline(encoder, Ridge())),
        sl.ModelSpec("trees", LGBMRegressor(n_estimators=50, num_leaves=4, verbose=-1)),
    ]
)
stack = sl.fit_stack(spec, X[:240], y[:240])
sl.save(stack, "diabetes.stack", pickles=False, metadata={"version": "1", "predicts": "disease progression"})

# The stack never saw these patients.
X[240:].assign(progression=y).to_csv("patients.csv", index=False)
print(stack)
