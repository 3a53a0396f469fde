"""What the adapters of LightGBM, XGBoost and CatBoost share."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.adapters.contract import Values
from stacklite.data.schema import ColumnType, Schema

#: LightGBM and XGBoost write the names of columns into JSON without escaping them.
JSON_CHARACTERS = re.compile(r'[",:\[\]{}<\x00-\x1f]|^$')


def text_as_categories(schema: Schema, values: Values) -> tuple[ColumnType, ...]:
    """The schema's types, with each text column of a frame as a category of the values that it holds."""
    return tuple(
        ColumnType("category", levels=tuple(values(position)))
        if column.kind == "text" and schema.container == "frame"
        else column
        for position, column in enumerate(schema.types)
    )


def with_plain_levels(types: tuple[ColumnType, ...]) -> tuple[ColumnType, ...]:
    """The types, with levels such as intervals and dates as text, since boosters store levels as JSON."""
    return tuple(
        column
        if not column.levels or all(isinstance(level, str | int | float) for level in column.levels)
        else replace(column, levels=tuple(map(str, column.levels)))
        for column in types
    )


def is_stopper(callback: Any) -> bool:
    """Whether a callback of LightGBM or XGBoost stops a fit early."""
    return "EarlyStopping" in type(callback).__name__


def one_set(values: Any) -> list[np.ndarray] | None:
    """Values for the one evaluation set, in the list that `fit` takes."""
    return None if values is None else [np.asarray(values)]
