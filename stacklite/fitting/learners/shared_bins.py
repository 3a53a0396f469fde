"""LightGBM's fold models that will not serve: no text round trip, and bins shared between models.

The scikit-learn wrapper bins its rows anew for every fit, then writes the trees out as text and parses them
again. A fold model that only predicts its held-out rows needs neither. Bins come from training rows alone.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from stacklite.adapters.clones import capped
from stacklite.data.tables import take_rows
from stacklite.fitting.jobs import Job, Plan
from stacklite.fitting.learners.generic import Fit, Part, as_columns, fit_part, job_for, timed
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet

_MOST_BINS = 2**27  # bytes; all folds' bins may be held at once, so a large table's are not shared
_WRAPPER_OPTIONS = {"n_estimators", "importance_type", "class_weight", "n_jobs"}
_TREE_OPTIONS = {
    *("boosting_type", "objective", "metric", "learning_rate", "num_leaves", "max_depth", "min_child_weight"),
    *("min_split_gain", "reg_alpha", "reg_lambda", "lambda_l1", "lambda_l2", "path_smooth", "extra_trees"),
    *("subsample", "subsample_freq", "bagging_fraction", "bagging_freq"),
    *("colsample_bytree", "feature_fraction"),
    *("cat_smooth", "cat_l2", "max_cat_to_onehot", "is_unbalance", "scale_pos_weight", "alpha", "num_class"),
}
_BIN_OPTIONS = {
    *("subsample_for_bin", "max_bin", "min_data_in_bin", "min_child_samples", "min_data_in_leaf"),
    *("random_state", "verbose", "verbosity", "deterministic", "force_col_wise", "force_row_wise"),
}


class _Bins:
    """One fold's binned rows: made by the first job that needs them, and let go by the last."""

    def __init__(self) -> None:
        self.users = 0
        self._lock, self._dataset = threading.Lock(), None

    def take(self, build: Callable[[], Any]) -> Any:
        with self._lock:
            dataset = build() if self._dataset is None else self._dataset
            self.users -= 1
            self._dataset = dataset if self.users > 0 else None
        return dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bins, ()  # a job in another process bins for itself


# The jobs keep an entry alive, and with it the objects whose ids are in its key.
_planned: weakref.WeakValueDictionary[Any, _Bins] = weakref.WeakValueDictionary()


def learn_on_shared_bins(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    parameters = _native_parameters(recipe, data)
    share = len(parts) * data.n_rows * len(recipe.inputs.positions) <= _MOST_BINS
    return timed((yield [_job(recipe, data, part, parameters, share) for part in parts]))


def _native_parameters(recipe: Recipe, data: TrainingSet) -> dict[str, Any] | None:
    """What the wrapper would hand to LightGBM itself; None unless we know all that it would do."""
    if type(recipe.estimator) not in (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor):
        return None
    given, n_classes = recipe.estimator.get_params(), data.target.n_classes
    if (
        not set(given) <= _WRAPPER_OPTIONS | _TREE_OPTIONS | _BIN_OPTIONS
        or not all(value is None or isinstance(value, str | int | float) for value in given.values())
        or not (isinstance(given["n_estimators"], int) and given["n_estimators"] > 0)
        or given["class_weight"] is not None
        or data.target.outputs
        or recipe.spec.fit_params
        or any(column.kind not in ("number", "category") for column in recipe.inputs.schema.distinct)
    ):
        return None
    parameters = {key: value for key, value in given.items() if key not in _WRAPPER_OPTIONS}
    if recipe.classifies and n_classes > 2:
        return parameters | {"objective": given["objective"] or "multiclass", "num_class": n_classes}
    return parameters | {"objective": given["objective"] or ("binary" if recipe.classifies else "regression")}


def _job(
    recipe: Recipe, data: TrainingSet, part: Part, parameters: dict[str, Any] | None, share: bool
) -> Job:
    classes = data.target.n_classes if recipe.classifies else 0
    if (
        parameters is None
        or part.serves
        or (classes and np.count_nonzero(np.bincount(take_rows(data.y, part.train))) < classes)
    ):
        return job_for(recipe, data, part, partial(fit_part, recipe, part))
    binning = frozenset((key, value) for key, value in parameters.items() if key in _BIN_OPTIONS)
    key = (id(data), id(part.train), tuple(recipe.inputs.positions), recipe.inputs.schema, binning)
    bins = _planned.setdefault(key, _Bins()) if share else _Bins()
    bins.users += 1
    return job_for(recipe, data, part, partial(_fit_fold, recipe, part, parameters, bins))


def _fit_fold(
    recipe: Recipe, part: Part, parameters: dict[str, Any], bins: _Bins, data: TrainingSet, threads: int
) -> Fit:
    parameters = parameters | {"num_threads": capped(recipe.estimator.n_jobs, threads)}

    def bin_rows() -> Any:
        weights = recipe.arguments(data, part.train).get("sample_weight")
        rows, y = recipe.table(data, part.train), take_rows(data.y, part.train)
        return lightgbm.Dataset(rows, y, weight=weights, params=parameters).construct()

    booster = lightgbm.Booster(parameters, bins.take(bin_rows))
    for _ in range(recipe.estimator.n_estimators):
        booster.update()
    # Rows with like targets take like paths, so in that order the processor predicts their branches.
    # A tree answers each row on its own, so the order tells it nothing.
    assert part.test is not None
    rows = part.test[np.argsort(data.y[part.test])]
    held_out = recipe.table(data, rows)
    raw = booster.predict(held_out, raw_score=recipe.kind == "score", num_threads=parameters["num_threads"])
    raw = np.asarray(raw, dtype=np.float64).reshape(held_out.shape[0], -1)
    if recipe.kind == "label":
        raw = raw.argmax(axis=1, keepdims=True) if raw.shape[1] > 1 else raw > 1 - raw
    class_order = tuple(range(data.target.n_classes if recipe.classifies else 0))
    return Fit(None, class_order, rows, as_columns(recipe, data, raw, class_order))
