"""What can be told about an estimator without fitting it."""

from typing import Any

from sklearn.utils import Tags, get_tags

from stacklite.adapters.walk import last_step
from stacklite.models import Average
from stacklite.types import Task
from stacklite.values.specs import METHODS, OutOfBag, Outside, StackSpec, has_method


def tags(estimator: Any) -> Tags | None:
    """Return scikit-learn's tags, or None if the estimator or one that it wraps has none."""
    if not hasattr(last_step(estimator)[1], "__sklearn_tags__"):
        return None
    try:
        return get_tags(estimator)
    except AttributeError:
        return None


def declared_task(estimator: Any) -> Task | None:
    """Return the task that an estimator or nested spec is made for; None if it does not say."""
    if isinstance(estimator, StackSpec):
        members = {declared_task(model.estimator) for model in estimator.models}
        by_members: Task | None = "classification" if "classification" in members else None
        return estimator.task or declared_task(estimator.meta) or by_members
    if isinstance(estimator, OutOfBag):
        return declared_task(estimator.estimator)
    last = last_step(estimator)[1]
    kind = getattr(tags(last), "estimator_type", None) or getattr(last, "_estimator_type", None)
    if isinstance(last, Average) and not last.n_classes:  # it serves either task
        return None
    if kind == "regressor":
        return "regression"
    return "classification" if kind == "classifier" or hasattr(estimator, "predict_proba") else None


def methods_of(estimator: Any, task: str) -> tuple[str, ...]:
    """Return the predicting methods that serve the task, most informative first."""
    if isinstance(estimator, OutOfBag):
        return tuple(m for m in methods_of(estimator.estimator, task) if m != "decision_function")
    if isinstance(estimator, StackSpec) and estimator.meta is not None:
        return methods_of(estimator.meta, task)
    useful = METHODS if task == "classification" else ("predict",)
    return tuple(m for m in useful if isinstance(estimator, StackSpec | Outside) or has_method(estimator, m))
