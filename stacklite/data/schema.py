"""What a table's columns were at fit time, and which of them a model reads."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from stacklite.errors import InputError, quote

Container = Literal["frame", "array", "sparse"]
Kind = Literal["number", "category", "text", "datetime", "other"]
BOOLEAN_LEVELS: tuple[str, ...] = ("false", "true")


@dataclass(frozen=True)
class ColumnType:
    """What one column holds. Missing values are always NaN (NaT among datetimes).

    Attributes
    ----------
    kind
        Booleans count as numbers. A column of kind "other" reaches estimators unchanged.
    dtype
        The name of a numpy dtype for numbers, and of a pandas dtype for datetimes. Otherwise it is empty.
    levels, ordered
        For categories, as in `pandas.CategoricalDtype`.
    """

    kind: Kind
    dtype: str = ""
    levels: tuple[Any, ...] = ()
    ordered: bool = False

    @property
    def has_zone(self) -> bool:
        """Whether it holds dates with a time zone."""
        return "," in self.dtype

    def is_part_of(self, other: "ColumnType") -> bool:
        """Tell whether it is the other type, but for levels that a file may have dropped."""
        kept = tuple(filter(set(self.levels).__contains__, other.levels))
        return self == (replace(other, levels=kept) if other.levels else other)


@dataclass(frozen=True, repr=False)
class Schema:
    """The names and types of a table's columns. If the table has no names, `names` is a `range`.

    For a training table, `common` pairs the positions of text columns with their `common_levels`, and
    those of booleans that have another dtype with `BOOLEAN_LEVELS`. They help to read and describe new rows,
    and play no part in comparing schemas.

    A schema that was `joined` from several frames has no known order, so it is read only by name.
    """

    container: Container
    names: Sequence[Hashable]
    types: tuple[ColumnType, ...]
    common: tuple[tuple[int, tuple[str, ...]], ...] = field(default=(), compare=False)
    joined: bool = False

    def __len__(self) -> int:
        return len(self.types)

    def __repr__(self) -> str:
        return f"Schema({self.container} of {len(self)} columns)"

    @cached_property
    def distinct(self) -> frozenset[ColumnType]:
        """The types that occur. A wide table repeats a few objects, and each is hashed only once."""
        if self.types == self.types[:1] * len(self.types):
            return frozenset(self.types[:1])
        return frozenset(dict(zip(map(id, self.types), self.types)).values())

    def with_columns_of(self, other: "Schema") -> "Schema":
        """Add to a frame's schema the columns and the levels that only the other schema has."""
        if other is self or not self.container == other.container == "frame":
            return self
        types = dict(zip(self.names, self.types))
        for name, new in zip(other.names, other.types):
            if name not in types or types[name].is_part_of(new):
                types[name] = new
        places = {name: place for place, name in enumerate(types)}
        common = {places[other.names[p]]: levels for p, levels in other.common} | dict(self.common)
        is_joined = self.joined or len(types) > len(self)
        both = Schema("frame", tuple(types), tuple(types.values()), tuple(sorted(common.items())), is_joined)
        return self if both == self and len(common) == len(self.common) else both

    def select(self, positions: Sequence[int]) -> "Schema":
        """Return the schema of the table that holds just these columns."""
        if positions == range(len(self)):
            return self
        names = (
            tuple(self.names[p] for p in positions) if self.container == "frame" else range(len(positions))
        )
        return Schema(self.container, names, tuple(map(self.types.__getitem__, positions)))


@dataclass(frozen=True, repr=False)
class Inputs:
    """The columns that one model reads, and the shape in which its estimator gets them.

    Attributes
    ----------
    source
        The whole table at fit time.
    positions
        The chosen columns' places in `source`.
    schema
        The table that the estimator sees. It differs from the chosen columns of `source` if the estimator
        refuses some of their names, or takes text only as categories.
    flat
        The estimator gets its one column as a vector, as a text vectorizer must.
    known_levels_only
        A category that is new at predict time reaches the estimator as missing.
    may_write
        The estimator might change the table that it is given, so each call must get a copy of its own.
    refuses_float32
        It was imported without rows, so its numbers were taken for float64. The original would answer
        float32 numbers differently.
    """

    source: Schema
    positions: Sequence[int]
    schema: Schema
    flat: bool = False
    known_levels_only: bool = False
    may_write: bool = False
    refuses_float32: bool = False

    @cached_property
    def columns(self) -> tuple[Hashable, ...]:
        """The user's names for the chosen columns, or their positions if the table had no names."""
        return tuple(self.source.names[p] for p in self.positions)

    def within(self, source: Schema) -> "Inputs":
        """Return the same inputs within a table that has all the columns of their source, or more."""
        if source is self.source or (source == self.source and source.common == self.source.common):
            return self
        if not source.container == self.source.container == "frame":
            raise InputError(
                "it was fitted on another table than the rest, and columns can be matched only by name; "
                "give every model the whole of X, and choose its columns with `features`"
            )
        places = {name: place for place, name in enumerate(source.names)}
        for position, name in zip(self.positions, self.columns):
            if not self.source.types[position].is_part_of(source.types[places[name]]):
                raise InputError(f"its column {quote(name)} had another type than in the rest of the stack")
        return replace(self, source=source, positions=tuple(places[name] for name in self.columns))

    def __repr__(self) -> str:
        return f"Inputs({len(self.positions)} of {len(self.source)} columns)"


Index = slice | np.ndarray


def as_index(positions: Sequence[int] | np.ndarray) -> Index:
    """Turn positions into a slice where they are a run, since slicing copies nothing."""
    if isinstance(positions, range) and positions.step == 1:
        return slice(positions.start, positions.stop)
    index = np.asarray(positions, dtype=np.intp)
    return slice(int(index[0]), int(index[-1]) + 1) if len(index) and (np.diff(index) == 1).all() else index
