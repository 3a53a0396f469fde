"""Writing a stack file."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from stacklite.data.casting import read
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, as_table
from stacklite.errors import InputError, InputTypeError, blaming, warn
from stacklite.serving.input_schema import columns_read, common_levels_known
from stacklite.serving.predict import checked_stack
from stacklite.storage.archive import MANIFEST, own_entries, pack, sizes_and_hashes
from stacklite.storage.arrays import ArrayWriter
from stacklite.storage.capture import capture, meta_rows
from stacklite.storage.descriptions import metadata_text
from stacklite.storage.errors import FileFormatError
from stacklite.storage.files import PathOrFile, is_path, write_at, write_into
from stacklite.storage.limits import FORMAT, MAX_CHECK_ROWS, MAX_STACK_DEPTH, VERSION
from stacklite.storage.model_json import MODEL_ARRAYS, holds_rows, write_stored
from stacklite.storage.out_of_fold import write_out_of_fold
from stacklite.storage.pickles import LIBRARIES, environment_of
from stacklite.storage.schema_json import write_inputs, write_origin, write_schema, write_target
from stacklite.storage.spec_pickle import write_spec
from stacklite.storage.strict_json import dump_json
from stacklite.storage.structure import read_file
from stacklite.storage.value_json import write_value
from stacklite.types import TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Meta
from stacklite.values.stored import NoForm


def save(
    stack: StackArtifact,
    path: PathOrFile,
    *,
    oof: bool | None = None,
    pickles: bool = True,
    check_rows: TableLike | None = None,
    metadata: Mapping[str, Any] | None = None,
    allow_training_rows: bool = False,
) -> None:
    """Write a stack as one zip: a manifest, the array forms, and a pickle of each model.

    A path holds the old file until the new one is whole and on the disk. A warning names the models that
    have no array form, since the file will then open only with `allow_pickle=True`.

    Parameters
    ----------
    stack : StackArtifact
    path : path or binary file
    oof : bool, optional
        Keep the out-of-fold results, which `oof_matrix`, the reports, `prune` and `reuse` need. They include
        the training targets, weights, index and passthrough columns. By default they are left out, unless
        the stack was loaded with them.
    pickles : bool
        False gives a small file that only serves, and that holds no training rows. Every model must then have
        an array form. An estimator's own pickle may hold training rows, as those of k-NN and SVC do.
    check_rows : table of shape (n_rows, n_columns), optional
        Up to 1,000 rows to check each model on at load, instead of synthetic ones. They go into the file.
    metadata : dict, optional
        A JSON object of your own, such as a version and scores. It comes back as `stack.metadata` and as
        `read_manifest(path)["metadata"]`. By default a loaded stack keeps the metadata that it has.
    allow_training_rows : bool
        With `pickles=False`, accept array forms that hold training rows, as those of k-NN and SVMs do.

    Examples
    --------
    >>> import io
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("ridge", RidgeClassifier())]), X, y)
    >>> file = io.BytesIO()
    >>> sl.save(stack, file)
    >>> sl.predict(sl.load(file), X[[0, 60, 140]]).tolist()
    [0, 1, 2]
    >>> sl.read_manifest(file)["stack"]["members"][0]["estimator"]["form"]["check"]
    {'rows': 'synthetic', 'count': 16, 'methods': ['decision_function']}
    """
    meta, to_path = checked_stack(stack).meta, is_path(path, "write")
    flags = {"oof": oof is not None and oof, "pickles": pickles, "allow_training_rows": allow_training_rows}
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise InputTypeError(f"{name} must be True or False, not {flag!r}")
    metadata = stack.metadata if metadata is None else json.loads(metadata_text(metadata))
    if oof is None:
        oof = _is_loaded(meta) and meta.y is not None
    with blaming("check_rows"):
        rows = None if check_rows is None else as_table(check_rows, like=stack.schema)
    if rows is not None and not 1 <= rows.shape[0] <= MAX_CHECK_ROWS:
        raise InputError(f"check_rows must have 1 to {MAX_CHECK_ROWS:,} rows, not {rows.shape[0]:,}")
    writer = _Writer(pickles, pickles or allow_training_rows)
    try:
        data = _packed(writer.file(stack, oof, rows, metadata))
    except FileFormatError as error:
        raise InputError(f"this stack does not fit the file format: {error}") from None
    write: Any = write_at if to_path else write_into
    write(path, data)
    if writer.without_form:
        models = "; ".join(dict.fromkeys(writer.without_form))
        warn(f"this file will open only with allow_pickle=True, and with the same libraries: {models}")


def _is_loaded(meta: Meta) -> bool:
    nested = (inner.meta for inner in meta.estimators if isinstance(inner, StackArtifact))
    return meta.stored is not None or any(map(_is_loaded, nested))


def _packed(entries: dict[str, bytes]) -> bytes:
    """Zip the entries and read them back: a file that would be refused must never replace a sound one."""
    try:
        read_file(own_entries(entries, len(data := pack(entries, zipfile.ZIP_DEFLATED))))
    except FileFormatError:  # some limits grow with the size of the file
        read_file(own_entries(entries, len(data := pack(entries, zipfile.ZIP_STORED))))
    return data


def _without_unread_levels(stack: StackArtifact) -> Schema:
    """Drop the levels that no model knows, since they would only give training data away."""
    schema = stack.schema
    if not schema.common and not any(column.levels for column in schema.distinct):
        return schema
    read = columns_read(stack)
    known: list[set[Any]] = [set() for _ in schema.types]
    for inputs in filter(None, [stack.passthrough, *(member.inputs for member in stack.members.values())]):
        for p, seen in zip(inputs.positions, inputs.schema.types):
            if p in read and (levels := set(schema.types[p].levels)):
                is_subset = seen.kind == "category" and levels.issuperset(seen.levels)
                known[p].update(seen.levels if is_subset else levels)
    types = (
        replace(c, levels=tuple(filter(own.__contains__, c.levels))) for c, own in zip(schema.types, known)
    )
    common = tuple(own for own in common_levels_known(stack).items() if own[0] in read)
    return replace(schema, types=tuple(types), common=common)


class _Writer:
    """Collects a file's entries. They are numbered, so that no name of the user's becomes a path."""

    def __init__(self, pickles: bool, training_rows: bool) -> None:
        self.pickles, self.training_rows, self.count = pickles, training_rows, 0
        self.entries: dict[str, bytes] = {}
        self.arrays = ArrayWriter()
        self.without_form: list[str] = []

    def file(self, stack: StackArtifact, oof: bool, rows: Table | None, metadata: Any) -> dict[str, bytes]:
        """All the entries, with the manifest first."""
        results = self.out_of_fold(stack) if oof else None
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "metadata": metadata,
            "environment": asdict(environment_of(LIBRARIES)),
            "stack": self.stack(stack, rows, ()),
            "spec": write_spec(stack, self.pickles, self.entries),
            "out_of_fold": results,
        }
        self.entries[MODEL_ARRAYS] = bytes(self.arrays.data)
        return {
            MANIFEST: dump_json(manifest | {"files": sizes_and_hashes(self.entries)}, indent=2),
            **self.entries,
        }

    def out_of_fold(self, stack: StackArtifact) -> dict[str, str]:
        blob, names = ArrayWriter(), {"json": "out_of_fold.json", "arrays": "out_of_fold.bin"}
        self.entries[names["json"]] = dump_json(write_out_of_fold(stack, blob))
        self.entries[names["arrays"]] = bytes(blob.data)
        return names

    def stack(self, stack: StackArtifact, rows: Table | None, within: tuple[str, ...]) -> dict[str, Any]:
        if len(within) > MAX_STACK_DEPTH:
            raise FileFormatError(f"it is nested more than {MAX_STACK_DEPTH} stacks deep")
        meta = stack.meta
        weights = [[write_value(name), float(w)] for name, w in (meta.weights or {}).items()] or None
        metrics = [
            [write_value(label), own if isinstance(own, str) else None] for label, own in meta.metrics.items()
        ]
        return {
            "schema": write_schema(_without_unread_levels(stack)),
            "target": write_target(stack.target),
            **({"origin": write_origin(origin)} if (origin := stack.origin) else {}),
            "folds": stack.folds.fingerprint if stack.folds else meta.folds_fingerprint,
            "members": [
                self._model(member, stack, rows, within)
                | {"method": member.method, "kind": member.kind, "serve": member.serve, "key": member.key}
                | ({"loss": member.loss} if member.loss else {})
                for member in stack.members.values()
            ],
            "passthrough": write_inputs(stack.passthrough) if stack.passthrough else None,
            "meta": self._model(meta, stack, None if rows is None else meta_rows(stack, rows), within)
            | {"methods": list(meta.methods), "default": meta.default, "weights": weights, "seed": meta.seed}
            | {"source": write_schema(meta.inputs.source)}
            | ({"metrics": metrics} if metrics else {}),
        }

    def _model(
        self, model: FittedModel, stack: StackArtifact, rows: Table | None, within: tuple[str, ...]
    ) -> dict[str, Any]:
        estimator = stacks = None
        if rows is not None and model.class_order:
            rows = read(replace(model.inputs, flat=False), rows, model.title)
        if any(isinstance(inner, StackArtifact) for inner in model.estimators):
            with blaming(model.title):
                stacks = [self.stack(inner, rows, (*within, model.title)) for inner in model.estimators]
        elif model.class_order:
            stored = capture(model, stack, rows, self.pickles)
            if isinstance(forms := stored.sound_forms, NoForm):
                fault = f"{model.title} has no array form ({forms.reason})"
                if not self.pickles:
                    raise InputError(f"{fault}, so a file without pickles could not serve")
                self.without_form.append(" > ".join([*within, fault]))
            if not self.training_rows and holds_rows(stored.forms):
                raise InputError(
                    f"the array form of {model.title} holds training rows, which pickles=False leaves out; "
                    "to save them all the same, pass allow_training_rows=True"
                )
            stored = stored if self.pickles else replace(stored, pickle=None)
            with blaming(model.title):
                estimator = write_stored(stored, f"models/{self.count}", self.entries, self.arrays)
            self.count += 1
        return {
            "name": write_value(model.name),
            "description": model.description,
            "inputs": write_inputs(model.inputs),
            "seen": [list(map(int, class_order)) for class_order in model.class_order],
            "fit_seconds": float(model.fit_seconds),
            "estimator": estimator,
            "stacks": stacks,
        }
