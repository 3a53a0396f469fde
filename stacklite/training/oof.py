"""Step three: out-of-fold predictions, and the models that serve."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.artifact import Member
from stacklite.data.tables import training_table
from stacklite.errors import listing, quote, warn
from stacklite.folds import Folds
from stacklite.frozen import FrozenMap
from stacklite.spec import ModelSpec, Outside, checked_models, checked_seed
from stacklite.training.jobs import together
from stacklite.training.members import plan_member
from stacklite.training.recipe import make_recipe
from stacklite.training.reuse import adopt, reusable, reuse_keys
from stacklite.training.scheduler import run_plan
from stacklite.training.splits import make_folds
from stacklite.training.training_set import TrainingSet, read_training_set
from stacklite.training.traits import decide_task, is_frozen


def oof_predict(
    models: Iterable[ModelSpec] | ModelSpec,
    X: Any,
    y: Any,
    folds: Any,
    *,
    task: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    reuse: Any = (),
    n_jobs: int | None = None,
    progress: bool = False,
) -> Mapping[str, Member]:
    """Fit each model on each fold and predict the rows that the fold holds out.

    Parameters
    ----------
    models : sequence of ModelSpec
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    folds : Folds
        Or anything else that `make_folds` takes.
    task : {"classification", "regression"}, optional
        By default classification if a model is a classifier or y is not numeric.
    groups : array-like of shape (n_rows,), optional
        Not needed if the folds were made with them.
    sample_weight, seed, reuse, n_jobs, progress
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    mapping of name to Member
        Each has its out-of-fold predictions in `oof`, and the fitted `estimators` that serve.
    """
    models, table, seed = checked_models(models), training_table(X), checked_seed(seed)
    task, earlier = decide_task(task, None, models, y), reusable(reuse)
    if not isinstance(folds, Folds) or groups is not None or folds.n_rows != table.shape[0]:
        folds = make_folds(folds, table, y, groups=groups, seed=seed, task=task)
    data = read_training_set(table, y, task, sample_weight, folds)
    recipes = [make_recipe(model, data, seed, f"model {quote(model.name)}") for model in models]
    keys = reuse_keys(recipes, data, folds)
    new = [recipe for recipe, key in zip(recipes, keys) if key not in earlier]
    fitted = iter(run_plan(together(plan_member(recipe, data, folds) for recipe in new), n_jobs, progress))
    if not all(isinstance(recipe.estimator, Outside) or is_frozen(recipe.estimator) for recipe in recipes):
        _warn_of_rare_classes(data, folds)
    return FrozenMap(
        (
            recipe.spec.name,
            adopt(earlier[key], recipe, data, folds) if key in earlier else replace(next(fitted), key=key),
        )
        for recipe, key in zip(recipes, keys)
    )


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
