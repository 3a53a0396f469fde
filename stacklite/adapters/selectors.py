"""Estimators get a table in our dtypes, but their column selectors must choose by the user's."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

import pandas as pd

from stacklite.adapters.walk import is_pipeline, lineage, parameters, pieces_of
from stacklite.data.casting import Recast
from stacklite.data.tables import library_of
from stacklite.values.specs import ModelSpec, OutOfBag, StackSpec

_HAND_ON = {
    "sklearn.ColumnTransformer",
    "sklearn.FeatureUnion",
    "sklearn.FunctionTransformer",
    "sklearn.Pipeline",
}


@dataclass(frozen=True)
class AsGiven:
    """A selector that is shown the user's dtypes. Only fitting calls it, so files hold the plain one."""

    selector: Any
    recast: Recast

    def __call__(self, table: Any) -> Any:
        if not isinstance(table, pd.DataFrame):
            return self.selector(table)
        table = table.copy(deep=False)
        for name, ours, given in self.recast:
            if name in table and table[name].dtype == ours:
                with suppress(TypeError, ValueError, NotImplementedError):  # a step has made new values
                    table[name] = table[name].astype(given)
        return self.selector(table)


def selector_as_given(selector: Any, recast: Recast) -> Any:
    """Wrap the selector if our dtypes may change its choice."""
    if not recast or not callable(selector) or isinstance(selector, AsGiven):
        return selector
    header = pd.DataFrame({name: pd.Series(dtype=ours) for name, ours, _ in recast})
    is_by_header = lineage(selector)[0] == "sklearn.make_column_selector"
    wrapped = AsGiven(selector, recast)
    return selector if is_by_header and selector(header) == wrapped(header) else wrapped


def with_selectors_as_given(estimator: Any, recast: Recast) -> Any:
    """Apply `selector_as_given` to each selector inside. A spec is copied, and an estimator is changed."""

    def inside(part: Any) -> Any:
        return with_selectors_as_given(part, recast)

    if not recast:
        return estimator
    if isinstance(estimator, StackSpec):
        models, raw = tuple(map(inside, estimator.models)), selector_as_given(estimator.passthrough, recast)
        return replace(estimator, models=models, meta=inside(estimator.meta), passthrough=raw)
    if isinstance(estimator, ModelSpec):
        features = selector_as_given(estimator.features, recast)
        return replace(estimator, estimator=inside(estimator.estimator), features=features)
    if isinstance(estimator, OutOfBag):
        return OutOfBag(inside(estimator.estimator))
    for piece in _reached_by_x(estimator):
        if "sklearn.ColumnTransformer" in lineage(piece):
            piece.transformers = [
                (name, step, selector_as_given(chosen, recast)) for name, step, chosen in piece.transformers
            ]
        for key, value in parameters(piece).items():
            if isinstance(value, StackSpec):
                setattr(piece, key, inside(value))
    return estimator


def _reached_by_x(estimator: Any) -> list[Any]:
    """Return the estimator's pieces, except those behind a step that is known to make new columns."""
    pieces, behind = pieces_of(estimator), set[int]()
    for pipeline in filter(is_pipeline, pieces):
        steps = dropwhile(_may_keep_dtypes, (step for _, step in pipeline.steps))
        behind.update(map(id, pieces_of(list(steps)[1:])))
    return [piece for piece in pieces if id(piece) not in behind]


def _may_keep_dtypes(step: Any) -> bool:
    return library_of(step) != "sklearn" or not _HAND_ON.isdisjoint(lineage(step))
