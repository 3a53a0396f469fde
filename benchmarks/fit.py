"""Fitting four stacks, beside scikit-learn as it comes, scikit-learn tuned, and mlxtend.

python -m benchmarks.fit [wine mixed boosted linear] [--repeats N] [--only time|memory]
"""

import argparse
import statistics
import warnings
from functools import partial

import joblib
import numpy as np
from sklearn.metrics import log_loss

import stacklite as sl
from benchmarks.harness import duration, peak_memory, print_header, print_row, side_by_side
from benchmarks.workloads import WORKLOADS

CORES = joblib.cpu_count()
PEERS = {
    "scikit-learn": lambda work: work.sklearn().fit(work.X, work.y),
    "mlxtend": lambda work: work.mlxtend().fit(with_codes(work.X), work.y),
    "tuned": lambda work: work.sklearn(CORES).fit(work.X, work.y),
}


def with_codes(X):
    """mlxtend's regressor turns a frame into an array, so it gets categories as their codes."""
    categories = X.select_dtypes("category") if hasattr(X, "select_dtypes") else ()
    return X.assign(**{name: X[name].cat.codes for name in categories}) if len(categories) else X


def fit_once(name, library):
    """What `peak_memory` runs in a fresh process."""
    work = WORKLOADS[name]()
    if library == "stacklite":
        sl.fit_stack(work.spec(), work.X, work.y)
    else:
        PEERS[library](work)


def outputs(work, fitted):
    method = "predict_proba" if work.classifies else "predict"
    ours = isinstance(fitted, sl.StackArtifact)
    return getattr(sl, method)(fitted, work.X_test) if ours else getattr(fitted, method)(work.X_test)


def race(work, peers, repeats):
    """Our paths and the peers in turn: a row for each of our paths, and its speed over the last peer."""
    fitted, fits = {}, {"": lambda: sl.fit_stack(work.spec(), work.X, work.y)}
    if "forest" in work.members:
        fits[", out of bag"] = lambda: sl.fit_stack(work.spec(out_of_bag=["forest"]), work.X, work.y)
    calls = fits | {peer: partial(PEERS[peer], work) for peer in peers}
    seconds = side_by_side(
        {key: lambda key=key: fitted.update({key: calls[key]()}) for key in calls}, repeats
    )
    theirs = outputs(work, fitted[peers[0]])
    for path in fits:
        ours = outputs(work, fitted[path])
        if path:
            agreement = f"log loss x{log_loss(work.y_test, ours) / log_loss(work.y_test, theirs):.3f}"
        else:
            agreement = f"within {np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()):.0e}"
        ratios = [f"{duration(seconds[peer])} ({seconds[peer] / seconds[path]:.2f}x)" for peer in peers]
        yield path, [duration(seconds[path]), *ratios, agreement], seconds[peers[-1]] / seconds[path]


def compare(names, peers, repeats):
    print_header("workload", "stacklite", *peers, "predictions")
    same, changed = [], []
    for name in names:
        rows = list(race(WORKLOADS[name](), peers, repeats))
        for path, cells, _ in rows:
            print_row(name + path, *cells)
        same.append(rows[0][2])
        changed.append(rows[-1][2])
    means = [statistics.geometric_mean(speeds) for speeds in (same, changed)]
    print(f"\nOver {peers[-1]}: {means[0]:.2f}x with the same numbers, {means[1]:.2f}x with OutOfBag\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["time", "memory"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.only != "memory":
        # Tuned comes last: once its pool of processes runs, LightGBM's threads in this one can be far slower.
        for peers in (["scikit-learn", "mlxtend"], ["tuned"]):
            compare(arguments.names, peers, arguments.repeats)
    if arguments.only != "time":
        print_header("workload", "stacklite, MB", "tuned with its workers, MB")
        for name in arguments.names:
            print_row(
                name,
                *(peak_memory("benchmarks.fit", "fit_once", name, lib) for lib in ("stacklite", "tuned")),
            )


if __name__ == "__main__":
    main()
