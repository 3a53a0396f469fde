"""Fitting a meta model again on some of its members or rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stacklite.data.tables import Table
from stacklite.errors import InputError, quote
from stacklite.fitting.jobs import Plan, together
from stacklite.fitting.learners.generic import Part, job_for
from stacklite.fitting.meta_model import for_fewer_members, main_metric, meta_recipe
from stacklite.fitting.plans import plan_meta
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.scheduler import run_plan
from stacklite.fitting.training_set import TrainingSet, rows_of_matrix
from stacklite.metrics.answers import Answers
from stacklite.models import LogPool, NonNegativeBlend
from stacklite.serving.meta_answers import meta_answers
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import META_TITLE, Meta, without_rows
from stacklite.values.folds import Split
from stacklite.values.predictions import MetaMatrix
from stacklite.values.snapshots import fresh
from stacklite.values.specs import StackSpec


def refit_obstacle(meta: Meta) -> str:
    """Say why the meta model cannot be fitted again, as after loading. The text is empty if it can."""
    if (label := next(iter(meta.metrics), None)) is not None and meta.metrics[label] is None:
        return f"a file keeps only the name of its metric; pass the function {quote(label)} as metric="
    if meta.default or meta.spec is not None:
        return ""
    if any(isinstance(estimator, StackArtifact) for estimator in meta.estimators):
        return "it is a stack, whose spec comes back only with the whole stack's, by allow_pickle=True"
    return "its estimator is absent; load the stack with allow_pickle=True"


def plan_refit(
    meta: Meta, matrix: MetaMatrix, rows: np.ndarray | None = None, title: str = META_TITLE
) -> Plan[Meta]:
    """Fit the same meta model again on its meta matrix, from which members may have been taken out.

    `rows` are the positions to train on, in rising order. By default it trains on all rows.
    """
    assert meta.y is not None
    if obstacle := refit_obstacle(meta):
        raise InputError(f"the meta model cannot be fitted again: {obstacle}")
    model = meta.spec.estimator if meta.spec else None
    if isinstance(model, StackSpec):
        model = replace(model, groups=None)  # the matrix has the groups that this column gave
    if meta.matrix is not None and len(matrix.predictions) < len(meta.matrix.predictions):
        model = for_fewer_members(model, [block.name for block in matrix.predictions])
    data = rows_of_matrix(matrix, meta.target, meta.y, meta.sample_weight)
    matrix = matrix if rows is None else matrix.take(rows)
    return plan_meta(model, matrix, data.subset(rows), meta.seed, meta.metrics, title)


def cross_answers(
    meta: Meta, matrix: MetaMatrix, splits: Sequence[Split], title: str, n_jobs: int | None
) -> list[Answers]:
    """Fit the meta model again on each fold's training rows, and return its answers for the others."""

    def plan(number: int, train: np.ndarray, test: np.ndarray) -> Plan[Answers]:
        fitted = yield from plan_refit(meta, matrix, train, f"{title}, fold {number} of {len(splits)}")
        return meta_answers(without_rows(fitted), matrix.take(test), forms=False)

    return run_plan(together(plan(number, *split) for number, split in enumerate(splits, 1)), n_jobs)


def quick_answers_without_each(
    meta: Meta, splits: Sequence[Split], n_jobs: int | None
) -> list[list[Answers]] | None:
    """Return `cross_answers` with all members and then without each, if the meta model has a short cut."""
    model = meta.spec.estimator if meta.spec else None
    has_short_cut = model is None or (type(model) in (LogPool, NonNegativeBlend) and not model.members)
    if refit_obstacle(meta) or not has_short_cut or (matrix := meta.matrix) is None or meta.y is None:
        return None
    rows = rows_of_matrix(matrix, meta.target, meta.y, meta.sample_weight)
    metric, jobs = main_metric(meta.metrics, model, rows), []
    for number, (train, test) in enumerate(splits, 1):
        recipe, data, _ = meta_recipe(
            model, matrix.take(train), rows.subset(train), meta.seed, meta.title, metric
        )
        run = partial(_without_each, recipe, matrix.take(test).to_table())
        jobs.append(job_for(recipe, data, Part(f"fold {number} of {len(splits)}", None, None, False), run))

    def plan() -> Plan[list[Any]]:
        return [done.value for done in (yield jobs)]

    by_fold = run_plan(plan(), n_jobs)
    return None if None in by_fold else [list(variant) for variant in zip(*by_fold)]


def _without_each(recipe: Recipe, new: Table, data: TrainingSet, threads: int) -> list[Answers] | None:
    return fresh(recipe.estimator).answers_without_each(data.X, data.y, new, **recipe.arguments(data, None))
