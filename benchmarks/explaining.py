"""SHAP's permutation explainer on scikit-learn's stack, and on the same estimators through `as_estimator`.

Run `python -m benchmarks.explaining [MEMBERS ...]`, such as "linear boosted". It needs `pip install shap`.
The stacks are those of `benchmarks.predict`, with one thread for each contender.
"""

import sys
import warnings
from functools import partial

import numpy as np
import shap
from threadpoolctl import threadpool_limits

from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.predict import fit_both, make_data, new_rows
from stacklite.estimators import as_estimator

BACKGROUND_ROWS, EXPLAINED_ROWS = 100, 2


def explain(model, background, rows):
    return shap.PermutationExplainer(model.predict_proba, background, seed=0)(rows, silent=True).values


def compare(kinds):
    X, y = make_data()
    stack, theirs = fit_both(kinds, X, y, threads=1)
    tables = X[:BACKGROUND_ROWS], new_rows(X, EXPLAINED_ROWS)
    calls = {
        "theirs": partial(explain, theirs, *tables),
        "ours": partial(explain, as_estimator(stack), *tables),
    }
    with threadpool_limits(1):
        gap = np.abs(calls["theirs"]() - calls["ours"]()).max()
        times = side_by_side(calls, repeats=3)
    per_row = (duration(seconds / EXPLAINED_ROWS) for seconds in times.values())
    print_row(kinds, *per_row, f"{times['theirs'] / times['ours']:.1f}x", f"{gap:.0e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("members", "scikit-learn, per explained row", "as_estimator", "speed-up", "largest gap")
    for members in sys.argv[1:] or ["linear boosted", "linear boosted forest"]:
        compare(members)
