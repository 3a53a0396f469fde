"""How a pickle names stacklite's own classes, so that it still opens after they have moved."""

import pkgutil
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from typing import Any

_PUBLIC_MODULES = ("stacklite", "stacklite.estimators", "stacklite.forms", "stacklite.storage")

# What a pickle can hold that is not public: the name under which files know it, and where it is now.
# A key never changes. When a class moves or is renamed, change its value.
MOVED = {
    "AsGiven": "adapters.selectors.AsGiven",
    "BoundedHead": "models.heads.BoundedHead",
    "Calibration": "models.heads.Calibration",
    "Check": "values.stored.Check",
    "ColumnReader": "models.reader.ColumnReader",
    "ColumnType": "data.schema.ColumnType",
    "Declined": "values.stored.NoForm",
    "Environment": "values.stored.Environment",
    "FrozenMap": "frozen.FrozenMap",
    "Head": "models.heads.Head",
    "Inputs": "data.schema.Inputs",
    "LogHead": "models.heads.LogHead",
    "Once": "values.once.Once",
    "Origin": "values.origins.Origin",
    "Pickle": "values.stored.Pickle",
    "PoolHead": "models.heads.PoolHead",
    "RawEncoder": "models.passthrough.RawEncoder",
    "Schema": "data.schema.Schema",
    "Source": "models.layout.Source",
    "Stored": "values.stored.Stored",
    "StoredSpec": "values.stored.StoredSpec",
    "Target": "data.labels.Target",
    "Unchecked": "values.stored.Unchecked",
    "call_with_labels": "adapters.label_codes.call_with_labels",
    "Value": "frozen._rebuild",
}
_LASTING_NAMES = {f"stacklite.{place}": name for name, place in MOVED.items()}


def pickled_part(name: str) -> Any:
    """Return the private class that stack files know by this name. Only their pickles call this."""
    return pkgutil.resolve_name(f"stacklite.{MOVED[name]}")


def public_path(thing: Any) -> str:
    """Return the path by which users import a class or function, such as "stacklite.LogPool"."""
    if str(thing.__module__).startswith("stacklite."):
        module = _exporter(thing.__name__)
        if module and getattr(module, thing.__name__) is thing:
            return f"{module.__name__}.{thing.__name__}"
    return f"{thing.__module__}.{thing.__qualname__}"


def lasting_reference(thing: Any) -> Any:
    """Tell `Pickler.reducer_override` how to name a class or function so that the name lasts."""
    place = f"{thing.__module__}.{thing.__qualname__}"
    if place in _LASTING_NAMES:
        return pickled_part, (_LASTING_NAMES[place],)
    return NotImplemented if (path := public_path(thing)) == place else (pkgutil.resolve_name, (path,))


def from_version_1(name: str) -> Any:
    """Find a class or function of ours by its name alone, since version 1 gives modules that have moved."""
    if name in MOVED:
        return pickled_part(name)
    gone = {"_rebuild": _value_of_version_1, "Cache": dict, "Kept": SimpleNamespace}
    return gone.get(name) or getattr(_exporter(name), name, None)


def _exporter(name: str) -> Any:
    return next((module for module in map(import_module, _PUBLIC_MODULES) if name in module.__all__), None)


def _value_of_version_1(kind: type, fields: dict[str, Any]) -> Any:
    """Rebuild a value from a pickle of version 1, in which two fields of a model had other names."""
    if "seen" in fields:
        kept, fields["class_order"] = fields.pop("_cache").get("stored"), fields.pop("seen")
        if kept and kept.stored:
            fields["stored"] = replace(kept.stored, estimators=kept.estimators)
    return kind(**fields)
