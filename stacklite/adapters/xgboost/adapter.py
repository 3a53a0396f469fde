"""How XGBoost's estimators are fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from stacklite.adapters.contract import (
    JSON_CHARACTERS,
    NUMBER,
    Booster,
    Rows,
    Settings,
    Values,
    is_stopper,
    text_as_categories,
    with_plain_levels,
)
from stacklite.data.schema import ColumnType, Schema
from stacklite.metrics.objectives import ABSOLUTE, GAMMA, LOG1P, POISSON, Objective, convex

_FOR_TWO_CLASSES = {"mlogloss": "logloss", "merror": "error"}


class XGBoost(Booster):
    library = "xgboost"
    offset_argument = "base_margin"
    computes_in_float32 = zeros_differ_if_sparse = True
    refused_in_names = JSON_CHARACTERS

    def restore_threads(self, estimator: Any, settings: Settings) -> None:
        # `set_params` would hand all parameters to the fitted booster again, which garbles lists and dicts.
        for key, value in settings.items():
            (vars(estimator) if key == "n_jobs" else estimator.kwargs)[key] = value
        if estimator.__sklearn_is_fitted__():
            estimator.get_booster().set_param("nthread", next(filter(None, settings.values()), 0))

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        given, changes = estimator.get_params(), Settings()
        if given.get("num_class") is not None:
            changes["num_class"] = len(kept) if len(kept) > 2 else 1
        if len(kept) == 2:
            if str(given["objective"]).startswith("multi"):
                changes["objective"] = "binary:logistic"
            if isinstance(metric := given["eval_metric"], list | tuple):
                changes["eval_metric"] = [_FOR_TWO_CLASSES.get(one, one) for one in metric]
            else:
                changes["eval_metric"] = _FOR_TWO_CLASSES.get(metric, metric)
            for stopper in filter(is_stopper, given["callbacks"] or ()):
                if getattr(stopper, "metric_name", None) in _FOR_TWO_CLASSES:
                    stopper.metric_name = _FOR_TWO_CLASSES[stopper.metric_name]
        return changes

    def objective(self, estimator: Any) -> Objective | None:
        given = estimator.get_params()
        levels = np.ravel(given.get("quantile_alpha", ()))
        return {
            "reg:absoluteerror": ABSOLUTE,
            "reg:quantileerror": convex("quantile", levels[0]) if len(levels) == 1 and levels[0] else None,
            "reg:tweedie": convex("tweedie", given.get("tweedie_variance_power") or 1.5),
            "count:poisson": POISSON,
            "reg:gamma": GAMMA,
            "reg:squaredlogerror": LOG1P,
        }.get(str(given["objective"]))

    def wanted_types(
        self, estimator: Any, schema: Schema, values: Values, arguments: Settings
    ) -> tuple[ColumnType, ...]:
        return with_plain_levels(
            text_as_categories(schema, values) if estimator.enable_categorical else schema.types
        )

    def known_levels_only(self, estimator: Any) -> bool:
        return bool(estimator.enable_categorical)

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        has_categories = "c" in (estimator.get_booster().feature_types or ())
        return None if has_categories else [NUMBER] * width

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        return bool(estimator.early_stopping_rounds) or any(map(is_stopper, estimator.callbacks or ()))

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> dict[str, float]:
        watch = {
            "eval_set": [(stop.X, stop.y)],
            "sample_weight_eval_set": [stop.arguments.get("sample_weight")],
        }
        estimator.fit(train.X, train.y, **({"verbose": False} | train.arguments | watch))
        rounds = estimator.best_iteration + 1
        if (start := train.arguments.get("xgb_model")) is not None:  # its rounds are counted in, too
            trees = (
                start.get_booster() if hasattr(start, "get_booster") else xgboost.Booster(model_file=start)
            )
            rounds -= trees.num_boosted_rounds()
        return {"rounds": rounds}

    def fix_rounds(self, estimator: Any, arguments: Settings, found: dict[str, float]) -> Settings:
        others = [each for each in estimator.callbacks or () if not is_stopper(each)] or None
        estimator.set_params(
            n_estimators=round(found["rounds"]), early_stopping_rounds=None, callbacks=others
        )
        return arguments
