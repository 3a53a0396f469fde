"""Tables and row indexes as plain arrays, with JSON values for what is not a number."""

import re
from typing import Any, get_args

import numpy as np
import pandas as pd

from stacklite.data.schema import Container
from stacklite.data.tables import Table, container_of, names_of
from stacklite.errors import MissingExtraError, blaming, quote
from stacklite.storage.arrays import NUMBERS, TIMES, ArrayReader, ArrayWriter
from stacklite.storage.schema_json import read_names, write_names
from stacklite.storage.strict_json import Node
from stacklite.storage.value_json import ZONE, known_zone, read_value, read_values, write_value, write_values

# The dtypes whose names mean the same in every pandas. Any other is inferred again from its values.
_NAMED = r"object|string|boolean|U?Int(8|16|32|64)|Float(32|64)"


def write_table(table: Table, blob: ArrayWriter) -> dict[str, Any]:
    """Write a table without its index."""
    container = container_of(table)
    if container == "sparse":
        parts = {part: blob.add(getattr(table, part)) for part in ("data", "indices", "indptr")}
        return {"container": container, **parts}
    if container == "array" and table.dtype != object:
        return {"container": container, "array": blob.add(table)}
    frame, columns = pd.DataFrame(table, dtype=object if container == "array" else None), []
    for name, column in frame.items():
        with blaming(f"column {quote(name)}"):
            columns.append(_write_column(column, blob))
    return {"container": container, "names": write_names(names_of(frame)), "columns": columns}


def read_table(node: Node, blob: ArrayReader, n_rows: int, width: int) -> Table:
    container = node["container"].choice(get_args(Container))
    if container == "sparse":
        return _read_sparse(node, blob, n_rows, width)
    if container == "array" and "array" in node:
        return blob.get(node["array"], f"{NUMBERS}|{TIMES}", (n_rows, width))
    with node.constructing():
        columns = (_read_column(column, blob, n_rows) for column in node["columns"].items(width))
        frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(n_rows))
        frame.columns = pd.Index(read_names(node["names"], width))
        return frame if container == "frame" else frame.to_numpy(dtype=object)


def _read_sparse(node: Node, blob: ArrayReader, n_rows: int, width: int) -> Table:
    data = blob.get(node["data"], NUMBERS, (None,))
    indices = blob.get(node["indices"], "int32|int64", data.shape)
    indptr = blob.get(node["indptr"], "int32|int64", (n_rows + 1,))
    rising = indptr[0] == 0 and indptr[-1] <= len(data) and (indptr[:-1] <= indptr[1:]).all()
    node.demand(rising and ((indices >= 0) & (indices < width)).all(), "has an index out of range")
    try:
        from scipy.sparse import csr_matrix  # here, so that dense stacks need no scipy
    except ImportError as error:
        raise MissingExtraError("this stack was fitted on a sparse matrix, so it needs scipy") from error
    with node.constructing():
        return csr_matrix((data, indices, indptr), shape=(n_rows, width), copy=True)


def write_index(index: pd.Index, blob: ArrayWriter) -> dict[str, Any]:
    with blaming("the index of X"):
        if isinstance(index, pd.RangeIndex):
            return {"name": write_value(index.name), "start": index.start, "step": index.step}
        levels = [_write_column(index.get_level_values(level), blob) for level in range(index.nlevels)]
        return {
            "names": write_values(index.names),
            "levels": levels,
            "multi": isinstance(index, pd.MultiIndex),
        }


def read_index(node: Node, blob: ArrayReader, n_rows: int) -> pd.Index:
    with node.constructing():
        if "start" in node:
            start, step = (node[key].integer(-(2**62), 2**62) for key in ("start", "step"))
            return pd.RangeIndex(start, start + step * n_rows, step, name=read_value(node["name"]))
        levels = [_read_column(level, blob, n_rows) for level in node["levels"].items()]
        names = read_values(node["names"], len(levels))
        if node["multi"].flag():
            return pd.MultiIndex.from_arrays(levels, names=names)
        (level,) = levels
        return _column_as_index(level, names[0])


def _column_as_index(column: pd.Series | np.ndarray, name: Any = None) -> pd.Index:
    values = column.array if isinstance(column, pd.Series) else column
    return pd.Index(values, dtype=column.dtype, name=name, tupleize_cols=False)


def _write_column(column: pd.Series | pd.Index, blob: ArrayWriter) -> dict[str, Any]:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels, codes = _write_column(dtype.categories, blob), blob.add(column.array.codes)
        return {"codes": codes, "levels": levels, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        moments = column.to_numpy(dtype=f"datetime64[{dtype.unit}]")
        return {"array": blob.add(moments), "zone": known_zone(dtype.tz) or "UTC"}
    if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
        return {"array": blob.add(column.to_numpy()), "zone": None}
    return {
        "values": write_values(column.tolist()),
        "dtype": str(dtype) if re.fullmatch(_NAMED, str(dtype)) else None,
    }


def _read_column(node: Node, blob: ArrayReader, n_rows: int | None) -> pd.Series | np.ndarray:
    if "codes" in node:
        codes = blob.get(node["codes"], "int(8|16|32|64)", (n_rows,))
        node.demand("codes" not in node["levels"], "has categories for levels")
        levels = _column_as_index(_read_column(node["levels"], blob, None))
        return pd.Series(pd.Categorical.from_codes(codes.copy(), levels, node["ordered"].flag()))
    if "array" in node:
        array = blob.get(node["array"], f"{NUMBERS}|{TIMES}", (n_rows,)).copy()
        if array.dtype.kind not in "Mm" and not node["zone"]:
            return array  # making a Series of each column of a wide table would be slow
        column = pd.Series(array)
        return column.dt.tz_localize("UTC").dt.tz_convert(node["zone"].text(ZONE)) if node["zone"] else column
    dtype = node["dtype"].text(_NAMED) if node["dtype"] else None
    return pd.Series(read_values(node["values"], n_rows), dtype=dtype)
