"""The graph's inputs, and the nodes that turn them into the matrix that an array form takes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stacklite.data.cells import Codes
from stacklite.data.levels import level_positions
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.errors import InputError, listing, quote
from stacklite.export.graph import Graph, Tensor
from stacklite.export.operators import look_up
from stacklite.forms import ArrayModel

_NO_INTEGER = np.iinfo(np.int64).min
_INPUTS = {
    np.float64: "a number; NaN is missing",
    object: 'text or a level, in its exact spelling; "" is missing',
    np.int64: f"a level; {_NO_INTEGER} is missing",
    "date": f"microseconds since 1970 in UTC; {_NO_INTEGER} is missing",
}
ABOUT = "A stacked model. Levels must be spelled exactly as in training: spaces and letter case count."


class Named(NamedTuple):
    """A column of X. It becomes an input of the graph once a model reads it."""

    name: str
    type: ColumnType


class Numbers(NamedTuple):
    """One of the `width` columns of a matrix of doubles."""

    matrix: Tensor
    width: int
    place: int
    type: ColumnType = ColumnType("number", "float64")

    @staticmethod
    def of(matrix: Tensor, width: int) -> list["Numbers"]:
        return [Numbers(matrix, width, place) for place in range(width)]


Column: TypeAlias = Named | Numbers


def input_columns(graph: Graph, schema: Schema) -> Sequence[Column]:
    if schema.container == "frame":
        names = [str(name) for name in schema.names]
        if len(set(names) - {""}) < len(names):
            raise InputError(
                "the inputs of a graph need distinct names that are not empty; rename the columns"
            )
        return list(map(Named, names, schema.types))
    if any(column.kind != "number" for column in schema.distinct):
        raise InputError("one matrix cannot hold both numbers and other values; fit the stack on a DataFrame")
    matrix = graph.input("X", np.float64, len(schema), "rows of numbers; NaN is missing")
    return [Numbers(matrix, len(schema), place, own) for place, own in enumerate(schema.types)]


def encode(graph: Graph, columns: Sequence[Column], inputs: Inputs, model: ArrayModel) -> Tensor:
    """Make an array model's input, as `serving.encoding` does. Adjacent numbers share their nodes."""

    def treatment(place: int) -> tuple[Any, ...]:
        column, fitted = columns[place], inputs.schema.types[place]
        if fitted.kind != "number":
            return (place,)
        precision = next((t for t in ("float16", "float32") if t in (column.type.dtype, fitted.dtype)), None)
        return precision, getattr(column, "matrix", None)

    if texts := [inputs.columns[place] for place in model.text_columns]:
        raise InputError(f"text vectorizers are not exported to ONNX, and it has one for {listing(texts)}")
    parts: list[Tensor | None] = []
    for key, run in groupby(range(len(columns)), treatment):
        own, (place, *_) = [columns[place] for place in run], key
        if len(key) == 2:
            numbers = _numbers(graph, own)
            parts.append(graph.rounded(numbers, key[0]) if key[0] else numbers)
        elif (fitted := inputs.schema.types[place]).kind == "datetime":
            stamps = _input(graph, own[0], "date")
            parts.append(
                graph.Where(graph.Equal(stamps, _NO_INTEGER), np.nan, graph.Div(graph.cast(stamps), 1e6))
            )
        elif fitted.kind == "other":
            parts.append(None)
        else:
            codes = Codes(
                fitted, model.words.get(place, ()), place in model.by_value, inputs.known_levels_only
            )
            parts.append(_codes(graph, own[0], codes))
    if (known := next((part for part in parts if part is not None), None)) is None:
        raise InputError(f"column {quote(inputs.columns[0])} holds neither numbers, text nor dates")
    # No form looks at a column of kind "other", so any values can hold its place.
    return graph.beside(*(graph.columns(known, [0]) if part is None else part for part in parts))


def _numbers(graph: Graph, columns: Sequence[Column]) -> Tensor:
    if not isinstance(first := columns[0], Numbers):
        return graph.beside(*(_input(graph, column, np.float64) for column in columns))
    places = [column.place for column in columns if isinstance(column, Numbers)]
    return first.matrix if places == list(range(first.width)) else graph.columns(first.matrix, places)


def _input(graph: Graph, column: Column, kind: Any) -> Tensor:
    assert isinstance(column, Named)
    return graph.input(column.name, np.int64 if kind == "date" else kind, 1, _INPUTS[kind])


def _is_whole(level: Any) -> bool:
    return type(level) in (int, float) and level % 1 == 0 and abs(level) < 2**63


def _codes(graph: Graph, column: Column, codes: Codes) -> Tensor:
    """Replace each level by its code. The model may spell a level otherwise than X, as "2.5" for 2.5."""
    places = zip(column.type.levels, level_positions(column.type.levels, codes.levels))
    pairs = [*codes.known.items(), *((own, codes.known[codes.levels[p]]) for own, p in places if p >= 0)]
    dtype: type
    missing: Any
    if column.type.kind == "number":
        x, dtype, missing = _numbers(graph, [column]), np.float64, np.nan
    elif column.type.levels and all(map(_is_whole, column.type.levels)):
        x, dtype, missing = _input(graph, column, np.int64), np.int64, _NO_INTEGER
    else:
        x, dtype, missing = _input(graph, column, object), object, ""
    if dtype is object:
        if "" in codes.known:
            raise InputError('it knows the level "", which the graph could not tell from a missing value')
        table: dict[Any, float] = {str(level): code for level, code in pairs}
    else:  # a word that an imputer fills in is no value of a column of numbers
        table = {level: code for level, code in pairs if not isinstance(level, str)}
    if codes.by_value and not codes.closed and dtype is not object:
        return graph.Where(graph.Equal(x, missing), np.nan, graph.cast(x))
    table[missing], unknown = np.nan, np.nan if codes.by_value else codes.unknown
    return look_up(graph, x, np.array(list(table), dtype), np.array(list(table.values())), unknown)
