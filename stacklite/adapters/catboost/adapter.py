"""How CatBoost's estimators are fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stacklite.adapters.contract import Adapter, Settings, Values, capped, with_plain_levels
from stacklite.data.schema import ColumnType, Schema

#: The level that stands in for a missing category, which CatBoost would refuse.
MISSING = "<missing>"


class CatBoost(Adapter):
    library = "catboost"
    boosts = True

    def limit_threads(self, estimator: Any, threads: int) -> Settings:
        given = estimator.get_params()
        estimator.set_params(thread_count=capped(given.get("thread_count"), threads))
        if not {"train_dir", "allow_writing_files"} & set(given):
            # By default it writes logs into the working folder, where fits side by side would collide.
            estimator.set_params(allow_writing_files=False)
        return {}  # a fitted model's parameters cannot be changed

    def predict_options(self, threads: int) -> Settings:
        return {"thread_count": threads}

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        weights = estimator.get_params().get("class_weights")
        return {"class_weights": np.take(weights, kept).tolist()} if np.shape(weights) == (n_classes,) else {}

    def wanted_types(self, estimator: Any, schema: Schema, values: Values) -> tuple[ColumnType, ...]:
        return with_plain_levels(schema.types)
