"""Cutting a large batch into blocks, which bounds the memory and lets several threads share the work."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from stacklite.process import native_thread_counts, native_threads

# numpy's calls on a block are short, so that more threads would only queue for the interpreter.
_MOST_THREADS = 8


def thread_count() -> int:
    """The cores that we may use, within `OMP_NUM_THREADS` and any `threadpool_limits` in force."""
    limits = [_MOST_THREADS, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(asked))
    return max(1, min(limits + native_thread_counts()))


def in_blocks(answer: Callable[[slice], np.ndarray], n_rows: int, size: int, threads: int = 1) -> np.ndarray:
    """Call `answer` on equal blocks of at most `size` rows, and join the results in order."""
    if n_rows <= size:
        return answer(slice(0, n_rows))
    count = -(-n_rows // (size * threads)) * threads
    blocks = [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
    out = np.empty(0)
    with ExitStack() as stack:
        parts: Iterator[np.ndarray] = map(answer, blocks)
        if threads > 1:
            stack.enter_context(native_threads(1))  # BLAS's own threads would spin beside ours
            pool = ThreadPoolExecutor(threads, "stacklite")
            stack.callback(pool.shutdown, cancel_futures=True)
            parts = pool.map(answer, blocks)
        for block, part in zip(blocks, parts):
            out = np.empty((n_rows, part.shape[1])) if block.start == 0 else out
            out[block] = part
    return out
