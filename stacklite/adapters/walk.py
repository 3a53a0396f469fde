"""The walk over an estimator's parts.

`pieces_of` lists what its parameters hold, before or after fitting. `leaves` follows the columns of X through
a fitted estimator. Each library's adapter says how its composites are opened.
"""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from stacklite.adapters.sklearn.parts import OPENERS, Composite, is_identity
from stacklite.data.tables import library_of

_OPENERS = OPENERS | {"stacklite.DecisionRule": OPENERS["sklearn.FrozenEstimator"]}
_PLAIN = type | str | int | float | None
_parameter_names: dict[type, tuple[str, ...]] = {}


def pieces_of(estimator: Any) -> list[Any]:
    """Return the estimator and every estimator or splitter inside it, outermost first."""
    found: list[Any] = []
    visited: set[int] = set()

    def visit(value: Any) -> None:
        if isinstance(value, _PLAIN) or id(value) in visited:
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
    """Return `get_params(deep=False)`, or the attributes of a model that has no such method."""
    if (names := _parameter_names.get(type(estimator))) is not None:
        return {name: getattr(estimator, name) for name in names}
    if not hasattr(estimator, "get_params"):
        return dict(getattr(estimator, "__dict__", {})) if hasattr(estimator, "fit") else {}
    given = estimator.get_params(deep=False)
    if library_of(estimator) == "sklearn":
        _parameter_names[type(estimator)] = tuple(given)
    return given


def lineage(estimator: Any) -> tuple[str, ...]:
    """Return the names of its class and of that one's bases, such as "sklearn.Pipeline"."""
    return _class_names(type(estimator).__mro__)


@lru_cache(maxsize=256)
def _class_names(kinds: tuple[type, ...]) -> tuple[str, ...]:
    return tuple(f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in kinds)


def is_frozen(estimator: Any) -> bool:
    return "sklearn.FrozenEstimator" in lineage(estimator)


def changeable(estimator: Any) -> list[Any]:
    """Return the pieces whose parameters we may set on our own copy: all but the frozen ones."""
    return [piece for piece in pieces_of(estimator) if not is_frozen(piece)]


def is_pipeline(estimator: Any) -> bool:
    return "sklearn.Pipeline" in lineage(estimator)


def first_step(estimator: Any) -> Any:
    """Return the estimator that receives X: the first step of a pipeline, or what a wrapper wraps."""
    if is_pipeline(estimator):
        # A sampler hands on the columns that it gets.
        steps = (s for _, s in estimator.steps if s not in (None, "passthrough"))
        return first_step(next((step for step in steps if not hasattr(step, "fit_resample")), None))
    inner = wrapped(estimator)
    return estimator if inner is None else first_step(inner)


def last_step(estimator: Any) -> tuple[str, Any]:
    """Return the end of a pipeline, with the prefix that its parameters and fit arguments need."""
    if not is_pipeline(estimator):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def wrapped(estimator: Any) -> Any:
    """Return the one model inside a scikit-learn wrapper such as a search, if there is one."""
    given = parameters(estimator) if library_of(estimator) == "sklearn" else {}
    return given.get("estimator", given.get("regressor"))


def opened(estimator: Any) -> Composite | None:
    """Return the parts of a fitted composite, or None if it has none that we can find."""
    if known := [name for name in lineage(estimator) if name in _OPENERS]:
        with suppress(AttributeError):
            return _OPENERS[known[0]](estimator)
    return None


class Feature(NamedTuple):
    """One input of an estimator, and the column of X that it was made from (None if not from one)."""

    name: str
    column: Hashable | None


class Leaf(NamedTuple):
    """An innermost fitted estimator. `output` is set if it predicts only one class or one column of y."""

    estimator: Any
    features: Sequence[Feature]
    output: int | None


class _Unnamed(NamedTuple):
    """The output of a transformer that does not name it, and what went in."""

    before: Sequence[Feature]


def leaves(
    estimator: Any,
    features: Sequence[Feature],
    outputs: Callable[[Any, Sequence[Feature]], Sequence[Feature] | None] | None = None,
    closed: tuple[type, ...] = (),
) -> Iterator[Leaf]:
    """Yield the innermost parts of a fitted estimator, in the order of their work, with their inputs.

    Without `outputs`, only a feature that holds a column's own values names that column. With it,
    transformers are passed through instead of listed: it tells what one makes of its features, or None if
    that is unknown. Composites of the `closed` classes are not opened.
    """

    def walk(step: Any, given: Any, output: int | None, transforms: bool) -> Generator[Leaf, None, Any]:
        if is_identity(step):
            return given
        composite = None if isinstance(step, closed) else opened(step)
        if composite and composite.arrangement == "in turn":
            for branch in composite.branches:
                is_last = branch is composite.branches[-1]
                given = yield from walk(branch.estimator, given, output, transforms or not is_last)
            return given
        read = _received(step, given)
        if composite is None or (transforms and composite.arrangement == "models"):
            if transforms and outputs:
                return _Unnamed(read) if (made := outputs(step, read)) is None else made
            yield Leaf(step, read, output)
            return _Unnamed(())
        results = []
        for inner, name, columns, width, own in composite.branches:
            chosen = read if columns is None else [read[place] for place in columns]
            made = yield from walk(inner, chosen, output if own is None else own, transforms)
            if isinstance(made, _Unnamed) and width:
                made = [Feature(f"{name}#{place}", common_column(made.before)) for place in range(width)]
            results.append((name, made))
        if any(isinstance(made, _Unnamed) for _, made in results):
            return _Unnamed(read if outputs else ())
        return _joined(results)

    return walk(estimator, features, None, False)


def common_column(features: Sequence[Feature]) -> Hashable | None:
    """Return the one column of X that all these features were made from, if there is one."""
    columns = {feature.column for feature in features}
    return columns.pop() if len(columns) == 1 else None


def _received(step: Any, given: Sequence[Feature] | _Unnamed) -> Sequence[Feature]:
    """Return what a step reads. After an unnamed output, only the step's own record can tell."""
    if not isinstance(given, _Unnamed):
        return given
    names = getattr(step, "feature_names_in_", None)
    if names is None:
        names = [f"#{place}" for place in range(getattr(step, "n_features_in_", 0))]
    columns, source = dict(given.before), common_column(given.before)
    return [Feature(name, columns.get(name, source)) for name in names]


def _joined(results: Sequence[tuple[str, Sequence[Feature]]]) -> list[Feature]:
    """Join the branches' features. A repeated name gets its branch's in front, as in scikit-learn."""
    counts = Counter(feature.name for _, features in results for feature in features)
    return [
        feature._replace(name=f"{branch}__{feature.name}") if counts[feature.name] > 1 else feature
        for branch, features in results
        for feature in features
    ]
