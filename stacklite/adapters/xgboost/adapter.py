"""How XGBoost's estimators are fitted."""

from collections.abc import Sequence
from typing import Any

from stacklite.adapters.contract import (
    JSON_CHARACTERS,
    NUMBER,
    Adapter,
    Rows,
    Settings,
    Values,
    is_stopper,
    text_as_categories,
    with_plain_levels,
)
from stacklite.data.schema import ColumnType, Schema


class XGBoost(Adapter):
    library = "xgboost"
    boosts = computes_in_float32 = zeros_differ_if_sparse = known_levels_only = True
    refused_in_names = JSON_CHARACTERS

    def seeded(self, estimator: Any, seed: int, stratified: bool) -> Settings:
        return {}

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        given, changes = estimator.get_params(), Settings()
        if given.get("num_class") is not None:
            changes["num_class"] = len(kept) if len(kept) > 2 else 1
        if len(kept) == 2 and str(given["objective"]).startswith("multi"):
            changes["objective"] = "binary:logistic"
        return changes

    def wanted_types(self, estimator: Any, schema: Schema, values: Values) -> tuple[ColumnType, ...]:
        return with_plain_levels(
            text_as_categories(schema, values) if estimator.enable_categorical else schema.types
        )

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        has_categories = "c" in (estimator.get_booster().feature_types or ())
        return None if has_categories else [NUMBER] * width

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        return bool(estimator.early_stopping_rounds) or any(map(is_stopper, estimator.callbacks or ()))

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> int:
        watch = {f"{key}_eval_set": [stop.arguments.get(key)] for key in ("sample_weight", "base_margin")}
        arguments = {"verbose": False} | train.arguments | watch
        estimator.fit(train.X, train.y, eval_set=[(stop.X, stop.y)], **arguments)
        return estimator.best_iteration + 1

    def fix_rounds(self, estimator: Any, arguments: Settings, rounds: int) -> Settings:
        others = [each for each in estimator.callbacks or () if not is_stopper(each)] or None
        estimator.set_params(n_estimators=rounds, early_stopping_rounds=None, callbacks=others)
        return arguments
