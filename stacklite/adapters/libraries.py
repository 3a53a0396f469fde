"""The table of adapters. A new library is a subclass of `Adapter` and a row here."""

from typing import Any

from stacklite.adapters.catboost.adapter import CatBoost
from stacklite.adapters.contract import Adapter
from stacklite.adapters.imblearn.adapter import ImbalancedLearn
from stacklite.adapters.lightgbm.adapter import LightGBM
from stacklite.adapters.sklearn.adapter import ScikitLearn
from stacklite.adapters.walk import lineage
from stacklite.adapters.xgboost.adapter import XGBoost

_ADAPTERS = {kind.library: kind() for kind in (CatBoost, ImbalancedLearn, LightGBM, ScikitLearn, XGBoost)}
_UNKNOWN = Adapter()


def adapter_of(estimator: Any) -> Adapter:
    """The adapter for the estimator's library. A subclass of a booster is still that booster."""
    found = [_ADAPTERS.get(name.partition(".")[0], _UNKNOWN) for name in lineage(estimator)]
    return next((adapter for adapter in found if adapter.boosts), found[0])
