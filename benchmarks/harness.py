"""Timing side by side, and printing the result as a Markdown table."""

import gc
import statistics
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
