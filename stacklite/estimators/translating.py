"""Translating the parameters of scikit-learn's stacks into a spec."""

from collections.abc import Iterable, Mapping
from typing import Any

from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from stacklite.adapters.traits import declared_task
from stacklite.adapters.walk import is_frozen
from stacklite.errors import InputError, check_choice, quote
from stacklite.types import Task
from stacklite.values.specs import ModelSpec, StackSpec

STACKS = (ensemble.StackingClassifier, ensemble.StackingRegressor)


def spec_of(
    stack: Any, layers: tuple[type, ...], features: Any = None, fit_params: Mapping[str, Any] | None = None
) -> StackSpec:
    """The spec that gives this estimator's numbers.

    Stacks inside it whose type is among `layers` become nested specs. `fit_params` maps a member's name
    to its arguments.
    """

    def nested(inner: Any, features: Any) -> Any:
        is_layer = type(inner) in layers and is_classifier(inner) == is_classifier(stack)
        refits = is_layer and not is_prefit(inner) and not isinstance(inner.cv, Iterable)
        return spec_of(inner, layers, features) if refits else inner

    check_choice("passthrough", stack.passthrough, (True, False))
    prefit, members, final, models = is_prefit(stack), members_of(stack), final_of(stack), []
    for name, estimator in members.items():
        if prefit and not is_frozen(estimator):
            check_is_fitted(estimator)
            estimator = FrozenEstimator(estimator)
        options: dict[str, Any] = {"fit_params": (fit_params or {}).get(name), "unseen": prefit}
        estimator = estimator if options["fit_params"] else nested(estimator, features)
        models.append(ModelSpec(name, estimator, features, stack.stack_method, **options))
    # Frozen members predict every row whatever the folds are, so the fewest will do.
    cv = 2 if prefit else 5 if stack.cv is None else stack.cv
    task: Task = "classification" if is_classifier(stack) else "regression"
    spec = StackSpec(
        tuple(models), nested(final, None), bool(stack.passthrough), cv, shuffle=False, task=task
    )
    # Only the members of a classifier may be of the other kind.
    for name, estimator in {"final_estimator": final, **({} if is_classifier(stack) else members)}.items():
        if declared_task(estimator) not in (task, None):
            kind = "classifier" if is_classifier(stack) else "regressor"
            raise InputError(f"{quote(name)} should be a {kind}, not a {type(estimator).__name__}")
    return spec


def final_of(stack: Any) -> Any:
    if stack.final_estimator is not None:
        return stack.final_estimator
    return LogisticRegression() if is_classifier(stack) else RidgeCV()


def is_prefit(stack: Any) -> bool:
    if isinstance(stack.cv, str):
        check_choice("a cv that is text", stack.cv, ("prefit",))
    return isinstance(stack.cv, str)


def members_of(stack: Any) -> dict[str, Any]:
    """The estimators that are not dropped, under names that `set_params` can tell apart."""
    pairs = stack.estimators
    if not isinstance(pairs, list | tuple) or not pairs or not all(map(_is_named, pairs)):
        raise InputError("estimators must be a list of at least one (name, estimator) pair")
    names, taken = [name for name, _ in pairs], stack.get_params(deep=False)
    if unfit := [name for name in names if "__" in name or name in taken or names.count(name) > 1]:
        raise InputError(
            f'the name {quote(unfit[0])} is a duplicate, contains "__" or is that of a parameter'
        )
    kept = {name: e for name, e in pairs if not (isinstance(e, str) and e == "drop")}
    if not kept:
        raise InputError('every one of the estimators is "drop"; a stack needs at least one model')
    return kept


def unrouted(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata for an estimator, spelled as its `fit` takes it when metadata routing is off."""
    if not isinstance(estimator, Pipeline) or not params:
        return dict(params)
    routed = process_routing(estimator, "fit", **params)
    return {
        f"{name}__{key}": value
        for name, step in estimator.steps
        if name in routed
        for key, value in unrouted(
            step, routed[name].get("fit") or routed[name].get("fit_transform", {})
        ).items()
    }


def _is_named(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
