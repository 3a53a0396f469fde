"""What a file says of itself: metadata, the spec, training rows, and the command that shows them."""

import io
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, PredefinedSplit

import stacklite as sl
from stacklite.__main__ import main
from stacklite.estimators import StackingClassifier
from tests.storage.samples import sample
from tests.storage.support import loaded, manifest_of, sample_file, saved, unzipped, zipped
from tests.support import fit, table

X, Y = table(40)
PLAIN = sl.ModelSpec("plain", LogisticRegression())
FORMLESS = sl.ModelSpec("process", GaussianProcessClassifier(optimizer=None))


def test_metadata_survives_loading_and_saving_again():
    given = {
        "version": "7",
        "scores": {"auc": np.float32(0.5), "rows": np.int64(3)},
        "tags": ("a", None, True),
    }
    expected = {"version": "7", "scores": {"auc": 0.5, "rows": 3}, "tags": ["a", None, True]}
    stack = loaded(saved(sample("multilabel").stack, metadata=given))
    stack.metadata["tags"].clear()
    assert stack.metadata == manifest_of(saved(stack))["metadata"] == expected
    assert loaded(saved(stack, metadata={})).metadata == sample("multilabel").stack.metadata == {}


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("v1", "must be a dict"),
        ({1: "a"}, "has the key 1"),
        ({"a": [0, np.nan]}, r'metadata\["a"\]\[1\] is nan'),
        ({"a": np.timedelta64(1, "ns")}, "is a timedelta64"),
        ({"a": "\ud800"}, "JSON cannot hold"),
    ],
)
def test_metadata_that_would_not_come_back_is_refused(metadata, message):
    with pytest.raises(sl.StackliteError, match=message):
        saved(sample("multilabel").stack, metadata=metadata)


def test_a_stack_is_fitted_again_from_its_file():
    nested = sl.ModelSpec("inner", sl.StackSpec([PLAIN], cv=KFold(2)))
    stack = sl.fit_stack(sl.StackSpec([PLAIN, nested], cv=2, seed=3), X, Y)
    data = saved(loaded(saved(stack)))  # the spec is copied unopened
    spec = loaded(data, allow_pickle=True).spec
    assert spec == stack.spec
    np.testing.assert_array_equal(sl.predict_proba(sl.fit_stack(spec, X, Y), X), sl.predict_proba(stack, X))
    with pytest.raises(sl.StackliteError, match="only with allow_pickle=True"):
        sl.fit_stack(loaded(data).spec, X, Y)
    assert "spec.pickle.gz" not in unzipped(saved(stack, pickles=False))
    other = replace(loaded(data, allow_pickle=True), spec=replace(spec, seed=4))
    assert loaded(saved(other), allow_pickle=True).spec.seed == 4


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        (sl.StackSpec([PLAIN], cv=PredefinedSplit(np.arange(40) // 20)), "cv"),
        (sl.StackSpec([PLAIN], cv=list(KFold(2).split(X))), "cv"),
        (sl.StackSpec([PLAIN], cv=sl.make_folds(2, X, Y)), "cv"),
        (sl.StackSpec([replace(PLAIN, fit_params={"sample_weight": [1.5] * 40})], cv=2), "the fit_params"),
        (
            sl.StackSpec([PLAIN, sl.ModelSpec("far", sl.Outside(np.linspace(0.1, 0.9, 40)))], cv=2),
            "the predictions",
        ),
    ],
)
def test_a_spec_with_values_for_each_row_stays_out_of_the_file(spec, place):
    data = saved(sl.fit_stack(spec, X, Y))
    assert "spec.pickle.gz" not in unzipped(data)
    assert f"each training row, in {place}" in manifest_of(saved(loaded(data)))["spec"]["reason"]
    with pytest.raises(sl.StackliteError, match="values for each training row"):
        sl.fit_stack(loaded(data, allow_pickle=True).spec, X, Y)


def test_a_spec_that_cannot_be_pickled_or_opened_costs_only_itself():
    stack, lock = fit(X, Y), threading.Lock()
    locked = replace(stack, spec=sl.StackSpec([replace(PLAIN, features=lambda table: lock and ["a"])]))
    assert "cannot be pickled" in manifest_of(saved(locked))["spec"]["reason"]
    entries = unzipped(saved(stack)) | {"spec.pickle.gz": b"gone"}
    with pytest.warns(sl.StackliteWarning, match="comes without its spec: its pickle failed to open"):
        assert loaded(zipped(entries), allow_pickle=True).meta.estimators


def test_saving_warns_of_the_models_that_will_need_their_pickles():
    stack = sl.fit_stack(
        sl.StackSpec([PLAIN, sl.ModelSpec("inner", sl.StackSpec([FORMLESS], cv=2))], cv=2), X, Y
    )
    with pytest.warns(
        sl.StackliteWarning, match='allow_pickle=True.*: model "inner" > model "process" has no'
    ) as caught:
        sl.save(stack, io.BytesIO())
    assert [(warning.filename, "plain" in str(warning.message)) for warning in caught] == [(__file__, False)]


def test_forms_of_training_rows_are_declared_and_kept_out_of_a_serving_file(shown):
    stack = sample("reviews").stack
    members = manifest_of(saved(stack))["stack"]["members"]
    assert [member["estimator"]["form"]["holds_rows"] for member in members] == [False, True, False]
    for own in (stack, loaded(sample_file("reviews"))):
        with pytest.raises(sl.InputError, match='"svr" holds training rows.*allow_training_rows=True'):
            saved(own, pickles=False)
    text = shown(saved(stack, pickles=False, allow_training_rows=True))
    assert 'training rows: yes, in the array forms of "svr"' in text


def test_saving_a_drop_in_says_what_to_write():
    model = StackingClassifier([("plain", LogisticRegression())], cv=2).fit(X, Y)
    with pytest.raises(sl.InputTypeError, match=r"save\(model.stack_, path\)"):
        sl.save(model, io.BytesIO())


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
    def show(data):
        (tmp_path / "a.stack").write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["stacklite", str(tmp_path / "a.stack")])
        main()
        return capsys.readouterr().out

    return show


def test_the_command_shows_a_file_without_opening_its_pickles(shown):
    stack = sl.fit_stack(sl.StackSpec([PLAIN, FORMLESS], cv=2), X, Y)
    entries = unzipped(saved(stack, oof=True, metadata={"owner": "risk"}))
    text = shown(zipped(entries | {name: b"gone" for name in entries if name.endswith(".gz")}))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert f"plain {stack.meta.weights['plain']:.3f} LogisticRegression arrays" in lines
    assert {"a float64", 'needs pickles: yes, for "process"', 'owner: "risk"'} <= set(lines)
    assert "training rows: yes, in the out-of-fold results" in lines
    assert f"numpy {np.__version__}" in text


def test_the_command_shows_the_metric_and_the_libraries_of_the_members(shown):
    xgboost = pytest.importorskip("xgboost")
    boosted = sl.ModelSpec("boosted", xgboost.XGBClassifier(n_estimators=2))
    text = shown(saved(sl.fit_stack(sl.StackSpec([boosted], cv=2, metric="balanced_accuracy"), X, Y)))
    assert "fitted for balanced_accuracy" in text
    assert f"xgboost {xgboost.__version__}" in text


def test_the_command_keeps_names_as_text_and_fits_one_screen(shown):
    odd = "\x1b[2J\n\x9b\u202e\u2028"
    wide = X.assign(**{f"{n}{odd}": X["a"] for n in range(50)})
    stack = sl.fit_stack(sl.StackSpec([replace(PLAIN, name=odd)], cv=2), wide, np.where(Y, odd, "no"))
    text = shown(saved(stack, metadata={odd: odd, "long": "x" * 10_000}))
    assert text.replace("\n", "").isprintable()
    assert (text.count("\n") < 35, len(text) < 2500, r"\x1b[2J\n\x9b\u202e" in text) == (True, True, True)


def test_the_command_needs_only_numpy_and_pandas_and_names_a_fault(shown):
    path = Path(__file__).parent / "golden" / "layered.stack"
    script = """if True:
        import runpy, sys
        sys.modules.update(sklearn=None, scipy=None)
        runpy.run_module("stacklite", run_name="__main__")
    """
    done = subprocess.run(
        [sys.executable, "-c", script, path],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert b"version 1" in done.stdout, done.stderr
    with pytest.raises(SystemExit, match="error: cannot read .* truncated"):
        shown(sample_file("multilabel")[:-9])
