"""Large batches: cut into blocks that bound the memory, and run on several threads."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# numpy's calls on a block are short, so that more threads would only queue for the interpreter.
_MOST_THREADS = 8


def thread_count() -> int:
    """The cores that we may use, within `OMP_NUM_THREADS` and any `threadpool_limits` in force."""
    limits = [_MOST_THREADS, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(asked))
    if "threadpoolctl" in sys.modules:  # or nobody can have set a limit through it
        from stacklite.process_state import _thread_pools

        limits += [
            library["num_threads"] for pool in _thread_pools(len(sys.modules)) for library in pool.info()
        ]
    return max(1, min(limits))


def in_blocks(answer: Callable[[slice], np.ndarray], n_rows: int, size: int, threads: int = 1) -> np.ndarray:
    """`answer` for equal blocks of at most `size` rows, one under the other. The first error is raised."""
    if n_rows <= size:
        return answer(slice(0, n_rows))
    count = -(-n_rows // (size * threads)) * threads
    blocks = [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
    out = np.empty(0)
    pool = ThreadPoolExecutor(threads, "stacklite")
    try:
        for block, part in zip(blocks, (pool.map if threads > 1 else map)(answer, blocks)):
            out = np.empty((n_rows, part.shape[1])) if block.start == 0 else out
            out[block] = part
    finally:
        pool.shutdown(cancel_futures=True)
    return out
