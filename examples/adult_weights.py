"""A raw table: text categories, missing values, sample weights and early stopping.

    python examples/adult_weights.py path/to/adult.csv

Data: Ronny Kohavi and Barry Becker, UCI Adult.
"""

import sys

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stacklite as sl

X = pd.read_csv(sys.argv[1], skipinitialspace=True, na_values="?")
y, weight = X.pop("income"), X.pop("fnlwgt")  # how many people the row stands for
X, X_test, y, y_test, weight, weight_test = train_test_split(X, y, weight / weight.mean(), random_state=0)

encode = make_column_transformer(
    (StandardScaler(), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
spec = sl.StackSpec(
    [
        sl.ModelSpec("linear", make_pipeline(encode, LogisticRegression(max_iter=300))),
        sl.ModelSpec("trees", LGBMClassifier(n_estimators=2000, early_stopping_rounds=20, verbose=-1)),
    ]
)
stack = sl.fit_stack(spec, X, y, sample_weight=weight)

print("rounds of the refit:", stack.members["trees"].estimators[0].n_estimators)
predicted = sl.transform(stack, X_test).assign(stack=sl.predict_proba(stack, X_test)[:, 1])
losses = predicted.apply(lambda column: log_loss(y_test, column, sample_weight=weight_test))
print("weighted log loss", losses.round(4).to_string(), sep="\n")
