"""Step five: the final model, fitted on out-of-fold predictions only."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stacklite.artifact import Meta
from stacklite.data.casting import describe, normalise, recast_columns
from stacklite.data.labels import read_target
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, index_of, library_of, training_table
from stacklite.data.vectors import read_groups, read_weights
from stacklite.errors import InputError, InputTypeError, check_choice, warn
from stacklite.finals import LogPool, NonNegativeBlend
from stacklite.predictions import PROVENANCE, MetaMatrix
from stacklite.snapshots import fresh
from stacklite.spec import TASKS, ModelSpec, StackSpec, checked_meta, checked_seed
from stacklite.training.inputs import reads_names
from stacklite.training.jobs import Plan
from stacklite.training.learners import learn
from stacklite.training.learners.generic import Part
from stacklite.training.members import serving_fields
from stacklite.training.recipe import make_recipe
from stacklite.training.scheduler import run_plan
from stacklite.training.selectors import with_selectors_as_given
from stacklite.training.training_set import TrainingSet, without_columns
from stacklite.training.traits import decide_task, declared_task, methods_of, pieces_of

TITLE = "the meta model"


def fit_meta(
    meta: Any,
    matrix: Any,
    y: Any,
    *,
    task: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    unseen: bool = False,
    n_jobs: int | None = None,
) -> Meta:
    """Fit the final model on the rows that every member predicted.

    Parameters
    ----------
    meta : estimator, StackSpec or None
        None is `LogPool` for classes and `NonNegativeBlend` for regression.
    matrix : MetaMatrix or table of shape (n_rows, n_columns)
        From `build_meta_matrix` or `oof_matrix`. Predictions of serving models, as from `transform`, are
        refused. A table of your own is taken on trust.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    task : {"classification", "regression"}, optional
        By default the members' task, or else the meta model's.
    groups : array-like of shape (n_rows,), optional
        For the meta model's own splits. A `MetaMatrix` knows those of its folds.
    unseen : bool
        Your word that the members never saw these rows, so that their predictions do not leak.
    sample_weight, seed, n_jobs
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    Meta
        The fitted model itself is its `estimator`.
    """
    check_choice("task", task, (*TASKS, None))
    meta, seed = checked_meta(meta), checked_seed(seed)
    matrix = matrix if isinstance(matrix, MetaMatrix) else training_table(matrix)
    origin = _provenance(matrix)
    if not (unseen or origin.get("out_of_fold", True)):
        raise InputError(
            "these predictions are not out of fold, and in-sample ones would leak; use oof_predict or "
            "oof_matrix, or pass unseen=True if the members never saw these rows"
        )
    n_rows, index = matrix.shape[0], matrix.index if isinstance(matrix, MetaMatrix) else index_of(matrix)
    target, encoded = read_target(y, decide_task(task or origin.get("task"), meta, (), y), n_rows, index)
    codes = read_groups(groups, n_rows, index)
    if isinstance(matrix, MetaMatrix):
        if target != (theirs := matrix.predictions[0].target):
            raise InputError(f"the members were fitted for {theirs!r}, but this is {target!r}")
        codes = matrix.groups if codes is None else codes
    elif origin.get("grouped") and codes is None and _may_split(meta):
        raise InputError(
            "these predictions come from grouped folds; pass groups= for the meta model's own splits"
        )
    weights = read_weights(sample_weight, n_rows, index)
    order = {key: origin[key] for key in ("time_ordered", "gap") if key in origin}
    rows = without_columns(target, encoded, weights=weights, groups=codes, **order)
    fitted = run_plan(plan_meta(meta, matrix, rows, seed, TITLE), n_jobs)
    if left_out := n_rows - np.count_nonzero(_covered(matrix)):
        warn(f"{left_out} of {n_rows} rows were never held out, so they do not train the meta model")
    return fitted


def plan_meta(meta: Any, matrix: MetaMatrix | Table, rows: TrainingSet, seed: int, title: str) -> Plan[Meta]:
    """Fit the final model, a copy of our own, on the matrix. Of `rows`, all but the table is used."""
    if rows.target.task == "classification" and declared_task(meta) == "regression":
        raise InputTypeError(f"{title} is a regressor, but the task is classification")
    if not (covered := _covered(matrix)).any():
        raise InputError(f"{title} has no rows to train on: none was held out by every model")
    table, source = _table(meta, matrix)
    recast = matrix.recast if isinstance(matrix, MetaMatrix) else recast_columns(matrix, table)
    meta = with_selectors_as_given(meta, recast)  # so that it keeps them for later fits
    data = replace(rows, X=table, schema=describe(table), recast=())
    data = data.subset(None if covered.all() else np.flatnonzero(covered))
    recipe = make_recipe(_spec(meta, _layout(matrix), data), data, seed, title, names=source.names)
    fits = yield from learn(recipe, data, [Part("its fit", None, None, serves=True)])
    fields: dict[str, Any] = serving_fields(recipe, data, fits) | {
        "inputs": replace(recipe.inputs, source=source),
        "spec": None if meta is None else ModelSpec("meta", meta),
        "default": meta is None,
    }
    if type(final := fields["estimators"][0]) in (LogPool, NonNegativeBlend):
        fields["weights"] = dict(final.weights_)
    methods = methods_of(recipe.estimator, data.target.task)
    kept = matrix if isinstance(matrix, MetaMatrix) else None
    return Meta(**fields, methods=methods, matrix=kept, y=rows.y, sample_weight=rows.weights, seed=seed)


def _may_split(meta: Any) -> bool:
    """Whether we may make inner splits for it, as for our own final models, boosters and stacks."""
    pieces = pieces_of(meta)
    return not pieces or any(library_of(piece) != "sklearn" for piece in pieces)


def _provenance(matrix: MetaMatrix | Table) -> dict[str, Any]:
    return (
        matrix.provenance
        if isinstance(matrix, MetaMatrix)
        else getattr(matrix, "attrs", {}).get(PROVENANCE, {})
    )


def _layout(matrix: MetaMatrix | Table) -> tuple[tuple[str, str, int], ...] | None:
    """Whose the leading columns are, as (name, kind, width), if that is known."""
    if not (origin := _provenance(matrix)):
        return None
    present = set(matrix.columns)
    members = [member for member in origin["members"] if present.issuperset(member[2])]
    leading = [column for _, _, columns in members for column in columns]
    if not leading or list(matrix.columns[: len(leading)]) != leading:
        return None
    return tuple((name, kind, len(columns)) for name, kind, columns in members)


def _covered(matrix: MetaMatrix | Table) -> np.ndarray:
    if isinstance(matrix, MetaMatrix):
        return matrix.covered
    members = _provenance(matrix).get("members", ())
    ours = [column for _, _, columns in members for column in columns if column in matrix.columns]
    return matrix[ours].notna().all(axis=1).to_numpy() if ours else np.ones(matrix.shape[0], dtype=bool)


def _spec(meta: Any, layout: Any, data: TrainingSet) -> ModelSpec:
    if meta is None:
        meta = NonNegativeBlend() if data.target.classes is None else LogPool()
    if type(meta) not in (LogPool, NonNegativeBlend):
        return ModelSpec("meta", meta)
    # Ours are told which columns are whose, and what their own inner splits must respect.
    meta = fresh(meta).set_params(members=meta.members or layout)
    if isinstance(meta, LogPool) and data.target.n_classes:
        meta.set_params(n_classes=data.target.n_classes)
    groups = {} if data.groups is None else {"groups": data.groups}
    return ModelSpec("meta", meta, fit_params={"time_ordered": data.time_ordered, "gap": data.gap, **groups})


def _table(meta: Any, matrix: MetaMatrix | Table) -> tuple[Table, Schema]:
    """The table to train on, and its columns by name. It is a plain array unless names or types matter."""
    if not isinstance(matrix, MetaMatrix):
        return normalise(matrix)
    names_matter = isinstance(meta, StackSpec) or reads_names(pieces_of(meta), matrix.columns)
    table = matrix.to_table()
    if names_matter and isinstance(table, np.ndarray):
        table = matrix.to_frame()
    source = Schema("frame", matrix.columns, describe(table).types)
    if isinstance(table, pd.DataFrame):
        table.attrs = {}
        if not names_matter and all(column.kind == "number" for column in source.types):
            table = np.ascontiguousarray(table.to_numpy(dtype=np.float64))
    return table, source
