"""What the scikit-learn estimators cost over the functions, and what `import stacklite` costs over pandas.

Run `python -m benchmarks.adapters [PART ...]`, where a part is a workload or "import". The default
workloads are the two quickest, where an adapter's own time counts most.
"""

import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.workloads import WORKLOADS
from stacklite import estimators


def compare(name):
    workload = replace(WORKLOADS[name](), raw=[])  # a drop-in cannot pass only some columns through
    theirs = workload.sklearn()
    drop_in = getattr(estimators, type(theirs).__name__)(**theirs.get_params(deep=False))
    spec = sl.from_sklearn(theirs)
    adapters = {"drop-in": drop_in, "StackEstimator": estimators.StackEstimator(spec)}

    fits = {"functions": partial(sl.fit_stack, spec)} | {key: model.fit for key, model in adapters.items()}
    times = side_by_side({key: partial(fit, workload.X, workload.y) for key, fit in fits.items()}, repeats=9)
    report(name, "fit", times)

    method = "predict_proba" if workload.classifies else "predict"
    stack = adapters["StackEstimator"].stack_ = drop_in.stack_  # so that all three read the same memory
    for n_rows, calls in ((1, 50), (400, 5)):
        rows = workload.X_test[:n_rows]
        contenders = {"functions": partial(getattr(sl, method), stack, rows)}
        contenders |= {key: partial(call, model, method, rows) for key, model in adapters.items()}
        report(name, f"{n_rows} row{'s' * (n_rows > 1)}", side_by_side(contenders, repeats=21, calls=calls))


def call(model, method, rows):
    return getattr(model, method)(rows)  # the look-up is part of the cost


def report(name, what, times):
    base = times.pop("functions")
    print_row(name, what, duration(base), *(f"{seconds / base:.2f}" for seconds in times.values()))


def imports():
    def start(module):
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    times = side_by_side(
        {name: start(name) for name in ("pandas", "stacklite", "sklearn.ensemble")}, repeats=9
    )
    print_header("a new process that imports", "time", "over pandas")
    for name, seconds in times.items():
        print_row(name, duration(seconds), f"{seconds / times['pandas']:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or ["wine", "linear", "import"]
    if workloads := [part for part in parts if part != "import"]:
        print_header(
            "workload", "call", "functions", "drop-in over functions", "StackEstimator over functions"
        )
    for workload in workloads:
        compare(workload)
    if "import" in parts:
        print()
        imports()
