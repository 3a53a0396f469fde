"""Running the array forms of several models together, so that what they have in common is done once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.rows import Batch
from stacklite.data.schema import Index
from stacklite.forms import ArrayModel, Form
from stacklite.forms.program import SMALL_BATCH, InputMatrix, Program
from stacklite.forms.sparse import SparseRows
from stacklite.serving.encoding import Encoder
from stacklite.values.fitted import FittedModel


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
        self._programs: dict[tuple[bool, ...], Program] = {}

    def matrices(self, batch: Batch) -> list[Any]:
        """Make the inputs for `outputs` from the rows' own values if possible, or else from their table."""
        xs, tables = [], {}
        for (encoder, index), (_, model, _) in zip(self._encoders, self._matrices):
            x = None if batch.values is None else encoder.from_values(*batch.columns(index))
            if x is None:
                if id(model) not in tables:
                    tables[id(model)] = read(model.inputs, batch.table, model.title)
                x = encoder.from_table(tables[id(model)])
            xs.append(x if isinstance(x, np.ndarray) else SparseRows.of(x, distinct=True))
        return xs

    def outputs(self, xs: Sequence[Any]) -> list[np.ndarray]:
        """Return the outputs of each array model."""
        key = (len(xs[0]) <= SMALL_BATCH, *[type(x) is SparseRows for x in xs])
        if (program := self._programs.get(key)) is None:
            pairs = zip(self._matrices, key[1:])
            sources = [InputMatrix(form.width, sparse, form.text_columns) for (form, _, _), sparse in pairs]
            program = self._programs[key] = Program(sources, self._forms, key[0])
        return program.run(xs)
