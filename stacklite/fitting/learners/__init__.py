"""Learners: each turns one model and all its folds into jobs, and the jobs' results into fits.

A learner sees all folds, so it can share work between them. It is chosen by exact type, so a subclass
takes the generic path. A learner that finds options it does not know hands over to that path itself.
"""

from collections.abc import Callable, Sequence

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import last_step, lineage
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.early_stopping import arguments_of, learn_with_early_stopping
from stacklite.fitting.learners.generic import Fit, Part, learn_generic
from stacklite.fitting.learners.given import learn_frozen, learn_outside
from stacklite.fitting.learners.least_squares import learn_least_squares
from stacklite.fitting.learners.out_of_bag import learn_out_of_bag
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet

Learner = Callable[[Recipe, TrainingSet, Sequence[Part]], Plan[list[Fit]]]


LEARNERS: dict[str, Learner] = {
    "stacklite.OutOfBag": learn_out_of_bag,
    "stacklite.Outside": learn_outside,
    "sklearn.FrozenEstimator": learn_frozen,
    "sklearn.LinearRegression": learn_least_squares,
    "sklearn.Ridge": learn_least_squares,
}


def learn(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Train a model by the learner for its type, or for the type that ends its pipeline."""
    prefix, last = last_step(recipe.given)
    if adapter_of(last).stops_early(last, arguments_of(prefix, recipe.fit_params)):
        return learn_with_early_stopping(recipe, data, parts)
    return LEARNERS.get(lineage(last)[0], learn_generic)(recipe, data, parts)
