"""A stack as a model: a whole inner stack per part, whose jobs join everyone else's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stacklite.artifact import StackArtifact, assemble_stack
from stacklite.data.columns import resolve
from stacklite.data.tables import take_rows
from stacklite.errors import InputError, blaming, quote
from stacklite.serving.predict import stack_output
from stacklite.serving.responses import member_columns
from stacklite.spec import Outside, StackSpec
from stacklite.training.costs import Cost
from stacklite.training.jobs import Job, Plan, together
from stacklite.training.learners.generic import Fit, Part
from stacklite.training.members import plan_member
from stacklite.training.meta import plan_meta
from stacklite.training.recipe import Recipe, make_recipe
from stacklite.training.rehearsal import rehearse_meta
from stacklite.training.splits import inner_folds
from stacklite.training.training_set import TrainingSet
from stacklite.training.traits import declared_task


def learn_nested(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    spec: StackSpec = recipe.estimator
    if data.target.task == "classification" and declared_task(spec) == "regression":
        raise InputError(f"{recipe.title} is a regression stack, but the task is classification")
    if any(isinstance(model.estimator, Outside) for model in spec.models):
        raise InputError(f"{recipe.title} has an Outside member, which only the outermost stack can have")
    # Inner stacks address the rows of this one table, so that there is no copy of it per fold.
    own = data.columns(recipe.inputs.positions)
    raw = resolve(spec.passthrough, own.X, f"{recipe.title}, passthrough")
    recipes = [make_recipe(m, own, spec.seed, f"{recipe.title} > {quote(m.name)}") for m in spec.models]
    return (
        yield from together(_fit_stack(recipe, recipes, own, raw, part, part is parts[0]) for part in parts)
    )


def _fit_stack(
    outer: Recipe, recipes: list[Recipe], data: TrainingSet, raw: Sequence[int], part: Part, first: bool
) -> Plan[Fit]:
    spec, where = outer.estimator, f"{outer.title}, {part.name}"
    with blaming(f"{where}, its own folds over that part's training rows"):
        rows = np.arange(data.n_rows) if part.train is None else part.train
        folds = inner_folds(spec.cv, data, rows, spec.shuffle, spec.seed)
    passed = data.columns(raw)
    if first:
        rehearse_meta(spec, passed, folds, f"{outer.title}, its meta model")
    members = yield from together(plan_member(r, data, folds, part.train, f"{part.name} > ") for r in recipes)
    matrix = passed.behind(member.oof for member in members if member.oof)
    meta = yield from plan_meta(spec.meta, matrix, data, spec.seed, f"{where}, its meta model")
    stack = assemble_stack(
        [replace(member, oof=None) for member in members],
        replace(meta, matrix=None, y=None, sample_weight=None),
        passthrough=raw,
    )
    values, seconds = None, meta.fit_seconds + sum(member.fit_seconds for member in members)
    if part.test is not None:
        run = partial(_held_out_columns, outer, stack, part.test)
        (done,) = yield [Job(outer.title, part.name, run, data, Cost(seconds / 100))]
        values, seconds = done.value, seconds + done.seconds
    seen = tuple(range(data.target.n_classes))
    return Fit(stack if part.serves else None, seen, part.test, values, seconds)


def _held_out_columns(
    recipe: Recipe, stack: StackArtifact, rows: np.ndarray, data: TrainingSet, threads: int
) -> np.ndarray:
    output = stack_output(stack, recipe.method, take_rows(data.X, rows), forms=False)
    return member_columns(output, recipe.kind or "label", data.target)
