"""From the user's values to the matrix of numbers that an array model takes."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import level_positions
from stacklite.data.rows import FEW_ROWS
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.tables import Table, is_sparse
from stacklite.forms import ArrayModel, RejectedValue

_NUMBERS = frozenset({float, int, bool, type(None), *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")


class NeedsTable(Exception):
    """The short path leaves these values to `data.casting`, which converts or refuses them."""


class Encoder:
    """Encodes the columns of an estimator's schema, from the one at `first` on, for one array model."""

    def __init__(self, inputs: Inputs, model: ArrayModel, first: int = 0) -> None:
        self.schema = inputs.schema.select(range(first, len(inputs.schema)))
        self.types = self.schema.types
        words = {entry.column - first: entry.words for entry in model.vocabularies}
        self.numeric = all(column.kind == "number" for column in self.schema.distinct)
        self.codes = {
            p: _Codes(column, words.get(p, ()), p + first in model.by_value, inputs.known_levels_only)
            for p, column in enumerate(() if self.numeric else self.types)
            if column.kind in ("category", "text")
        }

    def from_table(self, table: Table) -> Any:
        """The matrix for a table that was cast to the schema. A sparse one stays sparse."""
        if is_sparse(table):
            return table.astype(np.float64, copy=False)
        if self.numeric:
            return np.asarray(table, dtype=np.float64, order="F")
        frame = pd.DataFrame(table, copy=False)
        out = np.full(frame.shape, np.nan, order="F")
        for p, (fitted, (_, column)) in enumerate(zip(self.types, frame.items())):
            if p in self.codes:
                codes, uniques = pd.factorize(column)
                try:
                    out[:, p] = np.array([*map(self.codes[p].of_cast, uniques.tolist()), np.nan])[codes]
                except (TypeError, ValueError):
                    raise RejectedValue("a category that is not a number", p) from None
            elif fitted.kind == "datetime":
                stamps = pd.DatetimeIndex(column).as_unit("us")
                out[:, p] = np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)
            elif fitted.kind == "number":
                out[:, p] = column.to_numpy(dtype=np.float64)
        return out

    def for_values(self, sources: Schema) -> Callable[[np.ndarray], np.ndarray]:
        """The same for the user's own values: float64 or objects, in columns that were `sources` at fit time.

        The function raises NeedsTable at any value about which it has a doubt.
        """
        dtypes = {column.dtype for column in sources.distinct | self.schema.distinct}
        pairs = enumerate(zip(sources.types, self.types)) if "float32" in dtypes else ()
        singles = [p for p, (source, fitted) in pairs if "float32" in (source.dtype, fitted.dtype)]
        readers = [] if self.numeric else [self._reader(p, source) for p, source in enumerate(sources.types)]

        def encode(values: np.ndarray) -> np.ndarray:
            if "float16" in dtypes or (readers and len(values) > FEW_ROWS):
                raise NeedsTable
            try:
                if readers:
                    x = np.array(
                        [[read(v) for read, v in zip(readers, row)] for row in values.tolist()], float
                    )
                elif values.dtype == object and not _NUMBERS.issuperset(map(type, values.flat)):
                    raise NeedsTable
                else:
                    x = values.astype(np.float64, copy=bool(singles))
            except (TypeError, ValueError, OverflowError):
                raise NeedsTable from None
            if singles:
                with np.errstate(over="ignore"):
                    x[:, singles] = x[:, singles].astype(np.float32)
            return x

        return encode

    def _reader(self, position: int, source: ColumnType) -> Callable[[Any], Any]:
        fitted = self.types[position]
        if position in self.codes:
            return self.codes[position].of_text if source.kind == "text" else self.codes[position].of_any
        if fitted.kind == "datetime":
            return lambda value: _seconds(value, aware="," in fitted.dtype)
        return _number if fitted.kind == "number" else lambda value: None


class _Codes:
    """The numbers for the values of one category or text column."""

    def __init__(self, fitted: ColumnType, words: tuple[str, ...], by_value: bool, closed: bool) -> None:
        self.levels, self.by_value, self.closed = (
            fitted.levels,
            by_value,
            closed and fitted.kind == "category",
        )
        known = self.levels if self.closed else (*self.levels, *words)
        self.known = {value: float(value if by_value else code) for code, value in enumerate(known)}
        self.unknown = np.nan if self.closed else float(len(known))
        self.respelled = not all(isinstance(level, str) for level in self.levels)

    def of_cast(self, value: Any) -> float:
        if value in self.known:
            return self.known[value]
        return float(value) if self.by_value and not self.closed else self.unknown

    def of_text(self, value: Any) -> float:
        if type(value) is str:
            return self.known.get(value, self.unknown)
        if _is_missing(value):
            return np.nan
        raise NeedsTable

    def of_any(self, value: Any) -> float:
        if _is_missing(value):
            return np.nan
        if value not in self.known and (self.respelled or type(value) is not str):
            place = level_positions([value], self.levels)[0]
            value = value if place < 0 else self.levels[place]
        return self.of_cast(value)


def _is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or bool(value != value)


def _number(value: Any) -> Any:
    if type(value) not in _NUMBERS:
        raise NeedsTable
    return value


def _seconds(value: Any, aware: bool) -> float:
    if _is_missing(value):
        return np.nan
    if type(value) is str and _ISO_DATE.fullmatch(value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime) or (value.tzinfo is not None) != aware:
        raise NeedsTable
    return (value - (_EPOCH.replace(tzinfo=UTC) if aware else _EPOCH)) // _MICROSECOND / 1e6
