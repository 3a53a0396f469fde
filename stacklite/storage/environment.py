"""Which Python and which libraries wrote something, and what has changed since."""

import importlib.util
import platform
import sys
from collections.abc import Iterable
from typing import Any

from stacklite.storage.strict_json import Node
from stacklite.values.stored import Environment

LIBRARIES = ("stacklite", "numpy", "pandas", "scipy", "sklearn", "lightgbm", "cloudpickle")
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


def missing_packages(environment: Environment) -> list[str]:
    """Its packages that cannot be imported here. Nothing is imported to find out."""
    return [name for name in environment.packages if not _is_installed(name)]


def changes_since(then: Environment) -> list[str]:
    """How this process differs from that environment, as "numpy 2.1.0 -> 2.4.6"."""
    now = environment_of(then.packages)
    pairs = [("Python", then.python, now.python), ("platform", then.platform, now.platform)]
    for name, version in then.packages.items():
        pairs.append((_DISTRIBUTIONS.get(name, name), version or "", now.packages.get(name, "absent") or ""))
    return [f"{name} {old} -> {new}" for name, old, new in pairs if old != new]


def environment_of(packages: Iterable[str]) -> Environment:
    """Describe this process, with the versions of those packages that are installed."""
    versions = {name: _version(name) for name in sorted(packages) if _is_installed(name)}
    return Environment(platform.python_version(), f"{sys.platform}-{platform.machine()}", versions)


def write_environment(environment: Environment) -> dict[str, Any]:
    return vars(environment).copy()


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
