"""Fingerprints: short texts that two values share only if they have the same classes and contents."""

import copyreg
import hashlib
import os
import pickle
import sys
import types
from collections.abc import Iterator
from functools import reduce
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.tables import is_sparse

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_CODE = (type, types.FunctionType, types.ModuleType)
_MAX_DEPTH = 80


def fingerprint(value: object, *, lasting: bool = False) -> str | None:
    """Return the value's fingerprint, or None if it cannot be told what the value holds.

    A class or function of an installed library counts by its name and version. Any other counts by its
    identity, which is right for comparing two values now. But such code may read globals that change later,
    so a value that holds some, or that names a file, has no `lasting` fingerprint.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1}), fingerprint(1) == fingerprint(1.0)
    (True, False)
    >>> fingerprint(lambda x: x, lasting=True) is None
    True
    """
    try:
        return hashlib.sha256(repr(_spell(value, lasting, 0)).encode()).hexdigest()
    except Exception:  # a cycle, an object that will not show its state, or one that may not last
        return None


def _spell(value: Any, lasting: bool, depth: int) -> object:
    """Turn the value into nested tuples of plain things, whose repr says all about it."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if depth > _MAX_DEPTH:
        raise RecursionError

    def spell(part: Any) -> object:
        return _spell(part, lasting, depth + 1)

    if kind in (list, tuple):
        return kind.__name__, *map(spell, value)
    if kind in (set, frozenset):
        return "set", *sorted(repr(spell(item)) for item in value)
    if kind is dict:
        if lasting and any(isinstance(v, str | PurePath) and os.path.isfile(v) for v in value.values()):
            raise LookupError("a parameter names a file, which may change")
        # Fits run with metadata routing off, so requests make no difference.
        return "dict", *sorted(
            (spell(item) for item in value.items() if item[0] != "_metadata_request"), key=repr
        )
    if kind is np.ndarray:
        return "array", str(value.dtype), value.shape, spell(_content(value))
    if is_sparse(value):
        return "sparse", value.shape, spell([(rows := value.tocsr()).data, rows.indices, rows.indptr])
    if isinstance(value, pd.DataFrame | pd.Series):
        columns = [(name, column.array) for name, column in pd.DataFrame(value).items()]
        return kind.__name__, spell([value.index.to_flat_index().array, columns])
    if isinstance(value, pd.api.extensions.ExtensionArray):
        if pd.api.types.infer_dtype(value) in ("string", "categorical"):
            codes, distinct = value.factorize()  # far quicker than spelling each row
            return repr(value.dtype), spell([codes, repr(distinct.tolist())])
        return repr(value.dtype), spell(value.asi8 if value.dtype.kind == "M" else np.asarray(value))
    if isinstance(value, _CODE):
        return _spell_code(value, getattr(value, "__qualname__", ""), lasting)
    reduced = (
        copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    )
    if isinstance(reduced, str):  # it is known by a global name, as compiled and cached functions are
        return _spell_code(value, reduced, lasting)
    return spell([list(part) if isinstance(part, Iterator) else part for part in reduced])


def _content(array: np.ndarray) -> object:
    if array.dtype.hasobject:
        return array.tolist()
    by_column = array.flags.f_contiguous and not array.flags.c_contiguous  # so that it is not copied
    flat = np.ascontiguousarray(array.T if by_column else array).reshape(-1)
    return by_column, hashlib.sha256(flat.view(np.uint8).data).hexdigest()


def _spell_code(code: Any, name: str, lasting: bool) -> object:
    # Before numpy 2.2 its functions do not say where they are from, and `whichmodule` finds out.
    module_of = pickle.whichmodule  # type: ignore[attr-defined]
    module = code.__name__ if isinstance(code, types.ModuleType) else module_of(code, name)
    # A user's wrapper can carry the name of the library function that it wraps, so the name is looked up.
    found = reduce(
        lambda owner, part: getattr(owner, part, None), filter(None, name.split(".")), sys.modules.get(module)
    )
    if found is code and (version := installed_version(module)):
        return module, name, version
    if lasting:
        raise LookupError("code without a version may behave differently later")
    return "code", id(code)


def installed_version(module: str) -> str | None:
    """The version of the installed library that has this module. None for the user's own code."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return "stdlib"
    root = sys.modules.get(package)
    folders = PurePath(getattr(root, "__file__", None) or "").parts
    installed = package == "stacklite" or not {"site-packages", "dist-packages"}.isdisjoint(folders)
    return getattr(root, "__version__", None) if installed else None
