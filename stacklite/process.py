"""Everything that we do to state which all threads of a process share.

docs/fitting.md lists these effects for users, under "Effects on the process".
"""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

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


class _OnOneThread(type):
    """The type of a warning category that matches every warning of one thread, and none of any other."""

    thread: int | None

    def __subclasscheck__(cls, category: type) -> bool:
        return threading.get_ident() == cls.thread


@contextmanager
def muted(*beginnings: str) -> Iterator[None]:
    """Ignore this thread's warnings, or only those whose message has one of the given beginnings.

    `warnings.catch_warnings` would swap the filters of all threads. This adds one that no other thread meets.
    """
    category = _OnOneThread("Muted", (Warning,), {"thread": threading.get_ident()})
    entry = ("ignore", re.compile("|".join(map(re.escape, beginnings))), category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        category.thread = None  # a library's `catch_warnings` may have copied the entry
        with suppress(ValueError):
            filters.remove(entry)


class _FilterRepair:
    """Repairs the warning filters after jobs that ran side by side.

    scikit-learn calls `warnings.catch_warnings`, which leaves its temporary filters behind if two threads
    exit it out of order. Nothing is touched unless jobs overlapped and the filters show that damage.
    """

    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._running:
                self._filters: Any = warnings.filters
                self._entries = list(self._filters)
            self._overlapped = self._running > 0
            self._running += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._running -= 1
            if self._running or not self._overlapped:
                return
            if warnings.filters is not self._filters or not set(self._entries) <= set(self._filters):
                self._filters[:] = self._entries
                warnings.filters = self._filters


filter_repair = _FilterRepair()


_blas_owner = threading.Lock()


@contextmanager
def native_threads(threads: int) -> Iterator[None]:
    """Limit the threads of OpenMP and BLAS.

    OpenMP has a setting for each thread. BLAS has one for the process, so only the first caller sets it.
    """
    pools = _thread_pools(len(sys.modules))
    with ExitStack() as limits:
        if pools and _blas_owner.acquire(blocking=False):
            limits.callback(_blas_owner.release)
            limits.enter_context(pools["blas"].limit(limits=threads))
        if pools:
            limits.enter_context(pools["openmp"].limit(limits=threads))
        yield


def native_thread_counts() -> list[int]:
    """Return how many threads each BLAS and OpenMP library may use right now."""
    pools = _thread_pools(len(sys.modules)).values()
    return [library["num_threads"] for pool in pools for library in pool.info()]


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> dict[str, Any]:
    """Find the native libraries. That takes milliseconds, so we look again only after an import."""
    if not find_spec("threadpoolctl"):  # a saved stack also serves with numpy and pandas alone
        return {}
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController()
    return {api: controller.select(user_api=api) for api in ("blas", "openmp")}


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
