"""Learners: each turns one model and all its folds into jobs, and the jobs' results into fits.

A learner sees all folds, so it can share work between them. It is chosen by exact type, so a subclass
takes the generic path; and one that finds options it does not know hands over to that path itself.
"""

from collections.abc import Callable, Sequence

from stacklite.adapters.walk import last_step
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.early_stopping import learn_with_early_stopping
from stacklite.fitting.learners.generic import Fit, Part, learn_generic
from stacklite.fitting.learners.given import learn_frozen, learn_outside
from stacklite.fitting.learners.least_squares import learn_least_squares
from stacklite.fitting.learners.out_of_bag import learn_out_of_bag
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet

Learner = Callable[[Recipe, TrainingSet, Sequence[Part]], Plan[list[Fit]]]


# By name, so that no optional library is imported for the sake of the table.
LEARNERS: dict[str, Learner] = {
    "stacklite.OutOfBag": learn_out_of_bag,
    "stacklite.Outside": learn_outside,
    "sklearn.FrozenEstimator": learn_frozen,
    "sklearn.LinearRegression": learn_least_squares,
    "sklearn.Ridge": learn_least_squares,
    "lightgbm.LGBMClassifier": learn_with_early_stopping,
    "lightgbm.LGBMRegressor": learn_with_early_stopping,
    "xgboost.XGBClassifier": learn_with_early_stopping,
    "xgboost.XGBRegressor": learn_with_early_stopping,
}


def learn(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Train a model by the learner for its type, or for the type that ends its pipeline."""
    kind = type(last_step(recipe.given)[1])
    learner = LEARNERS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}", learn_generic)
    return learner(recipe, data, parts)
