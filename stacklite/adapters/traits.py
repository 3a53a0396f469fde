"""What can be told about an estimator without fitting it."""

import inspect
from collections.abc import Iterable
from typing import Any

from sklearn.utils import Tags, get_tags

from stacklite.adapters.walk import last_step, parameters, pieces_of, wrapped
from stacklite.data.labels import is_numeric
from stacklite.errors import InputTypeError, check_choice
from stacklite.values.specs import METHODS, TASKS, ModelSpec, OutOfBag, Outside, StackSpec, has_method

BOOSTERS = ("lightgbm", "xgboost", "catboost")

_PATIENCE = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change")
# Wrappers that hand their fit's keywords on as they are.
_FORWARDERS = (
    *("sklearn.calibration", "sklearn.compose._target", "sklearn.feature_selection._rfe"),
    *("sklearn.model_selection._search", "sklearn.multioutput"),
)
_FORGETFUL = (
    *("lightgbm.", "sklearn.ensemble", "sklearn.linear_model", "sklearn.naive_bayes", "sklearn.tree"),
    *("sklearn.compose", "sklearn.pipeline", "sklearn.preprocessing"),
)


def family(estimator: Any) -> str:
    """The booster library that the estimator comes from or builds on, else its own library."""
    libraries = [kind.__module__.partition(".")[0] for kind in type(estimator).__mro__]
    return next((library for library in libraries if library in BOOSTERS), libraries[0])


def forgets_rows(estimator: Any) -> bool:
    """Whether it is known to keep no reference to the table that it was fitted on; k-NN keeps one."""
    return all(type(piece).__module__.startswith(_FORGETFUL) for piece in pieces_of(estimator))


def tags(estimator: Any) -> Tags | None:
    """scikit-learn's tags, where the estimator and all that it defers to have them."""
    if not hasattr(last_step(estimator)[1], "__sklearn_tags__"):
        return None
    try:
        return get_tags(estimator)
    except AttributeError:
        return None


def declared_task(estimator: Any) -> str | None:
    """The task that an estimator or nested spec is made for; None if it does not say."""
    if isinstance(estimator, StackSpec):
        members = {declared_task(model.estimator) for model in estimator.models}
        by_members = "classification" if "classification" in members else None
        return estimator.task or declared_task(estimator.meta) or by_members
    if isinstance(estimator, OutOfBag):
        return declared_task(estimator.estimator)
    last = last_step(estimator)[1]
    kind = getattr(tags(last), "estimator_type", None) or getattr(last, "_estimator_type", None)
    if kind == "regressor":
        return "regression"
    return "classification" if kind == "classifier" or hasattr(estimator, "predict_proba") else None


def decide_task(task: str | None, meta: Any, models: Iterable[ModelSpec], y: Any) -> str:
    """The given task; else the meta model's; else classification if a member or y says so."""
    check_choice("task", task, (*TASKS, None))
    if decided := task or declared_task(meta):
        return decided
    if any(
        declared_task(m.estimator) == "classification" or m.method not in ("auto", "predict") for m in models
    ):
        return "classification"
    return "regression" if is_numeric(y) else "classification"


def methods_of(estimator: Any, task: str) -> tuple[str, ...]:
    """The predicting methods that serve the task, most informative first."""
    if isinstance(estimator, OutOfBag):
        return tuple(m for m in methods_of(estimator.estimator, task) if m != "decision_function")
    if isinstance(estimator, StackSpec) and estimator.meta is not None:
        return methods_of(estimator.meta, task)
    useful = METHODS if task == "classification" else ("predict",)
    return tuple(m for m in useful if isinstance(estimator, StackSpec | Outside) or has_method(estimator, m))


def patience_keys(booster: Any) -> list[str]:
    """The parameters by which a LightGBM or XGBoost model is set to stop early."""
    given = parameters(booster)
    stops = any(map(is_stopper, given.get("callbacks") or ()))
    return [key for key in _PATIENCE if given.get(key)] + ["callbacks"] * stops


def is_stopper(callback: Any) -> bool:
    return "EarlyStopping" in type(callback).__name__


def weight_keywords(estimator: Any) -> tuple[str, ...]:
    """The arguments of `fit` that bring sample weights to the model at the end."""
    prefix, last = last_step(estimator)
    module, arguments = type(last).__module__, inspect.signature(last.fit).parameters
    if module.startswith(_FORWARDERS) and wrapped(last) is not None and "Chain" not in type(last).__name__:
        own = ("sample_weight",) * (module == "sklearn.calibration")
        return tuple(prefix + key for key in dict.fromkeys([*own, *weight_keywords(wrapped(last))]))
    if module.startswith(("sklearn.ensemble._voting", "sklearn.ensemble._stacking")):
        takes = all(
            weight_keywords(model) == ("sample_weight",) for _, model in last.estimators if model != "drop"
        )
    else:  # scikit-learn's other wrappers take keywords only to route them
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
        takes = "sample_weight" in arguments or (takes_any and wrapped(last) is None)
    if not takes:
        name = type(last).__name__
        raise InputTypeError(
            f"{name}.fit cannot take sample_weight to its end; drop the weights or this model"
        )
    return (f"{prefix}sample_weight",)
