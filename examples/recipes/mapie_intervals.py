"""Give each prediction an interval that holds the truth nine times in ten, with MAPIE."""

import pandas as pd
from mapie.regression import SplitConformalRegressor

import stacklite as sl
from stacklite.estimators import as_estimator

X = pd.read_csv("patients.csv")
y = X.pop("progression")

model = as_estimator(sl.load("diabetes.stack"))
del model.n_features_in_  # or MAPIE would try a row of zeros, which a column of text refuses

# The intervals are only valid if the stack was not trained on the rows that set their width.
conformal = SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
conformal.conformalize(X[:100], y[:100])

predictions, intervals = conformal.predict_interval(X[100:])
low, high = intervals[:, :, 0].T
coverage = y[100:].between(low, high).mean()
print(f"first patient: {predictions[0]:.0f}, between {low[0]:.0f} and {high[0]:.0f}; coverage {coverage:.0%}")
assert 0.8 < coverage < 0.99
