"""Files in memory, and edits to them that put sizes and hashes right again."""

import dataclasses
import hashlib
import io
import json
import zipfile
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd

import stacklite as sl
from stacklite.process import muted
from stacklite.testing import assert_same
from tests.storage.samples import sample


def saved(stack, **options):
    file = io.BytesIO()
    with muted("this file will open only with allow_pickle"):
        sl.save(stack, file, **options)
    return file.getvalue()


def loaded(data, **options):
    return sl.load(io.BytesIO(data), **options)


def manifest_of(data):
    return sl.read_manifest(io.BytesIO(data))


@cache
def sample_file(name):
    return saved(sample(name).stack, **sample(name).options)


def unzipped(data):
    """The entries by name; JSON parsed, anything else as a bytearray."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return {
        name: json.loads(raw) if name.endswith(".json") else bytearray(raw) for name, raw in entries.items()
    }


def zipped(entries, rehash=True, compression=zipfile.ZIP_STORED, level=1):
    def encoded(content):
        return bytes(content) if isinstance(content, bytes | bytearray) else json.dumps(content).encode()

    others = {name: encoded(content) for name, content in entries.items() if name != "manifest.json"}
    manifest = entries["manifest.json"]
    if rehash:
        files = {
            name: {"size": len(raw), "sha256": hashlib.sha256(raw).hexdigest()}
            for name, raw in others.items()
        }
        manifest = manifest | {"files": files}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression, compresslevel=level) as archive:
        for name, raw in {"manifest.json": encoded(manifest), **others}.items():
            archive.writestr(name, raw)
    return file.getvalue()


def objects_in(value):
    """Every JSON object inside a value, outermost first."""
    if isinstance(value, dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(part)


def array_in(entries, stem, reference):
    """A writable view of the array that a reference in the entry `stem`.json points at."""
    count = int(np.prod(reference["shape"]))
    flat = np.frombuffer(
        entries[f"{stem.partition('/')[0]}.bin"], reference["dtype"], count, reference["offset"]
    )
    return flat.reshape(reference["shape"])


def form_in(entries, stem, kind):
    return next(form for form in objects_in(entries[f"{stem}.json"]["forms"]) if form.get("type") == kind)


@cache
def validator():
    schema = json.loads((Path(__file__).parents[2] / "specs" / "manifest.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def round_trip(stack, rows, outside=None, **options):
    """The stack as it loads without pickles, once it has proved to be the same and to save the same."""
    data = saved(stack, **options)
    validator().validate(manifest_of(data))
    again = loaded(data)
    assert saved(again) == data
    assert_same_parts(again, stack)
    for function in (sl.transform, *(getattr(sl, method) for method in stack.meta.methods)):
        ours, theirs = function(again, rows, outside=outside), function(stack, rows, outside=outside)
        assert_same(ours, theirs, tolerance=1e-12)
        assert function is sl.transform or ours.dtype == theirs.dtype
    if options.get("oof"):
        assert_same_results(again, stack)
    return again


def assert_same_parts(again, stack):
    assert spelled(again.target.classes) == spelled(stack.target.classes)
    assert spelled(again.target.outputs) == spelled(stack.target.outputs)
    assert list(again.members) == list(stack.members)
    assert spelled_inputs(again.passthrough) == spelled_inputs(stack.passthrough)
    if stack.origin:
        assert again.origin.rows == stack.origin.rows
        assert again.origin.has_columns_of(stack.origin) or len(stack.schema) > 10_000
    left_out = {"inputs", "estimators", "spec", "oof", "matrix", "y", "sample_weight"}
    left_out |= {"stored", "folds_fingerprint", "origin", "members", "_forms", "_engines"}
    for ours, theirs in zip([*again.members.values(), again.meta], [*stack.members.values(), stack.meta]):
        assert spelled_inputs(ours.inputs) == spelled_inputs(theirs.inputs)
        # By field, so that one that is added later cannot be forgotten.
        for name in {field.name for field in dataclasses.fields(theirs)} - left_out:
            assert getattr(ours, name) == getattr(theirs, name), name
        for inner, original in zip(ours.estimators, theirs.estimators):
            assert_same_parts(inner, original)


def assert_same_results(again, stack):
    pd.testing.assert_frame_equal(
        sl.oof_matrix(again), sl.oof_matrix(stack), check_exact=True, check_freq=False
    )
    np.testing.assert_array_equal(again.meta.y, stack.meta.y, strict=True)
    np.testing.assert_array_equal(again.meta.sample_weight, stack.meta.sample_weight, strict=True)
    assert again.meta.matrix.provenance == stack.meta.matrix.provenance
    for name, member in stack.members.items():
        assert again.members[name].oof.folds == member.oof.folds
        pd.testing.assert_frame_equal(
            again.members[name].oof.to_frame(), member.oof.to_frame(), check_freq=False
        )


def spelled(values):
    """Values in a form that tells 1 from 1.0 and from True."""
    if values is None:
        return None
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    return getattr(values, "dtype", None), [(type(value), value) for value in listed]


def spelled_inputs(inputs):
    if inputs is None:
        return None
    levels = [
        spelled(column.levels) for column in (*inputs.source.types, *inputs.schema.types) if column.levels
    ]
    return dataclasses.replace(inputs, positions=tuple(inputs.positions)), levels
