"""Running the array forms of several models together, so that what they have in common is done once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.rows import Rows
from stacklite.data.schema import Index
from stacklite.forms import ArrayModel, Form
from stacklite.forms.program import SMALL_BATCH, Program, Source
from stacklite.forms.sparse import SparseRows
from stacklite.serving.encoding import Encoder
from stacklite.values.artifact import FittedModel


class FormRunner:
    """Runs array models, each given with its model and the place of that one's columns in a batch's values.

    Those that take the same matrix share it, and all become one `Program`.
    """

    def __init__(self, parts: Sequence[tuple[ArrayModel, FittedModel, Index]]) -> None:
        self._matrices: list[tuple[ArrayModel, FittedModel, Index]] = []
        self._forms: list[tuple[Form, int]] = []
        for form, model, index in parts:
            same = (own.coding == form.coding and m.inputs == model.inputs for own, m, _ in self._matrices)
            number = next((n for n, is_same in enumerate(same) if is_same), len(self._matrices))
            if number == len(self._matrices):
                self._matrices.append((form, model, index))
            self._forms.append((form.form, number))
        self._encoders = [(Encoder(model.inputs, form), index) for form, model, index in self._matrices]
        # Matrices that differ only in their codes are made from one reading of the table.
        inputs = [model.inputs for _, model, _ in self._matrices]
        self._first = [inputs.index(own) for own in inputs]
        self._programs: dict[tuple[bool, ...], Program] = {}

    def matrices(self, rows: Rows) -> list[Any]:
        """The inputs for `outputs`, made from the rows' own values if possible, or else from their table."""
        values, tables = rows.values, {}
        xs: list[Any] = [
            None if values is None else own.from_values(values[:, index]) for own, index in self._encoders
        ]
        for number, x in enumerate(xs):
            if x is None:
                encoder, model, first = (
                    self._encoders[number][0],
                    self._matrices[number][1],
                    self._first[number],
                )
                if first not in tables:
                    tables[first] = encoder.uncoded(read(model.inputs, rows.table, model.title))
                x = encoder.coded(tables[first])
                xs[number] = x if isinstance(x, np.ndarray) else SparseRows.of(x, distinct=True)
        return xs

    def outputs(self, xs: Sequence[Any]) -> list[np.ndarray]:
        """The outputs of each array model."""
        key = (len(xs[0]) <= SMALL_BATCH, *[type(x) is SparseRows for x in xs])
        if (program := self._programs.get(key)) is None:
            pairs = zip(self._matrices, key[1:])
            sources = [Source(form.width, sparse, form.text_columns) for (form, _, _), sparse in pairs]
            program = self._programs[key] = Program(sources, self._forms, key[0])
        return program.run(xs)
