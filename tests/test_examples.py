"""The examples run, and show what they claim to."""

import os
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stacklite as sl

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_breast_cancer(run):
    scores = run("breast_cancer.py")["scores"]
    assert len(scores["F1"]) == 6
    assert min(scores["F1"].values()) > 0.9
    assert abs(scores["accuracy"]["stacklite"] - scores["accuracy"]["scikit-learn (refits)"]) < 0.02


def test_wine(run, data_folder):
    found = run("wine.py", data_folder / "winequality-red.csv")
    stack, theirs, X = found["stack"], found["theirs"], found["X_test"]
    first = [0.096785, 0.503089, 0.400127, 0.404486, 0.374178, 0.221336, 0.114, 14.0]
    assert_allclose(sl.transform(stack, X).iloc[0], first, atol=5e-4)
    assert_allclose(sl.transform(stack, X), theirs.transform(X), atol=1e-9)
    assert_allclose(sl.predict_proba(stack, X), theirs.predict_proba(X), atol=1e-9)
    assert_array_equal(sl.predict(stack, X), theirs.predict(X))


def test_parkinsons_by_subject(run, data_folder):
    errors = run("parkinsons_by_subject.py", data_folder / "parkinsons-updrs.csv")["errors"]
    assert errors["with groups"] < 0.9 * errors["without groups"]


def test_bike_in_time_order(run, data_folder):
    with pytest.warns(sl.StackliteWarning, match="never held out"):
        errors = run("bike_in_time_order.py", data_folder / "bike-hour.csv")["errors"]
    assert errors["stack"] < errors["linear"]


def test_adult_weights(run, data_folder):
    losses = run("adult_weights.py", data_folder / "adult.csv")["losses"]
    assert losses["stack"] < 1.01 * losses.min() < 0.3


@mock.patch.dict(os.environ)  # A cluster sets OMP_NUM_THREADS here, which would reach later tests.
def test_dask_cluster(run):
    pytest.importorskip("distributed")
    assert run("dask_cluster.py")["gap"] < 1e-9
