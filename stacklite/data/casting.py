"""Column types: describing a table at fit time, and casting any later table to that description."""

import datetime as dt
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.levels import common_levels, level_positions, number_in
from stacklite.data.schema import BOOLEAN_LEVELS, ColumnType, Inputs, Schema
from stacklite.data.selection import locate
from stacklite.data.tables import (
    Table,
    as_table,
    container_of,
    has_large_numbers,
    is_plain_number,
    is_sparse,
    names_of,
    take_columns,
)
from stacklite.errors import InputError, blaming, quote

#: For each column that was cast: its name, its dtype after the cast, and the dtype that the user gave it.
Recast = tuple[tuple[Hashable, Any, Any], ...]

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_OBJECTS = {"datetime", "datetime64", "date"}
_NO_DATE = ("", "NaT", "nat", "NAT", "nan", "NaN", "NAN")  # what pandas reads as a missing date
_ZONED = re.compile(r"\d[T ]\d[\d:.,]* ?(Z|[+-]\d)")


def describe(table: Table) -> Schema:
    """Return the schema of a training table. Nullable and Arrow dtypes get their numpy equivalents."""
    if isinstance(table, pd.DataFrame):
        dtypes = enumerate(table.dtypes)
        types = tuple(
            _number_type(t) if is_plain_number(t) else _column_type(table.iloc[:, p]) for p, t in dtypes
        )
    elif is_plain_number(table.dtype):
        types = (_number_type(table.dtype),) * table.shape[1]
    else:
        types = tuple(_column_type(pd.Series(column, dtype=table.dtype)) for column in table.T)
    return Schema(container_of(table), names_of(table), types)


def normalise(table: Table) -> tuple[Table, Schema]:
    """Describe a training table, and return it cast to that schema, together with the schema."""
    schema = describe(table)
    common = dict.fromkeys(_booleans_as_numbers(table, schema), BOOLEAN_LEVELS)
    table = cast(table, schema, schema.names) if len(schema) else table
    if ColumnType("text") in schema.distinct:
        frame = pd.DataFrame(table, copy=False)
        common |= {
            p: common_levels(frame.iloc[:, p]) for p, own in enumerate(schema.types) if own.kind == "text"
        }
    if common:
        schema = replace(schema, common=tuple(own for own in sorted(common.items()) if own[1]))
    return table, schema


def _booleans_as_numbers(table: Table, schema: Schema) -> list[int]:
    """Find a frame's booleans whose type does not tell that they are, as when some are missing."""
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else ()
    return [
        place
        for place, (dtype, own) in enumerate(zip(dtypes, schema.types))
        if own.kind == "number" and own.dtype != "bool" and dtype.kind in "bO"
        if dtype.kind == "b" or _content(table.iloc[:, place]) == "boolean"
    ]


def recast_columns(table: Table, normalised: Table) -> Recast:
    """Return the columns of the user's frame to which `normalise` gave another dtype."""
    if normalised is table or not isinstance(table, pd.DataFrame):
        return ()
    columns = zip(names_of(table), normalised.dtypes, table.dtypes)
    return tuple((name, ours, given) for name, ours, given in columns if ours != given)


def zone_name(zone: dt.tzinfo) -> str:
    """Name a time zone so that pandas reads it back, as in "Europe/Oslo" or "UTC+01:00", if possible."""
    if (offset := zone.utcoffset(None)) is not None and "(" in str(zone):
        return str(dt.timezone(offset))
    in_file = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?([A-Z].*)'\)", str(zone))
    return in_file[1] if in_file else str(zone)


def read(inputs: Inputs, X: Any, who: str) -> Table:
    """Return a model's columns of X, exactly as its estimator saw them at fit time."""
    table = as_table(X, like=inputs.source)
    table = take_columns(table, locate(inputs, table, who))
    with blaming(who):
        table = cast(table, inputs.schema, inputs.columns, inputs.known_levels_only)
    if inputs.flat:
        return table.iloc[:, 0] if isinstance(table, pd.DataFrame) else table[:, 0]
    return table


def cast(table: Table, schema: Schema, names: Sequence[Hashable], known_levels_only: bool = False) -> Table:
    """Give a table the schema's container, column names and types. Its columns must be in order already.

    `names` are the user's names for the columns, for messages. Only columns that change are copied.
    """
    if is_sparse(table):
        if schema.container == "sparse":
            return table.astype(_dtype_for(table.data, schema.types[0].dtype), copy=False)
        table = table.toarray()
    if schema.container == "frame" or isinstance(table, pd.DataFrame) or not is_plain_number(table.dtype):
        table = _cast_frame(pd.DataFrame(table, copy=False), schema, names, known_levels_only)
    if schema.container == "frame":
        return table
    dtypes = {column.dtype if column.kind == "number" else "object" for column in schema.distinct}
    if "object" in dtypes:
        return np.asarray(table, dtype=object)
    array = np.asarray(table)
    if array.dtype == object:  # a frame of booleans beside numbers
        array = array.astype(np.float64)
    array = array.astype(_dtype_for(array, np.result_type(*dtypes).name), copy=False)
    if schema.container == "sparse":
        from scipy.sparse import csr_matrix  # here, so that dense serving needs no scipy

        return csr_matrix(array)
    return array


@cache
def _number_type(dtype: Any) -> ColumnType:
    return ColumnType("number", np.dtype(dtype).name)


def _column_type(column: pd.Series) -> ColumnType:
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        dtype = column.astype(object).astype("category").dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return ColumnType("category", levels=tuple(dtype.categories.tolist()), ordered=bool(dtype.ordered))
    if dtype.kind == "c":
        raise InputError(f"column {quote(column.name)} holds complex numbers, which are not supported")
    if dtype.kind in "biuf":
        plain = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype.numpy_dtype
        if plain.kind == "f" or not column.hasnans:
            return _number_type(plain)
        return _number_type(object if has_large_numbers(column.dropna().to_numpy(np.float64)) else np.float64)
    content = _content(column)
    if content in _NUMERIC_OBJECTS:
        return ColumnType("number", "object")
    if dtype.kind == "M" or content in _DATE_OBJECTS:
        with blaming(f"column {quote(column.name)}"):
            zone = pd.to_datetime(column.dropna().iloc[:1].astype(object)).dt.tz
        return ColumnType("datetime", f"datetime64[us, {zone_name(zone)}]" if zone else "datetime64[us]")
    return ColumnType("text" if content == "string" else "other")


def _content(column: pd.Series) -> str:
    """Return pandas' word for what the column holds, however its missing values are spelled."""
    content = pd.api.types.infer_dtype(column, skipna=True)
    return pd.api.types.infer_dtype(column.dropna()) if content.startswith("mixed") else content


def _dtype_for(values: np.ndarray, fitted: str) -> np.dtype:
    """Return the dtype that the estimator was fitted on, unless that would change a value."""
    wanted = np.dtype(fitted)
    if wanted.kind == "f" or np.can_cast(values.dtype, wanted):
        return wanted
    with np.errstate(invalid="ignore"):
        if (values.astype(wanted) == values).all():
            return wanted
    return values.dtype if values.dtype.kind in "iu" else np.dtype(np.float64)


def _cast_frame(frame: pd.DataFrame, schema: Schema, names: Sequence[Hashable], closed: bool) -> pd.DataFrame:
    changed = {}
    for place, (dtype, wanted) in enumerate(zip(frame.dtypes, schema.types)):
        if is_plain_number(dtype) and _number_type(dtype) == wanted:
            continue
        column = frame.iloc[:, place]
        with blaming(f"column {quote(names[place])}"):
            if (result := _cast_column(column, wanted, closed)) is not column:
                changed[place] = result
    if changed:
        columns = {p: changed[p] if p in changed else frame.iloc[:, p] for p in range(len(schema))}
        frame = pd.DataFrame(columns, index=frame.index)
    return frame if names_of(frame) == tuple(schema.names) else frame.set_axis(list(schema.names), axis=1)


def _cast_column(column: pd.Series, wanted: ColumnType, closed: bool) -> pd.Series:
    if wanted.kind == "number":
        return _as_numbers(column, wanted.dtype)
    if wanted.kind == "category":
        return _as_categories(column, wanted, closed)
    if wanted.kind == "datetime":
        return _as_datetimes(column, wanted.dtype)
    if wanted.kind == "text":
        if isinstance(column.dtype, pd.CategoricalDtype) or column.isna().all():
            column = column.astype(object)
        if (content := _content(column)) != "string" and column.notna().any():
            raise InputError(f"it held text at fit time and now holds {content} values; pass strings")
    return _with_nan(column)


def _with_nan(column: pd.Series) -> pd.Series:
    """Spell every missing value as NaN, since scikit-learn takes None for a value and refuses pd.NA."""
    if column.dtype != object and getattr(column.dtype, "na_value", None) is not pd.NA:
        return column
    if not column.hasnans and not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return pd.Series(column.to_numpy(dtype=object, na_value=np.nan), index=column.index, dtype=object)


def _as_numbers(column: pd.Series, fitted: str) -> pd.Series:
    if column.dtype.kind in "Mm" and column.isna().all():  # pandas takes a lone NaT for a column of dates
        column = pd.Series(np.nan, index=column.index)
    if column.dtype.kind in "Mmc":
        raise InputError(f"it held numbers at fit time and now has dtype {column.dtype}")
    numbers = column
    if not is_plain_number(column.dtype):
        plain = column.dtype.kind in "biu" and not column.hasnans
        values = column.to_numpy(dtype=_column_type(column).dtype) if plain else _numbers_in(column, fitted)
        numbers = pd.Series(values, index=column.index, dtype=values.dtype)
        if values.dtype == object:
            return numbers
    if fitted == "object":  # keep the objects, since a large integer code does not survive a float
        exact = column.dtype == object and _content(column) in _NUMERIC_OBJECTS
        return _with_nan(column) if exact else numbers.astype(object)
    dtype = _dtype_for(numbers.to_numpy(), fitted)
    return numbers if numbers.dtype == dtype else numbers.astype(dtype)


def _numbers_in(column: pd.Series, fitted: str) -> np.ndarray:
    """Read a column of objects or text as floats, unless those would merge large integer codes."""
    exact = not fitted.startswith("float")
    with suppress(TypeError, ValueError, OverflowError):
        floats = _with_nan(column).to_numpy(dtype=np.float64)
        if not (exact and has_large_numbers(floats)):
            return floats
    given = column.to_numpy(dtype=object, na_value=np.nan)
    numbers = (number_in(cell) if isinstance(cell, str) else cell for cell in given)
    cells = np.fromiter((cell if number is None else number for cell, number in zip(given, numbers)), object)
    try:
        floats = cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"it held numbers at fit time and now holds something else ({error})") from None
    if not (exact and has_large_numbers(floats)) or not any(isinstance(cell, Integral) for cell in cells):
        return floats
    whole = pd.Series(cells).infer_objects().to_numpy()
    return whole if whole.dtype.kind in "iu" else cells


def _as_categories(column: pd.Series, wanted: ColumnType, closed: bool) -> pd.Series:
    dtype, levels = column.dtype, list(wanted.levels)
    is_alike = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered == wanted.ordered
    # Beside a gap, pandas would hand integer levels to the estimator as floats, which merges large ones.
    boxed = any(type(level) is int and abs(level) >= 2**53 for level in levels) and column.hasnans
    if is_alike and list(dtype.categories) == levels and not boxed:
        return column
    codes, uniques = pd.factorize(column)
    values = uniques.tolist()
    places = level_positions(values, levels)
    if not closed:
        # A new level stays distinct from missing: the estimator decides what it means.
        for number in np.flatnonzero(np.less(places, 0)):
            places[number] = len(levels)
            levels.append(values[number])
    codes = np.array([*places, -1])[codes]
    return pd.Series(
        pd.Categorical.from_codes(codes, pd.Index(levels, object) if boxed else levels, wanted.ordered),
        index=column.index,
    )


def _as_datetimes(column: pd.Series, fitted: str) -> pd.Series:
    if column.dtype == fitted:
        return column
    if column.dtype.kind in "biuf" and column.notna().any():
        raise InputError("it held dates at fit time and now holds numbers")
    zone = getattr(pd.api.types.pandas_dtype(fitted), "tz", None)
    if isinstance(column.dtype, pd.ArrowDtype | pd.CategoricalDtype):
        column = column.astype(object)
    # pandas lets the first cell decide for the others, so each is looked at, unless the dtype speaks for all.
    present = column.dropna()
    present = present if column.dtype.kind == "M" else present[~present.isin(_NO_DATE)]
    for cell in (present.iloc[:1] if column.dtype.kind == "M" else present).tolist():
        if _has_zone(cell) != (zone is not None):
            raise InputError(f"its dates had {'a' if zone else 'no'} time zone at fit time, and must again")
    dates = pd.to_datetime(column, format="ISO8601", utc=zone is not None)
    return (dates.dt.tz_convert(zone) if zone else dates).astype(fitted)


def _has_zone(cell: Any) -> bool:
    """Tell whether a date has a time zone. What is no date is refused, "now" and "today" too."""
    if isinstance(cell, str) and cell[:4].strip().isdigit():
        return _ZONED.search(cell) is not None
    if isinstance(cell, dt.date | np.datetime64):
        return getattr(cell, "tzinfo", None) is not None
    raise InputError(f"it held dates at fit time and now holds {quote(cell)}; write them like 2024-01-31")
