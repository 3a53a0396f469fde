"""Fitting the members on their folds, except those that an earlier stack can supply."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stacklite.adapters.walk import is_frozen
from stacklite.errors import listing, quote, warn
from stacklite.fitting.jobs import together
from stacklite.fitting.plans import plan_member
from stacklite.fitting.recipe import make_recipe
from stacklite.fitting.reuse import adopt, reusable, reuse_keys
from stacklite.fitting.scheduler import run_plan
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.artifact import Member
from stacklite.values.folds import Folds
from stacklite.values.specs import ModelSpec, Outside


def fit_members(
    models: Sequence[ModelSpec],
    data: TrainingSet,
    folds: Folds,
    seed: int,
    reuse: object,
    n_jobs: int | None,
    progress: bool,
) -> list[Member]:
    """Check every model, then run the fits of all of them as one list of jobs."""
    earlier = reusable(reuse)
    recipes = [make_recipe(model, data, seed, f"model {quote(model.name)}") for model in models]
    keys = reuse_keys(recipes, data, folds)
    new = [recipe for recipe, key in zip(recipes, keys) if key not in earlier]
    fitted = iter(run_plan(together(plan_member(recipe, data, folds) for recipe in new), n_jobs, progress))
    if not all(isinstance(recipe.estimator, Outside) or is_frozen(recipe.estimator) for recipe in recipes):
        _warn_of_rare_classes(data, folds)
    return [
        adopt(earlier[key], recipe, data, folds) if key in earlier else replace(next(fitted), key=key)
        for recipe, key in zip(recipes, keys)
    ]


def _warn_of_rare_classes(data: TrainingSet, folds: Folds) -> None:
    if data.target.classes is None or not (n_classes := data.target.n_classes):
        return
    lacking = np.any([np.bincount(data.y[train], minlength=n_classes) == 0 for train, _ in folds], axis=0)
    if lacking.any():
        text = "is missing from the training rows of some folds, whose models give it probability 0"
    elif (lacking := np.bincount(data.y) < len(folds)).any():
        text = f"has fewer rows than there are folds ({len(folds)})"
    else:
        return
    warn(f"class {listing(data.target.classes[lacking].tolist())} {text}")
