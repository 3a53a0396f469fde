"""One model over all its folds: from a recipe to a fitted member."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stacklite.artifact import Member
from stacklite.folds import Folds
from stacklite.predictions import OutputKind, Predictions
from stacklite.serving.responses import combine
from stacklite.spec import Outside, summary
from stacklite.training.jobs import Plan
from stacklite.training.learners import learn
from stacklite.training.learners.generic import Fit, Part
from stacklite.training.recipe import Recipe
from stacklite.training.training_set import TrainingSet


def plan_member(
    recipe: Recipe, data: TrainingSet, folds: Folds, rows: np.ndarray | None = None, prefix: str = ""
) -> Plan[Member]:
    """Fit the folds and the refit, which is on `rows` (all, for None). `prefix` starts the parts' names."""
    blend = recipe.spec.serve == "blend"
    parts = [
        Part(f"{prefix}fold {number} of {len(folds)}", train, test, serves=blend)
        for number, (train, test) in enumerate(folds, 1)
    ]
    if not blend:
        parts.append(Part(f"{prefix}refit", rows, None, serves=True))
    fits = yield from learn(recipe, data, parts)
    held_out = [(fit.rows, fit.values) for fit in fits if fit.values is not None]
    kind = recipe.kind or _kind_of([values for _, values in held_out], data)
    fields = serving_fields(recipe, data, fits)
    if kind == "label" and recipe.kind is None:
        fields["seen"] = (tuple(range(data.target.n_classes)),) * len(fields["seen"])
    values = combine(held_out, data.n_rows, kind, data.target)
    return Member(
        **fields,
        method=recipe.method,
        kind=kind,
        serve="outside" if isinstance(recipe.estimator, Outside) else recipe.spec.serve,
        oof=Predictions(recipe.spec.name, kind, data.target, values, data.index, folds),
    )


def serving_fields(recipe: Recipe, data: TrainingSet, fits: Sequence[Fit]) -> dict[str, Any]:
    """The fields of a `FittedModel`."""
    serving = [fit for fit in fits if fit.estimator is not None]
    return {
        "name": recipe.spec.name,
        "inputs": recipe.inputs,
        "target": data.target,
        "estimators": tuple(fit.estimator for fit in serving),
        "seen": tuple(fit.seen for fit in serving),
        "spec": recipe.spec,
        "description": summary(recipe.given),
        "fit_seconds": sum(fit.seconds for fit in fits),
    }


def _kind_of(outputs: list[np.ndarray], data: TrainingSet) -> OutputKind:
    """What a model that has only `predict`, and does not say what it is, turned out to give."""
    codes = np.arange(data.target.n_classes or 2)
    return "label" if all(np.isin(output, codes).all() for output in outputs) else "value"
