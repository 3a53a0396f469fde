"""From a live model to what a file holds of it: forms, pickle, and the answers of each on check rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.tables import Table, as_table
from stacklite.errors import InputError, blaming
from stacklite.process import muted
from stacklite.serving.predict import member_predictions
from stacklite.serving.probing import array_forms, readers_of, served_methods
from stacklite.serving.synthetic import check_row_count, check_rows
from stacklite.storage.errors import PickleError
from stacklite.storage.limits import MAX_CHECK_ROWS
from stacklite.storage.model_json import describe_estimator
from stacklite.storage.pickles import make_pickle
from stacklite.storage.verifying import alone, record
from stacklite.values.artifact import FittedModel, Member, Meta, StackArtifact
from stacklite.values.predictions import MetaMatrix, Predictions
from stacklite.values.stored import Check, Forms, NoForm, Pickle, Stored, Unchecked


@dataclass(frozen=True)
class CheckRows:
    """Check rows on their way through a stack. `table` is None once synthetic ones have met an obstacle."""

    table: Table | None
    origin: str

    def then(self, step: Callable[[Table], Table]) -> "CheckRows":
        """The rows after a step. A failure is the user's to know if they are the user's rows."""
        try:
            return self if self.table is None else replace(self, table=step(self.table))
        except Exception:  # made-up rows must never be the reason why a stack cannot be saved
            if self.origin == "user":
                raise
            return replace(self, table=None)

    def of(self, model: FittedModel) -> "CheckRows":
        """The rows as the model's estimators see them."""
        return self.then(lambda table: read(replace(model.inputs, flat=False), table, model.title))

    def after_members(self, stack: StackArtifact) -> "CheckRows":
        """The meta matrix of these rows."""

        def matrix(table: Table) -> Table:
            raw = read(stack.passthrough, table, "passthrough") if stack.passthrough else None
            blocks = tuple(self._columns(member, table.shape[0]) for member in stack.members.values())
            return MetaMatrix(blocks, raw).to_table()

        return self.then(matrix)

    def _columns(self, member: Member, n_rows: int) -> Predictions:
        """The member's columns on the rows; neutral ones if it has none to give."""
        values = None
        if member.serve != "outside":
            with muted():
                values = self.then(lambda table: member_predictions(member, table).values).table
        if values is None:
            neutral = 1 / max(member.target.n_classes, 2) if member.kind == "probability" else 0.0
            values = np.full((n_rows, len(member.outputs)), neutral)
        return Predictions(member.name, member.kind, member.target, values)


def first_rows(stack: StackArtifact, given: Any) -> CheckRows:
    """The user's rows, or else synthetic ones that all the stack's forms take."""
    if given is None:
        return CheckRows((), "synthetic").then(
            lambda _: check_rows(stack.schema, readers_of(stack.members.values()))
        )
    with blaming("check_rows"):
        table = as_table(given, like=stack.schema)
    if not 1 <= table.shape[0] <= MAX_CHECK_ROWS:
        raise InputError(f"check_rows must have 1 to {MAX_CHECK_ROWS:,} rows, not {table.shape[0]:,}")
    return CheckRows(table, "user")


def capture(model: FittedModel, rows: CheckRows, pickles: bool) -> Stored:
    """A model that is neither a stack nor outside. Of a loaded one, all is kept that `rows` do not renew."""
    stored = model.stored
    if stored is None or rows.origin == "user":
        forms = _forms(model)
        stored = stored or Stored(describe_estimator(_typical(model)), forms)
        if not isinstance(forms, NoForm):
            stored = replace(
                stored, form_check=_recorded_check(replace(model, estimators=(), stored=stored), rows)
            )
        if pickles and model.estimators:
            stored = replace(stored, pickle_check=_recorded_check(model, rows), pickle=_pickle(model, forms))
    if not pickles and isinstance(stored.forms, NoForm):
        raise InputError(
            f"{model.title} has no array form ({stored.forms.reason}), "
            "so a file without pickles could not serve"
        )
    return stored if pickles else replace(stored, pickle=None)


def _typical(model: FittedModel) -> Any:
    """One of its estimators, and not the placeholder of a fold with a single class."""
    if not model.estimators:
        raise InputError(f"{model.title} has no estimators, and is not from a file")
    return max(zip(model.class_order, model.estimators), key=lambda pair: len(pair[0]))[1]


def _forms(model: FittedModel) -> Forms | NoForm:
    forms: Any = {}
    for method in served_methods(model):
        forms[method] = array_forms(model, method)
        if declined := [form for form in forms[method] if isinstance(form, NoForm)]:
            return declined[0]
    return forms


def _pickle(model: FittedModel, forms: Forms | NoForm) -> Pickle:
    # A member's spec may hold values for each training row. The meta model's is its estimator alone.
    template = model.spec.estimator if isinstance(model, Meta) and model.spec else None
    try:
        return make_pickle(model.estimators, template)
    except PickleError as error:
        hint = "" if isinstance(forms, NoForm) else "; it has an array form, so pickles=False can save it"
        raise PickleError(f"{model.title}: {error}{hint}") from error.__cause__


def _recorded_check(model: FittedModel, rows: CheckRows) -> Check | Unchecked:
    """The model's answers on the stack's check rows or, if synthetic ones do not suit it, on its own."""
    shared, schema = rows.of(model).table, model.inputs.schema
    if rows.origin == "user":
        return record(model, shared, rows.origin)
    # Sparse rows that were made for the stack may be empty but for the columns that another member tests.
    is_sparse_member = isinstance(model, Member) and schema.container == "sparse"
    if shared is not None and 2 * shared.shape[0] >= check_row_count(schema) and not is_sparse_member:
        with suppress(Exception):
            return record(model, shared, rows.origin)
    try:
        own = check_rows(schema, [(reader, alone(model).inputs) for reader, _ in readers_of([model])])
        return record(model, own, rows.origin) if own.shape[0] else Unchecked("no synthetic row suits it")
    except Exception as error:
        return Unchecked(str(error).removeprefix(f"{model.title}: ")[:300])
