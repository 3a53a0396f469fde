"""Everything that changes state which is shared by all threads of the process.

docs/reference/fitting.md lists these effects for users, under "Effects on the process".
"""

import multiprocessing
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np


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


@dataclass
class _Watch:
    """The warning filters as they were before the jobs that are running now."""

    filters: Any
    entries: list[Any]
    jobs: int = 0
    concurrent: bool = False


_watch_lock, _watch = threading.Lock(), _Watch([], [])


@contextmanager
def filters_repaired(threads: int) -> Iterator[None]:
    """Run a job that has this many threads, and repair the warning filters once no job is running.

    scikit-learn calls `warnings.catch_warnings`, which leaves its temporary filters behind if two threads
    exit it out of order. Nothing is touched unless we ran several threads and the filters show that damage.
    """
    global _watch
    with _watch_lock:
        watch = _watch = _watch if _watch.jobs else _Watch(warnings.filters, list(warnings.filters))
        watch.jobs += 1
        watch.concurrent |= watch.jobs > 1 or threads > 1
    try:
        yield
    finally:
        with _watch_lock:
            watch.jobs -= 1
            intact = warnings.filters is watch.filters and set(watch.entries) <= set(watch.filters)
            if watch.concurrent and not watch.jobs and not intact:
                watch.filters[:] = watch.entries
                warnings.filters = watch.filters


_blas_owner = threading.Lock()


@contextmanager
def native_threads(threads: int) -> Iterator[None]:
    """Limit the threads of OpenMP and BLAS.

    OpenMP has a setting for each thread. BLAS has one for the process, so only the first caller sets it.
    """
    with ExitStack() as limits:
        if pools := _thread_pools(len(sys.modules)):
            if _blas_owner.acquire(blocking=False):
                limits.callback(_blas_owner.release)
                limits.enter_context(pools["blas"].limit(limits=threads))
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


class Workers:
    """The worker processes that all fits share. They exit after five idle minutes."""

    _IDLE_SECONDS, _START_SECONDS = 300, 1.0

    def __init__(self) -> None:
        self._lock, self._lost = threading.RLock(), 0.0
        self._pool: Any = None
        self._answers: list[Future[Any]] = []
        self._last_use = 0.0

    def worth_starting(self, lost_seconds: float) -> bool:
        """Note time that was lost for want of workers, and say whether it adds up to more than they cost."""
        self._lost += lost_seconds
        return self._lost > self._START_SECONDS

    def start(self, count: int, preload: str) -> None:
        """Start at least `count` workers, which import the module `preload`. It does not wait for them."""
        from joblib.externals.loky import ProcessPoolExecutor  # here, as a saved stack serves without joblib

        with self._lock:
            # A daemon process, such as a worker of `multiprocessing.Pool`, may have no children.
            if len(self._answers) < count and not multiprocessing.current_process().daemon:
                self.stop(kill=False)
                self._pool = ProcessPoolExecutor(count, timeout=self._IDLE_SECONDS)
                self._answers = [self._pool.submit(_preload, preload) for _ in range(count)]
                self._last_use = time.monotonic()

    def ready(self) -> int:
        """How many workers can take a job at once."""
        if self._answers and time.monotonic() - self._last_use > self._IDLE_SECONDS:
            self.stop(kill=False)
        return sum(answer.done() and not answer.exception() for answer in self._answers)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function in a worker, and raise here the warnings that it raises there."""
        self._last_use = time.monotonic()
        try:
            result, raised = self._pool.submit(_with_warnings, function, *arguments).result()
        except BrokenExecutor:  # the system has killed a worker
            self.stop()
            raise
        self._last_use = time.monotonic()
        for message, filename, line, module in raised:
            registry = vars(sys.modules.get(module, sys)).setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, type(message), filename, line, module, registry)
        return result

    def stop(self, kill: bool = True) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.shutdown(wait=False, kill_workers=kill)
            self._pool, self._answers, self._lost = None, [], 0.0


WORKERS = Workers()
if hasattr(os, "register_at_fork"):  # a forked child must not talk to its parent's workers
    os.register_at_fork(after_in_child=lambda: vars(WORKERS).update(vars(Workers())))


def _preload(module: str) -> None:
    import_module(module)


def _with_warnings(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[tuple[Any, ...]]]:
    """Call a function, and return its result and its warnings. A worker has one thread, so this is safe."""
    with warnings.catch_warnings(record=True, action="default") as caught:
        result = function(*arguments)
    modules = tuple(sys.modules.items()) if caught else ()
    names = {getattr(module, "__dict__", {}).get("__file__"): name for name, module in modules}
    return result, [(w.message, w.filename, w.lineno, names.get(w.filename, w.filename)) for w in caught]


@cache
def keep_pages() -> None:
    """Make the C allocator keep freed memory, by allocating and freeing one large array.

    glibc then keeps freed memory up to twice that size. Otherwise it hands each block's temporaries back to
    the system and faults them in again, which takes as long as the arithmetic.
    """
    np.empty(2**25 - 2**16, np.uint8)
