"""Column selectors must choose by the user's dtypes, although estimators get ours."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.walk import parameters, pieces_of
from stacklite.data.casting import Recast
from stacklite.data.tables import library_of
from stacklite.values.specs import ModelSpec, OutOfBag, StackSpec


@dataclass(frozen=True)
class AsGiven:
    """A selector that is shown the user's dtypes. Saved pickles refer to this class, so it must stay."""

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
    """The selector itself, unless our casts may change its choice."""
    if not recast or not callable(selector) or isinstance(selector, AsGiven):
        return selector
    if type(selector) is make_column_selector:
        names, ours, given = zip(*recast)
        if selector(_header(names, ours)) == selector(_header(names, given)):
            return selector
    return AsGiven(selector, recast)


def with_selectors_as_given(estimator: Any, recast: Recast) -> Any:
    """A spec or our own copy of an estimator, with `selector_as_given` for each selector inside."""
    if not recast:
        return estimator
    if isinstance(estimator, StackSpec):
        return replace(
            estimator,
            models=tuple(_model_as_given(model, recast) for model in estimator.models),
            meta=with_selectors_as_given(estimator.meta, recast),
            passthrough=selector_as_given(estimator.passthrough, recast),
        )
    if isinstance(estimator, OutOfBag):
        return OutOfBag(with_selectors_as_given(estimator.estimator, recast))
    for piece in _reached_by_x(estimator):
        if isinstance(piece, ColumnTransformer):
            piece.transformers = [
                (name, step, selector_as_given(chosen, recast)) for name, step, chosen in piece.transformers
            ]
        for key, value in parameters(piece).items():
            if isinstance(value, StackSpec):
                setattr(piece, key, with_selectors_as_given(value, recast))
    return estimator


def _reached_by_x(estimator: Any) -> list[Any]:
    """Its pieces, but for those behind a step that is known to make new columns."""
    pieces, behind = pieces_of(estimator), set[int]()
    for pipeline in (piece for piece in pieces if isinstance(piece, Pipeline)):
        steps = dropwhile(_may_keep_dtypes, (step for _, step in pipeline.steps))
        behind.update(map(id, pieces_of(list(steps)[1:])))
    return [piece for piece in pieces if id(piece) not in behind]


def _may_keep_dtypes(step: Any) -> bool:
    hands_on = (ColumnTransformer, FeatureUnion, FunctionTransformer, Pipeline)
    return library_of(step) != "sklearn" or isinstance(step, hands_on)


def _model_as_given(model: ModelSpec, recast: Recast) -> ModelSpec:
    estimator = with_selectors_as_given(model.estimator, recast)
    return replace(model, estimator=estimator, features=selector_as_given(model.features, recast))


def _header(names: Iterable[Any], dtypes: Iterable[Any]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in zip(names, dtypes)})
