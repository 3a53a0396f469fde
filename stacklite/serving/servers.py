"""Predicting with one fitted model: from its array forms, its estimators, or the stacks inside it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.rows import Batch
from stacklite.data.schema import Index
from stacklite.data.tables import Table, has_large_numbers
from stacklite.errors import InputError, blaming, quote
from stacklite.forms import ArrayModel, RejectedValue
from stacklite.forms.base import all_finite
from stacklite.forms.compose import descend
from stacklite.serving.probing import array_forms
from stacklite.serving.responses import align, respond
from stacklite.serving.runner import FormRunner
from stacklite.serving.workload import row_limit, work_of
from stacklite.values.fitted import FittedModel
from stacklite.values.stored import NoForm


class Server:
    """Answers one method of one model. If `forms` is false, it uses estimators wherever they are present.

    `index` says where the model's columns are among a batch's values. `nested` has an engine for each stack
    among its estimators.
    """

    def __init__(
        self, model: FittedModel, method: str, forms: bool, index: Index, nested: Sequence[Any]
    ) -> None:
        self.model, self.method, self.index, self.nested = model, method, index, nested
        found = array_forms(model, method) if forms or not model.estimators else ()
        if (declined := [form for form in found if isinstance(form, NoForm)]) and not model.estimators:
            raise InputError(
                f"{model.title} has no array form ({declined[0].reason}), and its estimator is absent; "
                "load the stack with allow_pickle=True"
            )
        self.forms = [form for form in found if isinstance(form, ArrayModel) and not declined]
        #: The largest batch for which no estimator is called.
        self.most_rows = min((e.most_rows for e in nested), default=row_limit(model, method) if found else 0)
        self.parts = [(form, model, index) for form in self.forms]
        # Most answers need no aligning, and it is quicker to check only that they are finite.
        blanks = ((np.zeros((1, f.form.outputs(f.width))), o) for f, o in zip(self.forms, model.class_order))
        self._needs_no_aligning = all(
            align(blank, method, order, model.target) is blank for blank, order in blanks
        )

    @property
    def work(self) -> int:
        """Roughly what its forms do for one row, counted in walks down a small tree."""
        dense = self.model.inputs.schema.container != "sparse"
        # Reading text holds the interpreter, so that other threads would only wait.
        steps = (step for own in self.forms if not own.text_columns for step in descend(own.form))
        return sum(work_of(step, dense) for step in steps) + sum(engine.work for engine in self.nested)

    @property
    def width(self) -> int:
        """The number of columns in an aligned answer."""
        target = self.model.target
        single = self.method == "predict" or (self.method == "decision_function" and target.n_classes == 2)
        return len(target.outputs) if target.outputs else 1 if single else target.n_classes

    def answers(self, batch: Batch) -> Sequence[np.ndarray]:
        """Return the aligned answer of each of the model's serving estimators."""
        model, on_forms = self.model, batch.count <= self.most_rows
        if on_forms and self.forms:
            return self._by_forms(batch)
        has_cells = on_forms and batch.values is not None and batch.distinct is None
        values = batch.columns(self.index)[0] if has_cells else None
        is_exact = values is not None and not has_large_numbers(values)
        table = values if is_exact else read(model.inputs, batch.table, model.title)
        try:
            with blaming(model.title):
                if self.nested:
                    return [engine.run(table, {}) for engine in self.nested]
                return [self._by_estimator(*pair, table) for pair in zip(model.estimators, model.class_order)]
        except InputError:
            if self.forms:
                self._by_forms(batch)  # they refuse too, in the words that a small batch would get
            raise

    def _by_estimator(self, estimator: Any, class_order: tuple[int, ...], table: Table) -> np.ndarray:
        own = table.copy() if self.model.inputs.may_write else table
        return align(
            respond(estimator, self.method, own, class_order), self.method, class_order, self.model.target
        )

    @cached_property
    def _runner(self) -> FormRunner:
        return FormRunner(self.parts)

    def _by_forms(self, batch: Batch) -> Sequence[np.ndarray]:
        try:
            return self.aligned(self._runner.outputs(self._runner.matrices(batch)))
        except RejectedValue as error:
            column = error.column
            where = "a row leads to" if column is None else f"column {quote(self.model.columns[column])} has"
            raise InputError(f"{self.model.title}: {where} {error}, which it cannot take") from None

    def aligned(self, outputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Return the answers for these outputs of its forms."""
        if self._needs_no_aligning and all(map(all_finite, outputs)):
            return outputs
        with blaming(self.model.title):
            pairs = zip(outputs, self.model.class_order)
            return [align(output, self.method, order, self.model.target) for output, order in pairs]
