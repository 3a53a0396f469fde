"""The optional values for each training row: predictions, folds, index, raw columns, y, weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import Recast
from stacklite.data.tables import index_of
from stacklite.errors import InputError
from stacklite.frozen import FrozenMap
from stacklite.storage.arrays import ArrayReader, ArrayWriter
from stacklite.storage.strict_json import Node
from stacklite.storage.table_json import read_index, read_table, write_index, write_table
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Member, Meta
from stacklite.values.folds import Folds
from stacklite.values.origins import Origin
from stacklite.values.predictions import MetaMatrix, Predictions

_INTEGERS = "u?int(8|16|32|64)"


def write_out_of_fold(stack: StackArtifact, blob: ArrayWriter) -> dict[str, Any]:
    meta, matrix = stack.meta, stack.meta.matrix
    blocks = [member.oof for member in stack.members.values()]
    if not (lengths := {len(part) for part in (*blocks, matrix, meta.y) if part is not None}):
        raise InputError(
            "this stack has no out-of-fold results to keep: it was loaded or imported without them"
        )
    if len(lengths) > 1:
        raise InputError(
            "out-of-fold results cannot be kept: this stack's models were fitted on different rows"
        )
    folds: list[Folds] = []
    indexes: list[pd.Index] = []

    def block(own: Predictions | None) -> dict[str, Any] | None:
        if own is None:
            return None
        values = blob.add(own.values.astype(np.float64, copy=False))
        return {"values": values, "index": _place(own.index, indexes), "folds": _place(own.folds, folds)}

    written: dict[str, Any] = {"rows": lengths.pop(), "members": list(map(block, blocks)), "matrix": None}
    if matrix is not None:
        raw = matrix.raw
        written["matrix"] = {
            "predictions": list(map(block, matrix.predictions)),
            "raw": None if raw is None else write_table(raw, blob),
            "raw_index": _place(index_of(raw), indexes),
        } | ({"raw_dtypes": _write_dtypes(matrix)} if matrix.recast else {})
    return written | {
        "y": None if meta.y is None else blob.add(meta.y),
        "sample_weight": None if meta.sample_weight is None else blob.add(meta.sample_weight),
        "folds": [_write_folds(own, blob) for own in folds],
        "indexes": [write_index(index, blob) for index in indexes],
    }


def read_out_of_fold(node: Node, blob: ArrayReader, stack: StackArtifact) -> StackArtifact:
    """Read the out-of-fold results, and return the stack with them."""
    # A row takes at least one float64, which bounds what the folds' masks can ask for.
    n_rows, members = node["rows"].integer(1, blob.size // 8), list(stack.members.values())
    folds = [_read_folds(own, blob, n_rows) for own in node["folds"].items()]
    indexes = [read_index(index, blob, n_rows) for index in node["indexes"].items()]
    weights = blob.get(node["sample_weight"], "float64", (n_rows,)) if node["sample_weight"] else None
    node.demand(weights is None or (np.isfinite(weights) & (weights >= 0)).all(), "has a weight below 0")
    y = _read_y(node["y"], blob, n_rows, stack.meta) if node["y"] else None
    of_y = None if y is None else Origin.of(y)

    def block(own: Node, member: Member) -> Predictions:
        values = blob.get(own["values"], "float64", (n_rows, len(member.outputs)))
        index, splits = _pick(own["index"], indexes), _pick(own["folds"], folds)
        if splits is None or of_y is None or (member.origin or of_y).rows != of_y.rows:
            return member.predictions(values, index, folds=splits)
        rows = {"y": y, "sample_weight": weights, "origin": member.origin or of_y}
        return member.predictions(values, index, folds=splits, **rows)

    matrix = None
    if given := node["matrix"]:
        blocks = tuple(map(block, given["predictions"].items(len(members)), members))
        given.demand(bool(given["raw"]) == bool(stack.passthrough), "must have raw columns if the stack has")
        raw = stack.passthrough and read_table(given["raw"], blob, n_rows, len(stack.passthrough.schema))
        if isinstance(raw, pd.DataFrame) and given["raw_index"]:
            raw.index = _pick(given["raw_index"], indexes)
        matrix = MetaMatrix(blocks, raw, _read_dtypes(given, raw))
        given.demand(matrix.columns == stack.meta.columns, "has other columns than the meta model")
    return replace(
        stack,
        members=FrozenMap(
            (member.name, replace(member, oof=block(own, member) if own else None))
            for member, own in zip(members, node["members"].items(len(members)))
        ),
        meta=replace(stack.meta, matrix=matrix, y=y, sample_weight=weights),
    )


def _write_dtypes(matrix: MetaMatrix) -> list[str | None]:
    """List the raw columns' dtypes in X. A meta model's selectors choose by them when it is fitted again."""
    given = {name: str(dtype) for name, _, dtype in matrix.recast}
    return [given.get(name) for name in matrix.columns[sum(b.shape[1] for b in matrix.predictions) :]]


def _read_dtypes(node: Node, raw: Any) -> Recast:
    if "raw_dtypes" not in node or not node["raw_dtypes"] or not isinstance(raw, pd.DataFrame):
        return ()
    columns = zip(raw.columns, raw.dtypes, node["raw_dtypes"].items(raw.shape[1]))
    return tuple((name, ours, given.text()) for name, ours, given in columns if given)


def _place(thing: Any, pool: list[Any]) -> int | None:
    """Return the position of some folds or an index in the pool that models share. A new one is added."""
    if thing is None:
        return None
    for place, other in enumerate(pool):
        if thing is other or (thing.identical(other) if isinstance(thing, pd.Index) else thing == other):
            return place
    pool.append(thing)
    return len(pool) - 1


def _pick(node: Node, pool: list[Any]) -> Any:
    return pool[node.integer(0, len(pool) - 1)] if node else None


def _write_folds(folds: Folds, blob: ArrayWriter) -> dict[str, Any]:
    narrow = np.min_scalar_type(folds.n_rows)
    return {
        "splits": [[blob.add(rows.astype(narrow)) for rows in split] for split in folds],
        "groups": None if folds.groups is None else blob.add(folds.groups),
        **({} if folds.copies is None else {"copies": blob.add(folds.copies)}),
        "fingerprint": folds.fingerprint,
    }


def _read_folds(node: Node, blob: ArrayReader, n_rows: int) -> Folds:
    node.spend("folds", len(node["splits"].listed()))
    splits: Any = [
        [blob.get(rows, _INTEGERS, (None,)) for rows in split.items(2)] for split in node["splits"].items()
    ]
    groups = blob.get(node["groups"], _INTEGERS, (n_rows,)) if node["groups"] else None
    copies = blob.get(node["copies"], _INTEGERS, (n_rows,)) if "copies" in node else None
    with node.constructing():
        folds = Folds(splits, n_rows, groups, copies=copies)
    node.demand(folds.fingerprint == node["fingerprint"].text(), "does not have its stated fingerprint")
    return folds


def _read_y(node: Node, blob: ArrayReader, n_rows: int, meta: Meta) -> np.ndarray:
    outputs, classes = meta.target.outputs, meta.target.classes
    y = blob.get(
        node, "float64" if classes is None else _INTEGERS, (n_rows, len(outputs)) if outputs else (n_rows,)
    )
    node.demand(
        (np.isfinite(y) if classes is None else (y >= 0) & (y < len(classes))).all(), "is out of range"
    )
    return y
