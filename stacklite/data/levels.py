"""Levels, which are the values of a category or text column, and the ways in which people spell them."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.schema import Schema
from stacklite.data.tables import Table
from stacklite.errors import quote, warn

# A schema keeps a text value only if so many rows have it, and only so many values of one column.
FEWEST_ROWS, _MOST_LEVELS = 3, 1000
# Values with more words or characters than this, on average, are free text.
_MOST_WORDS, _MOST_CHARACTERS = 5, 50


def _simplified(text: str, spaces: bool = False, case: bool = False) -> str:
    """Normalize the text's letters, and drop its spaces and case unless they count."""
    text = unicodedata.normalize("NFKC", text)
    text = text if spaces else "".join(text.split())
    return text if case else text.casefold()


# From the one that ignores most to the one that ignores nothing.
_SIMPLIFIERS: tuple[Callable[[str], str], ...] = (
    *(partial(_simplified, spaces=spaces, case=case) for spaces in (False, True) for case in (False, True)),
    str,
)


class Levels:
    """Finds a value among some levels, however it is spelled.

    The number 7 and the text "7" find each other. Spaces, letter case and Unicode's ways to write one letter
    are ignored, except that each counts if two of the levels differ by it alone.
    """

    def __init__(self, levels: Iterable[Any]) -> None:
        self.levels = list(levels)
        self.places = dict(zip(self.levels, range(len(self.levels))))

    def find(self, value: Any) -> int:
        """Return the value's position among the levels, or -1."""
        if (place := self.places.get(value)) is not None:
            return place
        if not isinstance(value, str) and value in self._by_number:
            return self._by_number[value]
        simplify, places = self._by_text
        return places.get(simplify(str(value)), -1)

    @cached_property
    def _by_number(self) -> dict[Any, int]:
        """The levels that are text for a number or a boolean, by that number."""
        pairs = [(number_in(level), place) for level, place in self.places.items() if isinstance(level, str)]
        return _unambiguous(pair for pair in pairs if pair[0] is not None)

    @cached_property
    def _by_text(self) -> tuple[Callable[[str], str], dict[Any, int]]:
        """The function that removes what does not count from a text, and the levels by what it leaves."""
        texts = [level for level in self.places if isinstance(level, str)]
        simplify = next(way for way in _SIMPLIFIERS if len(set(map(way, texts))) == len(texts))
        spellings = ((text, place) for level, place in self.places.items() for text in _texts_for(level))
        return simplify, _unambiguous((simplify(text), place) for text, place in spellings)


def level_positions(values: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Return each value's position among the levels, or -1, as `Levels` finds it."""
    return list(map(Levels(levels).find, values))


def number_in(text: str) -> float | None:
    """Return the number or boolean that a text spells, or None."""
    for parse in (int, float):  # `int` first, since a float cannot tell large codes apart
        with suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False}.get(text.strip().lower())


def _texts_for(level: Any) -> set[str]:
    if type(level) not in (int, float) or level % 1 != 0:
        return {str(level)}
    return {str(level), str(int(level)), f"{int(level)}.0"}


def _unambiguous(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    places: dict[Any, int] = {}
    for spelling, place in pairs:
        places[spelling] = place if places.get(spelling, place) == place else -1
    return places


def common_levels(column: pd.Series) -> tuple[str, ...]:
    """Return the values that at least three rows of a text column have, the most frequent first.

    There are none for identifiers and free text. A rare value that is another spelling of a common one is
    kept too, since the models have learned it as a level of its own.
    """
    codes, values = column.array.factorize()
    counts = np.bincount(codes[codes >= 0])
    common = counts[counts >= FEWEST_ROWS]
    if not 0 < len(common) <= _MOST_LEVELS or 2 * common.sum() < counts.sum():
        return ()
    values = np.asarray(values)[np.argsort(-counts, kind="stable")].tolist()
    levels, rare = list(map(str, values[: len(common)])), values[len(common) :]
    joined = " ".join(levels)
    if len(joined.split()) > _MOST_WORDS * len(levels) or len(joined) > _MOST_CHARACTERS * len(levels):
        return ()
    plain = set(map(_simplified, levels if rare else ()))
    return (*levels, *(str(value) for value in rare if _simplified(value) in plain))


def warn_of_stray_spellings(table: Table, schema: Schema) -> None:
    """Warn of each rare value in a training table that looks like a slip for a common one."""
    for position, levels in schema.common:
        if len(set(map(_simplified, levels))) == len(levels):
            continue
        counts, usual = pd.DataFrame(table, copy=False).iloc[:, position].value_counts(), dict[str, str]()
        for level in levels:
            first = usual.setdefault(_simplified(level), level)
            if first != level and counts[level] < FEWEST_ROWS:
                warn(
                    f"column {quote(schema.names[position])} has {quote(first)} and, rarely, {quote(level)}; "
                    "the models learn them as two levels, so correct the rare one if it is a slip"
                )
                break
