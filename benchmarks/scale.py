"""What reuse saves, what its fingerprints cost, and peak memory on a table of 1,000,000 x 50.

python -m benchmarks.scale [reuse] [fingerprints] [memory]
"""

import sys
from unittest import mock

import joblib
import numpy as np
from lightgbm import LGBMRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import Lasso, RidgeCV

import stacklite as sl
from benchmarks.harness import duration, peak_memory, print_header, print_row, side_by_side
from benchmarks.workloads import boosted
from stacklite.fitting import plans


def reuse():
    work = boosted()
    X, y = work.X[:20_000], work.y[:20_000]
    models = [
        sl.ModelSpec(
            f"model {n}", LGBMRegressor(n_estimators=60, random_state=n, colsample_bytree=0.8, verbose=-1)
        )
        for n in range(11)
    ]
    ten, eleven = sl.fit_stack(sl.StackSpec(models[:10]), X, y), sl.StackSpec(models)
    times = side_by_side(
        {"all": lambda: sl.fit_stack(eleven, X, y), "one": lambda: sl.fit_stack(eleven, X, y, reuse=[ten])}, 3
    )
    ratio = times["all"] / times["one"]
    print(f"Eleven models: {duration(times['all'])}; the eleventh: {duration(times['one'])} ({ratio:.1f}x)")


def fingerprints():
    work = boosted()
    with mock.patch.object(plans, "reuse_keys", wraps=plans.reuse_keys) as keys:
        folds = sl.fit_stack(work.spec(), work.X, work.y).folds

    def hash_all():
        plans.reuse_keys(*keys.call_args.args)
        sl.Folds(folds.splits, folds.n_rows)

    times = side_by_side({"fit": lambda: sl.fit_stack(work.spec(), work.X, work.y), "hash": hash_all}, 3)
    share = times["hash"] / times["fit"]
    print(f"Fingerprints: {duration(times['hash'])} of {duration(times['fit'])} ({share:.1%})")


def fit_large(library, n_models, n_folds):
    """What `peak_memory` runs in a fresh process: boosted and linear members take turns."""
    X = np.random.default_rng(0).normal(size=(1_000_000, 50))
    y = X[:, 0] + X[:, 1] * X[:, 2]
    members = [
        (f"model{n}", Lasso(0.1 * n) if n % 2 else LGBMRegressor(n_estimators=3 + n, n_jobs=1, verbose=-1))
        for n in range(n_models)
    ]
    if library == "stacklite":
        sl.fit_stack(sl.StackSpec([sl.ModelSpec(*member) for member in members], RidgeCV(), cv=n_folds), X, y)
    elif library == "tuned":
        StackingRegressor(members, cv=n_folds, n_jobs=joblib.cpu_count()).fit(X, y)


def memory():
    print_header("library", "models", "folds", "peak, MB")
    for case in [
        ("the table alone", 0, 0),
        ("tuned", 2, 3),
        ("stacklite", 2, 3),
        ("stacklite", 6, 3),
        ("stacklite", 2, 10),
    ]:
        print_row(*case, peak_memory("benchmarks.scale", "fit_large", *case))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["reuse", "fingerprints", "memory"]:
        {"reuse": reuse, "fingerprints": fingerprints, "memory": memory}[name]()
