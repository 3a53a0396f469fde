"""Everything that we do to state which all threads of a process share.

docs/fitting.md lists these effects for users, under "Effects on the process".
"""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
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


@cache
def keep_pages() -> None:
    """Make the C allocator keep freed memory, by allocating and freeing one large array.

    glibc then keeps freed memory up to twice that size. Otherwise it hands each block's temporaries back to
    the system and faults them in again, which takes as long as the arithmetic.
    """
    np.empty(2**25 - 2**16, np.uint8)
