"""The row that a stack wants, as a JSON Schema."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stacklite.data.schema import BOOLEAN_LEVELS, ColumnType
from stacklite.data.tables import is_sparse, take_rows
from stacklite.errors import StackliteError
from stacklite.process import muted
from stacklite.serving.engine import engine_for
from stacklite.serving.predict import checked_stack
from stacklite.serving.probing import readers_of
from stacklite.serving.spelling import known_levels
from stacklite.serving.synthetic import check_rows
from stacklite.values.artifact import StackArtifact

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_MOST_EXAMPLES = 100
# Trying which columns may be missing stops after this many cells. That is enough for 1,000 columns.
_MOST_CELLS = 2**21


def input_schema(stack: StackArtifact) -> dict[str, Any]:
    """Describe one row that the stack can predict, as a JSON Schema (draft 2020-12).

    If the training table's columns were named by text, a row is an object that must have the columns that
    some model reads, and may have others. Otherwise, as for an array, it is a list of all the columns.
    A column allows null if the stack predicts a row in which that column is missing. Known levels are given
    as `examples` and not as an `enum`, since most models also take new ones.

    Parameters
    ----------
    stack : StackArtifact
        A fitted or loaded stack.

    Returns
    -------
    dict
        Plain JSON values.

    Examples
    --------
    >>> import pandas as pd
    >>> import stacklite as sl
    >>> from sklearn.linear_model import Ridge
    >>> X = pd.DataFrame({"rooms": range(10), "owner": list("abcdefghij")})
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("ridge", Ridge(), ["rooms"])]), X, X["rooms"] * 2.5)
    >>> sl.input_schema(stack)["properties"]
    {'rooms': {'type': 'integer'}}
    """
    schema, read = checked_stack(stack).schema, columns_read(stack)
    nullable, common = _may_be_missing(stack, read), common_levels_known(stack)
    cells = {place: _cell(column, common.get(place, ()), place in nullable) for place, column in read.items()}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    if all(isinstance(name, str) for name in schema.names):  # JSON has no other keys
        # A nested stack must be given all its columns, also those that none of its own models reads.
        needed = engine_for(stack, stack.meta.methods[0]).layout.positions.tolist()
        properties = {schema.names[place]: cells.get(place, {}) for place in needed}
        return draft | {"type": "object", "properties": properties, "required": list(properties)}
    items = [cells.get(place, {}) for place in range(len(schema))]
    columns = {"items": items[0]} if items.count(items[0]) == len(items) else {"prefixItems": items}
    return draft | {"type": "array", **columns, "minItems": len(items), "maxItems": len(items)}


def columns_read(stack: StackArtifact) -> dict[int, ColumnType]:
    """Return the types of the columns that some model reads. Text that one parses counts as dates."""
    source = stack.schema.types
    read = {place: source[place] for place in (stack.passthrough.positions if stack.passthrough else ())}
    for member in stack.members.values():
        nested = [columns_read(inner) for inner in member.estimators if isinstance(inner, StackArtifact)]
        for seen in nested or [dict(enumerate(member.inputs.schema.types))]:
            for column, own in seen.items():
                place = member.inputs.positions[column]
                known = read.get(place, source[place])
                read[place] = own if known.kind in ("text", "category") and own.kind == "datetime" else known
    return dict(sorted(read.items()))


def common_levels_known(stack: StackArtifact) -> dict[int, tuple[str, ...]]:
    """Return the schema's common levels, without those that no model knows, such as a rare spelling."""
    members, common = list(stack.members.values()), dict(stack.schema.common)
    # A loaded model may not tell what it knows, and its file holds no other levels.
    if common and not any(member.stored for member in members):
        for place, known in known_levels(members, stack.passthrough, stack.meta, forms=True).items():
            common[place] = tuple(level for level in common.get(place, ()) if level in known.places)
    return {place: levels for place, levels in common.items() if levels}


def _cell(column: ColumnType, common: Sequence[str], nullable: bool) -> dict[str, Any]:
    if column.kind == "other":
        return {} if nullable else {"not": {"type": "null"}}
    cell: dict[str, Any] = {}
    types = {"string"}
    if column.kind == "number":
        kind = "b" if common == BOOLEAN_LEVELS else np.dtype(column.dtype).kind
        types = {{"b": "boolean", "i": "integer", "u": "integer"}.get(kind, "number")}
    elif column.has_zone:
        cell = {"format": "date-time", "examples": ["2024-01-31T12:00:00Z"]}
    elif column.kind == "datetime":  # JSON Schema's "date-time" would demand a time zone
        cell = {"description": "An ISO 8601 date without a time zone.", "examples": ["2024-01-31T12:00:00"]}
    elif levels := list(map(_as_json, column.levels or common)):
        types, cell = {_JSON_TYPES[type(level)] for level in levels}, {"examples": levels[:_MOST_EXAMPLES]}
    names = sorted(types - {"integer"} if "number" in types else types) + ["null"] * nullable
    return {"type": names[0] if len(names) == 1 else names} | cell


def _as_json(level: Any) -> Any:
    """Return a level as JSON has it. One of another type, such as an interval, is found by its spelling."""
    is_plain = type(level) in _JSON_TYPES and not (isinstance(level, float) and math.isinf(level))
    return level if is_plain else str(level)


def _may_be_missing(stack: StackArtifact, read: Iterable[int]) -> set[int]:
    """Blank columns of a synthetic row, and halve each group of them that the stack refuses."""
    engine, schema = engine_for(stack, stack.meta.methods[0]), stack.schema
    outside = {member.name: np.zeros((1, len(member.outputs))) for member in engine.outside}

    def takes(row: np.ndarray, blank: Sequence[int]) -> bool:
        row = row.copy()
        row[0, blank] = np.nan
        try:
            with muted():
                engine.run([dict(zip(schema.names, row[0]))] if schema.joined else row, outside)
        except StackliteError:
            return False
        return True

    table = check_rows(schema, readers_of(stack.members.values()))
    singles = (take_rows(table, np.array([number])) for number in range(table.shape[0]))
    rows = (own.toarray().astype(float) if is_sparse(own) else np.array(own, object) for own in singles)
    if (row := next((row for row in rows if takes(row, [])), None)) is None:
        return set(read)  # nothing can be tried, so the models themselves have to refuse
    groups, found, tries = deque([list(read)]), set(), max(1, _MOST_CELLS // len(schema))
    while groups and tries:
        group, tries = groups.popleft(), tries - 1
        if takes(row, group):
            found.update(group)
        elif half := len(group) // 2:
            groups += [group[:half], group[half:]]
    return found
