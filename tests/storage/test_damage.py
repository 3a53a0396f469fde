"""Damaged, foreign and oversized files: each is refused, with the cause."""

import io
import json
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stacklite as sl
from stacklite.storage.errors import FileFormatError
from tests.storage.support import array_in, form_in, loaded, manifest_of, sample_file, saved, unzipped, zipped
from tests.support import fit, table


def refused(data, message):
    with pytest.raises(FileFormatError, match=message):
        loaded(data)


def manifest_only(text):
    return zipped({"manifest.json": text}, rehash=False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"a,b\n1,2\n", "not a stack file"),
        (pickle.dumps({}), "looks like a pickle"),
        (b"PK\x05\x06" + bytes(18), "has no manifest.json"),
        (manifest_only(b'{"name": "a web app"}'), "something else's"),
        (manifest_only(b'{"format": "stacklite", "version": NaN}'), "not strict JSON"),
        (manifest_only(b'{"format": "stacklite", "version": 1e999}'), "not strict JSON"),
        (manifest_only(b'{"format": "stacklite", "format": "stacklite"}'), "same key twice"),
        (manifest_only(b'{"format": "stacklite", "version": true}'), "version must be an integer"),
        (manifest_only(b"[" * 100_000), "not strict JSON"),
        (manifest_only(b"\xff"), "not strict JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files(data, message):
    refused(data, message)


def test_the_error_names_the_file(tmp_path):
    (tmp_path / "cut.stack").write_bytes(sample_file("sparse")[:-1])
    with pytest.raises(FileFormatError, match=r'cannot read ".*cut.stack": it is truncated'):
        sl.load(tmp_path / "cut.stack")


def test_two_stacks_end_to_end_are_not_read_as_the_last():
    refused(sample_file("sparse") + sample_file("multilabel"), "other bytes before its own")


def test_a_newer_format_is_refused_but_its_manifest_can_be_read():
    data = manifest_only(b'{"format": "stacklite", "version": 3, "anything": []}')
    refused(data, "format version 3.*upgrade stacklite")
    assert manifest_of(data)["anything"] == []


def test_reading_the_manifest_reads_nothing_else():
    entries = unzipped(zipped(unzipped(sample_file("sparse"))))
    entries["models.bin"][0] ^= 1
    data = zipped(entries, rehash=False)
    refused(data, "models.bin does not have its stated SHA-256")
    assert manifest_of(data) == entries["manifest.json"]


def test_entries_must_be_those_of_the_manifest():
    entries = unzipped(sample_file("sparse"))
    refused(zipped(entries | {"extra": b""}, rehash=False), 'disagree about the entry "extra"')
    refused(zipped(entries | {"extra": b""}), "an entry that nothing refers to")
    refused(zipped(entries, compression=zipfile.ZIP_BZIP2), "other than deflate")
    file = io.BytesIO(zipped(entries))
    with zipfile.ZipFile(file, "a") as again, pytest.warns(UserWarning, match="Duplicate name"):
        again.writestr("models.bin", b"")
    refused(file.getvalue(), "repeats an entry")


@pytest.mark.parametrize("right_checksum", [False, True])
def test_an_entry_that_inflates_past_its_stated_size(right_checksum):
    text = b'{"format": "stacklite"}'
    data = bytearray(zipped({"manifest.json": text + b" " * 10**6}, False, zipfile.ZIP_DEFLATED))
    directory = data.rindex(b"PK\x01\x02")
    struct.pack_into("<I", data, directory + 24, len(text))
    if right_checksum:
        struct.pack_into("<I", data, directory + 16, zlib.crc32(text + b" "))
    refused(data, "manifest.json (cannot be read|does not inflate to its stated size)")


def test_stated_sizes_past_the_limits_are_refused_unread():
    data = bytearray(zipped(unzipped(sample_file("sparse"))))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 2**31)
    refused(data, "passes the limit of .* inflated bytes")


@pytest.mark.parametrize("entry", ["manifest.json", "models/0.json"])
@pytest.mark.parametrize(
    ("filler", "message"),
    [(b"0," * 10**7, "bytes of JSON"), (b"[]," * 300_000, "JSON lists")],
    ids=["long", "lists"],
)
def test_json_is_bounded_by_the_size_of_the_file(entry, filler, message):
    entries = unzipped(sample_file("multilabel"))
    entries[entry] = b'{"format": "stacklite", "x": [' + filler + b"0]}"
    data = zipped(entries, entry != "manifest.json", zipfile.ZIP_DEFLATED, level=9)
    tracemalloc.start()
    try:
        refused(data, message)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(filler) + 10**6
    finally:
        tracemalloc.stop()


def test_the_most_repetitive_manifests_of_the_first_release_open():
    """It wrote a few lines for each change of dtype, and deflated them at level 1."""
    entries = unzipped((Path(__file__).parent / "golden" / "multioutput.stack").read_bytes())
    manifest = entries["manifest.json"]
    manifest["unread"] = [
        {"kind": "number", "dtype": dtype, "count": 1} for dtype in ("int8", "bool")
    ] * 70_000
    entries = unzipped(zipped(entries))
    entries["manifest.json"] = json.dumps(entries["manifest.json"], indent=4).encode()
    data = zipped(entries, False, zipfile.ZIP_DEFLATED)
    assert len(entries["manifest.json"]) > 64 * len(data)
    assert list(loaded(data).members) == ["ridge", "trees"]


def test_a_stack_that_would_inflate_too_far_is_stored_as_it_is():
    X, y = table(30, 0)
    stack = fit(X, y, Ridge(), cv=2)
    data = saved(stack, metadata={"empty": [[]] * 200_000})
    np.testing.assert_array_equal(sl.predict(loaded(data), X), sl.predict(stack, X))
    refused(zipped(unzipped(data), compression=zipfile.ZIP_DEFLATED), "passes the limit")


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("mixed", "stack/members/0/seen/0/2", 3, "seen/0/2 must lie in 0 to 2"),
        ("mixed", "stack/members/0/seen/0/2", 1, "same class twice"),
        ("mixed", "stack/members/0/seen", [[0, 1, 2]], "has shape"),
        ("mixed", "stack/members/0/inputs/columns/names/0", "gone", "must name columns of the table"),
        ("mixed", "stack/members/0/name", "boosted", "distinct names"),
        ("mixed", "stack/members/0/kind", "label", 'must be one of "probability"'),
        ("mixed", "stack/members/1/estimator/json", "models/0.json", "another owner"),
        ("mixed", "stack/members/1/estimator", None, "either estimators or stacks"),
        ("mixed", "stack/members/0/estimator/pickle/environment/packages", {"this.x": None}, "import names"),
        ("mixed", "stack/target/classes/values", ["low", "high", "<=50K"], "rising labels"),
        ("mixed", "stack/target/classes/dtype", "U2", "its dtype cannot hold"),
        ("mixed", "stack/target/classes/dtype", "U9999999", "characters of padded labels"),
        ("layered", "stack/target/classes/values/1", {"decimal": "1e999999999"}, "exponent is past"),
        ("mixed", "stack/target/classes/dtype", "V8", "cannot be"),
        ("mixed", "stack/schema/types/3/levels/1", 30, "same level twice"),
        ("mixed", "stack/schema/types/3/levels/1", {"eval": "1"}, "must be one of"),
        ("mixed", "stack/schema/types/3/levels/1", json.loads('{"tuple": [' * 17 + "]}" * 17), "nested more"),
        ("mixed", "stack/schema/types/6/dtype", "datetime64[us, dateutil/Europe/Paris]", "cannot be"),
        ("mixed", "stack/members/0/estimator/form/holds_rows", True, "must say truly"),
        ("mixed", "metadata", [], "metadata must be an object"),
        ("mixed", "stack/passthrough", None, "reads other columns"),
        ("sparse", "stack/schema/types/0/count", 10**12, "limit of 33,554,432 columns"),
        ("sparse", "stack/meta/source/names", [["x", 0, 10**9]], "limit of 33,554,432 columns"),
        ("sparse", "stack/members/1/inputs/columns/ranges/0", [6, 7], "must lie in"),
        ("sparse", "stack/members/1/inputs/columns/ranges/0", [0, 1], "distinct columns"),
        ("sparse", "stack/members/0/estimator/form/check/count", 1001, "must lie in 1 to 1000"),
    ],
)
def test_edited_manifests(name, place, value, message):
    entries = unzipped(sample_file(name))
    *path, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    owner = entries["manifest.json"]
    for key in path:
        owner = owner[key]
    owner[last] = value
    refused(zipped(entries), message)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("children", 0, "allows a cycle"),
        ("children", 10**6, "references must lie in"),
        ("children", -(10**6), "references must lie in"),
        ("feature", 3, "feature must lie in 0 to 2"),
        ("feature", -1, "feature must lie in 0 to 2"),
        ("leaves", np.nan, "must be finite"),
    ],
)
def test_edited_trees(field, value, message):
    entries = unzipped(sample_file("layered"))
    trees = form_in(entries, "models/1", "Trees")
    array = array_in(entries, "models/1", trees[field]).astype(trees[field].pop("as", trees[field]["dtype"]))
    array.flat[0] = value
    trees[field] |= {"dtype": array.dtype.name, "offset": len(entries["models.bin"])}
    entries["models.bin"] += array.tobytes()
    refused(zipped(entries), message)


def test_a_few_bytes_cannot_ask_for_much_work():
    entries = unzipped(sample_file("multioutput"))
    affine, model = form_in(entries, "models/0", "Affine"), entries["models/0.json"]["forms"]["predict"][0]

    def with_steps(*steps):
        model["form"] = {"type": "Chain", "steps": [*steps, affine]}
        return zipped(entries)

    def added(*numbers):
        offset = len(entries["models.bin"])
        entries["models.bin"] += np.array(numbers, "<i4").tobytes()
        return {"dtype": "int32", "shape": [len(numbers)], "offset": offset}

    wide, narrow = (
        {"type": "OneHot", "sizes": added(2**23, 1, 1)},
        {"type": "Select", "columns": added(0, 1, 2)},
    )
    refused(
        with_steps(wide, *[{"type": "Link", "function": "tanh"}] * 20, narrow), "operations on the check rows"
    )
    repeated = {"type": "Select", "columns": added(*[0] * 10**5)}
    refused(with_steps(*[repeated] * 1000), "bytes of arrays")
    # Each of these has few outputs, and would take minutes.
    pairs = {"type": "Select", "columns": added(*[0] * (256 * 255 // 2))}
    refused(with_steps(pairs, {"type": "Coupling", "classes": 256}, narrow), "operations on")
    joined = {"type": "Combine", "operation": "add", "parts": (2**23 + 2) // 2}
    refused(with_steps(wide, joined, {"type": "Select", "columns": added(0, 0, 0)}), "operations on")
    refused(with_steps(json.loads('{"type": "Chain", "steps": [' * 40 + "]}" * 40)), "nested more than 32")
    refused(with_steps({"type": "Pickle"}), "type must be one of")
    affine["weights"]["shape"] = [2**31, 2**31]
    refused(with_steps(), "past the end")


def test_edited_out_of_fold_results():
    for pick, value, message in [
        (lambda oof: oof["folds"][0]["splits"][0][0], 200, "but X has 60 rows"),
        (lambda oof: oof["matrix"]["raw"]["indices"], 2, "index out of range"),
        (lambda oof: oof["y"], np.inf, "y is out of range"),
    ]:
        entries = unzipped(sample_file("sparse"))
        array_in(entries, "out_of_fold", pick(entries["out_of_fold.json"]))[0] = value
        refused(zipped(entries), message)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_fuzzing():
    done = subprocess.run(
        [sys.executable, "-m", "tests.storage.fuzz", "0", "1000"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = json.loads(done.stdout)
    assert all(outcomes[f"{kind}: refused"] > 100 for kind in ("bytes", "json", "arrays")), outcomes
