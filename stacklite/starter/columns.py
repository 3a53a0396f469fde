"""Sorting a raw table's columns into numbers, categories and dates, and leaving the rest out."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import cast, describe
from stacklite.data.schema import ColumnType
from stacklite.data.tables import Table, is_sparse
from stacklite.dates import text_date_type
from stacklite.errors import InputError, StackliteWarning, listing, quote

FEWEST_IDENTIFIERS = 20  # so few distinct values can be chance
_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|index|key|row|unnamed)([^a-z]|$))|[a-z]I[dD]$")


@dataclass
class Columns:
    """The columns worth learning from: names, or positions where X has no names of text."""

    used: list[Any] = field(default_factory=list)
    numbers: list[Any] = field(default_factory=list)
    categories: list[Any] = field(default_factory=list)
    dates: list[Any] = field(default_factory=list)
    most_levels: int = 0
    half_precision: bool = False


def sort_columns(table: Table) -> Columns:
    """The table's columns. Warns of those that vary and yet are left out."""
    if is_sparse(table):
        return Columns(list(range(table.shape[1])), list(range(table.shape[1])))
    schema = describe(table)
    frame = pd.DataFrame(cast(table, schema, schema.names), copy=False)
    named = all(isinstance(name, str) for name in schema.names)
    roles = [
        _role(frame.iloc[:, place], own, schema.container == "frame")
        for place, own in enumerate(schema.types)
    ]
    if not {"numbers", "categories", "dates"} & set(roles):
        roles = ["numbers" if role == "counter" else role for role in roles]
    columns, unread = Columns(), []
    for place, (name, role) in enumerate(zip(schema.names, roles)):
        if role in ("numbers", "categories", "dates"):
            columns.used.append(name if named else place)
            getattr(columns, role).append(name if named else len(columns.used) - 1)
        elif role != "constant":
            unread.append(name)
    levels = [frame.iloc[:, place].nunique() for place, role in enumerate(roles) if role == "categories"]
    columns.most_levels = max(levels, default=0)
    columns.half_precision = any(own.dtype == "float16" for own in schema.types)
    what = "identifiers, free text, or something other than numbers, categories and dates"
    if not columns.used:
        raise InputError(f"X has nothing to learn from: its columns are constant, or hold {what}")
    if unread:
        text = f"the starter leaves out {listing(unread)}: such columns hold {what}"
        warnings.warn(text, StackliteWarning, stacklevel=3)
    return columns


def _role(column: pd.Series, own: ColumnType, parses_dates: bool) -> str:
    if own.kind == "other":
        return "unreadable"
    present = column.dropna()
    distinct = present.nunique()
    # One value beside missing ones still tells rows apart.
    if distinct + (len(present) < len(column)) < 2:
        return "constant"
    if own.kind == "number":
        values = present.to_numpy(dtype=np.float64)
        if np.isinf(values).any():
            raise InputError(f"column {quote(column.name)} holds infinity; replace it with NaN or a number")
        return "counter" if distinct == len(column) and _counts_rows(values, str(column.name)) else "numbers"
    if own.kind == "datetime" or (parses_dates and text_date_type(present)):
        return "dates"
    _refuse_numbers_as_text(present, distinct)
    return "identifier" if distinct >= FEWEST_IDENTIFIERS and distinct > 0.9 * len(present) else "categories"


def _counts_rows(values: np.ndarray, name: str) -> bool:
    """Whether distinct numbers name the rows. A file that is sorted by its target leaks through them."""
    if len(values) < FEWEST_IDENTIFIERS or (values % 1).any():
        return False
    # A sample of the rows leaves gaps. A short run that starts elsewhere may well be years.
    dense = np.ptp(values) < 2 * len(values) and (abs(values.min()) < 10 or len(values) > 300)
    return bool(dense or _IDENTIFIER.search(name))


def _refuse_numbers_as_text(present: pd.Series, distinct: int) -> None:
    """A "?" for missing turns a column of numbers into text; as categories they would lose their order."""
    if distinct < FEWEST_IDENTIFIERS or isinstance(present.dtype, pd.CategoricalDtype):
        return
    words = pd.Series(present.unique()[:2000], dtype=object)
    strays = words[pd.to_numeric(words, errors="coerce").isna()]
    if 0 < len(strays) <= 3:
        raise InputError(
            f"column {quote(present.name)} holds numbers as text, beside {listing(strays)}; read those as "
            'missing (na_values= in read_csv), or say with astype("category") that the numbers are codes'
        )
