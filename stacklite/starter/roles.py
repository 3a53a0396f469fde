"""Sorting a raw table's columns into numbers, categories and dates, and leaving the rest out."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import normalise
from stacklite.data.schema import ColumnType
from stacklite.data.tables import Table, is_sparse
from stacklite.errors import InputError, listing, quote, warn
from stacklite.models.dates import ISO_DATE, text_date_type

FEWEST_IDENTIFIERS = 20  # fewer values can all be distinct by chance
_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|index|key|row|unnamed)([^a-z]|$))|[a-z]I[dD]$")


@dataclass
class Columns:
    """The columns worth learning from: names, or positions where X has no names of text."""

    used: list[Any] = field(default_factory=list)
    numbers: list[Any] = field(default_factory=list)
    categories: list[Any] = field(default_factory=list)
    dates: list[Any] = field(default_factory=list)
    most_levels: int = 0
    short_floats: bool = False


def sort_columns(table: Table) -> Columns:
    """Sort the table's columns by role, and warn of those that are left out although they vary."""
    if is_sparse(table):
        _refuse_huge(table.data, "X")
        return Columns(list(range(table.shape[1])), list(range(table.shape[1])))
    table, schema = normalise(table)
    frame = pd.DataFrame(table, copy=False)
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
    columns.short_floats = any(own.dtype in ("float16", "float32") for own in schema.types)
    what = "identifiers, free text, or something other than numbers, categories and dates"
    if not columns.used:
        raise InputError(f"X has nothing to learn from: its columns are constant, or hold {what}")
    if unread:
        warn(f"the starter leaves out {listing(unread)}: such columns hold {what}")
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
        _refuse_huge(values, f"column {quote(column.name)}")
        return "counter" if distinct == len(column) and _counts_rows(values, str(column.name)) else "numbers"
    if own.kind == "datetime" or (parses_dates and text_date_type(present)):
        return "dates"
    _refuse_stray_text(present, distinct)
    return "identifier" if distinct >= FEWEST_IDENTIFIERS and distinct > 0.9 * len(present) else "categories"


def _counts_rows(values: np.ndarray, name: str) -> bool:
    """Whether these distinct numbers are row numbers, which leak the target if the file is sorted by it."""
    if len(values) < FEWEST_IDENTIFIERS or (values % 1).any():
        return False
    # A sample of the rows leaves gaps. A short run that starts elsewhere may well be years.
    dense = np.ptp(values) < 2 * len(values) and (abs(values.min()) < 10 or len(values) > 300)
    return bool(dense or _IDENTIFIER.search(name))


def _refuse_huge(values: np.ndarray, what: str) -> None:
    if (np.abs(values) > np.finfo(np.float32).max).any():  # the trees work in single precision
        raise InputError(f"{what} holds infinity or a number beyond 3e38; replace it with NaN or a number")


def _refuse_stray_text(present: pd.Series, distinct: int) -> None:
    """A "?" for missing turns numbers or dates into text; as categories they would lose their order."""
    if distinct < FEWEST_IDENTIFIERS or isinstance(present.dtype, pd.CategoricalDtype):
        return
    words = pd.Series(present.unique()[:2000], dtype=object)
    numbers, or_codes = (
        pd.to_numeric(words, errors="coerce"),
        'or say with astype("category") that they are codes',
    )
    for kind, strays in ("numbers", words[numbers.isna()]), ("dates", words[~words.str.match(ISO_DATE)]):
        if 0 < len(strays) <= 3:
            raise InputError(
                f"column {quote(present.name)} holds {kind} as text, beside {listing(strays)}; read those as "
                f"missing (na_values= in read_csv), {or_codes}"
            )
    if numbers.notna().all() and (numbers % 1).any():
        raise InputError(f"column {quote(present.name)} holds numbers as text; use pd.to_numeric, {or_codes}")
