"""Where a value came from, and the one check that several values came from the same rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stacklite.data.casting import cast, describe
from stacklite.data.hashing import column_fingerprints
from stacklite.data.tables import Table, names_of, training_table
from stacklite.errors import InputError, StackliteError, listing
from stacklite.frozen import Value
from stacklite.types import TableLike


@dataclass(frozen=True, eq=False, repr=False)
class Origin(Value):
    """The fingerprints of the data that a model was fitted on.

    Attributes
    ----------
    rows : int
        The fingerprint of the encoded y. It stands for the target, and for the rows and their order.
    names : sequence
        The names of the table's columns, or a range if it had none.
    columns : ndarray of shape (n_columns,)
        The fingerprint of each column's values, or 0 where that is unknown.
    """

    rows: int
    names: Sequence[Hashable]
    columns: np.ndarray

    @staticmethod
    def of(y: np.ndarray, table: Table | None = None) -> "Origin":
        rows = int(column_fingerprints(np.append(y.T, len(y))[:, None])[0])
        if table is None:
            return Origin(rows, (), np.zeros(0, dtype=np.uint64))
        return Origin(rows, names_of(table), column_fingerprints(table))

    def at(self, names: Sequence[Hashable]) -> np.ndarray:
        """The fingerprints of the columns that have these names."""
        if names == self.names:
            return self.columns
        known = dict(zip(self.names, self.columns.tolist())) if names else {}
        return np.array([known.get(name, 0) for name in names], dtype=np.uint64)

    def has_columns_of(self, other: "Origin") -> bool:
        """Whether all its columns are known to have had the same values in the other."""
        return bool(self.names) and np.array_equal(other.at(self.names), self.columns)


def origin_of_new_rows(X: TableLike) -> Origin | None:
    """The fingerprints of a table that has no y. None if no model could be fitted on it."""
    try:
        if (table := training_table(X)).shape[0] < 2:
            return None
        table = cast(table, schema := describe(table), schema.names)
    except StackliteError:
        return None
    return Origin(table.shape[0], names_of(table), column_fingerprints(table))


def common_origin(parts: Mapping[str, Origin | None], names: Sequence[Hashable] = ()) -> Origin | None:
    """Refuse parts that differ in their rows, in y or in a named column. Return what they share.

    `parts` has each origin under the name by which an error calls it. A part without one is taken on trust.
    """
    known = {title: origin for title, origin in parts.items() if origin is not None}
    if not known:
        return None
    names = names if any(origin.names for origin in known.values()) else ()
    (first, common), columns = next(iter(known.items())), np.zeros(len(names), dtype=np.uint64)
    for title, origin in known.items():
        if origin.rows != common.rows:
            raise InputError(
                f"{first} and {title} do not belong together: they come from other rows, or from another y. "
                "Give every step the same y, with its rows in the same order"
            )
        own = origin.at(names)
        if (changed := np.flatnonzero((own != columns) & (own != 0) & (columns != 0))).size:
            which = listing(names[place] for place in changed.tolist())
            raise InputError(
                f"{title} had other values in column {which} than the rest of the stack, which reads one "
                "table. Choose columns with `features` and `passthrough`, and change them inside a pipeline"
            )
        columns = np.maximum(columns, own)
    return Origin(common.rows, names, columns)
