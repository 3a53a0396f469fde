"""Which Python and which libraries wrote something, and what has changed since."""

import importlib.util
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stacklite.storage.strict_json import Node

LIBRARIES = ("stacklite", "numpy", "pandas", "scipy", "sklearn", "lightgbm", "cloudpickle")
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


@dataclass(frozen=True)
class Environment:
    """`packages` maps import names to versions; None for a package that states none."""

    python: str
    platform: str
    packages: dict[str, str | None]

    def missing(self) -> list[str]:
        """Its packages that cannot be imported here. Nothing is imported to find out."""
        return [name for name in self.packages if not _is_installed(name)]

    def changes(self) -> list[str]:
        """How this process differs, as "numpy 2.1.0 -> 2.4.6"."""
        here = environment_of(self.packages)
        pairs = [("Python", self.python, here.python), ("platform", self.platform, here.platform)]
        for name, version in self.packages.items():
            pairs.append(
                (_DISTRIBUTIONS.get(name, name), version or "", here.packages.get(name, "absent") or "")
            )
        return [f"{name} {then} -> {now}" for name, then, now in pairs if then != now]


def environment_of(packages: Iterable[str]) -> Environment:
    """This process, with those of the packages that it has."""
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
    # The module that is running knows best: an upgrade on disk does not change it.
    if isinstance(version := getattr(sys.modules.get(name), "__version__", None), str):
        return version
    from importlib import metadata  # here, as a sound load never needs it

    return next(
        (found.version for found in metadata.distributions(name=_DISTRIBUTIONS.get(name, name))), None
    )
