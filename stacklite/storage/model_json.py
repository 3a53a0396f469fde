"""One model in a file: its part of the manifest, its array forms and its entries.

A form's dataclass fields say what is written and read of it.
"""

import dataclasses
import math
import numbers
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from stacklite.forms import FORMS, ArrayModel, Form, Vocabulary
from stacklite.forms.base import MAX_NESTING
from stacklite.forms.compose import descend
from stacklite.serving.probing import served_methods
from stacklite.serving.responses import align
from stacklite.storage.archive import Entries
from stacklite.storage.arrays import ArrayReader, ArrayWriter
from stacklite.storage.form_costs import array_weight, operations
from stacklite.storage.names import public_path
from stacklite.storage.pickles import read_environment
from stacklite.storage.strict_json import Node, dump_json
from stacklite.storage.verifying import read_check, write_check
from stacklite.values.fitted import FittedModel
from stacklite.values.stored import Check, Forms, NoForm, Pickle, Stored

MODEL_ARRAYS = "models.bin"


def write_stored(stored: Stored, stem: str, entries: dict[str, bytes], blob: ArrayWriter) -> dict[str, Any]:
    """Add a model's entries, whose names start with `stem`, and return its part of the manifest."""
    data: dict[str, Any] = {"forms": None, "form_check": None, "pickle_check": None}
    written = stored.about | {"json": f"{stem}.json", "arrays": MODEL_ARRAYS, "pickle": None}
    if isinstance(stored.forms, NoForm):
        written["form"] = {"present": False, "reason": stored.forms.reason}
    else:
        data["forms"] = write_forms(stored.forms, blob)
        summary, data["form_check"] = write_check(stored.form_check, blob)
        written["form"] = {"present": True, "holds_rows": holds_rows(stored.forms), "check": summary}
    if stored.pickle:
        summary, data["pickle_check"] = write_check(stored.pickle_check, blob, stored.form_check)
        written["pickle"] = write_pickle(stored.pickle, f"{stem}.pickle.gz", entries) | {"check": summary}
    entries[f"{stem}.json"] = dump_json(data)
    return written


def holds_rows(forms: Forms | NoForm) -> bool:
    """Whether a model's array forms hold training rows, as those of k-NN and SVMs do."""
    models = () if isinstance(forms, NoForm) else (model for own in forms.values() for model in own)
    return any(form.holds_rows for model in models for form in descend(model.form))


def write_pickle(packed: Pickle, name: str, entries: dict[str, bytes]) -> dict[str, Any]:
    entries[name] = packed.data
    return {"entry": name, "environment": asdict(packed.environment), "bytecode": packed.bytecode}


def read_pickle(node: Node, entries: Entries) -> Pickle:
    bytecode = node["bytecode"].text() if node["bytecode"] else None
    return Pickle(entries.take(node["entry"]), read_environment(node["environment"]), bytecode)


def read_stored(node: Node, entries: Entries, model: FittedModel) -> Stored:
    data, blob = entries.take_json(node["json"]), entries.arrays(node["arrays"])
    about = {"class": node["class"].text(), "parameters": node["parameters"].mapping()}
    if (form := node["form"])["present"].flag():
        check, n_rows = read_check(form["check"], data["form_check"], blob, model), 0
        if isinstance(check, Check):
            form.demand(len(check.answers) == len(served_methods(model)), "checks a method that it lacks")
            n_rows = check.rows.shape[0]
        characters = len(str(data["form_check"].value)) / max(n_rows, 1)
        stored = Stored(about, read_forms(data["forms"], blob, model, n_rows, characters), check)
        declared = "holds_rows" in form and form["holds_rows"].flag()
        form.demand(declared == holds_rows(stored.forms), "must say truly whether it holds training rows")
    else:
        stored = Stored(about, NoForm(form["reason"].text()))
    if not (own := node["pickle"]):
        return stored
    check = read_check(own["check"], data["pickle_check"], blob, model, stored.form_check)
    return replace(stored, pickle=read_pickle(own, entries), pickle_check=check)


_MAX_DEPTH = 16
_MAX_ITEMS = 64


def describe_estimator(estimator: Any, depth: int = 0) -> dict[str, Any]:
    """An estimator's class and parameters as JSON, for people to read."""
    try:
        given = dict(estimator.get_params(deep=False))
    except Exception:  # an estimator needs no get_params, and a description must not stop a save
        given = {}
    parameters = {str(name): _describe_value(value, depth + 1) for name, value in given.items()}
    return {"class": public_path(type(estimator)), "parameters": parameters}


def _describe_value(value: Any, depth: int) -> Any:
    # Arrays and long lists may be training rows or their positions, and a repr may hold those or an address.
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) <= 2**53 else "<int>"
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else f"<{value}>"
    if callable(value) and isinstance(getattr(value, "__name__", None), str):
        return f"<{value.__name__}>"
    if depth < _MAX_DEPTH:
        if hasattr(value, "get_params"):
            return describe_estimator(value, depth)
        if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
            return [_describe_value(item, depth + 1) for item in value]
        if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
            return [[_describe_value(part, depth + 1) for part in pair] for pair in value.items()]
    return f"<{type(value).__name__}>"


def write_forms(forms: Forms, blob: ArrayWriter) -> dict[str, Any]:
    return {method: [_write_array_model(model, blob) for model in models] for method, models in forms.items()}


def read_forms(
    node: Node, blob: ArrayReader, model: FittedModel, n_check_rows: int, characters: float
) -> Forms:
    """Read a model's forms, and check that each is sound and has the right widths."""
    return {
        method: tuple(
            _read_array_model(entry, blob, model, method, class_order, n_check_rows, characters)
            for entry, class_order in zip(node[method].items(len(model.class_order)), model.class_order)
        )
        for method in served_methods(model)
    }


def _write_array_model(model: ArrayModel, blob: ArrayWriter) -> dict[str, Any]:
    return {
        "vocabularies": [
            {"column": own.column, "words": blob.add_values(own.words)} for own in model.vocabularies
        ],
        "by_value": list(model.by_value),
        "form": _write_form(model.form, blob),
    }


def _write_form(form: Any, blob: ArrayWriter) -> dict[str, Any]:
    written: dict[str, Any] = {"type": type(form).__name__}
    for field in dataclasses.fields(form):
        value = getattr(form, field.name)
        if field.type == tuple[str, ...]:
            value = blob.add_values(value)
        elif isinstance(value, tuple):
            value = [_write_form(part, blob) for part in value]
        written[field.name] = blob.add_narrowed(value) if isinstance(value, np.ndarray) else value
    return written


def _read_array_model(
    node: Node,
    blob: ArrayReader,
    owner: FittedModel,
    method: str,
    class_order: tuple[int, ...],
    n_rows: int,
    characters: float,
) -> ArrayModel:
    schema = owner.inputs.schema
    words = (
        Vocabulary(own["column"].integer(), blob.values(own["words"])) for own in node["vocabularies"].items()
    )
    by_value = tuple(column.integer() for column in node["by_value"].items())
    model = ArrayModel(_read_form(node["form"], blob, 0), len(schema), tuple(words), by_value)
    with node.constructing():
        align(np.empty((0, model.check(schema))), method, class_order, owner.target)
    node.spend(
        "operations on the check rows", int(max(n_rows, 1) * operations(model.form, model.width, characters))
    )
    return model


def _read_form(node: Node, blob: ArrayReader, nesting: int) -> Form:
    node.demand(nesting <= MAX_NESTING, f"is nested more than {MAX_NESTING} deep")
    kind: Any = FORMS[node["type"].choice(FORMS)]
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        own = node[field.name]
        if field.type is np.ndarray:
            fields[field.name] = blob.get(own, "float64|int32|bool")
            own.spend("bytes of arrays", (array_weight(kind) - 1) * fields[field.name].nbytes)
        elif field.type == tuple[str, ...]:
            fields[field.name] = blob.values(own)
        elif field.type == tuple[Form, ...]:
            fields[field.name] = tuple(_read_form(part, blob, nesting + 1) for part in own.items())
        else:
            fields[field.name] = own.value  # `check` knows its type
    return kind(**fields)
