"""Passthrough columns as a matrix of bounded numbers, for the default meta models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stacklite.data.casting import cast, level_positions, normalise
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, take_columns
from stacklite.errors import blaming, quote
from stacklite.models.dates import seconds

MOST_LEVELS = 256
REACH = 6.0  # standard deviations; a wilder value would let one column outvote every member


@dataclass(frozen=True, eq=False)
class RawEncoder:
    """Standardises and clips numbers and dates, flags the missing ones, and gives each level a column.

    A sparse matrix is not centred, and is clipped to its range at fit time.
    Positions count from the first raw column.
    """

    schema: Schema
    numbers: tuple[int, ...]
    means: np.ndarray
    scales: np.ndarray
    flagged: np.ndarray  # places in `numbers`
    levels: dict[int, tuple[Any, ...]]
    reach: float = REACH

    def __call__(self, table: Table) -> Any:
        table = cast(table, self.schema, self.schema.names)
        if sparse.issparse(table):
            data = np.nan_to_num(np.clip(table.data / self.scales[table.indices], -self.reach, self.reach))
            return sparse.csr_matrix((data, table.indices, table.indptr), shape=table.shape, copy=True)
        numbers = (_as_floats(table, self.schema, self.numbers) - self.means) / self.scales
        missing = np.isnan(numbers)
        np.clip(numbers, -self.reach, self.reach, out=numbers)
        numbers[missing] = 0
        if self.flagged.size:
            numbers = np.hstack([numbers, missing[:, self.flagged]])
        if not self.levels:
            return numbers
        blocks = [_one_hot(table.iloc[:, place], levels) for place, levels in self.levels.items()]
        return sparse.hstack([sparse.csr_matrix(numbers), *blocks], format="csr")


def fit_encoder(table: Table) -> RawEncoder:
    table, schema = normalise(table)
    if schema.container == "sparse":
        largest, finite = np.zeros(len(schema)), np.isfinite(table.data)
        np.maximum.at(largest, table.indices[finite], np.abs(table.data[finite]))
        scales = np.where(largest > 0, largest / REACH, 1)
        return RawEncoder(schema, tuple(range(len(schema))), 0 * scales, scales, np.empty(0, int), {})
    numbers = tuple(p for p, column in enumerate(schema.types) if column.kind in ("number", "datetime"))
    values = _as_floats(table, schema, numbers)
    known = np.abs(values) < 1e150  # finite, also when squared
    counts = np.maximum(known.sum(axis=0), 1)
    means = np.sum(values, axis=0, where=known) / counts
    scales = np.sqrt(np.sum(np.where(known, values - means, 0) ** 2, axis=0) / counts)
    scales[scales <= 1e-14 * np.abs(means)] = 1
    levels = {}
    for place in sorted(set(range(len(schema))) - set(numbers)):
        with blaming(f"column {quote(schema.names[place])}"):
            codes, uniques = pd.factorize(table.iloc[:, place])
        seen = np.bincount(codes[codes >= 0])
        commonest = np.argsort(-seen, kind="stable")[:MOST_LEVELS]
        levels[place] = tuple(uniques[commonest[seen[commonest] > 1]].tolist())
    return RawEncoder(schema, numbers, means, scales, np.flatnonzero(np.isnan(values).any(axis=0)), levels)


def _as_floats(table: Table, schema: Schema, positions: tuple[int, ...]) -> np.ndarray:
    """Return the columns as floats, with dates in seconds since 1970."""
    table = take_columns(table, positions)
    if any(schema.types[p].kind == "datetime" for p in positions):
        table = table.apply(lambda column: seconds(column) if column.dtype.kind == "M" else column)
    return np.asarray(table, dtype=np.float64)


def _one_hot(column: pd.Series, levels: tuple[Any, ...]) -> Any:
    codes, uniques = pd.factorize(column)
    places = np.array([*level_positions(uniques.tolist(), levels), -1])[codes]
    rows = np.flatnonzero(places >= 0)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, places[rows])), shape=(len(column), len(levels)))
