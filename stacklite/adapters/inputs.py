"""The shape in which an estimator wants its columns."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from stacklite.adapters.contract import Settings
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.traits import tags
from stacklite.adapters.walk import first_step, is_frozen, parameters, pieces_of
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.selection import resolve
from stacklite.data.tables import Table, library_of, take_columns
from stacklite.data.written import MANY_VALUES, misread
from stacklite.errors import InputError, quote, warn
from stacklite.models.dates import DateNumbers, text_date_type
from stacklite.models.encoders import CommonLevels, frequent_levels
from stacklite.values.specs import StackSpec


def shape_inputs(
    estimator: Any, table: Table, source: Schema, positions: Sequence[int], scalar: bool, arguments: Settings
) -> Inputs:
    """Decide how this estimator gets the columns at these positions of the table.

    `scalar` says that one column was chosen by a bare name or position, and not by a list.
    `arguments` are those of its `fit`.
    """
    schema = source.select(positions)
    if isinstance(estimator, StackSpec):
        return Inputs(source, positions, schema)

    def values(place: int) -> list[Any]:
        return sorted(table.iloc[:, positions[place]].dropna().unique().tolist())

    def fits_floats(place: int) -> bool:
        return not (np.abs(np.asarray(take_columns(table, [positions[place]]), float)) >= 2**53).any()

    pieces, reader = pieces_of(estimator), first_step(estimator)
    unknown = [piece for piece in pieces if adapter_of(piece).runs_user_code(piece)]
    adapter, types = adapter_of(reader), schema.types
    has_objects = ColumnType("number", "object") in schema.distinct
    if has_objects and not any(adapter_of(p).reads_dtypes(p) for p in pieces if hasattr(p, "fit")):
        types = tuple(
            replace(t, dtype="float64") if t.dtype == "object" and (adapter.boosts or fits_floats(p)) else t
            for p, t in enumerate(types)
        )
    if schema.container == "frame" and any(library_of(piece) == "stacklite" for piece in pieces):
        types = _types_for_our_encoders(reader, take_columns(table, positions), types)
    arguments = {key.rpartition("__")[2]: value for key, value in arguments.items()}
    types = adapter.wanted_types(reader, replace(schema, types=types), values, arguments)
    if ColumnType("text") in schema.distinct:
        for name, given, wanted in zip(schema.names, schema.types, types):
            if (
                given.kind == "text"
                and len(wanted.levels) >= MANY_VALUES
                and (cause := misread(wanted.levels))
            ):
                warn(f'column {quote(name)} {cause}, or say with astype("category") that they are codes')
    names = _accepted_names(schema.names, pieces, unknown) if schema.container == "frame" else schema.names
    flat = _wants_vector(reader, pieces, unknown, schema, scalar)
    may_write = any(library_of(piece) != "stacklite" for piece in unknown) or any(map(_may_write, pieces))
    seen_as = Schema(schema.container, names, types)
    return Inputs(source, positions, seen_as, flat, takes_known_levels_only(estimator), may_write)


def takes_known_levels_only(estimator: Any) -> bool:
    """Tell whether a new level must become missing, because it would reach a part that refuses it."""
    if adapter_of(reader := first_step(estimator)).known_levels_only(reader):
        return True
    pieces = [(piece, adapter_of(piece)) for piece in pieces_of(estimator) if hasattr(piece, "fit")]
    # An encoder has its own rule for new levels, and so may the user's code.
    return any(adapter.known_levels_only(piece) for piece, adapter in pieces) and not any(
        type(piece).__name__.endswith("Encoder") or adapter.runs_user_code(piece) for piece, adapter in pieces
    )


def reads_names(pieces: list[Any], names: Sequence[Hashable] = ()) -> bool:
    """Tell whether one of these estimators may pick columns by name, or has one of `names` in a parameter."""
    listed = (v for piece in pieces for v in parameters(piece).values() if isinstance(v, list | tuple | dict))
    mentioned = {item for values in listed for item in values if isinstance(item, str)}
    return any(isinstance(piece, ColumnTransformer) for piece in pieces) or not mentioned.isdisjoint(names)


def _types_for_our_encoders(
    reader: Any, frame: pd.DataFrame, types: tuple[ColumnType, ...]
) -> tuple[ColumnType, ...]:
    """Return the types in which a model gets a frame, if its first step hands columns to our encoders.

    Text for `DateNumbers` is parsed when the table is read, so that it reaches the array form as numbers.
    A category for `CommonLevels` loses its rare levels, so that no file holds them. One that is
    another spelling of a common level then counts as that level.
    """
    wanted = list(types)
    steps = reader.transformers if type(reader) is ColumnTransformer else [("", reader, None)]
    for _, step, columns in steps:
        if (kind := type(first_step(step))) not in (DateNumbers, CommonLevels):
            continue
        for place in resolve(columns, frame, kind.__name__):
            own, column = types[place], frame.iloc[:, place]
            if kind is DateNumbers and own.kind in ("text", "category"):
                wanted[place] = text_date_type(column) or own
            elif kind is CommonLevels and own.kind == "category":
                common = set(frequent_levels(column))
                wanted[place] = replace(own, levels=tuple(v for v in own.levels if v in common))
    return tuple(wanted)


def _accepted_names(names: Sequence[Hashable], pieces: list[Any], unknown: list[Any]) -> Sequence[Hashable]:
    """Return names that all the pieces accept. The user's own stay if a piece may look them up."""
    texts = [str(name) for name in names]
    for odd in filter(None, (adapter_of(piece).refused_in_names for piece in pieces)):
        # A booster turns spaces into underscores, so two names can collide.
        spelled = Counter(text.replace(" ", "_") for text in texts)
        refused = [odd.search(text) or spelled[text.replace(" ", "_")] > 1 for text in texts]
        if any(refused) and not (reads_names(pieces, list(compress(texts, refused))) or unknown):
            return tuple(
                f"{odd.sub('_', text)}#{place}" if bad else text
                for place, (text, bad) in enumerate(zip(texts, refused))
            )
    if len(set(map(type, names))) > 1:  # scikit-learn refuses a mix of integer and text names
        return tuple(f"{name}_{p}" if isinstance(name, int) else name for p, name in enumerate(names))
    return names


def _may_write(piece: Any) -> bool:
    return is_frozen(piece) or any(parameters(piece).get(k) is False for k in ("copy", "copy_X", "copy_x"))


def _reads_vectors(piece: Any) -> bool:
    takes = getattr(tags(piece), "input_tags", None) if library_of(piece) == "sklearn" else None
    return takes is not None and (takes.string or takes.one_d_array or takes.dict) and not takes.two_d_array


def _wants_vector(reader: Any, pieces: list[Any], unknown: list[Any], schema: Schema, scalar: bool) -> bool:
    if _reads_vectors(reader):
        if len(schema) != 1:
            raise InputError(
                f"{type(reader).__name__} reads one column, not {len(schema)}; name it in features"
            )
        return True
    if len(schema) != 1 or schema.types[0].kind not in ("text", "other") or reads_names(pieces):
        return False
    vectorizes = any(map(_reads_vectors, pieces))
    # With code of the user's own, only the way in which the column was given can tell what that expects.
    if scalar and any(piece is reader for piece in unknown):
        return True
    return vectorizes and (scalar or schema.container == "array" or not unknown)
