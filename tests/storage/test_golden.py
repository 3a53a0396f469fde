"""Files of each format version, as its first release wrote them. Every later release must open them."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sklearn

import stacklite as sl
from stacklite.forms import FORMS
from stacklite.forms.numeric import LINKS, OPERATIONS
from tests.storage.read_files import check
from tests.storage.samples import sample
from tests.storage.support import assert_same_parts, objects_in, saved, unzipped, validator

FOLDER = Path(__file__).parent / "golden"
VERSION_1 = ["arithmetic", "layered", "mixed", "multilabel", "multioutput", "sparse", "pooled", "blended"]
VERSION_2 = [f"v2/{name}" for name in (*VERSION_1, "boosters", "kernels", "reviews", "parts")]


@pytest.mark.parametrize("name", VERSION_1 + VERSION_2)
def test_golden_files_give_their_outputs_and_lose_nothing(name, tmp_path):
    path = FOLDER / f"{name}.stack"
    again = tmp_path / path.name
    again.write_bytes(saved(check(path)))
    shutil.copy(path.with_suffix(".json"), tmp_path)
    for manifest in map(sl.read_manifest, (path, again)):
        validator().validate(manifest)
        assert manifest.get("metadata", {}) == sl.load(path).metadata
    assert_same_parts(check(again), sl.load(path))
    before, after = (
        {name: own for name, own in unzipped(file.read_bytes()).items() if name.endswith(".gz")}
        for file in (path, again)
    )
    assert after == before


def test_golden_files_cover_every_form():
    parts = [
        own for name in VERSION_2 for own in objects_in(unzipped((FOLDER / f"{name}.stack").read_bytes()))
    ]
    for key, everything in [("type", FORMS), ("operation", OPERATIONS), ("function", LINKS)]:
        assert {own[key] for own in parts if key in own} >= set(everything)
    assert any("as" in own for own in parts)
    assert any(isinstance(own.get("terms"), dict) for own in parts)
    assert any(own["set_splits"]["shape"][0] for own in parts if own.get("type") == "Trees")
    assert any(own.get("vocabularies") for own in parts)
    assert any(own.get("by_value") for own in parts)
    assert any(own.get("characters") for own in parts)


def test_the_specs_name_every_form_and_every_key():
    specs = "".join((FOLDER.parents[2] / "specs" / name).read_text() for name in ("format.md", "forms.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", specs))))
    keys = {field.name for form in FORMS.values() for field in dataclasses.fields(form)}
    # The manifest's schema allows no other keys than its own, and the other entries have no schema.
    keys |= {key for own in objects_in(validator().schema) for key in own.get("properties", ())}
    for name in VERSION_2:
        entries = unzipped((FOLDER / f"{name}.stack").read_bytes()) | {"manifest.json": None}
        keys |= {key for entry in entries.values() for own in objects_in(entry) for key in own}
    assert {*FORMS, *OPERATIONS, *LINKS, *keys} - named == set()


def test_golden_types():
    stack = sl.load(FOLDER / "mixed.stack")
    np.testing.assert_array_equal(stack.classes, np.array(["<=50K", "high", "low"], "U5"), strict=True)
    assert list(map(str, stack.schema.types[4].levels)) == ["(-inf, -0.5]", "(-0.5, 0.5]", "(0.5, inf]"]
    assert sl.oof_matrix(stack)["grade"].cat.categories.tolist() == [30, 10, 20]
    assert sl.oof_matrix(stack).index[59] == "row 59"


def with_estimators(name):
    path = FOLDER / f"{name}.stack"
    written_with = sl.read_manifest(path)["environment"]["packages"]["sklearn"]
    if sklearn.__version__.split(".")[:2] != written_with.split(".")[:2]:
        pytest.skip(f"pickles of scikit-learn's estimators need its version {written_with}")
    return check(path, allow_pickle=True)


@pytest.mark.filterwarnings("error::stacklite.StackliteWarning")
@pytest.mark.parametrize("folder", ["", "v2/"])
def test_golden_stacks_and_specs_inside_pickles_come_back(folder):
    stack = with_estimators(f"{folder}wrapped")
    wrapper, drop_in = (member.estimators[0][-1] for member in stack.members.values())
    assert type(wrapper.spec.models[0].estimator) is sl.OutOfBag
    assert list(drop_in.stack_.members) == ["ridge"]
    assert type(stack.meta.spec.estimator[-1].spec) is sl.StackSpec


@pytest.mark.filterwarnings("error::stacklite.StackliteWarning")
def test_a_golden_spec_comes_back():
    assert [model.name for model in with_estimators("v2/reviews").spec.models] == ["ridge", "svr", "median"]


@pytest.mark.filterwarnings("error::stacklite.StackliteWarning")
def test_the_golden_parts_of_a_starter_come_back():
    stack = with_estimators("v2/parts")
    assert type(stack.members["network"].estimators[0][-1]) is sl.NetworkClassifier
    assert (type(stack.meta.estimator), type(stack.spec.meta)) == (sl.DecisionRule, sl.Average)


@pytest.mark.parametrize(("name", "kind"), [("pooled", "LogPool"), ("blended", "NonNegativeBlend")])
@pytest.mark.filterwarnings("error::stacklite.StackliteWarning")
@pytest.mark.parametrize("folder", ["", "v2/"])
def test_golden_estimators_come_back(folder, name, kind):
    stack, rows = with_estimators(folder + name), sample(name).rows
    (chosen,), (inner,) = (member.estimators for member in stack.members.values())
    assert type(stack.meta.estimator) is type(inner.meta.estimator) is getattr(sl, kind)
    assert type(chosen[0].transformers_[1][1][0]) is sl.DateNumbers
    assert chosen[0].transformers[0][2](rows) == ["stock"]
    assert stack.meta.estimator.weights_ == dict(stack.meta.weights)
    np.testing.assert_array_equal(
        stack.meta.estimator.predict(sl.transform(stack, rows)).round(9),
        np.searchsorted(stack.classes, sl.predict(stack, rows))
        if name == "pooled"
        else sl.predict(stack, rows).round(9),
    )
    assert sl.leaderboard(stack)["score"].notna().all()
