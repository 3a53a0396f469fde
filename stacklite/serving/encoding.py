"""From the user's values to the matrix of numbers that an array model takes."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.cells import NUMBER_TYPES, Codes, NeedsTable, cell_reader, seconds_of
from stacklite.data.rows import Distinct
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, has_large_numbers, is_sparse
from stacklite.forms import ArrayModel, RejectedValue


class Encoder:
    """Makes the matrix that an array model takes, from a table or from the user's own values."""

    def __init__(self, inputs: Inputs, model: ArrayModel) -> None:
        self.inputs, self.types, self.texts = inputs, inputs.schema.types, list(model.text_columns)
        self.numeric = all(column.kind == "number" for column in inputs.schema.distinct)
        self.codes = {
            p: Codes(column, model.words.get(p, ()), p in model.by_value, inputs.known_levels_only)
            for p, column in enumerate(() if self.numeric else self.types)
            if column.kind in ("category", "text")
        }
        source = inputs.source.select(inputs.positions)
        dtypes = {column.dtype for column in source.distinct | inputs.schema.distinct}
        # A wide table of plain numbers needs no entry for each column.
        needs_pairs = not self.numeric or "float32" in dtypes
        pairs = list(enumerate(zip(source.types, self.types))) if needs_pairs else []
        self.singles = [p for p, (given, fitted) in pairs if "float32" in (given.dtype, fitted.dtype)]
        pairs = [] if self.numeric else pairs
        self.readers = [cell_reader(given, fitted, self.codes.get(p)) for p, (given, fitted) in pairs]
        self.needs_table = "float16" in dtypes
        self.integer_codes = [p for p in self.codes if source.types[p].kind == "number"]
        # The columns that are not floats of the same meaning in the user's table and in the estimator's.
        self.translated = {p for p, (given, fitted) in pairs if p in self.codes or given.kind != fitted.kind}

    def from_table(self, table: Table) -> Any:
        """Return the matrix for a table that was cast to the schema. A sparse one stays sparse."""
        if is_sparse(table):
            return table.astype(np.float64, copy=False)
        if self.numeric:
            return np.asarray(table, dtype=np.float64, order="F")
        frame = pd.DataFrame(table, copy=False)
        x = np.full(frame.shape, np.nan, order="F")
        for p, (fitted, (_, column)) in enumerate(zip(self.types, frame.items())):
            if p in self.codes:
                places, uniques = pd.factorize(column)
                try:
                    x[:, p] = np.array([*map(self.codes[p].of_cast, uniques.tolist()), np.nan])[places]
                except (TypeError, ValueError):
                    raise RejectedValue("a category that is not a number", p) from None
            elif fitted.kind == "datetime":
                x[:, p] = seconds_of(column)
            elif fitted.kind == "number":
                x[:, p] = column.to_numpy(dtype=np.float64)
        return np.hstack([x, frame.iloc[:, self.texts].to_numpy(object)]) if self.texts else x

    def from_values(self, values: np.ndarray, distinct: Distinct | None) -> np.ndarray | None:
        """Return the matrix for the model's columns of a `Batch`. None if any value is doubtful."""
        if self.needs_table:
            return None
        try:
            if self.integer_codes and has_large_numbers(values[:, self.integer_codes].astype(np.float64)):
                return None  # they may have merged on their way into floats
            x = self._of_cells(values) if distinct is None else self._of_distinct(values, distinct)
        except (NeedsTable, TypeError, ValueError, OverflowError):
            return None
        if self.singles:
            with np.errstate(over="ignore"):
                x[:, self.singles] = x[:, self.singles].astype(np.float32)
        if not self.texts:
            return x
        texts = [
            values[:, p] if distinct is None else _spread_out(distinct[p], values[:, p], object)
            for p in self.texts
        ]
        plain = all(isinstance(text, str) or pd.isna(text) for column in texts for text in column)
        return np.column_stack([x, *texts]) if plain else None

    def _of_cells(self, values: np.ndarray) -> np.ndarray:
        if self.readers and len(values) <= 2:
            rows = [[read(v) for read, v in zip(self.readers, row)] for row in values.tolist()]
            return np.array(rows, float)
        if self.readers:
            columns = [self._read_column(p, cells) for p, cells in enumerate(values.T.tolist())]
            return np.array(columns, float).T
        if values.dtype == object and not NUMBER_TYPES.issuperset(map(type, values.flat)):
            raise NeedsTable
        return values.astype(np.float64, copy=bool(self.singles))

    def _of_distinct(self, values: np.ndarray, distinct: Distinct) -> np.ndarray:
        if not self.translated <= distinct.keys():
            raise NeedsTable
        x = values.copy(order="F") if distinct or self.singles else values
        for p, cells in distinct.items():
            x[:, p] = _spread_out(self._read_column(p, cells), values[:, p], np.float64)
        return x

    def _read_column(self, position: int, cells: list[Any]) -> list[Any]:
        """Read a column of cells. If all are plain numbers or known levels, none needs a call of its own."""
        if position in self.codes:
            with suppress(KeyError):
                return list(map(self.codes[position].known.__getitem__, cells))
        elif self.types[position].kind == "number" and NUMBER_TYPES.issuperset(map(type, cells)):
            return cells
        if not self.readers:
            raise NeedsTable
        return list(map(self.readers[position], cells))


def _spread_out(distinct: list[Any], places: np.ndarray, dtype: type) -> np.ndarray:
    return np.fromiter([*distinct, np.nan], dtype).take(places.astype(np.intp))
