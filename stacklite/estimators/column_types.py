"""What the columns held that a fitted scikit-learn estimator was trained on, as far as it shows."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from stacklite.adapters.contract import NUMBER, TEXT
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import Feature, leaves, opened, pieces_of
from stacklite.data.casting import describe, read
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.selection import resolve
from stacklite.data.tables import as_table, take_columns
from stacklite.errors import InputError, blaming, quote
from stacklite.estimators.wrapper import is_vector
from stacklite.process import muted
from stacklite.serving.synthetic import check_rows

FLOAT32 = ColumnType("number", "float32")
_ASK = "pass some rows of the training table, as from_sklearn(stack, X)"
# These convert the whole table, although their parts get only some of its columns.
_READ_ALL_COLUMNS = (ensemble.BaggingClassifier, ensemble.BaggingRegressor, RFE)
# These give the same numbers whether their input is float32 or float64.
_KEEP_VALUES = (
    *(OneHotEncoder, OrdinalEncoder, TargetEncoder, CountVectorizer),
    *(SimpleImputer, MissingIndicator, SelectorMixin),
)


def inputs_of(model: Any, X: Any) -> Inputs:
    """How a fitted model reads a table, from some rows of it or, for None, from the model alone."""
    schema, flat = _inferred(model) if X is None else (_described(model, X), is_vector(X))
    rounds = X is None and computes_before_its_models(model, len(schema))
    return Inputs(schema, range(len(schema)), schema, flat, may_write=True, refuses_float32=rounds)


def computes_before_its_models(model: Any, width: int) -> bool:
    """Whether a transformer computes with the columns, and so rounds in its own way if they are float32.

    One such rounding can send a row to another leaf of a tree.
    """
    steps: list[Any] = []
    list(leaves(model, [Feature(str(p), p) for p in range(width)], lambda step, _: steps.append(step)))
    return not all(isinstance(step, _KEEP_VALUES) for step in steps)


def transforms_to_float32(model: Any, inputs: Inputs, from_float32: bool = False) -> bool:
    """Whether a model's `transform` gives float32, for these inputs or for their numbers in float32."""
    types = tuple(FLOAT32 if from_float32 and own == NUMBER else own for own in inputs.schema.types)
    schema = replace(inputs.schema, types=types)
    own = replace(inputs, source=schema, schema=schema, refuses_float32=False)
    with muted(), suppress(Exception):  # made-up rows need not suit it
        return bool(model.transform(read(own, check_rows(schema, [(model, own)]), "X")).dtype == np.float32)
    return False


def _described(stack: Any, X: Any) -> Schema:
    table = as_table(X)
    if hasattr(stack, "feature_names_in_"):
        table = take_columns(table, resolve(stack.feature_names_in_, table, "the stack"))
    elif table.shape[1] != (width := getattr(stack, "n_features_in_", table.shape[1])):
        raise InputError(f"X has {table.shape[1]} columns, but the stack was fitted on {width}")
    if table.shape[0] == 0:
        raise InputError("X has no rows")
    schema = describe(table)
    types = list(schema.types)
    if (
        schema.container != "sparse"
        and (blank := np.flatnonzero(np.asarray(pd.isna(table)).all(axis=0))).size
    ):
        with blaming(f"column {quote(schema.names[blank[0]])} is missing in all rows of X"):
            inferred = _inferred(stack)[0].types
        for position in blank:  # an empty column of text looks like one of numbers
            if types[position].kind == "number" and inferred[position].kind != "number":
                types[position] = inferred[position]
    return replace(schema, types=tuple(types))


def _inferred(estimator: Any) -> tuple[Schema, bool]:
    """The table that it was fitted on, and whether that was a vector of documents.

    Where a column meets code that we cannot see into, this asks for rows rather than guess.
    """
    named, width = hasattr(estimator, "feature_names_in_"), getattr(estimator, "n_features_in_", None)
    names = tuple(estimator.feature_names_in_.tolist()) if named else range(width or 1)
    for part in pieces_of(estimator) if width and not named else ():
        if adapter_of(part).zeros_differ_if_sparse:
            raise InputError(f"{type(part).__name__} reads zeros differently if the table was sparse; {_ASK}")
    found: dict[int, ColumnType] = {}
    for position, kind in _readings(estimator, names):
        # Of several readers the most particular counts: one that needs categories, then one of text.
        if (known := found.setdefault(position, kind)) is not kind:
            found[position] = max(known, kind, key=lambda t: (bool(t.levels), t != NUMBER))
    if width is None and found.get(0) != TEXT:
        raise InputError(f"it does not say how many columns it was fitted on; {_ASK}")
    # A column that no member reads may hold anything, except in an array of numbers.
    unread = NUMBER if not named and set(found.values()) <= {NUMBER} else ColumnType("other")
    types = tuple(found.get(position, unread) for position in range(len(names)))
    return Schema("frame" if named else "array", names, types), width is None


def check_missing_values(estimator: Any) -> None:
    """Refuse a model that tells None from NaN, since stacklite reads both as NaN."""
    learned = [level for levels in getattr(estimator, "categories_", ()) for level in levels]
    if any(value is None for value in (*learned, getattr(estimator, "missing_values", np.nan))):
        raise InputError(
            f"its {type(estimator).__name__} tells None from NaN, which stacklite reads alike; "
            "refit it with NaN for missing values"
        )
    if composite := opened(estimator):
        for branch in composite.branches:
            check_missing_values(branch.estimator)


def _readings(estimator: Any, names: Sequence[Hashable]) -> Iterator[tuple[int, ColumnType]]:
    """The position and the type of a column, for each estimator inside that reads it as it is in X."""
    columns = [Feature(str(name), position) for position, name in enumerate(names)]
    for reader, features, _ in leaves(estimator, columns, closed=_READ_ALL_COLUMNS):
        if intact := {place: f.column for place, f in enumerate(features) if isinstance(f.column, int)}:
            if (types := adapter_of(reader).fitted_types(reader, len(features))) is None:
                name = quote(names[min(intact.values())])
                raise InputError(f"{type(reader).__name__} does not say what column {name} held; {_ASK}")
            yield from ((position, types[place]) for place, position in intact.items())
