"""How LightGBM's estimators are fitted."""

import copy
import inspect
import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_sample_weight

from stacklite.adapters.contract import (
    JSON_CHARACTERS,
    NUMBER,
    Booster,
    Refused,
    Rows,
    Settings,
    Values,
    is_stopper,
    text_as_categories,
    with_plain_levels,
)
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.metrics.objectives import ABSOLUTE, GAMMA, PERCENTAGE, POISSON, Objective, convex

# LightGBM takes each parameter under several names.
_PATIENCE = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change")
_ROUNDS = (
    *("n_estimators", "num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
    *("num_rounds", "nrounds", "num_boost_round", "max_iter"),
)
_OBJECTIVE = ("objective", "objective_type", "app", "application", "loss")
_METRIC = ("metric", "metrics", "metric_types")
_FOR_MANY_CLASSES = re.compile("multi|softmax|ova|ovr|auc_mu")
# These versions are known to end their training as `_skip_reloading` expects.
_ENDS_BY_RELOADING = lightgbm.__version__.startswith(("4.6.", "4.7."))


class LightGBM(Booster):
    library = "lightgbm"
    offset_argument = "init_score"
    # LightGBM 4.6 makes names up for an array, and then misses them.
    false_warnings = ("X does not have valid feature names, but LGBM",)
    refused_in_names = JSON_CHARACTERS
    thread_parameters = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")

    def forgets_rows(self, estimator: Any) -> bool:
        return not self.runs_user_code(estimator)

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        given = estimator.get_params()
        objective = _objective_in(given)
        counts = [key for key in ("num_class", "num_classes") if given.get(key)]
        if not counts and not _FOR_MANY_CLASSES.search(str([objective, *map(given.get, _METRIC)])):
            return {}
        # Its objectives for many classes also take two, and then so do its metrics for many.
        return {"objective": objective or "multiclass"} | dict.fromkeys(counts or ["num_class"], len(kept))

    def objective(self, estimator: Any) -> Objective | None:
        given = estimator.get_params()
        return {
            **dict.fromkeys(("regression_l1", "l1", "mean_absolute_error", "mae"), ABSOLUTE),
            **dict.fromkeys(("mape", "mean_absolute_percentage_error"), PERCENTAGE),
            "quantile": convex("quantile", given.get("alpha") or 0.9),
            "tweedie": convex("tweedie", given.get("tweedie_variance_power") or 1.5),
            "poisson": POISSON,
            "gamma": GAMMA,
        }.get(str(_objective_in(given)).lower())

    def refuses(self, estimator: Any) -> set[Refused]:
        return {"dates", "several targets"}

    def wanted_types(
        self, estimator: Any, schema: Schema, values: Values, arguments: Settings
    ) -> tuple[ColumnType, ...]:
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

    def for_inputs(self, estimator: Any, inputs: Inputs, arguments: Settings) -> Settings:
        names = {own: new for own, new in zip(inputs.columns, inputs.schema.names) if isinstance(own, str)}
        return arguments | {
            key: [names.get(column, column) for column in chosen]
            for key, chosen in arguments.items()
            if key.endswith("categorical_feature") and isinstance(chosen, list | tuple)
        }

    def for_brief_use(self, estimator: Any, arguments: Settings) -> Settings:
        if not _ENDS_BY_RELOADING or self.runs_user_code(estimator) or arguments.get("callbacks"):
            return arguments
        return arguments | {"callbacks": [_skip_reloading]}

    def with_stopping_settled(self, estimator: Any, arguments: Settings) -> Settings:
        if self.runs_user_code(estimator):
            return arguments
        given = estimator.get_params()
        if any(map(is_stopper, given.get("callbacks") or ())):  # it heeds only those that `fit` is given
            arguments = arguments | {"callbacks": [*given["callbacks"], *(arguments.get("callbacks") or ())]}
            estimator.set_params(callbacks=None)
        is_dart = "dart" in map(given.get, ("boosting_type", "boosting", "boost"))  # which never stops
        stops = not is_dart and self.stops_early(estimator, arguments)
        return arguments if stops else _without_stopping(estimator, arguments)

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        patient = any((estimator.get_params().get(key) or 0) > 0 for key in _PATIENCE)
        stoppers = filter(is_stopper, arguments.get("callbacks") or ())
        return patient or any(getattr(stopper, "enabled", True) for stopper in stoppers)

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> dict[str, float]:
        classes, first = np.unique(train.y, return_index=True)
        # LightGBM 4.7 prefers `eval_y`, but does not encode the labels in it.
        has_labels = is_classifier(estimator) and classes.tolist() != list(range(len(classes)))
        if "eval_X" in inspect.signature(estimator.fit).parameters and not has_labels:
            watch: Settings = {"eval_X": (stop.X,), "eval_y": (stop.y,)}
        else:
            watch = {"eval_set": [(stop.X, stop.y)]}
        weights = stop.arguments.get("sample_weight")
        if estimator.class_weight is not None:  # so that it stops on the loss that it minimises
            by_row = compute_sample_weight(estimator.class_weight, train.y)
            by_class = by_row[first][classes.searchsorted(stop.y)]
            weights = by_class if weights is None else by_class * weights
        estimator.fit(train.X, train.y, **train.arguments, **watch, eval_sample_weight=[weights])
        rounds = estimator.best_iteration_ or estimator.n_iter_
        if (start := train.arguments.get("init_model")) is not None:  # its rounds are counted in, too
            trees = lightgbm.Booster(model_file=start) if isinstance(start, str | Path) else start
            rounds -= getattr(trees, "booster_", trees).current_iteration()
        return {"rounds": rounds}

    def fix_rounds(self, estimator: Any, arguments: Settings, found: dict[str, float]) -> Settings:
        rounds, arguments = round(found["rounds"]), _without_stopping(estimator, arguments)
        estimator.set_params(**dict.fromkeys(estimator.get_params().keys() & _ROUNDS, rounds))
        for callback in arguments.get("callbacks") or ():
            # `reset_parameter` insists on a list with one entry for each round.
            if isinstance(schedules := getattr(callback, "kwargs", None), dict):
                callback.kwargs = {k: v[:rounds] if isinstance(v, list) else v for k, v in schedules.items()}
        return arguments


def _skip_reloading(env: Any) -> None:
    """A callback that does what `keep_training_booster` does, which LightGBM's estimators do not pass on.

    Otherwise the trained booster is written as text and read back, which is a third of a fit on 1,000 rows.
    """
    booster: Any = weakref.proxy(env.model)  # a cycle would keep its memory until the next collection
    booster.model_to_string, booster.model_from_string = lambda: "", lambda text: booster


def _objective_in(given: Settings) -> Any:
    return next((given[key] for key in reversed(_OBJECTIVE) if given.get(key)), None)


def _without_stopping(estimator: Any, arguments: Settings) -> Settings:
    estimator.set_params(**dict.fromkeys(estimator.get_params().keys() & _PATIENCE))
    others = [copy.copy(each) for each in arguments.get("callbacks") or () if not is_stopper(each)]
    return arguments | {"callbacks": others} if "callbacks" in arguments else arguments
