"""What makes a spec a value although it holds estimators: private copies, equality and a short repr."""

import copy
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

from stacklite.frozen import Value
from stacklite.values.diagrams import Card, Diagram, Drawn
from stacklite.values.fingerprints import fingerprint

T = TypeVar("T")

_REQUIRED = object()


class Spec(Value, Drawn):
    """Base of the specs. Two are equal only if their classes and parameters are known to be the same."""

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other):
            return self is other
        key = fingerprint(self)
        return key is not None and key == fingerprint(other)

    def __hash__(self) -> int:
        return hash((type(self).__name__, getattr(self, "name", None)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Spec":
        return self

    def _diagram(self) -> Diagram:
        return Diagram(members=[Card(type(self).__name__, details=repr(self))])

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            value = vars(self)[field.name]
            if type(value) is not type(field.default) or value != field.default:
                named = field.name not in ("name", "estimator", "predictions")
                shown.append(f"{field.name}=" * named + brief(value))
        return f"{type(self).__name__}({', '.join(shown)})"


def brief(value: Any) -> str:
    """A field's value in a few characters, for a repr."""
    if isinstance(value, tuple):
        names = [getattr(item, "name", item) for item in value[:6]]
        if any(isinstance(name, tuple) for name in names):
            return f"<{len(value)} splits>"
        return f"[{', '.join(map(repr, names))}{f', ... {len(value)} in all' * (len(value) > 6)}]"
    if hasattr(value, "shape"):
        return f"<{type(value).__name__} of shape {value.shape}>"
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else f"{type(value).__name__}(...)"


class Copied(Generic[T]):
    """A field that takes a `T` and hands out copies, so that a caller cannot change the spec through it."""

    def __init__(self, duplicate: Callable[[Any], Any], default: object = _REQUIRED) -> None:
        self.duplicate, self.default = duplicate, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, spec: object, owner: type) -> Any:
        if spec is not None:
            return self.duplicate(vars(spec)[self.name])
        if self.default is _REQUIRED:
            raise AttributeError(self.name)  # how a dataclass learns that there is no default
        return self.default

    def __set__(self, spec: object, value: T) -> None:
        vars(spec)[self.name] = value


def peek(spec: Spec, field: str) -> Any:
    """The spec's own value of a `Copied` field, for code that only reads it. A copy takes far longer."""
    return vars(spec)[field]


def fresh(estimator: Any) -> Any:
    """An unfitted copy. An object that has no `get_params` is copied, with the estimators in it unfitted."""
    if estimator is None or isinstance(estimator, Spec):
        return estimator
    from sklearn.base import clone  # here, so that serving from arrays needs no scikit-learn

    if hasattr(estimator, "fit") and not hasattr(estimator, "get_params") and hasattr(estimator, "__dict__"):
        duplicate = whole_copy(estimator)
        vars(duplicate).update(
            {name: fresh(v) for name, v in vars(duplicate).items() if _holds_estimators(v)}
        )
        return duplicate
    try:
        return clone(estimator, safe=False)
    except RuntimeError:  # it objects to a constructor that copies its arguments, as CatBoost's does
        if isinstance(estimator, list | tuple):
            return type(estimator)(map(fresh, estimator))
        return type(estimator)(
            **{key: fresh(value) for key, value in estimator.get_params(deep=False).items()}
        )


def whole_copy(estimator: Any) -> Any:
    """A deep copy in which a frozen estimator stays frozen.

    `FrozenEstimator` forwards `__deepcopy__` to its model, and one that defines it would come back bare.
    """
    inside = (
        estimator.get_params() if hasattr(estimator, "get_params") else getattr(estimator, "__dict__", {})
    )
    frozen = [one for one in (estimator, *inside.values()) if type(one).__name__ == "FrozenEstimator"]
    return copy.deepcopy(estimator, {id(one): type(one)(copy.deepcopy(one.estimator)) for one in frozen})


def _holds_estimators(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if type(value) in (list, tuple) else [value]
    return any(hasattr(item, "get_params") and not isinstance(item, type) for item in items)
