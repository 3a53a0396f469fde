"""Finding the parts of an estimator."""

from typing import Any

from sklearn.pipeline import Pipeline

from stacklite.data.tables import library_of

_parameter_names: dict[type, tuple[str, ...]] = {}


def pieces_of(estimator: Any) -> list[Any]:
    """The estimator and every estimator or splitter inside it, outermost first."""
    found: list[Any] = []
    visited: set[int] = set()

    def visit(value: Any) -> None:
        if isinstance(value, type | str | int | float | None) or id(value) in visited:
            return
        if isinstance(value, list | tuple | dict):
            inside = value.values() if isinstance(value, dict) else value
        elif any(hasattr(value, method) for method in ("fit", "get_params", "split")):
            visited.add(id(value))
            found.append(value)
            inside = () if is_frozen(value) else parameters(value).values()
        else:
            return
        for item in inside:
            visit(item)

    visit(estimator)
    return found


def parameters(estimator: Any) -> dict[str, Any]:
    """`get_params(deep=False)`, or a plain model's attributes. scikit-learn's is slow: we keep its names."""
    if (names := _parameter_names.get(type(estimator))) is not None:
        return {name: getattr(estimator, name) for name in names}
    if not hasattr(estimator, "get_params"):
        return dict(getattr(estimator, "__dict__", {})) if hasattr(estimator, "fit") else {}
    given = estimator.get_params(deep=False)
    if library_of(estimator) == "sklearn":
        _parameter_names[type(estimator)] = tuple(given)
    return given


def is_frozen(estimator: Any) -> bool:
    return any(kind.__name__ == "FrozenEstimator" for kind in type(estimator).__mro__)


def first_step(estimator: Any) -> Any:
    """The estimator that receives X: the first step of a pipeline, or what a wrapper wraps."""
    if isinstance(estimator, Pipeline):
        return first_step(next((s for _, s in estimator.steps if s not in (None, "passthrough")), None))
    inner = wrapped(estimator)
    return estimator if inner is None else first_step(inner)


def last_step(estimator: Any) -> tuple[str, Any]:
    """The end of a pipeline, with the prefix that its parameters and fit arguments need."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def wrapped(estimator: Any) -> Any:
    """The one model inside a scikit-learn wrapper such as a search, if there is one."""
    given = parameters(estimator) if library_of(estimator) == "sklearn" else {}
    return given.get("estimator", given.get("regressor"))
