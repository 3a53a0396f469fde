"""The role of each column of a raw table: numbers, categories, dates, free text, or none."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from stacklite.data.levels import FEWEST_ROWS
from stacklite.data.schema import ColumnType, Schema
from stacklite.data.tables import Table, is_sparse
from stacklite.data.written import MANY_VALUES, misread
from stacklite.errors import InputError, listing, quote, warn
from stacklite.models.dates import seconds, text_date_type

FEW_LEVELS = 32  # so many levels get a column each in every member
_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|index|key|row|unnamed)([^a-z]|$))|[a-z]I[dD]$")
_MOST_NUMBERED_CODES = 8  # a table with more such columns holds counts or pixels


@dataclass
class Roles:
    """The columns worth learning from: names, or positions where X has no names of text.

    A column can have two roles. Job titles are categories and texts, and postcodes are numbers and codes.

    Attributes
    ----------
    codes
        The columns with many levels that repeat, whether these are text or whole numbers.
    by_character
        The texts that cannot be cut into words, so that their characters are counted.
    continuous
        How many of the numbers and dates have more than two values.
    levels
        How many columns the categories make when each of their commonest levels gets one.
    """

    used: list[Any] = field(default_factory=list)
    numbers: list[Any] = field(default_factory=list)
    categories: list[Any] = field(default_factory=list)
    dates: list[Any] = field(default_factory=list)
    texts: list[Any] = field(default_factory=list)
    codes: list[Any] = field(default_factory=list)
    by_character: list[Any] = field(default_factory=list)
    continuous: int = 0
    levels: int = 0


def sort_columns(table: Table, schema: Schema, time_ordered: bool, groups: np.ndarray | None) -> Roles:
    """Sort a normalised table's columns by role, and warn of those that are left out although they vary."""
    if is_sparse(table):
        _refuse_huge(table.data, "X")
        return Roles(list(range(table.shape[1])), list(range(table.shape[1])))
    frame = pd.DataFrame(table, copy=False)
    raw = [column for _, column in frame.items()]
    parses_dates = schema.container == "frame"
    roles = [_roles(*own, parses_dates, time_ordered, groups) for own in zip(raw, schema.types)]
    if not {"numbers", "categories", "dates", "texts"} & set().union(*roles):
        roles = [{"numbers"} if own == {"counter"} else own for own in roles]
    if sum(own == {"numbers", "codes"} for own in roles) > _MOST_NUMBERED_CODES:
        roles = [own - {"codes"} if "numbers" in own else own for own in roles]
    columns, unread, named = Roles(), [], all(isinstance(name, str) for name in schema.names)
    for place, (name, column, own) in enumerate(zip(schema.names, raw, roles)):
        if own & {"counter", "unreadable"}:
            unread.append(name)
        elif own:
            for role in own:
                getattr(columns, role).append(name if named else len(columns.used))
            columns.used.append(name if named else place)
            columns.continuous += 4 * ("dates" in own) + ("numbers" in own and _has_three_values(column))
            columns.levels += min(column.nunique(), FEW_LEVELS) if "categories" in own else 0
    what = "identifiers, or something other than numbers, categories, dates and text"
    if not columns.used:
        raise InputError(f"X has nothing to learn from: its columns are constant, or hold {what}")
    if unread:
        warn(f"the starter leaves out {listing(unread)}: such columns hold {what}")
    dates = {f"column {quote(c.name)}": c for c, own in zip(raw, roles) if "dates" in own}
    if isinstance(frame.index, pd.DatetimeIndex):
        dates["the index"] = frame.index.to_series()
    _check_time_order(dates, time_ordered)
    return columns


def _roles(
    column: pd.Series, own: ColumnType, parses_dates: bool, time_ordered: bool, groups: np.ndarray | None
) -> set[str]:
    if own.kind == "other":
        return {"unreadable"}
    if own.kind == "number":
        numbers = column.to_numpy(dtype=np.float64)
        values = numbers[~np.isnan(numbers)]
        if (values != np.floor(values)).any() and values.min() < values.max():  # nothing needs counting
            _refuse_huge(values, f"column {quote(column.name)}")
            return {"numbers"}
    present = column.dropna()
    counts = present.value_counts().loc[lambda counts: counts > 0]
    # One value beside missing ones still tells rows apart.
    if len(counts) + (len(present) < len(column)) < 2:
        return set()
    common = counts[counts >= FEWEST_ROWS]
    if own.kind == "number":
        _refuse_huge(values, f"column {quote(column.name)}")
        if _counts_rows(values, len(counts), common.sum(), str(column.name)):
            return {"counter"}
        may_be_codes = len(common) > 4 * FEW_LEVELS and 2 * common.sum() > len(present)
        return {"numbers", "codes"} if may_be_codes and np.abs(values).max() < 2**53 else {"numbers"}
    if own.kind == "datetime" or (parses_dates and text_date_type(present)):
        return {"dates"}
    is_distinct = len(counts) >= MANY_VALUES and (len(counts) > 0.9 * len(present) or common.empty)
    if own.kind == "text" and (cause := misread(counts.index)):
        raise InputError(
            f'column {quote(column.name)} {cause}, or say with astype("category") that they are codes'
        )
    roles = set() if is_distinct else {"categories", "codes"} if len(common) > FEW_LEVELS else {"categories"}
    if own.kind == "text" and len(counts) > FEW_LEVELS:
        roles |= _text_roles(column, is_distinct, time_ordered, groups)
    return roles or {"unreadable"}


def _has_three_values(column: pd.Series) -> bool:
    values = column.to_numpy(dtype=np.float64)
    return bool(((np.nanmin(values) < values) & (values < np.nanmax(values))).any())


def _counts_rows(values: np.ndarray, distinct: int, in_common: int, name: str) -> bool:
    """Whether whole numbers name the rows. They then leak the target if the file is sorted by it."""
    if distinct < MANY_VALUES:
        return False
    # A sample of the rows leaves gaps. A short run that starts elsewhere may well be years.
    dense = np.ptp(values) < 2 * distinct and (abs(values.min()) < 10 or distinct > 300)
    if _IDENTIFIER.search(name) and in_common < len(values) / 10:
        return True
    return bool(dense and distinct >= 0.95 * len(values))


def _text_roles(
    column: pd.Series, is_distinct: bool, time_ordered: bool, groups: np.ndarray | None
) -> set[str]:
    """A column is free text if it has words that tell rows apart. Distinct texts of two words are names."""
    places = np.flatnonzero(column.fillna("") != "")
    # Every fold must find a word to keep. In time order the first has only a sixth of the rows, and
    # otherwise one fold lacks the group with the most texts.
    if time_ordered:
        places = places[places < len(column) // 6]
    elif groups is not None and groups.any():
        places = places[groups[places] != np.bincount(groups[places]).argmax()]
    rows = column.iloc[places]
    texts = rows.iloc[:: 1 + len(rows) // 2000].tolist()
    characters = Counter("".join(texts))
    wordless = sum(count for character, count in characters.items() if _defies_words(character))
    by_character = wordless > characters.total() / 8
    n_words = max(sum(len(text.split()) for text in texts), by_character * wordless / 3)
    if not texts or n_words / len(texts) < (2.5 if is_distinct else 1.3):
        return set()
    analyze = CountVectorizer(analyzer="char" if by_character else "word").build_analyzer()
    words = pd.Series(
        [word for text in texts for word in set(analyze(text)) if word.isalpha()]
    ).value_counts()
    telling = words[words.between(FEWEST_ROWS, 0.9 * len(texts))]
    if telling.sum() < len(texts) / 2 or words.max() < (FEWEST_ROWS if time_ordered else 10):
        return set()
    return {"texts", "by_character"} if by_character else {"texts"}


def _defies_words(character: str) -> bool:
    """Chinese and Japanese have no spaces, and scikit-learn ends a word at a Hindi or Thai vowel sign."""
    kind = unicodedata.category(character)[0]
    return kind == "M" or (kind == "L" and unicodedata.east_asian_width(character) == "W")


def _refuse_huge(values: np.ndarray, what: str) -> None:
    if (np.abs(values) > np.finfo(np.float32).max).any():  # the trees work in single precision
        raise InputError(f"{what} holds infinity or a number beyond 3e38; replace it with NaN or a number")


def _check_time_order(dates: dict[str, pd.Series], time_ordered: bool) -> None:
    """Hold what the user declared against the dates. Shuffled folds on sorted rows train on the future."""
    rising, falling = [], []
    for what, column in dates.items():
        steps = np.diff(seconds(column.dropna()))
        if steps.any():
            rising += [what] * bool((steps >= 0).all())
            falling += [what] * bool((steps <= 0).all())
    if time_ordered and falling and not rising:
        raise InputError(
            f"time_ordered=True needs the oldest rows first, but {falling[0]} is sorted newest first; "
            "reverse X and y"
        )
    if not time_ordered and (rising or falling):
        warn(
            f"the rows are sorted by the dates in {(rising + falling)[0]}, but the folds are shuffled; to "
            "predict later rows, put the oldest first and pass time_ordered=True"
        )
