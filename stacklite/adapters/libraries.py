"""The table of adapters. A new library is a subclass of `Adapter` and a row here."""

from typing import Any

from stacklite.adapters.catboost.adapter import CatBoost
from stacklite.adapters.contract import Adapter
from stacklite.adapters.imblearn.adapter import ImbalancedLearn
from stacklite.adapters.lightgbm.adapter import LightGBM
from stacklite.adapters.sklearn.adapter import ScikitLearn
from stacklite.adapters.xgboost.adapter import XGBoost

_ADAPTERS = {kind.library: kind() for kind in (CatBoost, ImbalancedLearn, LightGBM, ScikitLearn, XGBoost)}
_UNKNOWN = Adapter()


def adapter_of(estimator: Any) -> Adapter:
    """The adapter for the estimator's library, or for that of the estimator whose subclass it is."""
    kinds = [type(estimator), *(kind for kind in type(estimator).__mro__ if hasattr(kind, "fit"))]
    libraries = (kind.__module__.partition(".")[0] for kind in kinds)
    return next((_ADAPTERS[library] for library in libraries if library in _ADAPTERS), _UNKNOWN)
