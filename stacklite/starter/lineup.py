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
class Problem:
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


def starter_members(problem: Problem) -> list[ModelSpec]:
    """Return models that err in different ways: a linear one, a forest, networks and boosters."""
    # A linear model would fail on a label that a fold lacks.
    members = [_linear(problem)] if problem.regression or not problem.target.outputs else []
    members += [_trees(problem), _booster(problem, "boosted", 0.05, 31 if problem.regression else 24, 0.5)]
    pieces = problem.steps.pieces(8)
    if problem.width <= 2000:
        members.append(_network(problem, "network", 1, decay=1.5, dropout=0.15))
    if problem.width <= 2000 and pieces > 1:
        members.append(_network(problem, "piecewise", pieces, decay=1.0, dropout=0.1))
    # A second booster gains too little for its size among words, or with a tree for each class.
    if not problem.steps.columns.texts and problem.target.n_classes <= 2:
        members.append(_booster(problem, "randomized", 0.1, 12, 1.0, extra_trees=True))
    return members


def _linear(problem: Problem) -> ModelSpec:
    columns = problem.steps.columns
    if problem.regression:
        small = not (problem.sparse or columns.codes or columns.texts) and problem.rows * problem.width < 1e6
        model = RidgeCV(10.0 ** np.arange(-4, 4)) if small else Ridge(2.0)
    else:
        # The penalty grows with the columns, so that the scores' prior spread stays the same.
        strength = 3 if problem.sparse else min(1, 15 * max(1, problem.target.n_classes / 4) / problem.width)
        model, strength = LogisticRegression(tol=1e-3, max_iter=1000), float(f"{strength:.2g}")
        # scikit-learn 1.10 replaces C by its reciprocal.
        model.set_params(**{"alpha": 1 / strength} if "alpha" in model.get_params() else {"C": strength})
    return problem.member("linear", problem.steps.for_linear(), model)


def _trees(problem: Problem) -> ModelSpec:
    # Folds are a little more accurate. Past a few thousand rows, they are not worth five times the work.
    out_of_bag = problem.rows > 4000 and problem.independent and problem.objective != LOG1P
    is_large = problem.rows > 10_000
    values_in_a_leaf = max(problem.target.n_classes, len(problem.target.outputs or ()))
    model = (ExtraTreesRegressor if problem.regression else ExtraTreesClassifier)(
        n_estimators=50,
        max_features=round(min(0.5, 2 / problem.width**0.5), 3),
        min_samples_leaf=3 if problem.regression else 2,
        # These two bound the file's size and one row's time.
        max_leaf_nodes=max(32, int(np.clip(problem.rows / 10, 400, 600)) // (1 + values_in_a_leaf // 12)),
        max_depth=20,
        bootstrap=out_of_bag or is_large,
        max_samples=round(8000 / problem.rows, 4) if is_large else None,  # enough for so few leaves
    )
    member = problem.member("trees", problem.steps.for_forest(out_of_bag), model)
    return ModelSpec("trees", OutOfBag(member.estimator), problem.features) if out_of_bag else member


def _network(problem: Problem, name: str, pieces: int, **options: Any) -> ModelSpec:
    columns = problem.steps.columns
    inputs = len(columns.numbers) + columns.levels + (pieces > 1) * pieces * columns.continuous
    inputs += len(columns.texts) * problem.steps.words(300)
    # A step on many inputs takes longer, and many rows are worth more steps.
    most = 400 * max(1, problem.rows / 4000) ** 0.5 * min(1, 250 / max(1, inputs)) ** 0.5
    steps = int(np.clip(round(problem.rows / 3, -1), 100, round(np.clip(most, 100, 3000), -1)))
    if problem.objective.family == "quantile":
        options["quantile"] = problem.objective.parameter
    model = (NetworkRegressor if problem.regression else NetworkClassifier)(
        n_networks=2 if problem.rows <= 1000 and inputs <= 300 else 1, steps=steps, **options
    )
    return problem.member(name, problem.steps.for_network(pieces), model)


def _booster(
    problem: Problem, name: str, rate: float, leaves: int, share: float, **options: Any
) -> ModelSpec:
    # Fixed rounds beat stopping early, which costs a tenth of the rows and is noisy on few of them.
    if problem.regression:
        rounds = np.clip(problem.rows, 150, 600)
        # A quantile or a rate needs more rows than a mean does.
        options |= (own := _objective(problem.objective)) | {"min_child_samples": 15 if own else 3}
        options |= {} if "extra_trees" in options else {"path_smooth": 20}
    else:
        rounds = np.clip(3 * problem.rows**0.5, 80, 1000)
        # LightGBM only estimates a leaf's rows, from their curvature. One row alone never has this much.
        classes = problem.target.n_classes
        fewest = round(0.01 + (classes / (classes - 1) if classes > 2 else 1) / 4, 3)
        options |= {"min_child_samples": 2, "min_child_weight": fewest, "reg_lambda": 0.5}
    rounds *= 1.5 if "extra_trees" in options else 1  # random thresholds learn more slowly
    # Many classes mean a tree for each in every round, and many rows can fill larger trees.
    haste = min(3.0, max(1.0, problem.target.n_classes / 5, problem.rows / 100_000))
    leaves *= 1 if problem.rows <= 50_000 else 2 if problem.rows < 300_000 else 4
    model = (LGBMRegressor if problem.regression else LGBMClassifier)(
        n_estimators=round(rounds / haste),
        learning_rate=round(min(rate * haste, 0.15), 3),
        num_leaves=leaves,
        max_depth=leaves.bit_length() + 3,
        colsample_bytree=1.0 if problem.width < 4 else round(min(share, 16 * share / problem.width**0.5), 3),
        max_bin=63 if problem.width > 100 else 1023 if problem.rows > 10_000 and problem.width <= 30 else 255,
        max_cat_to_onehot=64,
        force_col_wise=True,
        importance_type="gain",
        verbose=-1,
        **options,
    )
    if problem.target.outputs:
        model = (MultiOutputRegressor if problem.regression else MultiOutputClassifier)(model)
    categories = list(range(len(problem.steps.columns.categories)))
    return problem.member(name, problem.steps.for_booster(), model, categorical_feature=categories)


def _objective(objective: Objective) -> dict[str, Any]:
    """Return the parameters that make LightGBM fit this loss."""
    if name := {ABSOLUTE: "l1", POISSON: "poisson", GAMMA: "gamma"}.get(objective):
        return {"objective": name}
    if objective.family == "quantile":
        return {"objective": "quantile", "alpha": objective.parameter}
    if objective.family == "tweedie":
        return {"objective": "tweedie", "tweedie_variance_power": objective.parameter}
    return {"objective": "mape"} if objective.family == "percentage" else {}
