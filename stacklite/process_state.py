"""State that all threads of a process share, and that jobs must therefore take turns with."""

import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

# The first is told better by `oof_predict`; the second is an artefact of scikit-learn's racing filters.
_MUTED = ("The least populated class in y", "`sklearn.utils.parallel.delayed` should be used")


class _Shared:
    """Holds a context open from the first thread that enters to the last that leaves.

    A context that saves and restores process-wide state goes wrong if threads leave it out of order.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._stack = threading.Lock(), 0, ExitStack()

    @contextmanager
    def within(self, context: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._stack.enter_context(context())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._stack.close()


_recording, _blas = _Shared(), _Shared()


@contextmanager
def recorded_warnings(into: list[warnings.WarningMessage]) -> Iterator[None]:
    """Record all warnings. They go `into` the list of whoever began the recording."""

    @contextmanager
    def record() -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.showwarning = lambda *details: into.append(warnings.WarningMessage(*details[:4]))
            yield

    with _recording.within(record):
        # Each time, because estimators that filter warnings on two threads can leave an "ignore" behind.
        warnings.simplefilter("always")
        yield


@contextmanager
def warnings_once() -> Iterator[list[warnings.WarningMessage]]:
    """Hold warnings back, then raise each kind once. Those that differ only in numbers are one kind."""
    caught: list[warnings.WarningMessage] = []
    with recorded_warnings(caught):
        yield caught
    kinds = {(w.category, re.sub(r"[-+]?\d[\d.e+-]*", "", str(w.message))): w for w in reversed(caught)}
    for warning in reversed(kinds.values()):
        if not str(warning.message).startswith(_MUTED):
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
def native_threads(threads: int) -> Iterator[None]:
    """Limit BLAS, which is one setting for the process, and OpenMP, which is one per thread."""
    blas, openmp = _thread_pools(len(sys.modules))
    with _blas.within(lambda: blas.limit(limits=threads)), openmp.limit(limits=threads):
        yield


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
