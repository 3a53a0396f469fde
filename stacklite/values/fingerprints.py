"""When two pieces of configuration are the same: a digest of classes and parameters, or doubt."""

import copyreg
import dis
import hashlib
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_MAX_DEPTH = 80


def fingerprint(value: object) -> str | None:
    """A key that two values share only if they are the same; None where that cannot be told.

    Library code counts by name and version, so the key holds across processes.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1}), fingerprint(1) == fingerprint(1.0)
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


CODE = (type, types.FunctionType, types.ModuleType)

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_MUTATORS = {"append", "add", "extend", "update", "setdefault", "put", "write"}
_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def name_of(code: Any) -> object:
    """Library code by name and version; any other by a token that holds only within this process."""
    module, name = _place(code)
    return _tokens.setdefault(code, uuid.uuid4().hex) if is_users(code) else (module, name, _version(module))


def is_users(code: Any) -> bool:
    module, name = _place(code)
    return _version(module) is None or "<" in name


def surroundings(root: Any) -> list[object]:
    """All that can change the behaviour of a user's function or class while it stays the same object.

    That is the bytecode of whatever it can call, and the globals, closure cells and attributes of classes
    and modules that this code names. What the code itself writes to is a log or a cache, and is left out.
    """
    reached: list[Any] = [root]
    found: list[object] = []
    read: set[str] = set()
    written: set[str] = set()
    for code in reached:  # it grows as we go
        if isinstance(code, types.FunctionType):
            _scan(code.__code__, read, written)
        # A class or module may hold what a function that was reached only now names.
        for holder in [code, *(h for h in reached if not isinstance(h, types.FunctionType))]:
            for value in _holdings(holder, read).values():
                if isinstance(value, CODE) and is_users(value) and not any(value is seen for seen in reached):
                    reached.append(value)
    for code in reached:
        held = {
            k: v for k, v in _holdings(code, read).items() if k not in written and not isinstance(v, _LOCKS)
        }
        found.append(
            {name: name_of(value) if isinstance(value, CODE) else value for name, value in held.items()}
        )
    return found


def _holdings(code: Any, read: set[str]) -> dict[str, Any]:
    if isinstance(code, types.FunctionType):
        names = {step.argval for step in _steps(code.__code__) if step.opname == "LOAD_GLOBAL"}
        cells = zip(code.__code__.co_freevars, code.__closure__ or ())
        return {
            **{name: code.__globals__[name] for name in sorted(names & code.__globals__.keys())},
            **{name: cell.cell_contents for name, cell in cells},
            "its code": _tokens.setdefault(code.__code__, uuid.uuid4().hex),
            "its defaults": (code.__defaults__, code.__kwdefaults__),
        }
    owners = [base for base in reversed(code.__mro__) if is_users(base)] if isinstance(code, type) else [code]
    held = {}
    for owner in owners:
        for name, value in vars(owner).items():
            value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            is_method = isinstance(code, type) and isinstance(value, types.FunctionType)
            if is_method or (name in read and not name.startswith("__")):
                held[name] = value
    return held


def _scan(code: types.CodeType, read: set[str], written: set[str]) -> None:
    """Note the attributes that the code reads, and the names that it assigns or adds to."""
    steps = list(_steps(code))
    for place, (step, following) in enumerate(pairwise(steps)):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            read.add(step.argval)
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            written.add(step.argval)
        if following.opname == "STORE_ATTR" and "self" not in step.argrepr:
            written.add(following.argval)
        # `log.append(...)`; `counts[key] = ...`; `counts[key] += ...`
        later = [other.opname for other in steps[place + 2 : place + 4]]
        adds = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
        if isinstance(step.argval, str) and (adds or "STORE_SUBSCR" in later or later == ["COPY", "COPY"]):
            written.add(step.argval)


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _steps(constant)


def _place(code: Any) -> tuple[str, str]:
    is_module = isinstance(code, types.ModuleType)
    return (code.__name__, "") if is_module else (code.__module__ or "", code.__qualname__)


def _version(module: str) -> str | None:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return "stdlib"
    root = sys.modules.get(package)
    folders = PurePath(getattr(root, "__file__", None) or "").parts
    installed = package == "stacklite" or not {"site-packages", "dist-packages"}.isdisjoint(folders)
    return getattr(root, "__version__", None) if installed else None
