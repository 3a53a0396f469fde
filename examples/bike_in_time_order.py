"""Hourly rentals: every fold, and every cut for early stopping, trains on the past alone.

    python examples/bike_in_time_order.py path/to/bike-hour.csv

Data: Hadi Fanaee-T and Joao Gama (2013), UCI Bike Sharing.
"""

import sys

import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import stacklite as sl

X = (
    pd.read_csv(sys.argv[1])
    .sort_values("instant")
    .drop(columns=["instant", "dteday", "casual", "registered"])
)
y = X.pop("cnt")
past, future = slice(-2000), slice(-2000, None)

hours = make_column_transformer((OneHotEncoder(), ["hr"]), remainder="passthrough")
spec = sl.StackSpec(
    [
        sl.ModelSpec("linear", make_pipeline(hours, Ridge())),
        sl.ModelSpec("trees", LGBMRegressor(n_estimators=1000, early_stopping_rounds=20, verbose=-1)),
    ],
    cv=TimeSeriesSplit(5),
)
stack = sl.fit_stack(spec, X[past], y[past])  # warns that the earliest rows are never held out

print(f"{stack.folds}: {stack.folds.covered.sum()} rows train the meta model")
predicted = sl.transform(stack, X[future]).assign(stack=sl.predict(stack, X[future]))
errors = predicted.apply(lambda column: root_mean_squared_error(y[future], column))
print("RMSE on the last 2,000 hours", errors.round(1).to_string(), sep="\n")
