"""Any table of the user's becomes a DataFrame, a two-dimensional array or a CSR matrix."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stacklite.data.schema import Container, Schema
from stacklite.errors import InputError, InputTypeError, blaming, closest, listing, quote

Table: TypeAlias = Any


def library_of(thing: object) -> str:
    """Return the top-level package that defines the thing's class."""
    return type(thing).__module__.partition(".")[0]


def is_sparse(X: object) -> bool:
    # If X is sparse then scipy is imported already, so there is no need to import it here.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def to_dense(X: Any) -> Any:
    """Convert a sparse matrix to an array. Anything else is returned as it is."""
    return X.toarray() if is_sparse(X) else X


def container_of(table: Table) -> Container:
    if isinstance(table, pd.DataFrame):
        return "frame"
    return "array" if isinstance(table, np.ndarray) else "sparse"


def names_of(table: Table) -> Sequence[Hashable]:
    return tuple(table.columns.tolist()) if isinstance(table, pd.DataFrame) else range(table.shape[1])


def header(names: Any, width: int) -> Table:
    """Make a table without rows, on which to resolve selectors. It is an array if `names` is None."""
    return np.empty((0, width)) if names is None else pd.DataFrame(columns=list(names))


def index_of(table: Table) -> pd.Index | None:
    return table.index if isinstance(table, pd.DataFrame | pd.Series) else None


def as_table(X: Any, like: Schema | None = None) -> Table:
    """Return X as a DataFrame, an array or a CSR matrix. It is not copied if it is one already.

    `like` is the schema of the training table. It tells whether a vector is one row or one column.
    """
    if is_sparse(X):
        return X.reshape(1, -1).tocsr() if X.ndim == 1 else X.tocsr()
    with blaming("X"):
        table = _as_frame(X, like)
        return _as_array(X, like) if table is None else _with_plain_names(table)


def table_to_predict(X: Any, like: Schema, needed: Iterable[Hashable] = ()) -> Table:
    """Read X as a table to predict. In a list of dicts, each must have the `needed` keys."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping | pd.Series):
        keys = dict.fromkeys(needed).keys()
        for number, row in enumerate(X):
            if hasattr(row, "keys") and not all(map(row.__contains__, keys)):
                key = next(key for key in keys if key not in row)
                has = closest(key, set(row.keys()) - keys) or listing(row.keys())
                raise InputError(
                    f"row {number}: the stack needs column {quote(key)}, which this row lacks; it has {has}. "
                    "Pass None for a missing value"
                )
    table = as_table(X, like)
    return _canonical(table if any(table.shape) else np.empty((0, len(like))))


def has_large_numbers(values: np.ndarray) -> bool:
    """Tell whether some of these floats are so large that two integers may have become one."""
    return values.dtype.kind == "f" and bool((np.abs(values) >= np.float64(2**53)).any())


def training_table(X: Any) -> Table:
    """Return X as a table to fit on, which must have rows and columns."""
    table = as_table(X)
    if 0 in table.shape:
        raise InputError(f"X has no {'rows' if table.shape[0] == 0 else 'columns'}")
    tidy = _canonical(table)
    return tidy if tidy.size < table.size else table  # sorting alone would move a fit's last bits


def take_rows(table: Table, rows: np.ndarray | None) -> Table:
    """Return the rows at these positions. If `rows` is None, this is the table itself."""
    if rows is None:
        return table
    return table.take(rows, axis=0) if isinstance(table, pd.DataFrame | pd.Series) else table[rows]


def slice_rows(table: Table, rows: slice) -> Table:
    """Return consecutive rows of a table. They are a view of it, unless it is sparse."""
    if not is_sparse(table):
        return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
    # This is several times as fast as scipy's slicing. It copies because scipy sorts entries in place.
    starts = table.indptr[rows.start : rows.stop + 1]
    data, indices = (part[starts[0] : starts[-1]].copy() for part in (table.data, table.indices))
    block = type(table)((data, indices, starts - starts[0]), shape=(len(starts) - 1, table.shape[1]))
    if table.has_canonical_format:
        block.has_canonical_format = True
    return block


def copy_rows(table: Table, rows: np.ndarray | None) -> Table:
    """Do as `take_rows` does, but always copy, since an estimator may keep its rows or write to them."""
    if rows is None:
        return table.copy(order="K") if isinstance(table, np.ndarray) else table.copy()
    return take_rows(table, rows)


def take_columns(table: Table, positions: Sequence[int]) -> Table:
    """Return the columns at these positions. If that is all of them, this is the table itself."""
    everything = range(table.shape[1])
    if positions == everything or (len(positions) == len(everything) and list(positions) == list(everything)):
        return table
    chosen = np.asarray(positions, dtype=np.intp)
    return table.take(chosen, axis=1) if isinstance(table, pd.DataFrame) else table[:, chosen]


def to_pandas(X: Any) -> Any:
    """Convert a Polars or Arrow table or column to pandas. Anything else is returned as it is."""
    library = library_of(X)
    if library == "pyarrow":
        convert = partial(X.to_pandas, date_as_object=False)
        return _keeping_integers(convert(), lambda: convert(integer_object_nulls=True))
    if library != "polars":
        return X
    if hasattr(X, "collect"):
        raise InputTypeError("got a lazy Polars frame; call collect() on it first")
    if hasattr(X, "columns"):
        return pd.DataFrame({name: to_pandas(X[name]) for name in X.columns})
    # By way of numpy, because Polars' own `to_pandas` needs pyarrow.
    column = _keeping_integers(
        pd.Series(X.to_numpy(), name=X.name), lambda: pd.Series(X.to_list(), dtype=object)
    )
    if X.dtype == sys.modules["polars"].Enum:
        return column.astype(pd.CategoricalDtype(X.dtype.categories.to_list()))
    if X.dtype == sys.modules["polars"].Categorical:
        return column.astype("category")
    zone = getattr(X.dtype, "time_zone", None)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column


def _canonical(table: Table) -> Table:
    """Add up the repeated entries of a sparse matrix, since only some estimators do so themselves."""
    if not is_sparse(table) or table.has_canonical_format:
        return table
    table = table.copy()  # estimators sort unsorted entries in place
    # Adding nothing shows whether there are any, in a fifth of the time that `sum_duplicates` takes to sort.
    if (table + type(table)(table.shape, dtype=table.dtype)).nnz < table.nnz:
        table.sum_duplicates()
    return table


def _as_frame(X: Any, like: Schema | None) -> pd.DataFrame | None:
    X = to_pandas(X)
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series):
        is_row = like is not None and (len(like) > 1 or list(X.index) == list(like.names))
        return X.to_frame().T if is_row else X.to_frame()
    X = X._asdict() if isinstance(X, tuple) and hasattr(X, "_asdict") else X
    if isinstance(X, Mapping):
        is_row = all(pd.api.types.is_scalar(value) for value in X.values())
        return _frame_of([dict(X)] if is_row else dict(X))
    if (
        isinstance(X, list | tuple)
        and X
        and (isinstance(X[0], Mapping | pd.Series) or hasattr(X[0], "_asdict"))
    ):
        return _frame_of([row._asdict() if hasattr(row, "_asdict") else row for row in X])
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame(X)
    return None


def _frame_of(cells: Any) -> pd.DataFrame:
    return _keeping_integers(pd.DataFrame(cells), lambda: pd.DataFrame(cells, dtype=object))


def _keeping_integers(inferred: Any, as_objects: Callable[[], Any]) -> Any:
    """Put objects in place of floats, wherever a gap made floats of large integers."""
    if isinstance(inferred, pd.Series):
        exact = as_objects() if has_large_numbers(inferred.to_numpy()) else inferred
        return exact if pd.api.types.infer_dtype(exact.dropna()) == "integer" else inferred
    if not has_large_numbers(inferred.select_dtypes("float64").to_numpy()):
        return inferred
    objects = as_objects()
    return pd.DataFrame(
        {name: _keeping_integers(own, partial(objects.get, name)) for name, own in inferred.items()}
    )


def _with_plain_names(frame: pd.DataFrame) -> pd.DataFrame:
    names = frame.columns.tolist()
    if not set(map(type, names)) <= {str, int}:
        frame = frame.set_axis([int(n) if isinstance(n, int | np.integer) else str(n) for n in names], axis=1)
    if not frame.columns.is_unique:
        raise InputError(
            f"duplicate column names: {listing(frame.columns[frame.columns.duplicated()].unique())}"
        )
    return frame


def _as_array(X: Any, like: Schema | None) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    array = np.asarray(X)
    if array.dtype.kind in "US" or (isinstance(X, list | tuple) and has_large_numbers(array)):
        array = np.array(X, dtype=object)  # or numbers would turn into text, and large integers into floats
    if array.ndim == 0:
        raise InputTypeError(f"expected a table, not {type(X).__name__}")
    if array.ndim == 1:
        if like is not None and len(like) > 1:
            return array.reshape(1, -1) if array.size else array.reshape(0, len(like))
        if like is not None or array.dtype == object or array.size == 0:
            return array.reshape(-1, 1)
    if array.ndim != 2:
        hint = "; for a single column, use reshape(-1, 1)" * (array.ndim == 1)
        raise InputError(f"expected rows by columns, not an array of shape {array.shape}{hint}")
    return array
