"""Array forms as JSON and arrays. A form's dataclass fields say what is written and read."""

import dataclasses
from typing import Any

import numpy as np

from stacklite.forms import FORMS, ArrayModel, Chain, Concat, Form, Vocabulary
from stacklite.forms.base import MAX_NESTING
from stacklite.serving.probing import served_methods
from stacklite.serving.responses import align
from stacklite.storage.blobs import BlobReader, BlobWriter
from stacklite.storage.strict_json import Node
from stacklite.storage.value_json import read_values, write_values
from stacklite.values.artifact import FittedModel
from stacklite.values.stored import Forms


def write_forms(forms: Forms, blob: BlobWriter) -> dict[str, Any]:
    return {method: [_write_array_model(model, blob) for model in models] for method, models in forms.items()}


def read_forms(node: Node, blob: BlobReader, model: FittedModel, n_check_rows: int) -> Forms:
    """Read a model's forms, and check that each is sound and has the right widths."""
    return {
        method: tuple(
            _read_array_model(entry, blob, model, method, class_order, n_check_rows)
            for entry, class_order in zip(node[method].items(len(model.class_order)), model.class_order)
        )
        for method in served_methods(model)
    }


def _write_array_model(model: ArrayModel, blob: BlobWriter) -> dict[str, Any]:
    return {
        "vocabularies": [
            {"column": own.column, "words": write_values(own.words)} for own in model.vocabularies
        ],
        "by_value": list(model.by_value),
        "form": _write_form(model.form, blob),
    }


def _write_form(form: Any, blob: BlobWriter) -> dict[str, Any]:
    written: dict[str, Any] = {"type": type(form).__name__}
    for field in dataclasses.fields(form):
        value = getattr(form, field.name)
        if isinstance(value, tuple):
            value = [_write_form(part, blob) for part in value]
        written[field.name] = blob.add(value) if isinstance(value, np.ndarray) else value
    return written


def _read_array_model(
    node: Node, blob: BlobReader, owner: FittedModel, method: str, class_order: tuple[int, ...], n_rows: int
) -> ArrayModel:
    schema = owner.inputs.schema
    words = (
        Vocabulary(own["column"].integer(), tuple(read_values(own["words"])))
        for own in node["vocabularies"].items()
    )
    by_value = tuple(column.integer() for column in node["by_value"].items())
    model = ArrayModel(_read_form(node["form"], blob, 0), len(schema), tuple(words), by_value)
    with node.constructing():
        align(np.empty((0, model.check(schema))), method, class_order, owner.target)
    node.spend("values computed for the check rows", max(n_rows, 1) * _values(model.form, model.width))
    return model


def _read_form(node: Node, blob: BlobReader, nesting: int) -> Form:
    node.demand(nesting <= MAX_NESTING, f"is nested more than {MAX_NESTING} deep")
    kind: Any = FORMS[node["type"].choice(FORMS)]
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        own = node[field.name]
        if field.type is np.ndarray:
            fields[field.name] = blob.get(own, "float64|int32|bool")
        elif field.type == tuple[Form, ...]:
            fields[field.name] = tuple(_read_form(part, blob, nesting + 1) for part in own.items())
        else:
            fields[field.name] = own.value  # `check` knows its type
    return kind(**fields)


def _values(form: Form, width: int) -> int:
    """Count the values that a form and all the forms inside it compute for one row."""
    if isinstance(form, Concat):
        return sum(_values(branch, width) for branch in form.branches) + form.outputs(width)
    if not isinstance(form, Chain):
        return form.outputs(width)
    total = 0
    for step in form.steps:
        total, width = total + _values(step, width), step.outputs(width)
    return total
