"""Fitting members, meta models and nested stacks.

Their plans call each other, because a nested stack has members and a meta model, and can itself be either.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stacklite.adapters.objectives import trained_for
from stacklite.adapters.traits import declared_task, methods_of
from stacklite.adapters.walk import is_frozen, pieces_of
from stacklite.data.selection import resolve
from stacklite.data.tables import Table, library_of, take_rows
from stacklite.errors import InputError, StackliteError, blaming, listing, quote, warn
from stacklite.fitting.costs import Cost
from stacklite.fitting.decision_rule import parts_for_rule, with_rule
from stacklite.fitting.group_column import demand_groups
from stacklite.fitting.jobs import Job, Plan, together
from stacklite.fitting.learners import learn
from stacklite.fitting.learners.generic import Fit, Part
from stacklite.fitting.meta_model import OWN_MODELS, main_metric, meta_metrics, meta_recipe, origin_fields
from stacklite.fitting.recipe import Recipe, make_recipe, output_kind, resolve_method
from stacklite.fitting.reuse import adopt, reusable, reuse_keys
from stacklite.fitting.scheduler import run_plan
from stacklite.fitting.skipping import Failure, or_failure, survivors
from stacklite.fitting.splits import inner_folds
from stacklite.fitting.training_set import TrainingSet
from stacklite.frozen import read_only
from stacklite.metrics.names import by_label
from stacklite.metrics.objectives import SQUARED, agreed
from stacklite.process import muted
from stacklite.serving.predict import stack_output
from stacklite.serving.responses import combine, member_columns
from stacklite.types import MetricLike
from stacklite.values.artifact import StackArtifact, assemble_stack
from stacklite.values.fitted import META_TITLE, Member, Meta, without_rows
from stacklite.values.folds import Folds
from stacklite.values.predictions import MetaMatrix, OutputKind, Predictions, output_names
from stacklite.values.snapshots import peek
from stacklite.values.specs import ModelSpec, Outside, StackSpec, summary

_TRIAL_ROWS = 100
_LONG_FIT = 200_000  # rows times members times folds, beside which a trial of the meta model costs little


def fit_members(
    models: Sequence[ModelSpec],
    data: TrainingSet,
    folds: Folds,
    seed: int,
    reuse: object,
    n_jobs: int | None,
    progress: bool,
    skip: bool,
) -> list[Member]:
    """Check every model, then run the fits of all of them as one list of jobs.

    With `skip`, a model that fails is left out with a warning.
    """
    earlier, recipes = reusable(reuse), []
    results: dict[str, Member | Failure] = {}
    for model in models:
        try:
            recipes.append(make_recipe(model, data, seed, f"model {quote(model.name)}"))
        except Exception as error:
            if not skip:
                raise
            results[model.name] = Failure.of(error)

    def plan(recipe: Recipe, key: str | None) -> Plan[Member]:
        if key in earlier:
            return adopt(earlier[key], recipe, data, folds)
        return replace((yield from plan_member(recipe, data, folds)), key=key)

    plans = map(plan, recipes, reuse_keys(recipes, data, folds))
    fitted: Sequence[Any] = run_plan(together(map(or_failure, plans) if skip else plans), n_jobs, progress)
    results |= {recipe.spec.name: result for recipe, result in zip(recipes, fitted)}
    members: list[Member] = survivors({model.name: results[model.name] for model in models})
    if not all(isinstance(recipe.estimator, Outside) or is_frozen(recipe.estimator) for recipe in recipes):
        _warn_of_rare_classes(data, folds)
    return list(_with_origins(members, data))


def _with_origins(members: Iterable[Member], data: TrainingSet) -> Iterator[Member]:
    y = read_only(data.y)
    weights = None if data.weights is None else read_only(data.weights)
    for member in members:
        assert member.oof is not None
        origin = replace(
            data.origin
        )  # an object of its own, by which its predictions are known to be its own
        oof = replace(member.oof, y=y, sample_weight=weights, inputs=member.inputs, origin=origin)
        yield replace(member, oof=oof, origin=origin)


def plan_member(
    recipe: Recipe, data: TrainingSet, folds: Folds, rows: np.ndarray | None = None, prefix: str = ""
) -> Plan[Member]:
    """Fit a model on each fold and, unless its fold models serve, once more on `rows` (None for all).

    `prefix` starts the names of these fits in messages.
    """
    blend = recipe.spec.serve == "blend"
    parts = [
        Part(f"{prefix}fold {number} of {len(folds)}", train, test, serves=blend)
        for number, (train, test) in enumerate(folds, 1)
    ]
    if not blend:
        parts.append(Part(f"{prefix}refit", rows, None, serves=True))
    fits = yield from _plan_fits(recipe, data, parts)
    held_out = [(fit.rows, fit.values) for fit in fits if fit.values is not None]
    kind = recipe.kind or _kind_of([values for _, values in held_out], data)
    fields = _shared_fields(recipe, data, fits)
    if kind == "label" and recipe.kind is None:
        fields["class_order"] = (tuple(range(data.target.n_classes)),) * len(fields["class_order"])
    values = combine(held_out, data.n_rows, kind, data.target)
    shared = agreed(map(trained_for, fields["estimators"])) if data.target.classes is None else None
    loss = None if shared is None or shared == SQUARED else shared.metric
    return Member(
        **fields,
        method=recipe.method,
        kind=kind,
        serve="outside" if isinstance(recipe.estimator, Outside) else recipe.spec.serve,
        oof=Predictions(recipe.spec.name, kind, data.target, values, data.index, folds, loss=loss),
        loss=loss,
    )


def plan_meta(
    meta: Any,
    matrix: MetaMatrix | Table,
    rows: TrainingSet,
    seed: int,
    metrics: Mapping[str, MetricLike | None],
    title: str = META_TITLE,
) -> Plan[Meta]:
    """Fit our own copy of a meta model on the matrix. `rows` gives y, the weights and the groups."""
    metric = main_metric(metrics, meta, rows)
    recipe, data, known = meta_recipe(meta, matrix, rows, seed, title, metric)
    fits = yield from _plan_fits(recipe, data, [Part("its fit", None, None, serves=True)])
    fields = _shared_fields(recipe, data, fits) | known | origin_fields(matrix, rows.y)
    if type((whole := fits[-1]).estimator) in OWN_MODELS:
        fields["weights"] = dict(whole.estimator.weights_)
    if metric and (parts := parts_for_rule(recipe, data, metric)):
        folds = yield from _plan_fits(recipe, data, parts)
        fields["estimators"] = (with_rule(whole, folds, recipe, data, metric),)
        fields["fit_seconds"] += sum(fit.seconds for fit in folds)
    fields |= {"methods": methods_of(recipe.estimator, data.target.task), "metrics": metrics}
    kept = matrix if isinstance(matrix, MetaMatrix) else None
    return Meta(**fields, matrix=kept, y=rows.y, sample_weight=rows.weights, seed=seed)


def rehearse_meta(spec: StackSpec, raw: TrainingSet, folds: Folds, title: str = META_TITLE) -> None:
    """Find a mistake in the meta model before the members are fitted.

    It is planned on made-up predictions beside the raw columns. Before a long fit it is also run on them.
    """
    matrix = raw.behind(_made_up_predictions(model, raw, folds) for model in spec.models)
    plan = partial(plan_meta, spec.meta, seed=spec.seed, metrics=by_label(spec.metric), title=title)
    next(plan(matrix, raw))
    is_long = raw.n_rows * len(spec.models) * len(folds) > _LONG_FIT
    if is_long and set(map(library_of, pieces_of(spec.meta))) == {"sklearn"}:
        covered = np.flatnonzero(folds.covered)
        few = covered[:: max(1, len(covered) // _TRIAL_ROWS)]
        with muted():
            with suppress(StackliteError):
                run_plan(plan(matrix.take(few), raw.subset(few)), n_jobs=1)
                return
            run_plan(plan(matrix, raw))  # the few rows may have been to blame


def _plan_fits(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    return (_plan_nested if isinstance(recipe.estimator, StackSpec) else learn)(recipe, data, parts)


def _plan_nested(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    """The learner for a `StackSpec`: it fits the whole stack on each part."""
    spec: StackSpec = recipe.estimator
    if data.target.task == "classification" and declared_task(spec) == "regression":
        raise InputError(f"{recipe.title} is a regression stack, but the task is classification")
    if any(isinstance(model.estimator, Outside) for model in spec.models):
        raise InputError(f"{recipe.title} has an Outside member, which only the outermost stack can have")
    demand_groups(spec, data.groups)
    if spec.groups is not None and spec.groups is not True:
        raise InputError(f"{recipe.title} is given no column of groups; name it in the outer stack")
    # Inner stacks address the rows of this one table, so that there is no copy of it per fold.
    own = data.columns(recipe.inputs.positions)
    raw = resolve(spec.passthrough, own.X, f"{recipe.title}, passthrough")
    recipes = [make_recipe(m, own, spec.seed, f"{recipe.title} > {quote(m.name)}") for m in spec.models]
    return (
        yield from together(_plan_stack(recipe, recipes, own, raw, part, part is parts[0]) for part in parts)
    )


def _plan_stack(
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
    metrics = meta_metrics(spec.metric, spec.meta, matrix, data.y)
    meta = yield from plan_meta(spec.meta, matrix, data, spec.seed, metrics, f"{where}, its meta model")
    stack = assemble_stack(
        [replace(member, oof=None) for member in members],
        without_rows(meta),
        passthrough=raw,
    )
    values, seconds = None, meta.fit_seconds + sum(member.fit_seconds for member in members)
    if part.test is not None:
        run = partial(_held_out_columns, outer, stack, part.test)
        (done,) = yield [Job(outer.title, part.name, run, data, Cost(seconds / 100))]
        values, seconds = done.value, seconds + done.seconds
    class_order = tuple(range(data.target.n_classes))
    return Fit(stack if part.serves else None, class_order, part.test, values, seconds)


def _held_out_columns(
    recipe: Recipe, stack: StackArtifact, rows: np.ndarray, data: TrainingSet, threads: int
) -> np.ndarray:
    output = stack_output(stack, recipe.method, take_rows(data.X, rows), forms=False)
    return member_columns(output, recipe.kind or "label", data.target)


def _shared_fields(recipe: Recipe, data: TrainingSet, fits: Sequence[Fit]) -> dict[str, Any]:
    """The fields that a `Member` and a `Meta` have in common."""
    serving = [fit for fit in fits if fit.estimator is not None]
    return {
        "name": recipe.spec.name,
        "inputs": recipe.inputs,
        "target": data.target,
        "estimators": tuple(fit.estimator for fit in serving),
        "class_order": tuple(fit.class_order for fit in serving),
        "spec": recipe.spec,
        "description": summary(recipe.given),
        "fit_seconds": sum(fit.seconds for fit in fits),
    }


def _kind_of(outputs: list[np.ndarray], data: TrainingSet) -> OutputKind:
    """Tell from its outputs whether a model that does not declare its task predicts labels or values."""
    codes = np.arange(data.target.n_classes or 2)
    return "label" if all(np.isin(output, codes).all() for output in outputs) else "value"


def _made_up_predictions(model: ModelSpec, raw: TrainingSet, folds: Folds) -> Predictions:
    estimator, task = peek(model, "estimator"), raw.target.task
    kind: OutputKind = "value" if task == "regression" else "probability"
    with suppress(StackliteError):  # a model that does not suit the task is refused or skipped by its recipe
        kind = output_kind(estimator, resolve_method(estimator, model.method, task), task) or "label"
    shape = raw.n_rows, len(output_names(model.name, kind, raw.target))
    values = np.resize(np.random.default_rng(list(map(ord, model.name))).random(1009), shape)
    values[~folds.covered] = np.nan
    return Predictions(model.name, kind, raw.target, values.round() if kind == "label" else values)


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
