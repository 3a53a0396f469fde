"""The shape in which an estimator wants its columns."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.tables import Table, library_of, take_columns, take_rows
from stacklite.dates import DateNumbers, with_dates
from stacklite.errors import InputError, listing, quote
from stacklite.spec import StackSpec
from stacklite.training.training_set import TrainingSet
from stacklite.training.traits import (
    BOOSTERS,
    family,
    first_step,
    is_frozen,
    last_step,
    parameters,
    parts,
    tags,
)

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_REFUSED_BY_BOOSTERS = re.compile(r'[",:\[\]{}<\x00-\x1f]|^$')


def shape_inputs(
    estimator: Any, table: Table, source: Schema, positions: Sequence[int], scalar: bool
) -> Inputs:
    """How this estimator gets these columns. `scalar`: they were chosen by a bare name or position."""
    schema = source.select(positions)
    if isinstance(estimator, StackSpec):
        return Inputs(source, positions, schema)
    pieces, reader = parts(estimator), first_step(estimator)
    types = schema.types
    if ColumnType("number", "object") in schema.distinct and not any(map(_selects_by_dtype, pieces)):
        types = tuple(replace(t, dtype="float64") if t.dtype == "object" else t for t in types)
    if schema.container == "frame" and any(type(piece) is DateNumbers for piece in pieces):
        types = with_dates(reader, take_columns(table, positions), types)
    if schema.container == "frame" and _wants_categories(reader):
        chosen = take_columns(table, positions)
        types = tuple(_as_category(chosen.iloc[:, p]) if t.kind == "text" else t for p, t in enumerate(types))
    if family(reader) in BOOSTERS and any(t.levels for t in schema.distinct):
        types = tuple(map(_with_plain_levels, types))
    names = _accepted_names(schema.names, pieces) if schema.container == "frame" else schema.names
    flat = _wants_vector(reader, schema, scalar)
    seen_as = Schema(schema.container, names, types)
    return Inputs(source, positions, seen_as, flat, family(reader) == "xgboost", any(map(_may_write, pieces)))


def check_readable(
    estimator: Any, data: TrainingSet, positions: Sequence[int], names: Sequence[Hashable]
) -> None:
    """Refuse text or missing values now, where a plain scikit-learn model would refuse them after other work.

    Any other estimator decides for itself.
    """
    *before, last = (piece for piece in parts(estimator) if type(piece) is not Pipeline)
    plain = last is last_step(estimator)[1] and library_of(last) == "sklearn" and not is_frozen(last)
    known = tags(last) if plain and all(type(step) in _SCALERS for step in before) else None
    if known is None or known.no_validation or known.input_tags.allow_nan:
        return
    remedy = f"which {type(last).__name__} cannot take; leave it out, or put the model in a pipeline that"
    for position in positions if any(column.kind != "number" for column in data.schema.distinct) else ():
        if data.schema.types[position].kind in ("text", "category"):
            sample = np.asarray(
                take_columns(take_rows(data.X, np.arange(min(data.n_rows, 50))), [position]), dtype=object
            )
            try:
                sample.astype(np.float64)
            except (TypeError, ValueError):
                raise InputError(f"column {quote(names[position])} holds text, {remedy} encodes it") from None
    if incomplete := sorted(data.incomplete.intersection(positions)):
        raise InputError(f"column {listing(names[p] for p in incomplete)} has NaN, {remedy} imputes it")


def reads_names(pieces: list[Any]) -> bool:
    """Whether one of these estimators picks its columns by name."""
    return any(isinstance(piece, ColumnTransformer) for piece in pieces)


def _selects_by_dtype(piece: Any) -> bool:
    return isinstance(piece, ColumnTransformer) and any(callable(entry[-1]) for entry in piece.transformers)


def _wants_categories(reader: Any) -> bool:
    """Whether the estimator refuses text columns, but understands the same values as categoricals."""
    given = parameters(reader)
    return (
        family(reader) == "lightgbm"
        or bool(given.get("enable_categorical"))
        or (isinstance(given.get("categorical_features"), str))
    )


def _as_category(column: pd.Series) -> ColumnType:
    return ColumnType("category", levels=tuple(sorted(column.dropna().unique().tolist())))


def _with_plain_levels(column: ColumnType) -> ColumnType:
    """Boosters store levels as JSON, which has no intervals or dates."""
    plain = all(isinstance(level, str | int | float) for level in column.levels)
    return column if plain else replace(column, levels=tuple(map(str, column.levels)))


def _accepted_names(names: Sequence[Hashable], pieces: list[Any]) -> Sequence[Hashable]:
    texts = [str(name) for name in names]
    if any(family(piece) in ("lightgbm", "xgboost") for piece in pieces):
        # LightGBM turns spaces into underscores, so two names can collide.
        collide = len({text.replace(" ", "_") for text in texts}) < len(texts)
        may_read = reads_names(pieces) or any(map(_may_run_user_code, pieces))
        if (collide or any(map(_REFUSED_BY_BOOSTERS.search, texts))) and not may_read:
            return tuple(f"{_REFUSED_BY_BOOSTERS.sub('_', text)}_{place}" for place, text in enumerate(texts))
    if len(set(map(type, names))) > 1:  # scikit-learn refuses a mix of integer and text names
        return tuple(f"{name}_{p}" if isinstance(name, int) else name for p, name in enumerate(names))
    return names


def _may_run_user_code(piece: Any) -> bool:
    return isinstance(piece, FunctionTransformer) or library_of(piece) not in ("sklearn", *BOOSTERS)


def _may_write(piece: Any) -> bool:
    in_place = any(parameters(piece).get(key) is False for key in ("copy", "copy_X", "copy_x"))
    return in_place or is_frozen(piece) or (_may_run_user_code(piece) and library_of(piece) != "stacklite")


def _reads_vectors(takes: Any) -> bool:
    return (takes.string or takes.one_d_array or takes.dict) and not takes.two_d_array


def _wants_vector(reader: Any, schema: Schema, scalar: bool) -> bool:
    known = tags(reader)
    if known is not None and library_of(reader) == "sklearn" and _reads_vectors(known.input_tags):
        if len(schema) != 1:
            raise InputError(
                f"{type(reader).__name__} reads one column, not {len(schema)}; name it in features"
            )
        return True
    return scalar and schema.types[0].kind in ("text", "other") and _may_run_user_code(reader)
