"""Timing side by side, and printing the result as a Markdown table."""

import contextlib
import gc
import statistics
import sys
import time


def side_by_side(contenders, repeats=5, calls=1):
    """Median seconds per call for each named function.

    Each is called once to warm up. Then they take turns, so that a slow spell of the machine hits all alike.
    """
    for function in contenders.values():
        function()
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, function in contenders.items():
            gc.collect()
            started = time.perf_counter()
            for _ in range(calls):
                function()
            times[name].append((time.perf_counter() - started) / calls)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def peak_memory(module, function, *arguments):
    """Peak megabytes of a fresh process that calls the function, with all its children.

    Pages that they share count once (PSS), sampled every 20 ms.
    """
    import psutil

    process, peak = (
        psutil.Popen([sys.executable, "-c", f"import {module}; {module}.{function}(*{arguments!r})"]),
        0,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(
                peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)])
            )
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{module}.{function}{arguments} failed")
    return round(peak / 1e6)
