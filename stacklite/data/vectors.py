"""Reading targets, weights and groups, which must have one entry for each row of X."""

from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.tables import index_of, is_sparse, to_pandas
from stacklite.errors import InputError, InputTypeError, blaming, quote


def check_aligned(what: str, values: Any, n_rows: int, index: pd.Index | None) -> None:
    """Refuse values that have another length than X, or whose index says that they are in another order."""
    if not hasattr(values, "__len__") or isinstance(values, str | dict) or getattr(values, "ndim", 1) == 0:
        raise InputTypeError(f"{what} must have one entry per row of X, not be a {type(values).__name__}")
    if len(values) != n_rows:
        raise InputError(f"{what} has {len(values)} rows, but X has {n_rows}")
    own = index_of(values)
    if index is not None and own is not None and not own.equals(index):
        raise InputError(
            f"{what} is indexed differently from X; align it with `.loc[X.index]`, "
            "or pass `.to_numpy()` if its rows are in X's order already"
        )


def read_rows(what: str, values: Any, n_rows: int, index: pd.Index | None) -> pd.Series | pd.DataFrame:
    """Read the values as a Series, or as a DataFrame if they have several columns. Gaps are refused."""
    if is_sparse(values):
        values = values.toarray()
    elif not hasattr(values, "__len__") and hasattr(values, "__array__"):
        values = np.asarray(values)
    check_aligned(what, values, n_rows, index)
    values = to_pandas(values)
    if not isinstance(values, pd.Series | pd.DataFrame):
        with blaming(what):
            if not isinstance(values, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
                values = np.asarray(values)
            nested = values.ndim > 1 if hasattr(values, "ndim") else np.ndim(values[0]) > 0
            values = pd.DataFrame(values) if nested else pd.Series(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if (missing := np.argwhere(values.isna().to_numpy())).size:
        raise InputError(f"{what} has missing values (NaN): {len(missing)}, the first at row {missing[0, 0]}")
    return values


def read_numbers(what: str, values: pd.Series | pd.DataFrame) -> np.ndarray:
    """Return the values as finite floats."""
    if np.asarray(values[:1]).dtype.kind in "Mmc":
        raise InputError(f"{what} must be real numbers, not {np.asarray(values[:1]).dtype}")
    try:
        numbers = values.to_numpy(dtype=np.float64)
    except (TypeError, ValueError):
        cells = pd.DataFrame(values).astype(object)
        row, column = np.argwhere(cells.apply(pd.to_numeric, errors="coerce").isna().to_numpy())[0]
        raise InputError(
            f"{what} must be numbers, but row {row} has {quote(cells.iat[row, column])}"
        ) from None
    if not (finite := np.isfinite(numbers)).all():
        raise InputError(f"{what} has infinite or NaN values, the first at row {np.argwhere(~finite)[0, 0]}")
    return numbers


def read_weights(sample_weight: Any, n_rows: int, index: pd.Index | None) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = read_numbers("sample_weight", read_rows("sample_weight", sample_weight, n_rows, index))
    if weights.ndim != 1:
        raise InputError(f"sample_weight must be one number per row, not of shape {weights.shape}")
    if weights.min() < 0 or weights.max() == 0:
        raise InputError("sample_weight must not be negative, nor all zero")
    return weights


def read_groups(groups: Any, n_rows: int, index: pd.Index | None) -> np.ndarray | None:
    """Return integer codes in the sorted order of the groups. Several columns name a group together."""
    if groups is None:
        return None
    values = read_rows("groups", groups, n_rows, index)
    if values.ndim == 2:
        return values.groupby(list(values.columns), observed=True).ngroup().to_numpy()
    return pd.factorize(np.asarray(values), sort=True)[0]
