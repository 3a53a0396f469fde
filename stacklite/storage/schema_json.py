"""Schemas, a model's inputs and the target as JSON. Runs keep a million columns to a few lines."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise, repeat
from typing import Any, get_args

import numpy as np
import pandas as pd

from stacklite.data.labels import Target
from stacklite.data.schema import BOOLEAN_LEVELS, ColumnType, Container, Inputs, Kind, Schema
from stacklite.errors import InputError, blaming, quote
from stacklite.storage.arrays import NUMBERS, TIMES
from stacklite.storage.limits import COLUMNS_PER_NAME, MAX_FINGERPRINTS
from stacklite.storage.strict_json import Node
from stacklite.storage.value_json import ZONE, read_value, read_values, write_value, write_values
from stacklite.values.origins import Origin

# Up to this many names are spelled out, for people to read.
_READABLE = 1000
_NUMBERED = re.compile(r"([A-Za-z_]{0,16})(0|[1-9][0-9]{0,8})")
_DTYPES = {"number": rf"{NUMBERS}|float128|object", "datetime": rf"datetime64\[(s|ms|us|ns)(, {ZONE})?\]"}
_FLAGS = ("flat", "known_levels_only", "may_write")


def write_schema(schema: Schema) -> dict[str, Any]:
    types: list[dict[str, Any]] = []
    place = 0
    # Categories never share a run: the levels 0 and 1 would equal False and True.
    for _, run in groupby(schema.types, lambda column: object() if column.kind == "category" else column):
        column, count = schema.types[place], len(list(run))
        types.append({"kind": column.kind})
        if column.kind == "datetime" and not re.fullmatch(_DTYPES["datetime"], column.dtype):
            raise InputError(
                f"column {quote(schema.names[place])} has a time zone without a name, which a file cannot "
                "hold; fit on it after .dt.tz_convert(name)"
            )
        if column.kind in _DTYPES:
            types[-1]["dtype"] = column.dtype
        if column.kind == "category":
            with blaming(f"the levels of column {quote(schema.names[place])}"):
                types[-1] |= {"levels": write_values(column.levels), "ordered": column.ordered}
        else:
            types[-1]["count"] = count
        place += count
    names = write_names(schema.names) if schema.container == "frame" else None
    common = [{"column": position, "levels": write_values(levels)} for position, levels in schema.common]
    optional = {key: value for key, value in {"common": common, "joined": schema.joined}.items() if value}
    return {"container": schema.container, "names": names, "types": types} | optional


def read_schema(node: Node) -> Schema:
    container, runs = node["container"].choice(get_args(Container)), []
    for run in node["types"].items():
        kind = run["kind"].choice(get_args(Kind))
        count = 1 if kind == "category" else run["count"].integer(1)
        run.spend("columns", count)
        run.demand(container != "sparse" or kind == "number", "must be numbers, as the table is sparse")
        runs.append(repeat(_read_type(run, kind), count))
    types = tuple(chain.from_iterable(runs))
    node.demand(types, "has no columns")
    names = read_names(node["names"], len(types)) if container == "frame" else range(len(types))
    common = {}
    for entry in node["common"].items() if "common" in node else ():
        position, levels = entry["column"].integer(0, len(types) - 1), tuple(read_values(entry["levels"]))
        is_text = types[position].kind == "text" and set(map(type, levels)) == {str}
        is_boolean = types[position].kind == "number" and levels == BOOLEAN_LEVELS
        entry.demand((is_text or is_boolean) and position not in common, "must give its column's text, once")
        common[position] = levels
    joined = container == "frame" and "joined" in node and node["joined"].flag()
    return Schema(container, names, types, tuple(common.items()), joined)


def _read_type(node: Node, kind: Kind) -> ColumnType:
    with node.constructing():
        if kind == "category":
            levels = read_values(node["levels"])
            node.demand(len(set(levels)) == len(levels), "has the same level twice")
            node.demand(not any(map(pd.isna, levels)), "has a missing value for a level")
            return ColumnType(kind, levels=tuple(levels), ordered=node["ordered"].flag())
        if kind in _DTYPES:
            pd.api.types.pandas_dtype(dtype := node["dtype"].text(_DTYPES[kind]))
            return ColumnType(kind, dtype)
    return ColumnType(kind)


def write_names(names: Sequence[Hashable]) -> list[Any]:
    """Write names. Among very many, a run such as x0, x1, x2 becomes ["x", 0, 3]."""
    if len(names) <= _READABLE:
        return write_values(names)
    entries: list[Any] = []
    for name in names:
        if not (parts := isinstance(name, str) and _NUMBERED.fullmatch(name)):
            entries.append(write_value(name))
        elif entries and type(entries[-1]) is list and entries[-1][::2] == [parts[1], int(parts[2])]:
            entries[-1][2] += 1
        else:
            entries.append([parts[1], int(parts[2]), int(parts[2]) + 1])
    return entries


def read_names(node: Node, length: int | None = None) -> tuple[Any, ...]:
    names: list[Any] = []
    for entry in node.items():
        if type(entry.value) is list:
            prefix, first, end = entry.items(3)
            start, numbers = prefix.text("[A-Za-z_]{0,16}"), _read_range([first, end], 10**9)
            entry.spend("columns", len(numbers) * COLUMNS_PER_NAME)
            node.demand(length is None or len(names) + len(numbers) <= length, f"must have {length} names")
            names += (f"{start}{number}" for number in numbers)
        else:
            names.append(read_value(entry))
            entry.demand(type(names[-1]) in (str, int), "must be text or an integer")
    node.demand(length in (None, len(names)), f"must have {length} names")
    node.demand(len(set(names)) == len(names), "has the same name twice")
    return tuple(names)


def write_inputs(inputs: Inputs) -> dict[str, Any]:
    """Write a model's inputs without their source, which the stack holds once for all its members."""
    source, positions = inputs.source, inputs.positions
    if source.container == "frame" and len(positions) <= _READABLE:
        columns = {"names": write_names(inputs.columns)}
    else:
        columns = {"ranges": list(_ranges(positions))}
    schema = None if inputs.schema == source.select(positions) else write_schema(inputs.schema)
    flags = {flag: bool(getattr(inputs, flag)) for flag in _FLAGS}
    if inputs.refuses_float32:
        flags["refuses_float32"] = True
    return {"columns": columns, "schema": schema} | flags


def read_inputs(node: Node, source: Schema) -> Inputs:
    positions = _read_positions(node["columns"], source)
    schema = read_schema(node["schema"]) if node["schema"] else source.select(positions)
    node.demand(len(schema) == len(positions), "has a schema of another width than its columns")
    flags = _FLAGS + ("refuses_float32",) * ("refuses_float32" in node)
    inputs = Inputs(source, positions, schema, **{flag: node[flag].flag() for flag in flags})
    node.demand(not inputs.flat or (len(schema) == 1 and schema.container != "sparse"), "cannot be flat")
    return inputs


def _ranges(positions: Sequence[int]) -> Iterator[list[int]]:
    places = np.asarray(positions)
    for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1) if len(places) else ():
        yield [int(run[0]), int(run[-1]) + 1]


def _read_range(bounds: Iterable[Node], end: int) -> range:
    start, stop = bounds
    return range(start.integer(0, end), stop.integer(start.value + 1, end))


def _read_positions(node: Node, source: Schema) -> Sequence[int]:
    everything = range(len(source))
    if "names" in node:
        node.demand(source.container == "frame", "has names, but the table has none")
        node.spend("columns", len(source))
        places = dict(zip(source.names, everything))
        names = read_names(node["names"])
        node.demand(places.keys() >= set(names), "must name columns of the table")
        positions = tuple(places[name] for name in names)
        return everything if names == source.names else positions
    runs = [_read_range(run.items(2), len(source)) for run in node["ranges"].items()]
    if runs == [everything]:
        return everything
    node.spend("columns", sum(map(len, runs)) * (1 if len(runs) == 1 else COLUMNS_PER_NAME))
    ordered = sorted(runs, key=lambda run: run.start)
    node.demand(all(a.stop <= b.start for a, b in pairwise(ordered)), "must list distinct columns")
    return runs[0] if len(runs) == 1 else tuple(chain.from_iterable(runs))


def write_target(target: Target) -> dict[str, Any]:
    classes = None
    if (labels := target.classes) is not None:
        kind = labels.dtype.kind
        dtype = f"{kind}{labels.itemsize // (4 if kind == 'U' else 1)}" if kind in "US" else labels.dtype.name
        with blaming("the classes"):
            values = write_values((labels.astype(np.int64) if kind in "Mm" else labels).tolist())
        classes = {"dtype": dtype, "values": values}
    outputs = None if target.outputs is None else write_names(target.outputs)
    return {"task": target.task, "classes": classes, "outputs": outputs}


def read_stored_target(node: Node) -> Target:
    outputs = read_names(node["outputs"]) if node["outputs"] else None
    node.demand(outputs != (), "has an empty list of outputs")
    target = Target(_read_classes(node["classes"]) if node["classes"] else None, outputs)
    node["task"].choice([target.task])
    if target.classes is not None and outputs:
        node.demand(target.classes.tolist() == [0, 1], "has several outputs, so its classes must be 0 and 1")
    return target


def _read_classes(node: Node) -> np.ndarray:
    dtype = np.dtype(node["dtype"].text(rf"{NUMBERS}|{TIMES}|object|[US][1-9][0-9]{{0,6}}"))
    values = read_values(node["values"])
    if dtype.kind in "US":
        node.spend("characters of padded labels", len(values) * int(node["dtype"].value[1:]))
    with node.constructing(), np.errstate(all="ignore"):
        plain = np.fromiter(values, np.int64 if dtype.kind in "Mm" else dtype, len(values))
        node.demand(plain.tolist() == values, "has values that its dtype cannot hold")
        classes = plain.astype(dtype)
        node.demand(
            len(values) > 1 and (classes[:-1] < classes[1:]).all(), "must be two or more rising labels"
        )
    return classes


def write_origin(origin: Origin) -> dict[str, Any]:
    kept = 0 < len(origin.columns) <= MAX_FINGERPRINTS
    return {
        "rows": f"{origin.rows:016x}",
        "columns": origin.columns.astype(">u8").tobytes().hex() if kept else None,
    }


def read_origin(node: Node, schema: Schema) -> Origin:
    digits = node["columns"].text(f"[0-9a-f]{{{16 * len(schema)}}}") if node["columns"] else ""
    columns = np.frombuffer(bytes.fromhex(digits), ">u8").astype(np.uint64)
    return Origin(int(node["rows"].text("[0-9a-f]{16}"), 16), schema.names if digits else (), columns)
