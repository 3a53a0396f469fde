"""The starter's members, each scaled to the table. benchmarks/autogluon.py measures them.

Every member serves from one refit. That keeps the file small and a row quick, and costs no accuracy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from stacklite.data.labels import Target
from stacklite.metrics.objectives import ABSOLUTE, GAMMA, LOG1P, POISSON, Objective
from stacklite.models.network import NetworkClassifier, NetworkRegressor
from stacklite.starter.preprocessing import Steps
from stacklite.values.specs import ModelSpec, OutOfBag


@dataclass(frozen=True)
class Setting:
    """What the members are fitted to. `independent` says that the rows have no groups, copies or order."""

    steps: Steps
    features: list[Any] | None
    target: Target
    objective: Objective
    rows: int
    sparse: bool
    independent: bool

    @property
    def regression(self) -> bool:
        return self.target.task == "regression"

    @property
    def width(self) -> int:
        return len(self.steps.columns.used)

    def member(self, name: str, steps: list[Any], model: Any, **fit_params: Any) -> ModelSpec:
        if self.objective == LOG1P:
            model = TransformedTargetRegressor(
                model, func=np.log1p, inverse_func=np.expm1, check_inverse=False
            )
        if not steps:
            return ModelSpec(name, model, self.features)
        pipeline = make_pipeline(*steps, model)
        named = {f"{pipeline.steps[-1][0]}__{key}": value for key, value in fit_params.items() if value}
        return ModelSpec(name, pipeline, self.features, fit_params=named or None)


def starter_members(setting: Setting) -> list[ModelSpec]:
    """Return models that err in different ways: a linear one, a forest, networks and boosters."""
    # A linear model would fail on a label that a fold lacks.
    members = [_linear(setting)] if setting.regression or not setting.target.outputs else []
    members += [_trees(setting), _booster(setting, "boosted", 0.05, 31 if setting.regression else 24, 0.5)]
    pieces = setting.steps.pieces(8)
    if setting.width <= 2000:
        members.append(_network(setting, "network", 1, decay=1.5, dropout=0.15))
    if setting.width <= 2000 and pieces > 1:
        members.append(_network(setting, "piecewise", pieces, decay=1.0, dropout=0.1))
    # A second booster gains too little for its size among words, or with a tree for each class.
    if not setting.steps.columns.texts and setting.target.n_classes <= 2:
        members.append(_booster(setting, "randomized", 0.1, 12, 1.0, extra_trees=True))
    return members


def _linear(setting: Setting) -> ModelSpec:
    columns = setting.steps.columns
    if setting.regression:
        small = not (setting.sparse or columns.codes or columns.texts) and setting.rows * setting.width < 1e6
        model = RidgeCV(10.0 ** np.arange(-4, 4)) if small else Ridge(2.0)
    else:
        # The penalty grows with the columns, so that the scores' prior spread stays the same.
        strength = 3 if setting.sparse else min(1, 15 * max(1, setting.target.n_classes / 4) / setting.width)
        model, strength = LogisticRegression(tol=1e-3, max_iter=1000), float(f"{strength:.2g}")
        # scikit-learn 1.10 replaces C by its reciprocal.
        model.set_params(**{"alpha": 1 / strength} if "alpha" in model.get_params() else {"C": strength})
    return setting.member("linear", setting.steps.for_linear(), model)


def _trees(setting: Setting) -> ModelSpec:
    # Folds are a little more accurate. Past a few thousand rows, they are not worth five times the work.
    out_of_bag = setting.rows > 4000 and setting.independent and setting.objective != LOG1P
    is_large = setting.rows > 10_000
    values_in_a_leaf = max(setting.target.n_classes, len(setting.target.outputs or ()))
    model = (ExtraTreesRegressor if setting.regression else ExtraTreesClassifier)(
        n_estimators=50,
        max_features=round(min(0.5, 2 / setting.width**0.5), 3),
        min_samples_leaf=3 if setting.regression else 2,
        # These two bound the file's size and one row's time.
        max_leaf_nodes=max(32, int(np.clip(setting.rows / 10, 400, 600)) // (1 + values_in_a_leaf // 12)),
        max_depth=20,
        bootstrap=out_of_bag or is_large,
        max_samples=round(8000 / setting.rows, 4) if is_large else None,  # enough for so few leaves
    )
    member = setting.member("trees", setting.steps.for_forest(out_of_bag), model)
    return ModelSpec("trees", OutOfBag(member.estimator), setting.features) if out_of_bag else member


def _network(setting: Setting, name: str, pieces: int, **options: Any) -> ModelSpec:
    columns = setting.steps.columns
    inputs = len(columns.numbers) + columns.levels + (pieces > 1) * pieces * columns.continuous
    inputs += len(columns.texts) * setting.steps.words(300)
    # A step on many inputs takes longer, and many rows are worth more steps.
    most = 400 * max(1, setting.rows / 4000) ** 0.5 * min(1, 250 / max(1, inputs)) ** 0.5
    steps = int(np.clip(round(setting.rows / 3, -1), 100, round(np.clip(most, 100, 3000), -1)))
    if setting.objective.family == "quantile":
        options["quantile"] = setting.objective.parameter
    model = (NetworkRegressor if setting.regression else NetworkClassifier)(
        n_networks=2 if setting.rows <= 1000 and inputs <= 300 else 1, steps=steps, **options
    )
    return setting.member(name, setting.steps.for_network(pieces), model)


def _booster(
    setting: Setting, name: str, rate: float, leaves: int, share: float, **options: Any
) -> ModelSpec:
    # Fixed rounds beat stopping early, which costs a tenth of the rows and is noisy on few of them.
    if setting.regression:
        rounds = np.clip(setting.rows, 150, 600)
        # A quantile or a rate needs more rows than a mean does.
        options |= (own := _objective(setting.objective)) | {"min_child_samples": 15 if own else 3}
        options |= {} if "extra_trees" in options else {"path_smooth": 20}
    else:
        rounds = np.clip(3 * setting.rows**0.5, 80, 1000)
        # LightGBM only estimates a leaf's rows, from their curvature. One row alone never has this much.
        classes = setting.target.n_classes
        fewest = round(0.01 + (classes / (classes - 1) if classes > 2 else 1) / 4, 3)
        options |= {"min_child_samples": 2, "min_child_weight": fewest, "reg_lambda": 0.5}
    rounds *= 1.5 if "extra_trees" in options else 1  # random thresholds learn more slowly
    # Many classes mean a tree for each in every round, and many rows can fill larger trees.
    haste = min(3.0, max(1.0, setting.target.n_classes / 5, setting.rows / 100_000))
    leaves *= 1 if setting.rows <= 50_000 else 2 if setting.rows < 300_000 else 4
    model = (LGBMRegressor if setting.regression else LGBMClassifier)(
        n_estimators=round(rounds / haste),
        learning_rate=round(min(rate * haste, 0.15), 3),
        num_leaves=leaves,
        max_depth=leaves.bit_length() + 3,
        colsample_bytree=1.0 if setting.width < 4 else round(min(share, 16 * share / setting.width**0.5), 3),
        max_bin=63 if setting.width > 100 else 1023 if setting.rows > 10_000 and setting.width <= 30 else 255,
        max_cat_to_onehot=64,
        force_col_wise=True,
        importance_type="gain",
        verbose=-1,
        **options,
    )
    if setting.target.outputs:
        model = (MultiOutputRegressor if setting.regression else MultiOutputClassifier)(model)
    categories = list(range(len(setting.steps.columns.categories)))
    return setting.member(name, setting.steps.for_booster(), model, categorical_feature=categories)


def _objective(objective: Objective) -> dict[str, Any]:
    """Return the parameters that make LightGBM fit this loss."""
    if name := {ABSOLUTE: "l1", POISSON: "poisson", GAMMA: "gamma"}.get(objective):
        return {"objective": name}
    if objective.family == "quantile":
        return {"objective": "quantile", "alpha": objective.parameter}
    if objective.family == "tweedie":
        return {"objective": "tweedie", "tweedie_variance_power": objective.parameter}
    return {"objective": "mape"} if objective.family == "percentage" else {}
