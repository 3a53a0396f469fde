"""From the user's values to the matrix of numbers that an array model takes."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.cells import NUMBER_TYPES, Codes, NeedsTable, cell_reader
from stacklite.data.rows import FEW_ROWS
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, is_sparse
from stacklite.forms import ArrayModel, RejectedValue

#: A table's numbers, and for each other column its distinct values with each row's place among them.
Uncoded = tuple[Any, dict[int, tuple[np.ndarray, list[Any]]]]


class Encoder:
    """Makes the matrix that an array model takes, from a table or from the user's own values."""

    def __init__(self, inputs: Inputs, model: ArrayModel) -> None:
        self.inputs, self.types, self.texts = inputs, inputs.schema.types, list(model.text_columns)
        words = {entry.column: entry.words for entry in model.vocabularies}
        self.numeric = all(column.kind == "number" for column in inputs.schema.distinct)
        self.codes = {
            p: Codes(column, words.get(p, ()), p in model.by_value, inputs.known_levels_only)
            for p, column in enumerate(() if self.numeric else self.types)
            if column.kind in ("category", "text")
        }
        source = inputs.source.select(inputs.positions)
        dtypes = {column.dtype for column in source.distinct | inputs.schema.distinct}
        pairs = enumerate(zip(source.types, self.types)) if "float32" in dtypes else ()
        self.singles = [p for p, (given, fitted) in pairs if "float32" in (given.dtype, fitted.dtype)]
        pairs = enumerate(() if self.numeric else zip(source.types, self.types))
        self.readers = [cell_reader(given, fitted, self.codes.get(p)) for p, (given, fitted) in pairs]
        self.most_rows = 0 if "float16" in dtypes else FEW_ROWS if self.readers else np.inf

    def from_table(self, table: Table) -> Any:
        """The matrix for a table that was cast to the schema. A sparse one stays sparse."""
        return self.coded(self.uncoded(table))

    def uncoded(self, table: Table) -> Uncoded:
        """All of `from_table` that does not depend on the array model."""
        if is_sparse(table):
            return table.astype(np.float64, copy=False), {}
        if self.numeric:
            return np.asarray(table, dtype=np.float64, order="F"), {}
        frame = pd.DataFrame(table, copy=False)
        numbers, distinct = np.full(frame.shape, np.nan, order="F"), {}
        for p, (fitted, (_, column)) in enumerate(zip(self.types, frame.items())):
            if p in self.codes:
                places, uniques = pd.factorize(column)
                distinct[p] = places, uniques.tolist()
            elif fitted.kind == "datetime":
                stamps = pd.DatetimeIndex(column).as_unit("us")
                numbers[:, p] = np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)
            elif fitted.kind == "number":
                numbers[:, p] = column.to_numpy(dtype=np.float64)
        return numbers, distinct

    def coded(self, uncoded: Uncoded) -> Any:
        """The rest of `from_table`."""
        numbers, distinct = uncoded
        x = numbers.copy(order="F") if distinct else numbers
        for p, (places, values) in distinct.items():
            try:
                x[:, p] = self.codes[p].of_cast_values(values).take(places)
            except (TypeError, ValueError):
                raise RejectedValue("a category that is not a number", p) from None
        texts = [np.fromiter([*distinct[p][1], None], object)[distinct[p][0]] for p in self.texts]
        return np.column_stack([x, *texts]) if texts else x

    def from_values(self, values: np.ndarray) -> np.ndarray | None:
        """The matrix for the user's own values, which are float64 or objects. None if any is doubtful."""
        if len(values) > self.most_rows:
            return None
        try:
            if self.readers and len(values) <= 2:
                x = np.array(
                    [[read(v) for read, v in zip(self.readers, row)] for row in values.tolist()], float
                )
            elif self.readers:
                x = np.array(
                    [self._read_column(p, cells) for p, cells in enumerate(values.T.tolist())], float
                ).T
            elif values.dtype == object and not NUMBER_TYPES.issuperset(map(type, values.flat)):
                return None
            else:
                x = values.astype(np.float64, copy=bool(self.singles))
        except (NeedsTable, TypeError, ValueError, OverflowError):
            return None
        if self.singles:
            with np.errstate(over="ignore"):
                x[:, self.singles] = x[:, self.singles].astype(np.float32)
        if not self.texts:
            return x
        texts = values[:, self.texts]
        plain = all(isinstance(text, str) or pd.isna(text) for text in texts.flat)
        return np.concatenate([x, texts], axis=1) if plain else None

    def _read_column(self, position: int, cells: list[Any]) -> list[Any]:
        """Read a column of cells. If all are plain numbers or known levels, none needs a call of its own."""
        if position in self.codes:
            with suppress(KeyError):
                return list(map(self.codes[position].known.__getitem__, cells))
        elif self.types[position].kind == "number" and NUMBER_TYPES.issuperset(map(type, cells)):
            return cells
        return list(map(self.readers[position], cells))
