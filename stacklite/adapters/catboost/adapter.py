"""How CatBoost's estimators are fitted."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.contract import (
    NUMBER,
    Booster,
    LabelParameters,
    Refused,
    Rows,
    Settings,
    Values,
    capped,
    spell_numbers,
)
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.tables import Table
from stacklite.errors import InputError, quote
from stacklite.metrics.objectives import ABSOLUTE, PERCENTAGE, POISSON, Objective, convex

#: CatBoost refuses a gap in a categorical column, so it gets this level in the gap's place.
MISSING = "<missing>"
#: The key in a fitted model's metadata under which we keep the levels of its categorical columns.
LEVELS = "stacklite_levels"

_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_PATIENCE = ("early_stopping_rounds", "od_wait", "od_pval", "use_best_model")
_KINDS_OF_FEATURES = ("cat_features", "text_features", "embedding_features")


class CatBoost(Booster):
    library = "catboost"
    offset_argument = "baseline"
    needs_rows_to_stop_on = False
    hashes_levels = True

    def limit_threads(self, estimator: Any, threads: int) -> Settings:
        given = estimator.get_params()
        estimator.set_params(thread_count=capped(given.get("thread_count"), threads))
        if not {"train_dir", "allow_writing_files"} & set(given):
            # By default it writes logs into the working folder, where fits side by side would collide.
            estimator.set_params(allow_writing_files=False)
        return {}  # a fitted model's parameters cannot be changed

    def predict_options(self, threads: int) -> Settings:
        return {"thread_count": threads}

    def label_parameters(self, estimator: Any) -> LabelParameters:
        return {"class_weights": Mapping, "class_names": (list, tuple, np.ndarray), "target_border": Real}

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        given, changes = estimator.get_params(), Settings()
        if np.shape(given.get("class_weights")) == (n_classes,):
            changes["class_weights"] = np.take(given["class_weights"], kept).tolist()
        if "classes_count" in given:
            changes["classes_count"] = len(kept)
        metrics = str([given.get("eval_metric"), given.get("custom_metric")])
        if "MultiClass" in metrics and not {"loss_function", "objective"} & set(given):
            changes["loss_function"] = "MultiClass"  # which also takes two classes
        return changes

    def refuses(self, estimator: Any) -> set[Refused]:
        return set() if "ignored_features" in estimator.get_params() else {"dates"}

    def reads_dtypes(self, estimator: Any) -> bool:
        return True

    def objective(self, estimator: Any) -> Objective | None:
        given = estimator.get_params()
        name, _, rest = str(given.get("objective") or given.get("loss_function")).partition(":")
        options = dict(option.partition("=")[::2] for option in rest.split(";"))
        if name == "Quantile":
            return convex("quantile", float(options.get("alpha", 0.5)))
        if name == "Tweedie":
            return convex("tweedie", float(options["variance_power"]))
        return {"MAE": ABSOLUTE, "MAPE": PERCENTAGE, "Poisson": POISSON}.get(name)

    def wanted_types(
        self, estimator: Any, schema: Schema, values: Values, arguments: Settings
    ) -> tuple[ColumnType, ...]:
        if schema.container != "frame":
            return schema.types
        given, types = estimator.get_params() | arguments, list(schema.types)
        listed, texts = (_positions(key, given.get(key), schema) for key in _KINDS_OF_FEATURES[:2])
        for place, column in enumerate(types):
            if column.kind == "category":
                types[place] = replace(column, levels=tuple(map(_level, column.levels)))
            elif column.kind in ("text", "number") and place in listed:
                types[place] = ColumnType("category", levels=tuple(map(_level, values(place))))
            elif column.kind == "text" and place not in texts and not spell_numbers(levels := values(place)):
                types[place] = ColumnType("category", levels=tuple(levels))
        return tuple(types)

    def for_inputs(self, estimator: Any, inputs: Inputs, arguments: Settings) -> Settings:
        if not (places := {p for p, column in enumerate(inputs.schema.types) if column.kind == "category"}):
            return arguments
        own = {key: value for key, value in arguments.items() if key.endswith("cat_features")}
        for listed in (estimator.get_params().get("cat_features"), *own.values()):
            places |= _positions("cat_features", listed, inputs.source.select(inputs.positions))
        estimator.set_params(cat_features=tuple(sorted(places)))  # scikit-learn cannot clone it with a list
        return {key: value for key, value in arguments.items() if key not in own}

    def ready_table(self, table: Table) -> Table:
        if not isinstance(table, pd.DataFrame):
            return table
        table = table.copy(deep=False)
        for place in np.flatnonzero(table.dtypes == "category").tolist():
            column = table.iloc[:, place].cat
            codes, levels = pd.factorize(
                np.array([*map(_level, column.categories.tolist()), MISSING], object)
            )
            table.isetitem(place, pd.Categorical.from_codes(codes[column.codes], levels))
        return table

    def record_levels(self, estimator: Any, values: Values) -> None:
        if places := estimator.get_cat_feature_indices():
            levels = {place: list(map(_level, values(place))) for place in places}
            estimator.get_metadata()[LEVELS] = json.dumps(levels)

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        others = estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices()
        return None if others or estimator.get_cat_feature_indices() else [NUMBER] * width

    def fitted_names(self, estimator: Any, names: Sequence[str]) -> list[str]:
        own = list(estimator.feature_names_ or ())
        return [] if own == list(map(str, range(len(own)))) else own  # it numbers an array's columns

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        given = estimator.get_params() | arguments
        asked = given.get("od_type") == "Iter" or any((given.get(key) or 0) > 0 for key in _PATIENCE)
        return asked and not given.get("eval_fraction")  # with that, it makes a cut of its own

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> dict[str, float]:
        from catboost import Pool  # here, as the table of converters imports this module

        given = estimator.get_params() | train.arguments
        kinds = {key: list(given[key]) for key in _KINDS_OF_FEATURES if given.get(key) is not None}
        watch = Pool(stop.X, stop.y, weight=stop.arguments.get("sample_weight"), thread_count=1, **kinds)
        estimator.fit(train.X, train.y, eval_set=watch, **train.arguments)
        return {"rounds": estimator.best_iteration_ + 1, "learning_rate": estimator.learning_rate_}

    def fix_rounds(self, estimator: Any, arguments: Settings, found: dict[str, float]) -> Settings:
        given = estimator.get_params()
        settings: Settings = {next((k for k in _ROUNDS if k in given), "iterations"): round(found["rounds"])}
        if not {"learning_rate", "eta"} & set(given):  # or it would choose a higher one for fewer rounds
            settings["learning_rate"] = found.get("learning_rate", 0.03)
        # With no rows to stop on, it ignores its other settings for stopping.
        estimator.set_params(**settings, use_best_model=False)
        return {key: value for key, value in arguments.items() if key != "use_best_model"}


def _positions(parameter: str, listed: Any, schema: Schema) -> set[int]:
    """Return the positions of the columns that a parameter lists by name or by position."""
    places = {str(name): place for place, name in enumerate(schema.names)}
    listed = [] if listed is None else list(listed)
    if strangers := [column for column in listed if isinstance(column, str) and column not in places]:
        raise InputError(f"{parameter} has {quote(strangers[0])}, which is not among its features")
    return {places[column] if isinstance(column, str) else int(column) for column in listed}


def _level(value: Any) -> str | int:
    """Spell a level as CatBoost takes it, which is as text or as a whole number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    value = value.item() if isinstance(value, np.integer) else value
    return value if isinstance(value, str | int) else str(value)
