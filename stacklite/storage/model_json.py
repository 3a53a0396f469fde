"""One model in a file: its part of the manifest, its array forms and its entries.

A form's dataclass fields say what is written and read of it.
"""

import dataclasses
from collections.abc import Iterator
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
        data["forms"] = {m: [_write_array_model(one, blob) for one in own] for m, own in stored.forms.items()}
        summary, data["form_check"] = write_check(stored.form_check, blob)
        written["form"] = {"present": True, "holds_rows": holds_rows(stored.forms), "check": summary}
    if stored.pickle:
        summary, data["pickle_check"] = write_check(stored.pickle_check, blob, stored.form_check)
        written["pickle"] = write_pickle(stored.pickle, f"{stem}.pickle.gz", entries) | {"check": summary}
    entries[f"{stem}.json"] = dump_json(data)
    return written


def holds_rows(forms: Forms | NoForm) -> bool:
    """Tell whether a model's array forms hold training rows, as those of k-NN and SVMs do."""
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
        forms = {
            m: tuple(_read_array_models(data["forms"][m], blob, model, m)) for m in served_methods(model)
        }
        work = sum(operations(one.form, one.width, characters) for own in forms.values() for one in own)
        data["forms"].spend("operations on the check rows", int(max(n_rows, 1) * work))
        stored = Stored(about, forms, check)
        declared = "holds_rows" in form and form["holds_rows"].flag()
        form.demand(declared == holds_rows(stored.forms), "must say truly whether it holds training rows")
    else:
        stored = Stored(about, NoForm(form["reason"].text()))
    if not (own := node["pickle"]):
        return stored
    check = read_check(own["check"], data["pickle_check"], blob, model, stored.form_check)
    return replace(stored, pickle=read_pickle(own, entries), pickle_check=check)


def _write_array_model(model: ArrayModel, blob: ArrayWriter) -> dict[str, Any]:
    words = [{"column": own.column, "words": blob.add_values(own.words)} for own in model.vocabularies]
    return {"vocabularies": words, "by_value": list(model.by_value), "form": _write_form(model.form, blob)}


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


def _read_array_models(
    node: Node, blob: ArrayReader, owner: FittedModel, method: str
) -> Iterator[ArrayModel]:
    """Read the array model of each serving estimator, and check that it is sound and has the right widths."""
    schema = owner.inputs.schema
    for own, class_order in zip(node.items(len(owner.class_order)), owner.class_order):
        words = (
            Vocabulary(v["column"].integer(), blob.values(v["words"])) for v in own["vocabularies"].items()
        )
        by_value = tuple(column.integer() for column in own["by_value"].items())
        model = ArrayModel(_read_form(own["form"], blob, 0), len(schema), tuple(words), by_value)
        with own.constructing():
            align(np.empty((0, model.check(schema))), method, class_order, owner.target)
        yield model


def _read_form(node: Node, blob: ArrayReader, nesting: int) -> Form:
    node.demand(nesting <= MAX_NESTING, f"is nested more than {MAX_NESTING} deep")
    kind: Any = FORMS[node["type"].choice(FORMS)]
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        if field.name == "characters" and field.name not in node:  # the one field that may be absent
            continue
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
