"""An estimator's class and parameters, for people to read. Nothing is ever built from them."""

import math
import numbers
from typing import Any

import numpy as np

_MAX_DEPTH = 16
_MAX_ITEMS = 64


def describe_estimator(estimator: Any, depth: int = 0) -> dict[str, Any]:
    kind = type(estimator)
    try:
        given = dict(estimator.get_params(deep=False))
    except Exception:  # an estimator needs no get_params, and a description must not stop a save
        given = {}
    parameters = {str(name): _describe(value, depth + 1) for name, value in given.items()}
    return {"class": f"{kind.__module__}.{kind.__qualname__}", "parameters": parameters}


def _describe(value: Any, depth: int) -> Any:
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
    if depth < _MAX_DEPTH:
        if hasattr(value, "get_params"):
            return describe_estimator(value, depth)
        if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
            return [_describe(item, depth + 1) for item in value]
        if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
            return [[_describe(part, depth + 1) for part in pair] for pair in value.items()]
    return f"<{type(value).__name__}>"
