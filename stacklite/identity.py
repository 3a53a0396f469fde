"""When two pieces of configuration are the same: a digest of classes and parameters, or doubt."""

import copyreg
import dis
import hashlib
import sys
import types
import uuid
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_CODE = (type, types.FunctionType, types.ModuleType)
_MAX_DEPTH = 80

# Code that no version number vouches for is known by identity, and so only within this process.
_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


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
    if isinstance(value, _CODE):
        return _spell_code(value, depth)
    reduced = (
        copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    )
    if isinstance(reduced, str):
        return _spell(kind, depth + 1), getattr(value, "__module__", None), reduced
    return _spell([list(part) if isinstance(part, Iterator) else part for part in reduced], depth + 1)


def _spell_code(code: Any, depth: int) -> object:
    is_module = isinstance(code, types.ModuleType)
    module, name = (code.__name__, "") if is_module else (code.__module__ or "", code.__qualname__)
    version = _version(module.partition(".")[0])
    if version and "<" not in name:
        return module, name, version
    if isinstance(code, types.FunctionType):
        return _token(code), _spell(_surroundings(code), depth + 1)
    return _token(code), _spell(_settings(code) if isinstance(code, type) else None, depth + 1)


def _token(code: Any) -> str:
    return _tokens.setdefault(code, uuid.uuid4().hex)


def _surroundings(function: types.FunctionType) -> list[object]:
    """What a function reads besides its arguments, which can change while it stays the same object."""
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [_globals(function), cells, function.__defaults__, function.__kwdefaults__]


def _settings(kind: type) -> dict[str, object]:
    """The constants and code that a class's methods can read: its attributes, and their globals.

    Containers, and names that the methods assign, are where a class keeps its own logs and caches.
    """
    own = [base for base in kind.__mro__ if not _version(base.__module__.partition(".")[0])]
    found = {name: value for base in reversed(own) for name, value in vars(base).items()}
    methods = [value for value in found.values() if isinstance(value, types.FunctionType)]
    steps = [step for method in methods for step in _instructions(method.__code__)]
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")}
    found |= {
        f"global {k}": v for method in methods for k, v in _globals(method).items() if k not in assigned
    }
    return {
        name: _token(value) if isinstance(value, _CODE) else value
        for name, value in found.items()
        if name not in assigned and isinstance(value, (*_PLAIN, *_CODE, np.ndarray, np.generic))
    }


def _globals(function: types.FunctionType) -> dict[str, object]:
    names = {step.argval for step in _instructions(function.__code__) if step.opname == "LOAD_GLOBAL"}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _version(package: str) -> str | None:
    if package in sys.stdlib_module_names:
        return "stdlib"
    module = sys.modules.get(package)
    folders = PurePath(getattr(module, "__file__", None) or "").parts
    installed = package == "stacklite" or not {"site-packages", "dist-packages"}.isdisjoint(folders)
    return getattr(module, "__version__", None) if installed else None
