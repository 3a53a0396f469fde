"""From a live model to what a file holds of it: forms, pickle, and the answers of each on check rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stacklite.artifact import FittedModel, Member, Meta, StackArtifact
from stacklite.data.casting import read
from stacklite.data.tables import Table, as_table
from stacklite.errors import InputError, StackliteError, blaming
from stacklite.predictions import MetaMatrix, Predictions
from stacklite.serving.forms import Declined, array_forms, served_methods, with_forms
from stacklite.serving.predict import blend_predict
from stacklite.serving.probes import check_rows
from stacklite.storage.checks import Check, Unchecked, alone, quiet, record
from stacklite.storage.errors import PickleError
from stacklite.storage.forms import Forms
from stacklite.storage.limits import MAX_CHECK_ROWS
from stacklite.storage.parameters import describe_estimator
from stacklite.storage.pickles import Pickle, make_pickle
from stacklite.storage.stored import Stored, kept_by


@dataclass(frozen=True)
class Rows:
    """Check rows on their way through a stack. A model that refuses synthetic ones gets others."""

    table: Table | None
    origin: str

    def of(self, model: FittedModel) -> "Rows":
        """The rows as the model's estimators see them."""
        if self.table is None:
            return self
        return replace(self, table=read(replace(model.inputs, flat=False), self.table, model.title))

    def after_members(self, stack: StackArtifact) -> "Rows":
        """The meta matrix of these rows."""
        if (table := self.table) is None:
            return self
        raw = read(stack.passthrough, table, "passthrough") if stack.passthrough else None
        blocks = tuple(_columns(member, table, self.origin) for member in stack.members.values())
        return replace(self, table=MetaMatrix(blocks, raw).to_table())


def first_rows(stack: StackArtifact, given: Any) -> Rows:
    """The user's rows, or else synthetic ones that all the stack's forms take."""
    if given is None:
        return Rows(_synthetic(stack, len(stack.schema)), "synthetic")
    with blaming("check_rows"):
        table = as_table(given, like=stack.schema)
    if not 1 <= table.shape[0] <= MAX_CHECK_ROWS:
        raise InputError(f"check_rows must have 1 to {MAX_CHECK_ROWS:,} rows, not {table.shape[0]:,}")
    return Rows(table, "user")


def capture(model: FittedModel, rows: Rows, pickles: bool) -> Stored:
    """A model that is neither a stack nor outside. Of a loaded one, all is kept that `rows` do not renew."""
    kept = kept_by(model)
    stored = kept.stored if kept else None
    if stored is None or rows.origin == "user":
        forms = _forms(model)
        if stored is None:
            stored = Stored(_about(model), forms)
        if not isinstance(forms, Declined):
            check = _check(with_forms(replace(model, estimators=()), forms), rows)
            stored = replace(stored, forms=forms, form_check=check)
        if pickles and model.estimators:
            check = _check(model, rows)
            stored = replace(stored, pickle=_pickle(model, forms), pickle_check=check)
    if not pickles and isinstance(stored.forms, Declined):
        raise InputError(
            f"{model.title} has no array form ({stored.forms.reason}), "
            "so a file without pickles could not serve"
        )
    return stored if pickles else replace(stored, pickle=None)


def _about(model: FittedModel) -> dict[str, Any]:
    if not model.estimators:
        raise InputError(f"{model.title} has no estimators, and is not from a file")
    # A fold with a single class has a placeholder for an estimator.
    return describe_estimator(max(zip(model.seen, model.estimators), key=lambda pair: len(pair[0]))[1])


def _forms(model: FittedModel) -> Forms | Declined:
    forms: Any = {}
    for method in served_methods(model):
        forms[method] = array_forms(model, method)
        if declined := [form for form in forms[method] if isinstance(form, Declined)]:
            return declined[0]
    return forms


def _pickle(model: FittedModel, forms: Forms | Declined) -> Pickle:
    # A member's spec may hold values for each training row. The meta model's is its estimator alone.
    template = model.spec.estimator if isinstance(model, Meta) and model.spec else None
    try:
        return make_pickle(model.estimators, template)
    except PickleError as error:
        hint = "" if isinstance(forms, Declined) else "; it has an array form, so pickles=False can save it"
        raise PickleError(f"{model.title}: {error}{hint}") from error.__cause__


def _check(model: FittedModel, rows: Rows) -> Check | Unchecked:
    if rows.origin == "user":
        return record(model, rows.of(model).table, rows.origin)
    reason = "no synthetic row suits it"
    for table in _candidates(model, rows):
        try:
            return record(model, table, rows.origin)
        except StackliteError as error:
            reason = str(error).removeprefix(f"{model.title}: ")[:300]
    return Unchecked(reason)


def _candidates(model: FittedModel, rows: Rows) -> Iterator[Table]:
    """The stack's synthetic rows, then some that are made for this model alone."""
    if rows.table is not None:
        yield rows.of(model).table
    if (own := _synthetic(alone(model), len(model.inputs.schema))) is not None:
        yield own


def _synthetic(fitted: StackArtifact | FittedModel, width: int) -> Table | None:
    table = check_rows(fitted, 16 if width <= 2**10 else 4 if width <= 2**21 else 1)
    return table if table.shape[0] else None


def _columns(member: Member, table: Table, origin: str) -> Predictions:
    """The member's columns on the rows; neutral ones if it has none to give."""
    if member.serve != "outside":
        try:
            with quiet(member):
                return replace(blend_predict(member, table), index=None)
        except StackliteError:
            if origin == "user":
                raise
    neutral = 1 / max(member.target.n_classes, 2) if member.kind == "probability" else 0.0
    values = np.full((table.shape[0], len(member.outputs)), neutral)
    return Predictions(member.name, member.kind, member.target, values)
