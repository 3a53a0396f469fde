"""Learners: each turns one model and all its folds into jobs, and the jobs' results into fits.

A learner sees all folds, so it can share work between them. It is chosen by exact type, so a subclass
takes the generic path. A learner that finds options it does not know hands over to that path itself.
"""

from collections.abc import Callable, Sequence

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_frozen, last_step, lineage
from stacklite.fitting.jobs import Plan
from stacklite.fitting.learners.early_stopping import learn_with_early_stopping
from stacklite.fitting.learners.generic import Fit, Part, learn_generic
from stacklite.fitting.learners.least_squares import learn_least_squares
from stacklite.fitting.learners.out_of_bag import learn_out_of_bag
from stacklite.fitting.learners.pretrained import learn_frozen, learn_outside
from stacklite.fitting.recipe import Recipe, arguments_of
from stacklite.fitting.training_set import TrainingSet


def learn(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """Train a model by the learner for its type, or for the type that ends its pipeline."""
    prefix, last = last_step(recipe.given)
    if is_frozen(recipe.given):
        return learn_frozen(recipe, data, parts)
    adapter, arguments = adapter_of(last), arguments_of(prefix, recipe.fit_params)
    if not adapter.runs_user_code(last) and adapter.stops_early(last, arguments):
        return learn_with_early_stopping(recipe, data, parts)
    return LEARNERS.get(lineage(last)[0], learn_generic)(recipe, data, parts)


LEARNERS: dict[str, Callable[[Recipe, TrainingSet, Sequence[Part]], Plan[list[Fit]]]] = {
    "stacklite.OutOfBag": learn_out_of_bag,
    "stacklite.Outside": learn_outside,
    "sklearn.LinearRegression": learn_least_squares,
    "sklearn.Ridge": learn_least_squares,
}
