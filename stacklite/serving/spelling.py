"""Rewriting the levels in new rows as the training table spelled them, once for all of a stack's models."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.levels import Levels
from stacklite.data.rows import Batch, Layout
from stacklite.data.schema import Inputs, Schema
from stacklite.data.tables import Table
from stacklite.errors import listing, quote, warn
from stacklite.forms import ArrayModel
from stacklite.serving.probing import readers_of
from stacklite.serving.synthetic import first_readers
from stacklite.values.fitted import Member, Meta

_LEVELED = ("category", "text")


def known_levels(
    members: Sequence[Member], raw: Inputs | None, meta: Meta | None, forms: bool
) -> dict[int, Levels]:
    """Collect for each column of X that models read as categories the levels that any of them knows."""
    source = members[0].inputs.source
    if not any(column.kind in _LEVELED for column in source.distinct):
        return {}
    readers = [(reader, own, own.positions) for reader, own in readers_of(members, forms)]
    if raw and meta and any(column.kind in _LEVELED for column in raw.schema.distinct):
        in_x = [*[-1] * (len(meta.inputs.source) - len(raw.positions)), *raw.positions]
        readers += [
            (reader, own, [in_x[p] for p in own.positions]) for reader, own in readers_of([meta], forms)
        ]
    known: dict[int, dict[Any, None]] = defaultdict(dict)
    for reader, inputs, positions in readers:
        for column, levels in _levels_of(reader, inputs.schema, positions, source):
            if (position := positions[column]) >= 0 and source.types[position].kind in _LEVELED:
                known[position].update(dict.fromkeys(source.types[position].levels or levels))
    return {position: Levels(levels) for position, levels in known.items() if levels}


def _levels_of(
    reader: Any, schema: Schema, positions: Sequence[int], source: Schema
) -> Iterator[tuple[int, Iterable[Any]]]:
    """Yield columns of an array model or an estimator, each with levels that it knows there."""
    yield from ((column, own.levels) for column, own in enumerate(schema.types) if own.levels)
    if isinstance(reader, ArrayModel):
        # Of free text, a form knows at most the word that an imputer fills in.
        entries = (e for e in reader.vocabularies if len(e.words) > 1 or e.column not in reader.text_columns)
        yield from ((entry.column, entry.words) for entry in entries)
        return
    # An estimator does not tell all that it knows, so it is taken to know the values that were common.
    common, steps = dict(source.common), first_readers(reader, schema)
    free_text = {column for step, columns in steps if hasattr(step, "build_analyzer") for column in columns}
    for column, own in enumerate(schema.types):
        if own.kind == "text" and column not in free_text:
            yield column, common.get(positions[column], ())
    for step, columns in steps:
        for column, levels in zip(columns, getattr(step, "categories_", ())):
            yield column, [level for level in levels if isinstance(level, str)]


class Speller:
    """Respells the levels in a batch. If it `warns`, it reports each column that has only unknown values."""

    def __init__(self, layout: Layout, known: dict[int, Levels]) -> None:
        self.source = layout.source
        self.columns = [(p, int(layout.positions.searchsorted(p)), known[p]) for p in sorted(known)]

    def batch(self, batch: Batch, warns: bool) -> Batch:
        """Respell a batch that `Layout.batch` gave. The user's own array is left as it is."""
        if not self.columns:
            return batch
        given: Any = batch.values
        columns: Any = given.T.tolist() if batch.distinct is None else batch.distinct
        for position, place, levels in self.columns:
            try:
                if (distinct := dict.fromkeys(columns[place])).keys() <= levels.places.keys():
                    continue
            except TypeError:  # a cell holds a list or the like, which casting will refuse
                continue
            cells = given[:, place] if batch.distinct is None else given[given[:, place] >= 0, place]
            if changes := self._changes(position, levels, distinct, cells if warns else ()):
                columns[place] = [changes.get(cell, cell) for cell in columns[place]]
                if batch.distinct is None:
                    batch.values = values = np.array(batch.values, object)
                    values[:, place] = columns[place]
        return batch

    def table(self, table: Table, warns: bool) -> Table:
        """Respell a table that has all the columns in use. The given table is left as it is."""
        is_frame, given = isinstance(table, pd.DataFrame), table
        for position, _, levels in self.columns if is_frame or isinstance(table, np.ndarray) else ():
            by_name = is_frame and self.source.container == "frame"
            place = table.columns.get_loc(self.source.names[position]) if by_name else position
            column = table.iloc[:, place] if is_frame else table[:, place]
            try:
                distinct = pd.unique(column).tolist()
            except TypeError:
                continue
            if changes := self._changes(position, levels, distinct, column if warns else ()):
                codes, uniques = pd.factorize(column)
                cells = np.fromiter([*(changes.get(v, v) for v in uniques.tolist()), np.nan], object)[codes]
                if is_frame:
                    table = table.copy(deep=False)
                    dtype = column.dtype if isinstance(column.dtype, pd.StringDtype) else object
                    table.isetitem(place, pd.Series(cells, table.index, dtype))
                else:
                    table = table.astype(object, copy=table is given)
                    table[:, place] = cells
        return table

    def _changes(self, position: int, levels: Levels, distinct: Iterable[Any], cells: Any) -> dict[str, Any]:
        """Map each misspelled text to its level. `cells` is the column if a warning is wanted."""
        present = [value for value in distinct if type(value) is str or not pd.isna(value)]
        found = {value: place for value in present if (place := levels.find(value)) >= 0}
        # One new value is ordinary. Nothing but new values suggests another coding, or the wrong column.
        if not found and len(cells) > 1 and np.count_nonzero(pd.notna(cells)) > 1:
            warn(
                f"no value in column {quote(self.source.names[position])} was seen at fit time: it has "
                f"{listing(present, 3)}, and had {listing(levels.levels, 3)}"
            )
        texts = ((value, levels.levels[place]) for value, place in found.items() if isinstance(value, str))
        return {value: level for value, level in texts if isinstance(level, str) and level != value}
