"""What a file holds only for people to read: the user's metadata, and the parameters of estimators."""

import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from stacklite.errors import InputError, InputTypeError, quote
from stacklite.storage.limits import MAX_VALUE_DEPTH
from stacklite.storage.names import public_path
from stacklite.storage.value_json import SURROGATE

_MAX_ITEMS = 64


def metadata_text(metadata: Mapping[str, Any]) -> str:
    """Write the user's metadata as JSON, and refuse whatever would not come back equal."""
    if not isinstance(metadata, Mapping):
        raise InputTypeError(f"metadata must be a dict, not a {type(metadata).__name__}")
    return json.dumps(_plain_json(metadata, "metadata", 0))


def _plain_json(value: Any, place: str, depth: int) -> Any:
    if depth > MAX_VALUE_DEPTH:
        raise InputError(f"metadata is nested more than {MAX_VALUE_DEPTH} deep")
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str) or SURROGATE.search(key)]:
            raise InputTypeError(f"{place} has the key {odd[0]!r}, but JSON's keys are valid text")
        return {key: _plain_json(part, f"{place}[{quote(key)}]", depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_json(part, f"{place}[{number}]", depth + 1) for number, part in enumerate(value)]
    if not isinstance(value, str | int | float | None):
        raise InputTypeError(
            f"{place} is a {type(value).__name__}; use text, numbers, booleans, None, lists and dicts"
        )
    is_broken_text = isinstance(value, str) and SURROGATE.search(value)
    if is_broken_text or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{place} is {value!r}, which JSON cannot hold")
    return value


def describe_estimator(estimator: Any, depth: int = 0) -> dict[str, Any]:
    """Describe an estimator's class and parameters as JSON, for people to read."""
    try:
        given = dict(estimator.get_params(deep=False))
    except Exception:  # an estimator needs no get_params, and a description must not stop a save
        given = {}
    parameters = {str(name): _describe_value(value, depth + 1) for name, value in given.items()}
    return {"class": public_path(type(estimator)), "parameters": parameters}


def _describe_value(value: Any, depth: int) -> Any:
    # Arrays and long lists may be training rows or their positions, and a repr may hold those or an address.
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) <= 2**53 else "<int>"
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else f"<{value}>"
    if callable(value) and isinstance(getattr(value, "__name__", None), str):
        return f"<{value.__name__}>"
    if depth < MAX_VALUE_DEPTH:
        if hasattr(value, "get_params"):
            return describe_estimator(value, depth)
        if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
            return [_describe_value(item, depth + 1) for item in value]
        if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
            return [[_describe_value(part, depth + 1) for part in pair] for pair in value.items()]
    return f"<{type(value).__name__}>"
