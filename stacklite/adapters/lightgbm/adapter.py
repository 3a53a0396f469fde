"""How LightGBM's estimators are fitted."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from stacklite.adapters.contract import (
    JSON_CHARACTERS,
    NUMBER,
    Adapter,
    Refused,
    Rows,
    Settings,
    Values,
    is_stopper,
    text_as_categories,
    with_plain_levels,
)
from stacklite.data.schema import ColumnType, Schema

# LightGBM takes each parameter under several names.
_PATIENCE = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change")
_ROUNDS = (
    *("n_estimators", "num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
    *("num_rounds", "nrounds", "num_boost_round", "max_iter"),
)


class LightGBM(Adapter):
    library = "lightgbm"
    boosts = True
    refused_in_names = JSON_CHARACTERS
    thread_parameters = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")

    def forgets_rows(self, estimator: Any) -> bool:
        return not self.runs_user_code(estimator)

    def seeded(self, estimator: Any, seed: int, stratified: bool) -> Settings:
        return {}

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        given, changes = estimator.get_params(), Settings()
        if given.get("num_class") is not None:
            changes["num_class"] = len(kept) if len(kept) > 2 else 1
        if len(kept) == 2 and str(given["objective"]).startswith(("multi", "softmax", "ova")):
            changes["objective"] = "binary"
        return changes

    def refuses(self, estimator: Any) -> set[Refused]:
        return {"dates", "several targets"}

    def wanted_types(self, estimator: Any, schema: Schema, values: Values) -> tuple[ColumnType, ...]:
        if schema.container == "sparse" and "float" not in schema.types[0].dtype:
            return (NUMBER,) * len(schema)
        return with_plain_levels(text_as_categories(schema, values))

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        levels = estimator.booster_.pandas_categorical or []
        places = sorted(estimator.booster_.params.get("categorical_column", ())) if levels else []
        if len(places) != len(levels):  # LightGBM reads an ordered categorical as numbers
            return None
        categories = {place: ColumnType("category", levels=tuple(own)) for place, own in zip(places, levels)}
        return [categories.get(place, NUMBER) for place in range(width)]

    def fitted_names(self, estimator: Any, names: Sequence[str]) -> list[str]:
        # LightGBM spells spaces as underscores, and makes names up for an array.
        spelled = {name.replace(" ", "_"): name for name in names} | {name: name for name in names}
        own = [spelled.get(name, name) for name in super().fitted_names(estimator, names)]
        return [] if own[:1] == ["Column_0"] and "Column_0" not in names else own

    def fit_arguments(self, arguments: Settings, names: dict[Any, Any]) -> Settings:
        if not isinstance(chosen := arguments.get("categorical_feature"), list | tuple):
            return arguments
        return arguments | {
            "categorical_feature": [names.get(c, c) if isinstance(c, str) else c for c in chosen]
        }

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        given = estimator.get_params()
        return any(map(given.get, _PATIENCE)) or any(map(is_stopper, arguments.get("callbacks") or ()))

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> int:
        if "eval_X" in inspect.signature(estimator.fit).parameters:  # LightGBM 4.7 and later
            watch: Settings = {"eval_X": (stop.X,), "eval_y": (stop.y,)}
        else:
            watch = {"eval_set": [(stop.X, stop.y)]}
        weights = stop.arguments.get("sample_weight")
        if estimator.class_weight is not None:  # so that it stops on the loss that it minimises
            by_row = compute_sample_weight(estimator.class_weight, train.y)
            by_class = by_row[np.unique(train.y, return_index=True)[1]][stop.y]
            weights = by_class if weights is None else by_class * weights
        watch |= {"eval_sample_weight": [weights], "eval_init_score": [stop.arguments.get("init_score")]}
        estimator.fit(train.X, train.y, **train.arguments, **watch)
        return estimator.best_iteration_ or estimator.n_iter_

    def fix_rounds(self, estimator: Any, arguments: Settings, rounds: int) -> Settings:
        given, settings = estimator.get_params(), dict.fromkeys(_PATIENCE) | dict.fromkeys(_ROUNDS, rounds)
        estimator.set_params(**{key: value for key, value in settings.items() if key in given})
        if callbacks := arguments.get("callbacks"):
            arguments = arguments | {"callbacks": [each for each in callbacks if not is_stopper(each)]}
        return arguments
