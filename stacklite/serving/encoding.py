"""From the user's values to the matrix of numbers that an array model takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.cells import NUMBER_TYPES, Codes, NeedsTable, cell_reader
from stacklite.data.rows import FEW_ROWS
from stacklite.data.schema import Inputs, Schema
from stacklite.data.tables import Table, is_sparse
from stacklite.forms import ArrayModel, RejectedValue


class Encoder:
    """Makes the matrix that one array model takes. The estimator's `first` columns are left out."""

    def __init__(self, inputs: Inputs, model: ArrayModel, first: int = 0) -> None:
        self.schema = inputs.schema.select(range(first, len(inputs.schema)))
        self.types = self.schema.types
        words = {entry.column - first: entry.words for entry in model.vocabularies}
        self.numeric = all(column.kind == "number" for column in self.schema.distinct)
        self.codes = {
            p: Codes(column, words.get(p, ()), p + first in model.by_value, inputs.known_levels_only)
            for p, column in enumerate(() if self.numeric else self.types)
            if column.kind in ("category", "text")
        }

    def from_table(self, table: Table) -> Any:
        """The matrix for a table that was cast to the schema. A sparse one stays sparse."""
        if is_sparse(table):
            return table.astype(np.float64, copy=False)
        if self.numeric:
            return np.asarray(table, dtype=np.float64, order="F")
        frame = pd.DataFrame(table, copy=False)
        out = np.full(frame.shape, np.nan, order="F")
        for p, (fitted, (_, column)) in enumerate(zip(self.types, frame.items())):
            if p in self.codes:
                codes, uniques = pd.factorize(column)
                try:
                    out[:, p] = np.array([*map(self.codes[p].of_cast, uniques.tolist()), np.nan])[codes]
                except (TypeError, ValueError):
                    raise RejectedValue("a category that is not a number", p) from None
            elif fitted.kind == "datetime":
                stamps = pd.DatetimeIndex(column).as_unit("us")
                out[:, p] = np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)
            elif fitted.kind == "number":
                out[:, p] = column.to_numpy(dtype=np.float64)
        return out

    def for_values(self, sources: Schema) -> Callable[[np.ndarray], np.ndarray]:
        """A function that makes the matrix from the user's own values, which are float64 or objects.

        `sources` describes their columns at fit time. The function raises NeedsTable at a doubtful value.
        """
        dtypes = {column.dtype for column in sources.distinct | self.schema.distinct}
        pairs = enumerate(zip(sources.types, self.types)) if "float32" in dtypes else ()
        singles = [p for p, (source, fitted) in pairs if "float32" in (source.dtype, fitted.dtype)]
        columns = enumerate(() if self.numeric else zip(sources.types, self.types))
        readers = [cell_reader(source, fitted, self.codes.get(p)) for p, (source, fitted) in columns]

        def encode(values: np.ndarray) -> np.ndarray:
            if "float16" in dtypes or (readers and len(values) > FEW_ROWS):
                raise NeedsTable
            try:
                if readers:
                    x = np.array(
                        [[read(v) for read, v in zip(readers, row)] for row in values.tolist()], float
                    )
                elif values.dtype == object and not NUMBER_TYPES.issuperset(map(type, values.flat)):
                    raise NeedsTable
                else:
                    x = values.astype(np.float64, copy=bool(singles))
            except (TypeError, ValueError, OverflowError):
                raise NeedsTable from None
            if singles:
                with np.errstate(over="ignore"):
                    x[:, singles] = x[:, singles].astype(np.float32)
            return x

        return encode
