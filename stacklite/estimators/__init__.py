"""Stacks as scikit-learn estimators. These only translate: the functions do all the stacking."""

from stacklite.estimators.drop_ins import StackingClassifier, StackingRegressor
from stacklite.estimators.importing import from_sklearn
from stacklite.estimators.wrapper import StackEstimator, as_estimator

__all__ = ["StackEstimator", "StackingClassifier", "StackingRegressor", "as_estimator", "from_sklearn"]
