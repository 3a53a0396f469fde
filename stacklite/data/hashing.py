"""64-bit fingerprints of a table's columns and rows, from its values alone.

A number counts by its value whatever its dtype, and a category by its level. Stack files hold some of these
fingerprints, so the arithmetic must not change.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.schema import as_index
from stacklite.data.tables import Table, is_plain_number, is_sparse

_BLOCK_CELLS = 2**15  # few enough to stay in the processor's cache
_COPIED_CELLS = 2**20  # of a frame's numbers, which may have to be copied to make an array


def column_fingerprints(table: Table) -> np.ndarray:
    """Return a fingerprint for each column. It depends on the order of the values, and is never 0."""
    factors, sums = _factors(table.shape[0]), np.zeros(table.shape[1], dtype=np.uint64)
    for rows, columns, cells in _blocks(table):
        sums[columns] += cells.T @ factors[rows]
    return sums | np.uint64(1)


def row_fingerprints(table: Table) -> np.ndarray:
    """Return one fingerprint for each row."""
    factors, sums = _factors(table.shape[1]), np.zeros(table.shape[0], dtype=np.uint64)
    for rows, columns, cells in _blocks(table):
        sums[rows] += cells @ factors[columns]
    return sums


def count_differences(table: Table, other: Table) -> np.ndarray:
    """Count for each column the rows in which two tables of the same shape and types differ."""
    counts = np.zeros(table.shape[1])
    for (_, columns, cells), (_, _, others) in zip(_blocks(table), _blocks(other)):
        counts[columns] += np.ravel((cells != others).sum(axis=0))
    return counts


def _blocks(table: Table) -> Iterator[tuple[slice, Any, Any]]:
    """Hash every cell. Each block comes with its rows and its columns."""
    everything = slice(None)
    if is_sparse(table):
        cells = type(table)((_hash_numbers(table.data), table.indices, table.indptr), shape=table.shape)
        yield everything, everything, cells
    elif isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        height = max(1, _BLOCK_CELLS // max(1, table.shape[1]))
        for start in range(0, len(table), height):
            yield slice(start, start + height), everything, _hash_numbers(table[start : start + height])
    else:
        frame = pd.DataFrame(table, copy=False)
        dtypes, width = frame.dtypes.to_numpy(), max(1, _COPIED_CELLS // max(1, len(frame)))
        is_number = np.array([is_plain_number(dtype) for dtype in dtypes], bool)
        for place in np.flatnonzero(~is_number):
            yield everything, [place], _hash_objects(frame.iloc[:, place])[:, None]
        for dtype in set(dtypes[is_number]):
            places = np.flatnonzero(is_number)[dtypes[is_number] == dtype]
            for some in np.split(places, range(width, len(places), width)):
                for rows, _, cells in _blocks(frame.iloc[:, as_index(some)].to_numpy()):
                    yield rows, some, cells


def _hash_objects(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "Mm":
        return _mixed(column.array.as_unit("us").asi8.astype(np.uint64))
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # lists and dicts
        codes, distinct = pd.factorize(column.map(repr))
    values = np.asarray(distinct, dtype=object)
    if pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float", "boolean"):
        hashes = _hash_numbers(pd.to_numeric(values))
    else:
        hashes = pd.util.hash_array(
            np.array([ascii(value) for value in values], dtype=object), categorize=False
        )
    return np.append(hashes, _hash_numbers(np.array([np.nan])))[codes]


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Zero has the hash 0, so that a sparse matrix agrees with its dense form."""
    floats = np.add(numbers, 0.0, dtype=np.float64, casting="unsafe")  # which also turns -0.0 into 0.0
    floats[floats != floats] = np.nan  # NaN has several bit patterns
    cells = _mixed(floats.view(np.uint64))
    if numbers.dtype.kind in "iu":  # integers above 2**53 differ in bits that a float has lost
        cells += numbers.astype(np.uint64) * ((numbers > 2**53) | (numbers < -(2**53)))
    return cells


def _factors(length: int) -> np.ndarray:
    return _mixed(_mixed(np.arange(1, length + 1, dtype=np.uint64))) | np.uint64(1)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spread each bit over the whole word, in place."""
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return bits
