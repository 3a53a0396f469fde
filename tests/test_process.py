"""Fitting and predicting leave other threads' warnings, filters and random numbers alone."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import stacklite as sl
from stacklite.process import muted
from tests.support import fit, spec_of, table

X, y = table(n_classes=0)


def on_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def during_a_fit(action):
    results = []

    class Waiting(Ridge):
        def fit(self, X, y):
            results.append(on_another_thread(action))
            return super().fit(X, y)

    fit(X, y, Waiting())
    return results


def is_raised(text="its own"):
    try:
        warnings.warn(text, stacklevel=1)
    except UserWarning:
        return True
    return False


def test_another_thread_never_draws_the_same_number_twice():
    assert np.random.random() not in during_a_fit(np.random.random)


@pytest.mark.filterwarnings("error:its own")
def test_another_thread_keeps_its_warnings():
    before = list(warnings.filters), warnings.showwarning
    seen = during_a_fit(lambda: (is_raised(), list(warnings.filters), warnings.showwarning))
    assert seen == [(True, *before)] * 4


def test_a_filter_that_another_thread_sets_stays():
    during_a_fit(lambda: warnings.filterwarnings("error", "its own"))
    assert is_raised()


@pytest.mark.filterwarnings("error")
def test_muting_holds_for_one_thread_and_the_chosen_messages():
    before = list(warnings.filters)
    with muted("its own"):
        assert (is_raised(), is_raised("another"), on_another_thread(is_raised)) == (False, True, True)
    assert warnings.filters == before


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_estimators_that_catch_warnings_side_by_side_leave_no_filter_behind():
    turns, entered, both_in, left = iter(range(9)), threading.Event(), threading.Event(), threading.Event()

    class Catching(Ridge):
        """The first fit to enter `catch_warnings` is also the first to leave it."""

        def fit(self, X, y):
            super().fit(X, y)
            if next(turns) == 0:
                with warnings.catch_warnings(action="ignore"):
                    entered.set()
                    assert both_in.wait(10)
                left.set()
            elif not left.is_set():
                assert entered.wait(10)
                with warnings.catch_warnings(action="ignore"):
                    both_in.set()
                    assert left.wait(10)
            return self

    before = list(warnings.filters)
    sl.fit_stack(spec_of(Catching()), X, y, n_jobs=2)
    assert warnings.filters == before
