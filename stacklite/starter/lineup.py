"""The starter's members, each scaled to the table. benchmarks/autogluon.py measures them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from stacklite.data.labels import Target
from stacklite.data.schema import Container
from stacklite.starter import preprocessing
from stacklite.starter.roles import Columns
from stacklite.types import Serve
from stacklite.values.specs import ModelSpec, OutOfBag


@dataclass(frozen=True)
class Problem:
    """The table and target to be fitted. `units` is the number of groups, or else of rows."""

    container: Container
    columns: Columns
    features: list[Any] | None
    target: Target
    rows: int
    units: int
    grouped: bool
    time_ordered: bool

    @property
    def regression(self) -> bool:
        return self.target.task == "regression"

    @property
    def width(self) -> int:
        return len(self.columns.used)

    def steps(self, *for_numbers: Any, sparse: bool = False) -> list[Any]:
        if self.container == "sparse":
            zeros = SimpleImputer(strategy="constant", keep_empty_features=True)
            return [zeros, MaxAbsScaler()] if for_numbers else [zeros]
        return preprocessing.one_hot(self.columns, *for_numbers, sparse=sparse)

    def member(self, name: str, estimator: Any, refit: bool = False, **options: Any) -> ModelSpec:
        # The fold models' mean is steadier than a refit, but in time order they lack the latest rows.
        serve: Serve = "refit" if refit or self.time_ordered else "blend"
        return ModelSpec(name, estimator, self.features, serve=serve, **options)


def starter_members(problem: Problem) -> list[ModelSpec]:
    members = [_linear(problem), _trees(problem), _network(problem), *_boosters(problem)]
    return [member for member in members if member is not None]


def _linear(problem: Problem) -> ModelSpec | None:
    # Of all members, it learns best from levels that have only a few rows each.
    sparse = problem.container == "sparse" or problem.columns.most_levels > preprocessing.MOST_LEVELS
    if problem.regression:
        small = not sparse and problem.rows * problem.width < 1e6
        model = RidgeCV([0.1, 1, 10, 100, 1000]) if small else Ridge(1.0)
    elif problem.target.outputs:
        return None  # it would fail on a label that a fold lacks
    else:
        model = LogisticRegression(max_iter=1000)
    return problem.member(
        "linear", _behind(problem.steps(StandardScaler(), sparse=sparse), model), refit=True
    )


def _trees(problem: Problem) -> ModelSpec:
    # Folds are a little more accurate. Past a few thousand rows, they are not worth five times the size.
    out_of_bag = problem.rows > 4000 and not problem.grouped and not problem.time_ordered
    once = out_of_bag or problem.time_ordered
    outputs = max(1, problem.target.n_classes // 4, len(problem.target.outputs or ()) // 4)
    model = (ExtraTreesRegressor if problem.regression else ExtraTreesClassifier)(
        n_estimators=100 if once else 50,
        max_features=round(min(0.5, 2 / problem.width**0.5), 3),
        min_samples_leaf=1 + problem.rows * outputs // (15_000 if once else 6000),  # bounds the file's size
        bootstrap=out_of_bag,
    )
    model = _behind(problem.steps(), model)
    return problem.member("trees", OutOfBag(model) if out_of_bag else model, refit=out_of_bag)


def _network(problem: Problem) -> ModelSpec | None:
    if problem.width > 2000:
        return None
    model = (MLPRegressor if problem.regression else MLPClassifier)(
        hidden_layer_sizes=(128, 64),
        alpha=float(f"{(20 if problem.regression else 200) / problem.rows:.1g}"),
        batch_size=max(1, min(problem.rows // 6, 128 if problem.rows < 10_000 else 256)),
        learning_rate_init=0.003,
        # A fixed number of epochs: its own early stopping would ignore groups, and `max_iter` would warn.
        tol=1.0,
        n_iter_no_change=int(np.clip(1500 / problem.rows**0.5, 1, 50)),
    )
    if problem.regression:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return problem.member("network", _behind(problem.steps(*preprocessing.tamed()), model))


def _boosters(problem: Problem) -> list[ModelSpec]:
    large = problem.rows > 10_000
    bins = 63 if problem.width > 100 else 1023 if large and problem.width <= 30 else 255
    # Fixed rounds beat stopping early, which costs a tenth of the rows and is noisy on few of them.
    if problem.regression:
        plain = _booster(problem, 600, 0.05, 31, 0.6, min_child_samples=3, path_smooth=20, max_bin=bins)
        random = _booster(problem, 1200, 0.1, 12, 1.0, min_child_samples=3, extra_trees=True)
        members = [_on_raw_columns(problem, "boosted", plain), _on_raw_columns(problem, "randomized", random)]
    else:
        rounds = int(np.clip(round(3 * problem.rows**0.5, -1), 80, 1000))
        plain = _booster(problem, rounds, 0.05, 16, 0.4, min_child_samples=2, reg_lambda=0.5, max_bin=bins)
        members = [_on_raw_columns(problem, "boosted", plain)]
    # The last one does stop early, so that classes with little noise get the longer fit that they can use.
    stops = not (problem.regression or problem.target.outputs or problem.rows < 100 or problem.units < 12)
    components = min(16, len(problem.columns.numbers), problem.rows // 8)
    if problem.container != "sparse" and components >= 2 and not large and problem.width <= 100:
        options = {"min_child_samples": 5, "extra_trees": True, "max_bin": 63}
        model = _booster(problem, 600 if stops else 300, 0.07, 24, 0.5, stops, **options)
        members.append(
            problem.member("rotated", _behind(problem.steps(preprocessing.rotated(components)), model))
        )
    elif not problem.regression:
        model = _booster(problem, 600 if stops else 100, 0.08, 63, 0.6, stops, reg_lambda=0.5, max_bin=bins)
        members.append(_on_raw_columns(problem, "deep", model))
    return members


def _booster(
    problem: Problem, rounds: int, rate: float, leaves: int, share: float, stops: bool = False, **options: Any
) -> Any:
    # Many classes mean a tree for each in every round, and many rows can fill larger trees.
    haste = min(3.0, max(1.0, problem.target.n_classes / 5, problem.rows / 100_000))
    if problem.regression and problem.rows < 600:  # so few rows are fitted long before the last round
        rounds = rounds * max(problem.rows, 150) // 600
    if problem.rows > 50_000:
        leaves *= 2 if problem.rows < 300_000 else 4
    if problem.rows <= 10_000 or leaves <= 16:  # one row's time follows the deepest tree
        options["max_depth"] = (leaves - 1).bit_length() + (2 if leaves <= 16 else 3)
    if stops:
        options["early_stopping_rounds"] = round(50 / haste)
    if problem.columns.categories:
        options["max_cat_to_onehot"] = 64
    model = (LGBMRegressor if problem.regression else LGBMClassifier)(
        n_estimators=round(rounds / haste),
        learning_rate=round(min(rate * haste, 0.15), 3),
        num_leaves=leaves,
        colsample_bytree=1.0 if problem.width < 4 else round(min(share, 16 * share / problem.width**0.5), 3),
        force_col_wise=True,
        importance_type="gain",
        verbose=-1,
        **options,
    )
    if problem.target.outputs:
        return (MultiOutputRegressor if problem.regression else MultiOutputClassifier)(model)
    return model


def _on_raw_columns(problem: Problem, name: str, model: Any) -> ModelSpec:
    """LightGBM takes text and missing values as they are, but not dates, nor text in an array."""
    columns = problem.columns
    bare = problem.container == "frame" and not problem.target.outputs
    if not columns.dates and (bare or not columns.categories):
        return problem.member(name, model)
    pipeline = _behind(preprocessing.coded(columns), model)
    codes = {f"{pipeline.steps[-1][0]}__categorical_feature": list(range(len(columns.categories)))}
    return problem.member(name, pipeline, fit_params=codes if columns.categories else None)


def _behind(steps: list[Any], model: Any) -> Any:
    return make_pipeline(*steps, model) if steps else model
