"""What the columns held that a fitted scikit-learn estimator was trained on, as far as it shows."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.traits import family, tags
from stacklite.adapters.walk import is_frozen, pieces_of, wrapped
from stacklite.data.casting import describe
from stacklite.data.schema import ColumnType, Schema
from stacklite.data.selection import resolve
from stacklite.data.tables import header
from stacklite.errors import InputError, quote
from stacklite.estimators.translating import STACKS

NUMBER, TEXT = ColumnType("number", "float64"), ColumnType("text")
_ASK = "pass some rows of the training table, as from_sklearn(stack, X)"
_ENSEMBLES = (*STACKS, ensemble.VotingClassifier, ensemble.VotingRegressor)


def infer_schema(estimator: Any) -> tuple[Schema, bool]:
    """The table that it was fitted on, and whether that was a vector of documents.

    Where a column meets code that we cannot see into, this asks for rows rather than guess.
    """
    named, width = hasattr(estimator, "feature_names_in_"), getattr(estimator, "n_features_in_", None)
    names = tuple(estimator.feature_names_in_.tolist()) if named else range(width or 1)
    if width and not named and any(family(part) == "xgboost" for part in pieces_of(estimator)):
        raise InputError(f"XGBoost reads zeros differently if the table was sparse; {_ASK}")
    found: dict[int, ColumnType] = {}
    for position, kind in _readings(estimator, list(range(len(names))), names):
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
    steps = _steps(estimator) if isinstance(estimator, Pipeline) else []
    for inner in (*steps, *(inner for inner, _ in _branches(estimator))):
        check_missing_values(inner)


def _readings(
    reader: Any, positions: list[int], names: Sequence[Hashable]
) -> Iterator[tuple[int, ColumnType]]:
    """What the reader takes each of these columns for, as (position, type)."""
    if isinstance(reader, Pipeline):
        steps = _steps(reader)
        if len(steps) > 1 and isinstance(steps[0], ColumnTransformer):
            yield from _readings_behind(steps[0], Pipeline(list(enumerate(steps[1:]))), positions, names)
        yield from _readings(steps[0], positions, names)
    elif branches := _branches(reader):
        for inner, columns in branches:
            if chosen := [positions[p] for p in resolve(columns, _header(reader, len(positions)), "it")]:
                yield from () if _is_identity(inner) else _readings(inner, chosen, names)
    elif (types := _types_read_by(reader, len(positions))) is not None:
        yield from zip(positions, types)
    else:
        raise InputError(
            f"{type(reader).__name__} does not say what column {quote(names[positions[0]])} held; {_ASK}"
        )


def _readings_behind(
    first: ColumnTransformer, rest: Pipeline, positions: list[int], names: Sequence[Hashable]
) -> Iterator[tuple[int, ColumnType]]:
    """The columns that `first` hands on untouched are what the steps after it take them for."""
    sources: dict[int, int] = {}
    for name, inner, columns in first.transformers_:
        if _is_identity(inner):
            chosen = resolve(columns, _header(first, len(positions)), "it")
            sources |= {first.output_indices_[name].start + k: positions[p] for k, p in enumerate(chosen)}
    if sources:
        width = max(part.stop for part in first.output_indices_.values())
        labels = [names[sources[place]] if place in sources else place for place in range(width)]
        for place, kind in _readings(rest, list(range(width)), labels):
            yield from [(sources[place], kind)] if place in sources else ()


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


def _branches(estimator: Any) -> list[tuple[Any, Any]]:
    """The fitted estimators that it hands X to, each with its selector of columns."""
    if is_frozen(estimator):
        return [(estimator.estimator, None)]
    if isinstance(estimator, ColumnTransformer):
        return [(inner, columns) for _, inner, columns in estimator.transformers_ if inner != "drop"]
    if isinstance(estimator, FeatureUnion):
        return [(inner, None) for _, inner in estimator.transformer_list if inner != "drop"]
    if isinstance(estimator, _ENSEMBLES):
        return [(inner, None) for inner in estimator.estimators_]
    if hasattr(estimator, "calibrated_classifiers_"):
        return [(one.estimator, None) for one in estimator.calibrated_classifiers_]
    return [
        (getattr(estimator, name), None)
        for name in ("best_estimator_", "regressor_")
        if hasattr(estimator, name)
    ]


def _steps(pipeline: Pipeline) -> list[Any]:
    return [step for _, step in pipeline.steps if not _is_identity(step)] or [FunctionTransformer()]


def _is_identity(step: Any) -> bool:
    return (
        step is None
        or (isinstance(step, str) and step == "passthrough")
        or (type(step) is FunctionTransformer and step.func is None)
    )


def _header(reader: Any, width: int) -> Any:
    return header(getattr(reader, "feature_names_in_", None), width)
