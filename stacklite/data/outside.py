"""Predictions that were made elsewhere, lined up with our rows and classes."""

from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.labels import Target
from stacklite.data.levels import level_positions
from stacklite.data.tables import index_of, to_pandas
from stacklite.data.vectors import check_aligned
from stacklite.errors import InputError, listing


def read_outside(given: Any, method: str, target: Target, n_rows: int, index: pd.Index | None) -> np.ndarray:
    """Return the predictions as an estimator's `method` would return them, of shape (n_rows, width).

    Labels become class positions. Rows without a prediction are NaN.
    """
    if n_rows == 1 and index_of(given) is None and np.ndim(given) == 1:
        given = [given]
    given = _in_row_order(given, index)
    check_aligned("the outside prediction", given, n_rows, index)
    given = to_pandas(given)
    frame = pd.DataFrame(given if isinstance(given, pd.DataFrame | pd.Series) else np.asarray(given))
    if target.classes is not None and target.n_classes and method == "predict":
        return _class_positions(frame, target.classes.tolist())
    names: Any = target.outputs or (target.classes.tolist() if target.classes is not None else [])
    if isinstance(given, pd.DataFrame):
        frame = _in_column_order(frame, list(names))
    lone = frame.shape[1] == 1 and not target.outputs and len(names) <= 2
    if not lone and frame.shape[1] != len(names):
        raise InputError(
            f"the outside prediction has shape {frame.shape}, which is not what {method} gives here"
        )
    values = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    if method == "predict_proba" and (strange := values[np.abs(values - 0.5) > 0.5 + 1e-6]).size:
        raise InputError(
            f"the outside prediction holds {strange[0]}, which is no probability; set the model's method"
        )
    return values


def _in_row_order(given: Any, index: pd.Index | None) -> Any:
    if index is None or not isinstance(given, pd.DataFrame | pd.Series) or given.index.equals(index):
        return given
    # 0, 1, 2, ... is what a file without an index gets, so it says nothing about which row is which.
    if not given.index.is_unique or not index.is_unique or given.index.equals(pd.RangeIndex(len(given))):
        return given
    if not (known := given.index.isin(index)).all():
        raise InputError(f"the outside prediction has rows that X lacks: {listing(given.index[~known], 3)}")
    return given.reindex(index)


def _in_column_order(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    places = level_positions(_without_model_name(frame.columns.tolist(), names), names)
    if frame.shape[1] == 1:
        if len(names) == 2 and places == [0] and not isinstance(frame.columns, pd.RangeIndex):
            raise InputError(f"a single outside column must be that of the last class, {listing(names[1:])}")
        return frame
    if sorted(places) == list(range(len(names))):
        return frame.iloc[:, np.argsort(places)]
    if not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        raise InputError(
            f"the outside prediction has the columns {listing(frame.columns)}, but needs "
            f"{listing(names) or 'just one'}; rename them, or pass an array in that order"
        )
    return frame


def _without_model_name(columns: list[Any], names: list[Any]) -> list[Any]:
    """Strip the model's name from columns that are named as `oof_matrix` names them, "model_class"."""
    first = str(columns[0]) if columns else ""
    for prefix in (first.removesuffix(str(name)) for name in names if first.endswith(f"_{name}")):
        if {str(column) for column in columns} <= {f"{prefix}{name}" for name in names}:
            return [str(column).removeprefix(prefix) for column in columns]
    return columns


def _class_positions(frame: pd.DataFrame, classes: list[Any]) -> np.ndarray:
    if frame.shape[1] != 1:
        raise InputError(f"outside labels must be one column, not {frame.shape[1]}")
    codes, uniques = pd.factorize(frame.iloc[:, 0])
    places = level_positions(uniques.tolist(), classes)
    if unknown := [label for label, place in zip(uniques.tolist(), places) if place < 0]:
        raise InputError(f"the outside prediction has labels that y lacks: {listing(unknown)}")
    return np.array([*places, np.nan])[codes, None]
