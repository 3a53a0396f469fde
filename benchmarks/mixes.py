"""Fitting the kinds of stack that people publish, beside scikit-learn as it comes and scikit-learn tuned.

python -m benchmarks.mixes [NUMBER ...] [--repeats N] [--first]
"""

import argparse
import statistics
import subprocess
import sys
import time
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.tables import read

CORES = joblib.cpu_count()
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

    return X[:500], {
        "stacklite": ours,
        "scikit-learn": lambda: kind(members(), meta, cv=cv).fit(X, y),
        "tuned": lambda: kind(members(threads=1), meta, cv=cv, n_jobs=CORES).fit(X, y),
    }


def race(number, repeats):
    (rows, fits), fitted = contenders(number), {}
    seconds = side_by_side({key: lambda key=key: fitted.update({key: fits[key]()}) for key in fits}, repeats)
    started = time.process_time()
    fits["stacklite"](n_jobs=1)
    limit = (time.process_time() - started) / CORES
    ours, theirs = sl.transform(fitted["stacklite"], rows).to_numpy(), fitted["tuned"].transform(rows)
    return seconds, limit, np.abs(ours - theirs).max() / max(1, np.abs(theirs).max())


def first_call(number, contender):
    """Print the time of one fit in a process that has done nothing but import the libraries."""
    warnings.simplefilter("ignore")
    for name in MIXES[number][0].split(", "):
        make_member(name, True, None)
    fit = contenders(number)[1][contender]
    started = time.perf_counter()
    fit()
    print(time.perf_counter() - started)


def in_new_process(number, contender):
    code = f"from benchmarks.mixes import first_call; first_call({number}, {contender!r})"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(len(MIXES)))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--first", action="store_true", help="time the first call in a new process instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    peers, ratios = ["scikit-learn", "tuned"], []
    print_header("members", "rows", "stacklite", *peers, *["limit", "off by"] * (not arguments.first))
    for number in arguments.numbers:
        if arguments.first:
            seconds, more = {own: in_new_process(number, own) for own in ("stacklite", *peers)}, []
        else:
            seconds, limit, gap = race(number, arguments.repeats)
            more = [duration(limit), f"{gap:.0e}"]
        ratios.append([seconds[peer] / seconds["stacklite"] for peer in peers])
        names, table, n_rows = MIXES[number]
        shown = (f"{ratio:.2f}x" for ratio in ratios[-1])
        print_row(names, f"{n_rows:,} of {table}", duration(seconds["stacklite"]), *shown, *more)
    for peer, own in zip(peers, zip(*ratios)):
        mean = statistics.geometric_mean(own)
        print(f"Over {peer}: {mean:.2f}x in the geometric mean, and {min(own):.2f}x at least")


if __name__ == "__main__":
    main()
