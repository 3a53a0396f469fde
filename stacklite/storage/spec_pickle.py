"""The spec in a file, from which a loaded stack can be fitted again on new rows."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.errors import quote
from stacklite.storage.archive import Entries
from stacklite.storage.errors import PickleError
from stacklite.storage.model_json import read_pickle, write_pickle
from stacklite.storage.pickles import make_pickle, open_pickle
from stacklite.storage.strict_json import Node
from stacklite.values.artifact import StackArtifact
from stacklite.values.folds import Folds
from stacklite.values.specs import ModelSpec, Outside, StackSpec
from stacklite.values.stored import Pickle, StoredSpec


def write_spec(stack: StackArtifact, pickles: bool, entries: dict[str, bytes]) -> dict[str, Any]:
    """Add the spec's entry, if it can have one, and return its part of the manifest."""
    packed = _pickled_spec(stack) if pickles else "the file was saved without pickles"
    if isinstance(packed, str):
        return {"present": False, "reason": packed}
    return {"present": True, "pickle": write_pickle(packed, "spec.pickle.gz", entries)}


def read_spec(manifest: Node, entries: Entries) -> StoredSpec:
    if manifest["version"].value == 1:
        return StoredSpec("the file is of format version 1")
    node = manifest["spec"]
    return StoredSpec(
        read_pickle(node["pickle"], entries) if node["present"].flag() else node["reason"].text()
    )


def with_spec(stack: StackArtifact) -> StackArtifact:
    """Give a loaded stack the spec from its pickle, if it has one. This runs the pickle's code."""
    if not (stored := stack.stored_spec) or isinstance(stored.pickle, str):
        return stack
    (spec,) = open_pickle(stored.pickle, "spec")
    meta = stack.meta
    if isinstance(spec, StackSpec) and isinstance(spec.meta, StackSpec) and meta.stored is None:
        meta = replace(meta, spec=ModelSpec(meta.name, spec.meta))  # a stack has no pickle with a template
    return replace(stack, meta=meta, spec=spec, stored_spec=replace(stored, spec=spec))


def _pickled_spec(stack: StackArtifact) -> Pickle | str:
    if stack.stored_spec and stack.stored_spec.spec is stack.spec:
        return stack.stored_spec.pickle
    if stack.spec is None:
        return "the stack had none"
    n_rows = None if stack.meta.y is None else len(stack.meta.y)
    if where := next(_values_by_row(stack.spec, n_rows), None):
        return f"it holds values for each training row, in {where}"
    try:
        return make_pickle(spec=stack.spec)
    except PickleError as error:
        return str(error)


def _values_by_row(spec: Any, n_rows: int | None) -> Iterator[str]:
    """Name the parts of a spec that belong to its training rows, and so would suit no others."""
    if not isinstance(spec, StackSpec):
        return
    cv = spec.cv
    if isinstance(cv, Folds | tuple) or _has_rows(getattr(cv, "__dict__", None), n_rows):
        yield "cv"
    for model in spec.models:
        if isinstance(model.estimator, Outside):
            yield f"the predictions of model {quote(model.name)}"
        if _has_rows(model.fit_params, n_rows):
            yield f"the fit_params of model {quote(model.name)}"
        yield from _values_by_row(model.estimator, n_rows)
    yield from _values_by_row(spec.meta, n_rows)


def _has_rows(value: Any, n_rows: int | None) -> bool:
    """Tell whether it holds a table, such as an `eval_set`, or an entry for each training row."""
    if shape := getattr(value, "shape", ()):
        return len(shape) > 1 or n_rows in (None, shape[0])
    if isinstance(value, Mapping):
        return any(_has_rows(part, n_rows) for part in value.values())
    if isinstance(value, list | tuple) and any(_has_rows(part, n_rows) for part in value):
        return True
    return isinstance(value, Sized) and not isinstance(value, str | np.ndarray) and len(value) == n_rows
