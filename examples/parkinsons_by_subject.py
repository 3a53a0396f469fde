"""Many recordings per subject: without `groups`, the stack learns to trust the member that memorises people.

    python examples/parkinsons_by_subject.py path/to/parkinsons-updrs.csv

Data: Athanasios Tsanas and Max Little (2009), UCI Parkinsons Telemonitoring.
"""

import sys

import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl

X = pd.read_csv(sys.argv[1], sep="\t").drop(columns="motor_UPDRS")
y, subject = X.pop("total_UPDRS"), X.pop("subject#")

spec = sl.StackSpec(
    [
        sl.ModelSpec("linear", make_pipeline(StandardScaler(), Ridge(100.0))),
        sl.ModelSpec("trees", LGBMRegressor(n_estimators=50, verbose=-1)),
    ]
)

predicted = pd.DataFrame(0.0, X.index, ["without groups", "with groups"])
for known, new in GroupKFold(4).split(X, groups=subject):
    for title, groups in zip(predicted, [None, subject.iloc[known]]):
        stack = sl.fit_stack(spec, X.iloc[known], y.iloc[known], groups=groups)
        predicted.loc[new, title] = sl.predict(stack, X.iloc[new])

errors = predicted.apply(lambda column: root_mean_squared_error(y, column))
print("RMSE on new subjects", errors.round(2).to_string(), sep="\n")
