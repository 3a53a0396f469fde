"""State that all threads of a process share, and that jobs must therefore take turns with."""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_SPURIOUS = (
    "`sklearn.utils.parallel.delayed` should be used",  # when two threads pass scikit-learn's filters at once
    "X does not have valid feature names, but LGBM",  # LightGBM 4.6 makes names up for an array
)


_recording_lock, _recording = threading.Lock(), ExitStack()
_recorders: dict[object, tuple[int, list[warnings.WarningMessage]]] = {}


@contextmanager
def recorded_warnings(into: list[warnings.WarningMessage]) -> Iterator[None]:
    """Record this thread's warnings, and those of threads that have no recorder of their own.

    `catch_warnings` goes wrong if threads leave it out of order, so there is one, from the first thread
    that enters to the last that leaves.
    """
    me = object()
    try:
        with _recording_lock:
            if not _recorders:
                _recording.enter_context(warnings.catch_warnings())
                warnings.showwarning = _record
            _recorders[me] = threading.get_ident(), into
        # Each time, because estimators that filter warnings on two threads can leave an "ignore" behind.
        warnings.simplefilter("always")
        yield
    finally:
        with _recording_lock:
            _recorders.pop(me, None)
            if not _recorders:
                _recording.close()


def _record(
    message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    recorders = list(_recorders.values())
    own = [into for thread, into in recorders if thread == threading.get_ident()]
    for into in own[-1:] or [into for _, into in recorders[:1]]:
        into.append(warnings.WarningMessage(message, category, filename, lineno))


@contextmanager
def warnings_once(*muted: str) -> Iterator[list[warnings.WarningMessage]]:
    """Hold warnings back, then raise each kind once. Those that differ only in numbers are one kind.

    Messages that start with one of `muted` are dropped.
    """
    caught: list[warnings.WarningMessage] = []
    with recorded_warnings(caught):
        yield caught
    kinds = {(w.category, re.sub(r"[-+]?\d[\d.e+-]*", "", str(w.message))): w for w in reversed(caught)}
    for warning in reversed(kinds.values()):
        if not str(warning.message).startswith((*_SPURIOUS, *muted)):
            module = _module_at(warning.filename)
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno, module
            )


def _module_at(filename: str) -> str:
    modules = tuple(sys.modules.items())
    return next(
        (name for name, m in modules if getattr(m, "__dict__", {}).get("__file__") == filename), filename
    )


@contextmanager
def global_generator_kept() -> Iterator[None]:
    """Put numpy's global generator back: some estimators draw from it and have no seed to set.

    Not from a side thread, since the main one would then draw the same numbers twice.
    """
    state = np.random.get_state() if threading.current_thread() is threading.main_thread() else None
    try:
        yield
    finally:
        if state is not None:
            np.random.set_state(state)


_blas_owner = threading.Lock()


@contextmanager
def native_threads(threads: int) -> Iterator[None]:
    """Limit OpenMP, which has a setting per thread, and BLAS, whose one setting is the first comer's."""
    blas, openmp = _thread_pools(len(sys.modules))
    with ExitStack() as limits:
        if _blas_owner.acquire(blocking=False):
            limits.callback(_blas_owner.release)
            limits.enter_context(blas.limit(limits=threads))
        limits.enter_context(openmp.limit(limits=threads))
        yield


def native_thread_counts() -> list[int]:
    """How many threads each BLAS and OpenMP library may use right now."""
    return [library["num_threads"] for pool in _thread_pools(len(sys.modules)) for library in pool.info()]


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> tuple[ThreadpoolController, ThreadpoolController]:
    """Finding the libraries takes milliseconds, so we look again only after something was imported."""
    controller = ThreadpoolController()
    return controller.select(user_api="blas"), controller.select(user_api="openmp")


_svm_turn = threading.Condition()
_svm_fits: dict[int, bool] = {}


@contextmanager
def svm_generator(draws: bool) -> Iterator[None]:
    """Take turns at libsvm's and liblinear's one random generator.

    Every fit seeds it, so a fit that also draws from it must run alone.
    """
    me = threading.get_ident()
    try:
        with _svm_turn:
            _svm_turn.wait_for(lambda: not (_svm_fits if draws else any(_svm_fits.values())))
            _svm_fits[me] = draws
        yield
    finally:
        with _svm_turn:
            _svm_fits.pop(me, None)
            _svm_turn.notify_all()
