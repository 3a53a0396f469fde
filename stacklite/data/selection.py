"""Choosing columns: a selector becomes positions at fit time, and new tables are searched for those."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, names_of
from stacklite.errors import InputError, InputTypeError, closest, listing, quote


def freeze_selector(features: Any) -> Any:
    """Return an immutable copy of a selector: None, a name, a position, a slice, a callable or a tuple."""
    if isinstance(features, np.generic):
        features = features.item()
    if features is None or type(features) in (str, int, slice):
        return features
    if callable(features):
        return copy.deepcopy(features)
    if (
        isinstance(features, pd.Series)
        and features.dtype == bool
        and features.index.inferred_type == "string"
    ):
        return tuple(features.index[features])
    if isinstance(features, set | frozenset):
        raise InputTypeError("a set of columns has no order; pass a list")
    if not isinstance(features, Iterable):
        raise InputTypeError(f"columns are chosen by names, positions, a slice or a mask, not {features!r}")
    items = tuple(item.item() if isinstance(item, np.generic) else item for item in features)
    kinds = set(map(type, items))
    if kinds != {bool} and not all(issubclass(kind, str) or kind is int for kind in kinds):
        raise InputTypeError(f"columns must be names or positions, or all booleans; got {listing(items)}")
    return items


def resolve(features: Any, table: Table, who: str) -> Sequence[int]:
    """Return the positions that a selector stands for. `who` starts the sentence of an error."""
    names, everything = names_of(table), range(table.shape[1])
    if features is None or features is True:
        return everything
    if callable(features):
        try:
            features = features(table)
        except Exception as error:
            raise InputError(f"{who} has a column selector that failed on X: {error}") from error
    features = freeze_selector(features)
    if isinstance(features, slice):
        ends: list[Any] = [features.start, features.stop]
        if not all(isinstance(end, str | int | None) for end in (*ends, features.step)):
            raise InputTypeError(f"{who} has a slice that is neither of names nor of positions")
        start, stop = (_by_name([end], names, who)[0] if isinstance(end, str) else end for end in ends)
        if isinstance(features.stop, str):  # a slice of names includes its end
            stop = stop + 1 if (features.step or 1) > 0 else stop - 1 if stop else None
        return everything[start : stop : features.step]
    items = features if isinstance(features, tuple) else (features,)
    if items and isinstance(items[0], bool):
        if len(items) != len(names):
            raise InputError(f"{who} has a mask of {len(items)} columns, but X has {len(names)}")
        return tuple(np.flatnonzero(items).tolist())
    named = iter(_by_name([item for item in items if isinstance(item, str)], names, who))
    positions = tuple(next(named) if isinstance(i, str) else _by_position(i, names, who) for i in items)
    if repeated := [names[p] for p, count in Counter(positions).items() if count > 1]:
        raise InputError(f"{who} lists column {listing(repeated)} more than once")
    return positions


def locate(inputs: Inputs, table: Table, who: str) -> Sequence[int]:
    """Find a fitted model's columns in a new table: by name between frames, and else by position."""
    source = inputs.source
    if source.container == "frame" and isinstance(table, pd.DataFrame):
        return _by_name(inputs.columns, names_of(table), who)
    if source.joined:
        raise InputError("this stack was put together from several selections, so X needs column names")
    if table.shape[1] != len(source):
        raise InputError(
            f"X has {table.shape[1]} columns, but {who} was fitted on a table of {len(source)}; "
            "without names on both sides, columns are read by position"
        )
    return inputs.positions


def _by_name(wanted: Sequence[Hashable], names: Sequence[Hashable], who: str) -> list[int]:
    if wanted and isinstance(names, range):
        raise InputError(f"{who} needs column {quote(wanted[0])}, but X has no column names; use positions")
    places = {name: place for place, name in enumerate(names)} if wanted else {}
    if missing := [name for name in wanted if name not in places]:
        others = set(wanted)
        guess = closest(missing[0], (name for name in names if name not in others))
        also = f" (and {listing(missing[1:])})" * (len(missing) > 1)
        raise InputError(
            f"{who} needs column {quote(missing[0])}{also}, which X lacks; X has {guess or listing(names)}"
        )
    return [places[name] for name in wanted]


def _by_position(position: int, names: Sequence[Hashable], who: str) -> int:
    if not -len(names) <= position < len(names):
        hint = "; integers are positions, not names" * (position in names)
        raise InputError(f"{who} needs column {position}, but X has only {len(names)} columns{hint}")
    return position % len(names)
