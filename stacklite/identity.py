"""When two pieces of configuration are the same: a digest of classes and parameters, or doubt."""

import copyreg
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stacklite.user_code import CODE, is_users, name_of, surroundings

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_MAX_DEPTH = 80


def digest(value: object) -> str | None:
    """A key that two values share only if they are the same; None where that cannot be told.

    Library code counts by name and version, so the key holds across processes.

    >>> digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}), digest(1) == digest(1.0)
    (True, False)
    """
    try:
        return hashlib.sha256(repr(_spell(value, 0)).encode()).hexdigest()
    except Exception:  # a cycle, or an object that will not show its state
        return None


def _spell(value: Any, depth: int) -> object:
    """The value as nested tuples of plain things, whose repr says all about it."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (list, tuple):
        return kind.__name__, *(_spell(item, depth + 1) for item in value)
    if kind in (set, frozenset):
        return "set", *sorted(repr(_spell(item, depth + 1)) for item in value)
    if kind is dict:
        # Fits run with metadata routing off, so requests make no difference.
        items = (item for item in value.items() if item[0] != "_metadata_request")
        return "dict", *sorted((_spell(item, depth + 1) for item in items), key=repr)
    if kind is np.ndarray:
        plain = not value.dtype.hasobject
        content = hashlib.sha256(value.tobytes()).hexdigest() if plain else _spell(value.tolist(), depth + 1)
        return "array", str(value.dtype), value.shape, content
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        parts = [frame.to_numpy(), frame.index.to_numpy(), list(frame.columns), list(map(repr, frame.dtypes))]
        return kind.__name__, _spell(parts, depth + 1)
    if isinstance(value, CODE):
        return name_of(value), _spell(surroundings(value) if is_users(value) else None, depth + 1)
    reduced = (
        copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    )
    if isinstance(reduced, str):
        return _spell(kind, depth + 1), getattr(value, "__module__", None), reduced
    return _spell([list(part) if isinstance(part, Iterator) else part for part in reduced], depth + 1)
