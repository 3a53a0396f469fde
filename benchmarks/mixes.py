"""Fitting the kinds of stack that people publish, beside scikit-learn as it comes and scikit-learn tuned.

python -m benchmarks.mixes [NUMBER ...] [--repeats N]

Each contender has a process of its own. In a shared one, the others' pools slow the boosters' own threads
several times over, which would flatter us.
"""

import argparse
import multiprocessing
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

import joblib
import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row
from benchmarks.tables import read
from stacklite.process import WORKERS

CORES, PEERS = joblib.cpu_count(), ("scikit-learn", "tuned")
# The members, the table and its number of rows.
MIXES = [
    ("XGBoost, CatBoost, LightGBM", "magic", 4000),
    ("XGBoost, CatBoost, LightGBM", "diamonds", 50_000),
    ("forest, XGBoost", "spambase", 4000),
    ("logistic, forest, SVC", "magic", 4000),
    ("logistic, forest, SVC", "breast-cancer", 500),
    ("tree, SVC, k-NN", "dry-bean", 6000),
    ("forest, extra trees, boosting, SVC", "german-credit", 1000),
    ("forest, perceptron, AdaBoost, logistic", "winequality-red", 1500),
    ("logistic, XGBoost, MLP", "magic", 4000),
    ("ridge, SVR, forest, boosting", "concrete", 1000),
    ("ridge, SVR, k-NN", "winequality-white", 4500),
    ("logistic, LightGBM, XGBoost, AdaBoost", "adult", 30_000),
]


def make_member(name, classifies, threads):
    """A member with 100 trees or rounds. `threads` is for the boosters; None leaves them their default."""

    def either(module, stem, **options):
        return getattr(module, stem + ("Classifier" if classifies else "Regressor"))(**options)

    seeded, scaled = partial(either, random_state=0), partial(make_pipeline, StandardScaler())
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": threads}
    return {
        "XGBoost": lambda: seeded(__import__("xgboost"), "XGB", n_jobs=threads),
        "CatBoost": lambda: seeded(__import__("catboost"), "CatBoost", iterations=100, **quiet),
        "LightGBM": lambda: seeded(__import__("lightgbm"), "LGBM", n_jobs=threads, verbose=-1),
        "forest": lambda: seeded(ensemble, "RandomForest"),
        "extra trees": lambda: seeded(ensemble, "ExtraTrees"),
        "boosting": lambda: seeded(ensemble, "GradientBoosting"),
        "AdaBoost": lambda: seeded(ensemble, "AdaBoost"),
        "tree": lambda: seeded(tree, "DecisionTree"),
        "logistic": lambda: scaled(linear_model.LogisticRegression()),
        "ridge": lambda: scaled(linear_model.Ridge()),
        "perceptron": lambda: scaled(linear_model.Perceptron(random_state=0)),
        "SVC": lambda: scaled(svm.SVC(probability=True, random_state=0)),
        "SVR": lambda: scaled(svm.SVR()),
        "k-NN": lambda: scaled(either(neighbors, "KNeighbors")),
        "MLP": lambda: scaled(seeded(neural_network, "MLP", hidden_layer_sizes=(32,), max_iter=50)),
    }[name]()


@cache
def contenders(number):
    """The three ways to fit a mix, and rows on which to compare their answers."""
    names, table, n_rows = MIXES[number]
    task, X, y = read(table)
    classifies = task != "regression"
    X = X.apply(lambda column: column if column.dtype.kind in "if" else pd.factorize(column)[0]).astype(float)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    X, y = X.to_numpy()[rows], pd.factorize(y, sort=True)[0][rows] if classifies else y[rows].astype(float)
    cv = (StratifiedKFold if classifies else KFold)(5, shuffle=True, random_state=0)
    meta = linear_model.LogisticRegression() if classifies else linear_model.RidgeCV()
    kind = ensemble.StackingClassifier if classifies else ensemble.StackingRegressor

    def members(threads=None):
        return [(name, make_member(name, classifies, threads)) for name in names.split(", ")]

    def ours(n_jobs=None):
        return sl.fit_stack(
            sl.StackSpec([sl.ModelSpec(*own) for own in members()], meta, cv=cv), X, y, n_jobs=n_jobs
        )

    members()  # imports their libraries, which is not to be timed
    return X[:500], {
        "stacklite": ours,
        "scikit-learn": lambda: kind(members(), meta, cv=cv).fit(X, y),
        "tuned": lambda: kind(members(threads=1), meta, cv=cv, n_jobs=CORES).fit(X, y),
    }


def fit_once(number, contender, **options):
    """Return the time of one fit, its CPU time in this process, and the members' answers."""
    warnings.simplefilter("ignore")
    rows, fits = contenders(number)
    started, used = time.perf_counter(), time.process_time()
    fitted = fits[contender](**options)
    times = time.perf_counter() - started, time.process_time() - used
    return *times, sl.transform(fitted, rows).to_numpy() if contender == "stacklite" else fitted.transform(
        rows
    )


def race(number, repeats):
    """Return each contender's first time and its median time after that, the limit, and the answers' gap."""
    with ExitStack() as stack:
        new_process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        pools = {name: stack.enter_context(new_process()) for name in ("stacklite", *PEERS)}
        rounds = [
            {name: pool.submit(fit_once, number, name).result() for name, pool in pools.items()}
            for _ in range(1 + repeats)
        ]
        limit = pools["stacklite"].submit(fit_once, number, "stacklite", n_jobs=1).result()[1] / CORES
        for pool in pools.values():
            pool.submit(end_workers).result()
    first = {name: result[0] for name, result in rounds[0].items()}
    later = {name: statistics.median(own[name][0] for own in rounds[1:]) for name in pools}
    ours, theirs = rounds[0]["stacklite"][2], rounds[0]["tuned"][2]
    return first, later, limit, np.abs(ours - theirs).max() / max(1, np.abs(theirs).max())


def end_workers():
    """A process would otherwise wait for its idle workers before it ends."""
    get_reusable_executor(reuse=True).shutdown(kill_workers=True)
    WORKERS.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(len(MIXES)))
    parser.add_argument("--repeats", type=int, default=2)
    arguments, ratios = parser.parse_args(), []
    titles = [*PEERS, *(f"first call, {peer}" for peer in PEERS)]
    print_header("members", "rows", "stacklite", "limit", "first call", *titles, "off by")
    for number in arguments.numbers:
        first, later, limit, gap = race(number, arguments.repeats)
        ratios.append([seconds[peer] / seconds["stacklite"] for seconds in (later, first) for peer in PEERS])
        names, table, n_rows = MIXES[number]
        times = map(duration, (later["stacklite"], limit, first["stacklite"]))
        print_row(names, f"{n_rows:,} of {table}", *times, *(f"{r:.2f}x" for r in ratios[-1]), f"{gap:.0e}")
    for title, own in zip(titles, zip(*ratios)):
        print(
            f"{title}: {statistics.geometric_mean(own):.2f}x in the geometric mean, {min(own):.2f}x at least"
        )


if __name__ == "__main__":
    main()
