"""Preparing a meta model's fit: its rows, the table that it reads, and the settings of our own models."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.inputs import reads_names
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.selectors import with_selectors_as_given
from stacklite.adapters.traits import declared_task, methods_of
from stacklite.adapters.walk import last_step, pieces_of
from stacklite.data.casting import describe, normalise, recast_columns
from stacklite.data.hashing import column_fingerprints
from stacklite.data.labels import read_target
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, index_of, library_of
from stacklite.data.vectors import read_groups, read_weights
from stacklite.errors import InputError, InputTypeError
from stacklite.fitting.recipe import Recipe, make_recipe
from stacklite.fitting.training_set import TrainingSet, decide_task, rows_of_matrix
from stacklite.metrics.objectives import Objective, metrics_for, objective_of
from stacklite.metrics.scoring import Metric, read_metric
from stacklite.models import Average, LogPool, NonNegativeBlend
from stacklite.models.layout import Members
from stacklite.types import ColumnLike, MetricLike, Metrics, Task
from stacklite.values.origins import Origin, common_origin
from stacklite.values.predictions import MetaMatrix, covered_rows, provenance_of
from stacklite.values.snapshots import fresh
from stacklite.values.specs import METHODS, ModelSpec, StackSpec

OWN_MODELS = (Average, LogPool, NonNegativeBlend)


def read_meta_rows(
    meta: Any,
    matrix: MetaMatrix | Table,
    y: ColumnLike,
    task: Task | None,
    groups: ColumnLike | None,
    sample_weight: ColumnLike | None,
) -> TrainingSet:
    """Read y, the groups and the weights for the rows of a meta matrix, which knows their time order."""
    if isinstance(y, TrainingSet):
        return y
    known, n_rows = provenance_of(matrix), matrix.shape[0]
    index = matrix.index if isinstance(matrix, MetaMatrix) else index_of(matrix)
    target, encoded = read_target(y, decide_task(task or known.get("task"), meta, (), y), n_rows, index)
    if isinstance(matrix, MetaMatrix) and target != (theirs := matrix.predictions[0].target):
        raise InputError(f"the members were fitted for {theirs!r}, but this is {target!r}")
    common_origin(_origins_of(matrix) | {"y": Origin.of(encoded)})
    rows = rows_of_matrix(matrix, target, encoded, read_weights(sample_weight, n_rows, index))
    if groups is not None:
        return replace(rows, groups=read_groups(groups, n_rows, index), copies=None)
    # Only a scikit-learn model without a `cv` is sure to make no splits, and so to need no groups.
    unsplit = [library_of(p) == "sklearn" and not adapter_of(p).own_folds(p) for p in pieces_of(meta)]
    if known.get("grouped") and rows.groups is None and not (unsplit and all(unsplit)):
        raise InputError("the folds were grouped; pass groups= for the meta model's own splits")
    return rows


def meta_metrics(
    metric: Metrics | None, meta: Any, matrix: MetaMatrix | Table, y: np.ndarray
) -> dict[str, MetricLike]:
    """Return the given metrics, or else the members' loss, if it can score this meta model's answers."""
    metrics = metrics_for(metric, matrix, y)
    if metric is not None or meta is None or isinstance(meta, (*OWN_MODELS, StackSpec)):
        return metrics
    model = last_step(meta)[1]
    if _is_for_positives(objective_of(metrics)) and not _is_for_positives(adapter_of(model).objective(model)):
        return {}
    return metrics


def _is_for_positives(objective: Objective | None) -> bool:
    return objective is not None and objective.family in ("tweedie", "log")


def main_metric(metrics: Mapping[str, Any], meta: Any, rows: TrainingSet) -> Metric | None:
    """Check every metric, and return the first."""
    methods = METHODS if meta is None else methods_of(meta, rows.target.task)
    read = [
        read_metric(own, rows.target, rows.y, METHODS if place else methods, to_fit=not place)
        for place, own in enumerate(metrics.values())
        if own is not None
    ]
    return read[0] if read else None


def meta_recipe(
    meta: Any, matrix: MetaMatrix | Table, rows: TrainingSet, seed: int, title: str, metric: Metric | None
) -> tuple[Recipe, TrainingSet, dict[str, Any]]:
    """Return the meta model's recipe, the rows that every member predicted, and the `Meta` fields so far."""
    if rows.target.task == "classification" and declared_task(meta) == "regression":
        raise InputTypeError(f"{title} is a regressor, but the task is classification")
    if not (covered := covered_rows(matrix)).any():
        raise InputError(f"{title} has no rows to train on: none was held out by every model")
    table, source = _meta_table(meta, matrix)
    recast = matrix.recast if isinstance(matrix, MetaMatrix) else recast_columns(matrix, table)
    meta = with_selectors_as_given(meta, recast)  # here, so that its spec keeps them for later fits
    data = replace(rows, X=table, schema=describe(table), recast=())
    data = data.subset(None if covered.all() else np.flatnonzero(covered))
    recipe = make_recipe(
        _meta_spec(meta, _layout(matrix), data, metric), data, seed, title, names=source.names
    )
    spec = None if meta is None else ModelSpec("meta", meta)
    return recipe, data, {"inputs": replace(recipe.inputs, source=source), "spec": spec, "default": not spec}


def for_fewer_members(meta: Any, names: Collection[str]) -> Any:
    """Adapt our own copy of a meta model to a stack in which only these members are left."""
    if type(meta) in OWN_MODELS:
        meta.set_params(members=None)  # a layout of the user's own no longer fits
    if isinstance(meta, Average) and meta.weights is not None:
        meta.set_params(weights={name: meta.weights[name] for name in names})
    return meta


def origin_fields(matrix: MetaMatrix | Table, y: np.ndarray) -> dict[str, Any]:
    """The fields of a `Meta` that say what it learned from, so that a stack can check its members."""
    if isinstance(matrix, MetaMatrix):
        members = {block.name: (block.kind, block.inputs, block.origin) for block in matrix.predictions}
        held_out = {block.name: block.predicted for block in matrix.predictions if block.predicted}
        origin = Origin.of(y, matrix._raw) if matrix.origins or held_out else None
        return {"members": members, "origin": origin, "held_out": held_out}
    origin, made, changed = Origin.of(y, matrix), _origin_of_frame(matrix), []
    if made and made.rows == origin.rows:
        pairs = zip(made.names, made.columns, origin.at(made.names))
        changed = [name for name, before, now in pairs if now not in (0, before)]
    kinds = {name: (kind, None, None) for name, kind, _ in _layout(matrix) or ()}
    return {"members": kinds, "origin": origin, "changed": tuple(changed)}


def _origins_of(matrix: MetaMatrix | Table) -> dict[str, Origin | None]:
    """The origins of the members, if the matrix is known to have the rows that they were fitted on."""
    if isinstance(matrix, MetaMatrix):
        return matrix.origins if matrix.out_of_fold else {}
    if (made := _origin_of_frame(matrix)) and (names := [n for n in made.names if n in matrix.columns]):
        is_unchanged = np.array_equal(made.at(names), column_fingerprints(matrix[names]))
        return {"the members": made} if is_unchanged else {}
    return {}


def _origin_of_frame(frame: Table) -> Origin | None:
    """Return the fingerprints that y and the members' columns had when this out-of-fold frame was made."""
    if not (known := provenance_of(frame)).get("fingerprints"):
        return None
    names = tuple(column for _, _, columns in known["members"] for column in columns)
    return Origin(known["fingerprints"]["rows"], names, np.array(known["fingerprints"]["columns"], np.uint64))


def _layout(matrix: MetaMatrix | Table) -> Members | None:
    """Each member's name, kind and number of columns, if the members' columns are known and come first."""
    names = list(getattr(matrix, "columns", ()))
    members = [member for member in provenance_of(matrix).get("members", ()) if member[2][0] in names]
    leading = [column for _, _, columns in members for column in columns]
    if not leading or names[: len(leading)] != leading:
        return None
    return tuple((name, kind, len(columns)) for name, kind, columns in members)


def _meta_spec(meta: Any, layout: Members | None, data: TrainingSet, metric: Metric | None) -> ModelSpec:
    if meta is None:
        meta = NonNegativeBlend() if data.target.classes is None else LogPool()
    if isinstance(meta, StackSpec) and meta.metric is None and metric:
        meta = replace(meta, metric=metric.given)
    if type(meta) not in OWN_MODELS:
        return ModelSpec("meta", meta)
    # Our own models are told which member gave each column, and what their inner splits must respect.
    meta = fresh(meta).set_params(members=meta.members or layout)
    if isinstance(meta, Average):
        meta.set_params(n_classes=None if data.target.classes is None else len(data.target.classes))
        if meta.members:  # so that a slip shows before the members are fitted
            meta.checked_weights(meta.members, data.X.shape[1])
        return ModelSpec("meta", meta)
    if isinstance(meta, LogPool) and data.target.n_classes:
        meta.set_params(n_classes=data.target.n_classes)
    told = {"time_ordered": data.time_ordered, "gap": data.gap, "groups": data.units, "metric": metric}
    return ModelSpec(
        "meta", meta, fit_params={key: value for key, value in told.items() if value is not None}
    )


def _meta_table(meta: Any, matrix: MetaMatrix | Table) -> tuple[Table, Schema]:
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
