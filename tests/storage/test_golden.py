"""Files of format version 1, as its first release wrote them. Every later release must open them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import sklearn

import stacklite as sl
from tests.storage.read_files import check
from tests.storage.samples import sample
from tests.storage.support import assert_same_parts, objects_in, saved, unzipped, validator

FOLDER = Path(__file__).parent / "golden"
NAMES = ["arithmetic", "layered", "mixed", "multilabel", "multioutput", "sparse", "pooled", "blended"]


@pytest.mark.parametrize("name", NAMES)
def test_golden_files_give_their_outputs_and_lose_nothing(name, tmp_path):
    path = FOLDER / f"{name}.stack"
    again = tmp_path / path.name
    again.write_bytes(saved(check(path)))
    shutil.copy(path.with_suffix(".json"), tmp_path)
    validator().validate(sl.read_manifest(again))
    assert_same_parts(check(again), sl.load(path))
    before, after = (
        {name: own for name, own in unzipped(file.read_bytes()).items() if name.endswith(".gz")}
        for file in (path, again)
    )
    assert after == before


def test_golden_files_cover_the_forms_of_version_1():
    parts = [own for name in NAMES for own in objects_in(unzipped((FOLDER / f"{name}.stack").read_bytes()))]
    for key, count in [("type", 10), ("operation", 9), ("function", 21)]:
        assert len({own[key] for own in parts if key in own}) == count
    assert any(own["set_splits"]["shape"][0] for own in parts if own.get("type") == "Trees")
    assert any(own.get("vocabularies") for own in parts)
    assert any(own.get("by_value") for own in parts)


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
def test_golden_stacks_and_specs_inside_pickles_come_back():
    stack = with_estimators("wrapped")
    wrapper, drop_in = (member.estimators[0][-1] for member in stack.members.values())
    assert type(wrapper.spec.models[0].estimator) is sl.OutOfBag
    assert list(drop_in.stack_.members) == ["ridge"]
    assert type(stack.meta.spec.estimator[-1].spec) is sl.StackSpec


@pytest.mark.parametrize(("name", "kind"), [("pooled", "LogPool"), ("blended", "NonNegativeBlend")])
@pytest.mark.filterwarnings("error::stacklite.StackliteWarning")
def test_golden_estimators_come_back(name, kind):
    stack, rows = with_estimators(name), sample(name).rows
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
