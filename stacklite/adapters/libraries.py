"""The table of adapters. A new library is a folder with an `adapter.py`, and a row here."""

from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from stacklite.adapters.contract import Adapter

_ADAPTERS = {
    "catboost": "CatBoost",
    "imblearn": "ImbalancedLearn",
    "lightgbm": "LightGBM",
    "sklearn": "ScikitLearn",
    "xgboost": "XGBoost",
}


def adapter_of(estimator: Any) -> Adapter:
    """Return the adapter for the estimator's library, or for that of the estimator whose subclass it is."""
    return _adapter(_library_among(type(estimator).__mro__))


@lru_cache(maxsize=256)
def _library_among(kinds: tuple[type, ...]) -> str | None:
    libraries = (k.__module__.partition(".")[0] for k in kinds if k is kinds[0] or hasattr(k, "fit"))
    return next((library for library in libraries if library in _ADAPTERS), None)


@cache
def _adapter(library: str | None) -> Adapter:
    """Import an adapter on first use, so that serving from array forms needs none of the libraries."""
    if library is None:
        return Adapter()
    return getattr(import_module(f"stacklite.adapters.{library}.adapter"), _ADAPTERS[library])()
