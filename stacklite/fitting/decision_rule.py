"""A decision rule for a meta model that does not choose its own."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from stacklite.adapters.walk import last_step, lineage
from stacklite.errors import quote, warn
from stacklite.fitting.learners.generic import Fit, Part, finish_part
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet
from stacklite.metrics.scoring import Metric
from stacklite.models import LogPool
from stacklite.models.passthrough import inner_splits
from stacklite.serving.responses import combine, respond
from stacklite.types import ColumnLike, TableLike
from stacklite.values.specs import StackSpec

_OWN_RULES = {"sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV"}
_STEADY = 0.98


class DecisionRule(ClassifierMixin, BaseEstimator):
    """A fitted meta model whose `predict` follows the stack's metric. `fit_meta` makes it.

    Attributes
    ----------
    estimator : estimator
        The meta model itself, which gives the probabilities and scores unchanged.
    method : {"predict_proba", "decision_function"}
        What the rule reads.
    pool : LogPool
        It calibrates that answer, and its `rule_` picks the class.
    """

    def __init__(self, estimator: Any, method: str, pool: LogPool) -> None:
        self.estimator = estimator
        self.method = method
        self.pool = pool

    @property
    def classes_(self) -> Any:
        return self.estimator.classes_

    def fit(self, X: TableLike, y: ColumnLike) -> Self:
        """Do nothing, as a `FrozenEstimator` does. scikit-learn's wrappers require this method."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the classes that the rule chooses."""
        answer = respond(self.estimator, self.method, X, ())
        codes = self.pool.predict(answer[:, -self.pool.n_features_in_ :])
        return np.asarray(self.classes_)[codes] if codes.ndim == 1 and hasattr(self, "classes_") else codes

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: TableLike) -> Any:
        """Return the meta model's probabilities."""
        return self.estimator.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: TableLike) -> Any:
        """Return the meta model's scores."""
        return self.estimator.decision_function(X)


def parts_for_rule(recipe: Recipe, data: TrainingSet, metric: Metric | None) -> list[Part]:
    """Return the folds on which to try the meta model, if it needs a rule from us.

    A model may be far surer of its training rows than of new ones, so the rule is chosen on held-out answers.
    """
    model = last_step(recipe.given)[1]
    decides = type(recipe.given) in (LogPool, StackSpec) or _OWN_RULES & set(lineage(model))
    if metric is None or not metric.needs_rule or decides or recipe.kind not in ("probability", "score"):
        return []
    splits = inner_splits(data.n_rows, data.units, data.time_ordered, data.gap)
    return [
        Part(f"fold {n} for its decision rule", *split, serves=False) for n, split in enumerate(splits, 1)
    ]


def with_rule(whole: Fit, folds: Sequence[Fit], recipe: Recipe, data: TrainingSet, metric: Metric) -> Any:
    """Return the fitted meta model with the rule that is best for its answers on those folds."""
    assert recipe.kind is not None
    if whole.class_order != tuple(range(data.target.n_classes)):
        warn(f"{recipe.title} has not seen every class, so it gets no rule for {quote(metric.name)}")
        return whole.estimator
    held_out = [(fit.rows, fit.values) for fit in folds if fit.values is not None]
    values = combine(held_out, data.n_rows, recipe.kind, data.target)
    rows = np.flatnonzero(~np.isnan(values[:, 0]))
    own, everything = data.subset(rows), Part("its decision rule", None, np.arange(data.n_rows), False)
    # A steady model answers its own rows as it would new ones. Then its own answers are the better guide,
    # since each fold's model is on a scale of its own.
    in_sample = finish_part(recipe, everything, data, 1, whole.estimator, whole.class_order).values
    if in_sample is not None and min(_likeness(in_sample[at], said) for at, said in held_out) > _STEADY:
        values = in_sample
    # The penalty is small, because the pool may have to sharpen the probabilities a great deal.
    pool = LogPool([("meta", recipe.kind, values.shape[1])], data.target.n_classes or None, penalty=0.01)
    pool.fit(values[rows], own.y, own.weights, own.units, own.time_ordered, own.gap, metric)
    return DecisionRule(whole.estimator, recipe.method, pool)


def _likeness(these: np.ndarray, those: np.ndarray) -> float:
    """Return the correlation of two models' answers, over all columns."""
    these, those = these - these.mean(axis=0), those - those.mean(axis=0)
    return float(np.vdot(these, those) / (np.linalg.norm(these) * np.linalg.norm(those) + 1e-300))
