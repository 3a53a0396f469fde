"""Taking from a fitted model what a file holds of it: forms, pickle, and their answers on check rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.data.casting import read
from stacklite.data.tables import Table
from stacklite.errors import InputError, ModelError
from stacklite.forms import ArrayModel, FormError
from stacklite.forms.compose import descend
from stacklite.forms.neighbors import AssistedNeighbors, unassisted
from stacklite.process import muted
from stacklite.serving.predict import member_predictions
from stacklite.serving.probing import alone, array_forms, probed, readers_of, served_methods
from stacklite.serving.synthetic import check_rows
from stacklite.storage.descriptions import describe_estimator
from stacklite.storage.errors import PickleError
from stacklite.storage.pickles import make_pickle
from stacklite.storage.verifying import difference, record
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Member, Meta
from stacklite.values.predictions import MetaMatrix, Predictions
from stacklite.values.stored import Check, Forms, NoForm, Pickle, Stored, Unchecked


def meta_rows(stack: StackArtifact, rows: Table) -> Table:
    """Return the meta matrix of these rows, with neutral columns for outside members."""

    def columns(member: Member) -> Predictions:
        if member.serve != "outside":
            with muted():
                return member_predictions(member, rows)
        neutral = 1 / max(member.target.n_classes, 2) if member.kind == "probability" else 0.0
        values = np.full((rows.shape[0], len(member.outputs)), neutral)
        return Predictions(member.name, member.kind, member.target, values)

    raw = read(stack.passthrough, rows, "passthrough") if stack.passthrough else None
    return MetaMatrix(tuple(map(columns, stack.members.values())), raw).to_table()


def capture(model: FittedModel, stack: StackArtifact, rows: Table | None, pickles: bool) -> Stored:
    """Collect what a file holds of a model. A loaded one keeps what it has, but `rows` renew its checks."""
    if model.stored and rows is None:
        return model.stored
    forms = _forms(model)
    stored = model.stored or Stored(describe_estimator(_typical(model)), forms)
    with_pickle = pickles and bool(model.estimators)
    by_forms = None if isinstance(forms, NoForm) else replace(model, estimators=(), stored=stored)
    if rows is None and by_forms and (checks := _checks_from_probe(model)):
        form_check, pickle_check = checks
    else:
        origin, table = ("synthetic", _made_up_rows(model, stack, forms)) if rows is None else ("user", rows)
        form_check = _recorded(by_forms, table, origin) if by_forms else stored.form_check
        pickle_check = _recorded(model, table, origin, twice=not by_forms) if with_pickle else Unchecked()
    stored = replace(stored, form_check=form_check)
    return replace(stored, pickle=_pickle(model, forms), pickle_check=pickle_check) if with_pickle else stored


def _checks_from_probe(model: FittedModel) -> tuple[Check | Unchecked, Check | Unchecked] | None:
    """Reuse the probe's answers as checks, unless the model needs more methods checked than the one."""
    method, *others = served_methods(model)
    if others or getattr(model, "kind", "") == "label":
        return None
    # The answers of an assisted form may be its estimator's.
    return None if any(map(_is_assisted, array_forms(model, method))) else probed(model, method).checks


def _recorded(model: FittedModel, rows: Table | None, origin: str, twice: bool = False) -> Check | Unchecked:
    """Record a model's answers. One that no form has matched is asked `twice`, as it may answer at random."""
    if rows is None:
        return Unchecked("no synthetic row suits it")
    try:
        check = record(model, rows, origin)
        if twice and difference(model, check):
            raise ModelError(f"{model.title} gives other answers each time it is asked")
    except Exception as error:  # made-up rows must never be the reason why a stack cannot be saved
        if origin == "user":
            raise
        return Unchecked(str(error).removeprefix(f"{model.title}: ")[:300])
    return check


def _made_up_rows(model: FittedModel, stack: StackArtifact, forms: Forms | NoForm) -> Table | None:
    if model is stack.meta and isinstance(forms, NoForm):
        with suppress(Exception):  # only its members can say what its usual inputs are
            rows = meta_rows(stack, check_rows(stack.schema, readers_of(stack.members.values())))
            return read(model.inputs, rows, model.title)
    with suppress(Exception):
        rows = check_rows(model.inputs.schema, readers_of([alone(model)]))
        return rows if rows.shape[0] else None
    return None


def _typical(model: FittedModel) -> Any:
    """Return the estimator that saw the most classes, since a fold of one class has only a placeholder."""
    if not model.estimators:
        raise InputError(f"{model.title} has no estimators, and is not from a file")
    return max(zip(model.class_order, model.estimators), key=lambda pair: len(pair[0]))[1]


def _forms(model: FittedModel) -> Forms | NoForm:
    forms: Any = {}
    for method in served_methods(model):
        forms[method] = tuple(map(_for_a_file, array_forms(model, method)))
        if declined := [form for form in forms[method] if isinstance(form, NoForm)]:
            return declined[0]
    return forms


def _is_assisted(model: ArrayModel | NoForm) -> bool:
    return isinstance(model, ArrayModel) and any(type(f) is AssistedNeighbors for f in descend(model.form))


def _for_a_file(model: Any) -> ArrayModel | NoForm:
    """Detach a form from its estimator, which it cannot ask about tied neighbors once it is in a file."""
    try:
        return replace(model, form=unassisted(model.form)) if _is_assisted(model) else model
    except FormError as error:
        return NoForm(str(error))


def _pickle(model: FittedModel, forms: Forms | NoForm) -> Pickle:
    # The reports and `prune` fit the meta model again, also where the file cannot have the stack's spec.
    template = model.spec.estimator if isinstance(model, Meta) and model.spec else None
    try:
        return make_pickle(estimators=list(model.estimators), template=template)
    except PickleError as error:
        hint = "" if isinstance(forms, NoForm) else "; it has an array form, so pickles=False can save it"
        raise PickleError(f"{model.title}: {error}{hint}") from error.__cause__
