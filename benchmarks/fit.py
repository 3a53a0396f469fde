"""Fitting four stacks, beside scikit-learn as it comes, scikit-learn tuned, and mlxtend.

python -m benchmarks.fit [wine mixed boosted linear] [--repeats N] [--only time|memory]
"""

import argparse
import statistics
import warnings

import joblib
import numpy as np
from sklearn.metrics import log_loss

import stacklite as sl
from benchmarks.harness import duration, peak_memory, print_header, print_row, side_by_side
from benchmarks.workloads import WORKLOADS

CORES = joblib.cpu_count()


def fit_once(name, library):
    """What `peak_memory` runs in a fresh process."""
    work = WORKLOADS[name]()
    if library == "stacklite":
        sl.fit_stack(work.spec(), work.X, work.y)
    else:
        work.sklearn(CORES).fit(work.X, work.y)


def outputs(work, fitted):
    method = "predict_proba" if work.classifies else "predict"
    ours = isinstance(fitted, sl.StackArtifact)
    return getattr(sl, method)(fitted, work.X_test) if ours else getattr(fitted, method)(work.X_test)


def compare(name, repeats):
    """Print the workload's rows, and return its best speed over tuned scikit-learn on each kind of path."""
    work, fitted = WORKLOADS[name](), {}
    fits = {
        "stacklite": lambda: sl.fit_stack(work.spec(), work.X, work.y),
        "scikit-learn": lambda: work.sklearn().fit(work.X, work.y),
        "tuned": lambda: work.sklearn(CORES).fit(work.X, work.y),
        "mlxtend": lambda: work.mlxtend().fit(work.X, work.y),
    }
    if "forest" in work.members:
        fits["out of bag"] = lambda: sl.fit_stack(work.spec(out_of_bag=["forest"]), work.X, work.y)
    seconds = side_by_side({key: lambda key=key: fitted.update({key: fits[key]()}) for key in fits}, repeats)
    theirs = outputs(work, fitted["tuned"])
    for key in fits.keys() & {"stacklite", "out of bag"}:
        ours = outputs(work, fitted[key])
        if key == "stacklite":
            agreement = f"largest gap {np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()):.0e}"
        else:
            agreement = f"log loss x{log_loss(work.y_test, ours) / log_loss(work.y_test, theirs):.3f}"
        peers = (
            f"{duration(seconds[peer])} ({seconds[peer] / seconds[key]:.2f}x)" for peer in list(fits)[1:4]
        )
        print_row(name if key == "stacklite" else f"{name}, {key}", duration(seconds[key]), *peers, agreement)
    return [seconds["tuned"] / seconds.get(key, seconds["stacklite"]) for key in ("stacklite", "out of bag")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["time", "memory"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.only != "memory":
        print_header("workload", "stacklite", "scikit-learn", "tuned", "mlxtend", "predictions")
        same, changed = map(
            statistics.geometric_mean, zip(*(compare(n, arguments.repeats) for n in arguments.names))
        )
        print(
            f"\nGeometric mean over tuned: {same:.2f}x with the same numbers, {changed:.2f}x with OutOfBag\n"
        )
    if arguments.only != "time":
        print_header("workload", "stacklite, MB", "tuned with its workers, MB")
        for name in arguments.names:
            print_row(
                name,
                *(peak_memory("benchmarks.fit", "fit_once", name, lib) for lib in ("stacklite", "tuned")),
            )


if __name__ == "__main__":
    main()
