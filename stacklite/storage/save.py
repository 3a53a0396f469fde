"""Writing a stack file."""

from dataclasses import asdict, replace
from typing import Any

from stacklite.data.casting import read
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, as_table
from stacklite.errors import InputError, InputTypeError, blaming
from stacklite.serving.predict import checked_stack
from stacklite.storage.archive import MANIFEST, Entries, PathOrFile, is_path, listed, pack, write_atomically
from stacklite.storage.capture import capture, meta_rows
from stacklite.storage.errors import FileFormatError
from stacklite.storage.limits import FORMAT, MAX_CHECK_ROWS, MAX_STACK_DEPTH, VERSION
from stacklite.storage.model_json import write_stored
from stacklite.storage.out_of_fold import write_out_of_fold
from stacklite.storage.pickles import LIBRARIES, environment_of
from stacklite.storage.schema_json import write_inputs, write_schema, write_target
from stacklite.storage.strict_json import dump_json, parse_json
from stacklite.storage.structure import read_file
from stacklite.storage.table_json import BlobWriter
from stacklite.storage.value_json import write_value
from stacklite.types import TableLike
from stacklite.values.artifact import FittedModel, Meta, StackArtifact
from stacklite.values.stored import NoForm


def save(
    stack: StackArtifact,
    path: PathOrFile,
    *,
    oof: bool | None = None,
    pickles: bool = True,
    check_rows: TableLike | None = None,
) -> None:
    """Write a stack as one zip: a manifest, the array forms, and a pickle of each model.

    A path holds the old file until the new one is whole and on the disk.

    Parameters
    ----------
    stack : StackArtifact
    path : path or binary file
    oof : bool, optional
        Keep the out-of-fold results, which `oof_matrix`, the reports, `prune` and `reuse` need. They include
        the training targets, weights, index and passthrough columns. By default they are left out, unless
        the stack was loaded with them.
    pickles : bool
        False gives a small file that only serves; every model must then have an array form. An estimator's
        own pickle may hold training rows, as those of k-NN and SVC do.
    check_rows : table of shape (n_rows, n_columns), optional
        Up to 1,000 rows to check each model on at load, instead of synthetic ones. They go into the file.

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
    if not isinstance(pickles, bool) or not isinstance(oof, bool | None):
        raise InputTypeError(f"oof and pickles must be True or False, not {oof!r} and {pickles!r}")
    if oof is None:
        oof = _is_loaded(meta) and meta.y is not None
    with blaming("check_rows"):
        rows = None if check_rows is None else as_table(check_rows, like=stack.schema)
    if rows is not None and not 1 <= rows.shape[0] <= MAX_CHECK_ROWS:
        raise InputError(f"check_rows must have 1 to {MAX_CHECK_ROWS:,} rows, not {rows.shape[0]:,}")
    try:
        data = _file(stack, oof, pickles, rows)
    except FileFormatError as error:
        raise InputError(f"this stack does not fit the file format: {error}") from None
    if to_path:
        write_atomically(path, data)  # type: ignore[arg-type]
    else:
        _write_all(path, data)


def _is_loaded(meta: Meta) -> bool:
    nested = (inner.meta for inner in meta.estimators if isinstance(inner, StackArtifact))
    return meta.stored is not None or any(map(_is_loaded, nested))


def _file(stack: StackArtifact, oof: bool, pickles: bool, rows: Table | None) -> bytes:
    writer = _Writer(pickles)
    results = writer.out_of_fold(stack) if oof else None
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "environment": asdict(environment_of(LIBRARIES)),
        "stack": writer.stack(stack, rows, 0),
        "out_of_fold": results,
        "files": listed(writer.entries),
    }
    # A file that the reader would refuse must never take the place of one that it opens.
    read_file(Entries(parse_json(dump_json(manifest), MANIFEST), writer.entries))
    return pack(manifest, writer.entries)


def _write_all(file: Any, data: bytes) -> None:
    # An unbuffered file may take a part only. Home-made writers take it all and return None.
    while data and (written := file.write(data)) is not None:
        data = data[written:]
    if hasattr(file, "flush"):
        file.flush()


def _without_unread_levels(stack: StackArtifact) -> Schema:
    """Drop the levels of the columns that no model reads, since they would only give training data away."""
    schema = stack.schema
    if not any(column.levels for column in schema.distinct):
        return schema
    read = _columns_read(stack)
    types = (column if p in read else replace(column, levels=()) for p, column in enumerate(schema.types))
    return replace(schema, types=tuple(types))


def _columns_read(stack: StackArtifact) -> set[int]:
    read = set(stack.passthrough.positions if stack.passthrough else ())
    for member in stack.members.values():
        positions = member.inputs.positions
        nested = [_columns_read(inner) for inner in member.estimators if isinstance(inner, StackArtifact)]
        read.update([positions[p] for p in set().union(*nested)] if nested else positions)
    return read


class _Writer:
    """Collects a file's entries. They are numbered, so that no name of the user's becomes a path."""

    def __init__(self, pickles: bool) -> None:
        self.pickles, self.count = pickles, 0
        self.entries: dict[str, bytes] = {}

    def out_of_fold(self, stack: StackArtifact) -> dict[str, str]:
        blob, names = BlobWriter(), {"json": "out_of_fold.json", "arrays": "out_of_fold.bin"}
        self.entries[names["json"]] = dump_json(write_out_of_fold(stack, blob))
        self.entries[names["arrays"]] = bytes(blob.data)
        return names

    def stack(self, stack: StackArtifact, rows: Table | None, depth: int) -> dict[str, Any]:
        if depth > MAX_STACK_DEPTH:
            raise FileFormatError(f"it is nested more than {MAX_STACK_DEPTH} stacks deep")
        meta = stack.meta
        weights = (
            [[write_value(name), float(w)] for name, w in meta.weights.items()] if meta.weights else None
        )
        return {
            "schema": write_schema(_without_unread_levels(stack)),
            "target": write_target(stack.target),
            "folds": stack.folds.fingerprint if stack.folds else meta.folds_fingerprint,
            "members": [
                self._model(member, stack, rows, depth)
                | {"method": member.method, "kind": member.kind, "serve": member.serve, "key": member.key}
                for member in stack.members.values()
            ],
            "passthrough": write_inputs(stack.passthrough) if stack.passthrough else None,
            "meta": self._model(meta, stack, None if rows is None else meta_rows(stack, rows), depth)
            | {"methods": list(meta.methods), "default": meta.default, "weights": weights, "seed": meta.seed}
            | {"source": write_schema(meta.inputs.source)},
        }

    def _model(
        self, model: FittedModel, stack: StackArtifact, rows: Table | None, depth: int
    ) -> dict[str, Any]:
        estimator = stacks = None
        if rows is not None and model.class_order:
            rows = read(replace(model.inputs, flat=False), rows, model.title)
        if any(isinstance(inner, StackArtifact) for inner in model.estimators):
            with blaming(model.title):
                stacks = [self.stack(inner, rows, depth + 1) for inner in model.estimators]
        elif model.class_order:
            stored = capture(model, stack, rows, self.pickles)
            if not self.pickles and isinstance(stored.forms, NoForm):
                raise InputError(
                    f"{model.title} has no array form ({stored.forms.reason}), "
                    "so a file without pickles could not serve"
                )
            stored = stored if self.pickles else replace(stored, pickle=None)
            with blaming(model.title):
                estimator = write_stored(stored, f"models/{self.count}", self.entries)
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
