"""Taking apart what people wrap around a stack, so that it can be wrapped around the stack's parts.

Steps in front of a stack go in front of each member. What works on the stack's answer, such as a threshold,
goes around the meta model.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from stacklite.adapters.sklearn.parts import is_identity
from stacklite.adapters.walk import lineage, opened
from stacklite.errors import InputError


@dataclass(frozen=True)
class Layers:
    """The fitted steps in front of a model, and the functions that wrap it, from the innermost outwards."""

    steps: tuple[Any, ...] = ()
    wrappers: tuple[Callable[[Any], Any], ...] = ()

    def around(self, estimator: Any) -> Any:
        """The fitted estimator with these layers around it."""
        for wrap in self.wrappers:
            estimator = wrap(estimator)
        parts = [*self.steps, estimator]
        return Pipeline([(f"step {n}", part) for n, part in enumerate(parts, 1)]) if self.steps else estimator

    def then(self, *steps: Any) -> "Layers":
        return replace(self, steps=(*self.steps, *steps))


def peeled(model: Any, layers: Layers) -> tuple[Any, Layers]:
    """Return the estimator at the core of a model, and `layers` with the model's own layers added inside.

    Classes count by exact type, since a subclass may predict in its own way.
    """
    kind, composite = lineage(model)[0], opened(model)
    if kind == "sklearn.FixedThresholdClassifier":  # it works unfitted, around a fitted classifier
        inner = getattr(model, "estimator_", model.estimator)
    elif composite and (kind in _PASSING or (kind in _WRAPPERS and len(composite.branches) == 1)):
        *steps, inner = (branch.estimator for branch in composite.branches)
        layers = layers.then(*(step for step in steps if not is_identity(step)))
    else:
        return model, layers
    if kind in _WRAPPERS:
        layers = replace(layers, wrappers=(partial(_WRAPPERS[kind], model), *layers.wrappers))
    return peeled(inner, layers)


def with_parts(model: Any, **parts: Any) -> Any:
    """A copy of a fitted wrapper that holds other parts, and so no longer knows the columns of X."""
    duplicate = copy.copy(model)
    for name in ("feature_names_in_", "n_features_in_"):
        vars(duplicate).pop(name, None)
    vars(duplicate).update(parts)
    return duplicate


def _target_transform(model: Any, meta: Any) -> Any:
    return with_parts(model, regressor=meta, regressor_=meta)


def _calibration(model: Any, meta: Any) -> Any:
    pair = with_parts(model.calibrated_classifiers_[0], estimator=meta, classes=meta.classes_)
    return with_parts(model, estimator=meta, calibrated_classifiers_=[pair], classes_=meta.classes_)


def _threshold(model: Any, meta: Any) -> Any:
    if isinstance(model, FixedThresholdClassifier):
        threshold, label = model.threshold, model.pos_label
    else:
        try:  # the positive class of a tuned threshold has no public name
            threshold, label = model.best_threshold_, model._curve_scorer._get_pos_label()
        except AttributeError:
            raise InputError(f"this version of {type(model).__name__} hides its positive class") from None
    # The meta model was fitted on the positions of the labels.
    code = None if label is None else meta.classes_[model.classes_.tolist().index(label)]
    fixed = FixedThresholdClassifier(
        meta, threshold=threshold, pos_label=code, response_method=model.response_method
    )
    return with_parts(fixed, estimator_=meta)


# These give the answer of their last part as it is.
_PASSING = {
    *("sklearn.Pipeline", "imblearn.Pipeline", "sklearn.FrozenEstimator"),
    *("sklearn.GridSearchCV", "sklearn.RandomizedSearchCV"),
    *("sklearn.HalvingGridSearchCV", "sklearn.HalvingRandomSearchCV"),
}
_WRAPPERS = {
    "sklearn.TransformedTargetRegressor": _target_transform,
    "sklearn.CalibratedClassifierCV": _calibration,
    "sklearn.FixedThresholdClassifier": _threshold,
    "sklearn.TunedThresholdClassifierCV": _threshold,
}
