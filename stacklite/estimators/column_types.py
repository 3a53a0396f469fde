"""What the columns held that a fitted scikit-learn estimator was trained on, as far as it shows."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.traits import family, tags
from stacklite.adapters.walk import Feature, leaves, opened, pieces_of, wrapped
from stacklite.data.casting import describe
from stacklite.data.schema import ColumnType, Schema
from stacklite.errors import InputError, quote

NUMBER, TEXT = ColumnType("number", "float64"), ColumnType("text")
_ASK = "pass some rows of the training table, as from_sklearn(stack, X)"
# These convert the whole table, although their parts get only some of its columns.
_READ_ALL_COLUMNS = (ensemble.BaggingClassifier, ensemble.BaggingRegressor, RFE)


def infer_schema(estimator: Any) -> tuple[Schema, bool]:
    """The table that it was fitted on, and whether that was a vector of documents.

    Where a column meets code that we cannot see into, this asks for rows rather than guess.
    """
    named, width = hasattr(estimator, "feature_names_in_"), getattr(estimator, "n_features_in_", None)
    names = tuple(estimator.feature_names_in_.tolist()) if named else range(width or 1)
    if width and not named and any(family(part) == "xgboost" for part in pieces_of(estimator)):
        raise InputError(f"XGBoost reads zeros differently if the table was sparse; {_ASK}")
    found: dict[int, ColumnType] = {}
    for position, kind in _readings(estimator, names):
        # Of several readers the most particular counts: one that needs categories, then one of text.
        found[position] = max(found.get(position, kind), kind, key=lambda t: (bool(t.levels), t != NUMBER))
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
            if (types := _types_read_by(reader, len(features))) is None:
                name = quote(names[min(intact.values())])
                raise InputError(f"{type(reader).__name__} does not say what column {name} held; {_ASK}")
            yield from ((position, types[place]) for place, position in intact.items())


def _types_read_by(reader: Any, width: int) -> Sequence[ColumnType] | None:
    if family(reader) == "lightgbm":
        return _lightgbm_types(reader.booster_, width)
    if family(reader) == "xgboost":
        return None if "c" in (reader.get_booster().feature_types or ()) else [NUMBER] * width
    known = tags(reader)
    if family(reader) != "sklearn" or known is None:
        return None
    if hasattr(reader, "categories_"):
        return [_type_of(levels) for levels in reader.categories_]
    if isinstance(reader, SimpleImputer) and reader.statistics_.dtype == object:
        if reader.strategy == "constant" and not isinstance(reader.statistics_[0], str):
            return None
        return [TEXT if isinstance(fill, str) else NUMBER for fill in reader.statistics_]
    if isinstance(reader, FunctionTransformer):
        return [NUMBER] * width if isinstance(reader.func, np.ufunc) else None
    if not known.input_tags.two_d_array:
        return [TEXT] if known.input_tags.string else None
    if getattr(reader, "is_categorical_", None) is not None:
        return None
    inner = wrapped(reader)
    is_plain = inner is None or (family(inner) == "sklearn" and not isinstance(inner, Pipeline))
    return [NUMBER] * width if is_plain else None


def _lightgbm_types(booster: Any, width: int) -> Sequence[ColumnType] | None:
    levels = booster.pandas_categorical or []
    places = sorted(booster.params.get("categorical_column", ())) if levels else []
    if len(places) != len(levels):  # ordered categoricals, which LightGBM reads as numbers
        return None
    categories = {place: ColumnType("category", levels=tuple(own)) for place, own in zip(places, levels)}
    return [categories.get(place, NUMBER) for place in range(width)]


def _type_of(levels: np.ndarray) -> ColumnType:
    found = describe(pd.DataFrame(levels)).types[0]
    return NUMBER if found.kind == "number" else found
