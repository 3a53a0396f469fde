"""Reading single values, which is what `casting` does for columns, without the cost of pandas.

Each reader gives the number that an array form takes for a value. It accepts only values that are plainly
right, and raises `NeedsTable` for the rest, so that every conversion and every refusal is `casting`'s.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.levels import Levels
from stacklite.data.schema import ColumnType

NUMBER_TYPES = frozenset({float, int, bool, type(None), *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")


class NeedsTable(Exception):
    """These values must become a table, so that `casting` can convert or refuse them."""


class Codes:
    """The numbers that stand for the values of one category or text column; see `ArrayModel`."""

    def __init__(self, fitted: ColumnType, words: tuple[str, ...], by_value: bool, closed: bool) -> None:
        self.levels, self.by_value = fitted.levels, by_value
        self.closed = closed and fitted.kind == "category"
        known = self.levels if self.closed else (*self.levels, *words)
        self.known = {value: float(value if by_value else code) for code, value in enumerate(known)}
        self.unknown = np.nan if self.closed else float(len(known))

    @cached_property
    def _spellings(self) -> Levels:
        return Levels(self.levels)

    def of_cast(self, value: Any) -> float:
        """Return the number for a value that `casting` has read already."""
        if value in self.known:
            return self.known[value]
        return float(value) if self.by_value and not self.closed else self.unknown

    def of_text(self, value: Any) -> float:
        """Return the number for the user's value in a column that held text at fit time."""
        if type(value) is str:
            return self.known.get(value, self.unknown)
        if _is_missing(value):
            return np.nan
        raise NeedsTable

    def of_category(self, value: Any) -> float:
        """Return the number for the user's value in a column that held categories at fit time."""
        if _is_missing(value):
            return np.nan
        if value not in self.known and (place := self._spellings.find(value)) >= 0:
            value = self.levels[place]
        return self.of_cast(value)


def cell_reader(source: ColumnType, fitted: ColumnType, codes: Codes | None) -> Callable[[Any], Any]:
    """Choose the reader for a column that is `source` in X and `fitted` in the estimator's table."""
    if codes is not None:
        return codes.of_text if source.kind == "text" else codes.of_category
    if fitted.kind == "datetime":
        return partial(_read_seconds, aware=fitted.has_zone)
    return _read_number if fitted.kind == "number" else lambda value: None


def seconds_of(dates: pd.Series) -> np.ndarray:
    """Convert a column of dates to seconds since 1970 UTC, with NaN for missing ones."""
    stamps = pd.DatetimeIndex(dates).as_unit("us")
    return np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)


def _is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or bool(value != value)


def _read_number(value: Any) -> Any:
    if type(value) not in NUMBER_TYPES:
        raise NeedsTable
    return value


def _read_seconds(value: Any, aware: bool) -> float:
    if _is_missing(value):
        return np.nan
    if type(value) is str and _ISO_DATE.fullmatch(value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime) or (value.tzinfo is not None) != aware:
        raise NeedsTable
    return (value - (_EPOCH.replace(tzinfo=UTC) if aware else _EPOCH)) // _MICROSECOND / 1e6
