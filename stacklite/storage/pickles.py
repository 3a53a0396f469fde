"""Pickles that stand alone, and the environment that each needs, which is checked before it is opened."""

import gzip
import importlib.util
import io
import operator
import os
import pickle
import platform
import sys
import types
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.selectors import AsGiven
from stacklite.errors import listing
from stacklite.storage.errors import PickleError
from stacklite.storage.names import from_version_1, lasting_reference
from stacklite.storage.strict_json import Node
from stacklite.values.stored import Environment, Pickle

# Protocol 4 crosses more environments than 5.
_PROTOCOL = 4


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        moved = from_version_1(name) if module.startswith("stacklite.") else None
        return moved or super().find_class(module, name)


def make_pickle(**content: Any) -> Pickle:
    """Pickle a dict of the given objects, and note which packages and which Python it needs."""
    import cloudpickle  # here, so that loading needs numpy and pandas alone

    class Watcher(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, AsGiven):
                return operator.getitem, ([thing.selector], 0)  # it opens as the user's own selector
            reduced = super().reducer_override(thing)
            if (lean := adapter_of(thing).for_saving(thing)) is not thing:
                return lean.__reduce_ex__(_PROTOCOL)
            if isinstance(thing, types.CodeType):
                code.append(thing)
            elif isinstance(thing, types.ModuleType):
                modules.add(thing.__name__)
            elif reduced is NotImplemented and isinstance(
                thing, type | types.FunctionType | types.BuiltinFunctionType
            ):
                modules.add(thing.__module__)
                return lasting_reference(thing)
            return reduced

    modules: set[str] = set()
    code: list[types.CodeType] = []
    buffer = io.BytesIO()
    try:
        Watcher(buffer, _PROTOCOL).dump(content)
    except Exception as error:
        raise PickleError(f"it cannot be pickled ({type(error).__name__}: {error})") from error
    # A module's spec has its true name. A compiled one may go by an alias, as scikit-learn's "_loss" does.
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in modules - {"__main__"})
    packages = {spec.name.partition(".")[0] for spec in specs if spec} - sys.stdlib_module_names
    return Pickle(
        _gzipped(buffer.getbuffer()),
        environment_of(filter(str.isidentifier, packages)),
        sys.implementation.cache_tag if code else None,
    )


def _gzipped(data: memoryview) -> bytes:
    """Compress a few pieces on threads. Laid end to end, they are one gzip file."""
    size = max(2**18, -(-len(data) // 8))
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1), "stacklite") as pool:
        return b"".join(pool.map(partial(gzip.compress, compresslevel=1, mtime=0), pieces))


def open_pickle(packed: Pickle, *keys: str) -> list[Any]:
    """Return these entries of the pickled dict. This runs whatever code the pickle holds."""
    if packed.bytecode not in (None, sys.implementation.cache_tag):
        raise PickleError(
            f"its pickle was not opened: it holds bytecode of Python {packed.environment.python} "
            "(a lambda, or a function or class of the main script), which can crash this Python"
        )
    if missing := missing_packages(packed.environment):
        raise PickleError(f"its pickle was not opened: it needs {listing(missing)}, which cannot be imported")
    try:
        content = _Unpickler(io.BytesIO(gzip.decompress(packed.data))).load()
        return [content[key] for key in keys]
    except Exception as error:
        raise PickleError(f"its pickle failed to open ({type(error).__name__}: {error})") from error


LIBRARIES = ("stacklite", "numpy", "pandas", "scipy", "sklearn", "lightgbm", "cloudpickle")
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


def missing_packages(environment: Environment) -> list[str]:
    """List its packages that cannot be imported here. Nothing is imported to find out."""
    return [name for name in environment.packages if not _is_installed(name)]


def changes_since(then: Environment) -> list[str]:
    """List how this process differs from that environment, as in "numpy 2.1.0 -> 2.4.6"."""
    now = environment_of(then.packages)
    pairs = [("Python", then.python, now.python), ("platform", then.platform, now.platform)]
    for name, version in then.packages.items():
        pairs.append((_DISTRIBUTIONS.get(name, name), version or "", now.packages.get(name, "absent") or ""))
    return [f"{name} {old} -> {new}" for name, old, new in pairs if old != new]


def environment_of(packages: Iterable[str]) -> Environment:
    """Describe this process, with the versions of those packages that are installed."""
    versions = {name: _version(name) for name in sorted(packages) if _is_installed(name)}
    return Environment(platform.python_version(), f"{sys.platform}-{platform.machine()}", versions)


def read_environment(node: Node) -> Environment:
    listed = node["packages"]
    # Looking for a dotted name would import its parent, which is running code.
    listed.demand(all(name.isidentifier() for name in listed.mapping()), "must have import names for keys")
    packages = {name: listed[name].text() if listed[name] else None for name in listed.mapping()}
    return Environment(node["python"].text(), node["platform"].text(), packages)


def _is_installed(name: str) -> bool:
    return (
        sys.modules[name] is not None if name in sys.modules else importlib.util.find_spec(name) is not None
    )


def _version(name: str) -> str | None:
    # Ask the imported module first, because the package on disk may have been upgraded since.
    if isinstance(version := getattr(sys.modules.get(name), "__version__", None), str):
        return version
    from importlib import metadata  # here, as a sound load never needs it

    return next(
        (found.version for found in metadata.distributions(name=_DISTRIBUTIONS.get(name, name))), None
    )
