"""One model in a file: its part of the manifest, and its entries."""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.serving.probing import served_methods
from stacklite.storage.archive import Entries
from stacklite.storage.blobs import BlobReader, BlobWriter
from stacklite.storage.environment import read_environment, write_environment
from stacklite.storage.form_json import read_forms, write_forms
from stacklite.storage.names import public_path
from stacklite.storage.strict_json import Node, dump_json
from stacklite.storage.verifying import read_check, write_check
from stacklite.values.artifact import FittedModel
from stacklite.values.stored import Check, NoForm, Pickle, Stored


def write_stored(stored: Stored, stem: str, entries: dict[str, bytes]) -> dict[str, Any]:
    """Add its entries, whose names start with `stem`, and return its part of the manifest."""
    blob = BlobWriter()
    data: dict[str, Any] = {"forms": None, "form_check": None, "pickle_check": None}
    written = stored.about | {"json": f"{stem}.json", "arrays": f"{stem}.bin", "pickle": None}
    if isinstance(stored.forms, NoForm):
        written["form"] = {"present": False, "reason": stored.forms.reason}
    else:
        data["forms"] = write_forms(stored.forms, blob)
        summary, data["form_check"] = write_check(stored.form_check, blob)
        written["form"] = {"present": True, "check": summary}
    if stored.pickle:
        summary, data["pickle_check"] = write_check(stored.pickle_check, blob)
        entries[f"{stem}.pickle.gz"] = stored.pickle.data
        written["pickle"] = {
            "entry": f"{stem}.pickle.gz",
            "environment": write_environment(stored.pickle.environment),
            "bytecode": stored.pickle.bytecode,
            "check": summary,
        }
    entries |= {f"{stem}.json": dump_json(data), f"{stem}.bin": bytes(blob.data)}
    return written


def read_stored(node: Node, entries: Entries, model: FittedModel) -> Stored:
    data, blob = entries.take_json(node["json"]), BlobReader(entries.take(node["arrays"]))
    about = {"class": node["class"].text(), "parameters": node["parameters"].mapping()}
    if (form := node["form"])["present"].flag():
        check, n_rows = read_check(form["check"], data["form_check"], blob, model), 0
        if isinstance(check, Check):
            form.demand(len(check.answers) == len(served_methods(model)), "checks a method that it lacks")
            n_rows = check.rows.shape[0]
        stored = Stored(about, read_forms(data["forms"], blob, model, n_rows), check)
    else:
        stored = Stored(about, NoForm(form["reason"].text()))
    if not (own := node["pickle"]):
        return stored
    bytecode = own["bytecode"].text() if own["bytecode"] else None
    packed = Pickle(entries.take(own["entry"]), read_environment(own["environment"]), bytecode)
    return replace(
        stored, pickle=packed, pickle_check=read_check(own["check"], data["pickle_check"], blob, model)
    )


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
