"""Stacks as scikit-learn estimators. These only translate: the functions do all the stacking."""

from stacklite.estimators.drop_ins import StackingClassifier, StackingRegressor
from stacklite.estimators.importing import from_sklearn
from stacklite.estimators.wrapper import StackEstimator

__all__ = ["StackEstimator", "StackingClassifier", "StackingRegressor", "from_sklearn"]
