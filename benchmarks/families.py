"""Stacks of the model families that people use most, beside scikit-learn's stack of the same estimators.

Run `python -m benchmarks.families [stacks] [members] [catboost] [memory] [--only TEXT]`. Without parts, all
are run. `--only` keeps the lines whose name or table contains the text. Both sides may use all cores. The
block sizes of `Kernel` and `Neighbors`, and k-NN's rule for handing over, were set on generated tables and
not on these. The public tables are skipped unless STACKLITE_DATA is set.
"""

import argparse
import io
import os
import tracemalloc
import warnings
from functools import partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, neighbors, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import stacklite as sl
from benchmarks import tables
from benchmarks.harness import duration, print_header, print_row, side_by_side

MANY, MOST_TRAINING_ROWS = 10_000, 8000


def scaled(estimator):
    return make_pipeline(preprocessing.StandardScaler(), estimator)


def kernels(machine):
    return [scaled(machine), scaled(neighbors.KNeighborsClassifier()), scaled(LogisticRegression())]


def boosters(kind):
    """The three with 300 rounds each, reading categories themselves."""
    return [
        getattr(xgboost, f"XGB{kind}")(n_estimators=300, learning_rate=0.1, enable_categorical=True),
        getattr(catboost, f"CatBoost{kind}")(300, verbose=0, allow_writing_files=False),
        getattr(lightgbm, f"LGBM{kind}")(n_estimators=300, verbose=-1),
    ]


def with_categories(data):
    """The split with its text as categories, and no gaps in them, which is how every booster takes it."""
    both = pd.concat([data.X, data.X_test])
    text = both.select_dtypes(exclude="number")
    both[text.columns] = text.fillna("?").astype("category")
    return data._replace(X=both[: len(data.X)], X_test=both[len(data.X) :])


# Each stack's name, its members, and the tables that it is timed on.
STACKS = [
    ("SVC + k-NN + logistic", kernels(svm.SVC()), "breast-cancer digits spambase dry-bean magic"),
    ("the same, SVC calibrated", kernels(CalibratedClassifierCV(svm.SVC())), "breast-cancer winequality-red"),
    (
        "SVR + k-NN + ridge",
        [scaled(svm.SVR()), scaled(neighbors.KNeighborsRegressor()), scaled(Ridge())],
        "diabetes parkinsons-updrs",
    ),
    ("XGBoost + CatBoost + LightGBM", boosters("Classifier"), "breast-cancer spambase dry-bean adult"),
    ("the same, for regression", boosters("Regressor"), "concrete california-housing"),
]

# Each member's name, its estimator, its table, and how many of the table's columns it gets (None for all).
MEMBERS = [
    ("SVC, polynomial", scaled(svm.SVC(kernel="poly")), "spambase", None),
    ("SVC, calibrated once", scaled(CalibratedClassifierCV(svm.SVC(), ensemble=False)), "digits", None),
    ("kernel ridge", scaled(KernelRidge(kernel="rbf")), "concrete", None),
    ("kernel ridge, Laplacian", scaled(KernelRidge(kernel="laplacian")), "concrete", None),
    ("k-NN, 2 columns", neighbors.KNeighborsClassifier(), "magic", 2),
    ("k-NN, by distance", scaled(neighbors.KNeighborsClassifier(weights="distance")), "dry-bean", None),
    ("k-NN, Manhattan", scaled(neighbors.KNeighborsClassifier(p=1)), "spambase", None),
    ("k-NN, cosine", neighbors.KNeighborsClassifier(metric="cosine"), "digits", None),
    ("AdaBoost", ensemble.AdaBoostClassifier(), "spambase", None),
    ("AdaBoost, regression", ensemble.AdaBoostRegressor(), "concrete", None),
    ("bagging", ensemble.BaggingClassifier(), "magic", None),
    ("one-vs-rest", scaled(OneVsRestClassifier(LogisticRegression())), "digits", None),
    ("products", make_pipeline(preprocessing.PolynomialFeatures(), Ridge()), "diabetes", None),
    ("powers", make_pipeline(preprocessing.PowerTransformer(), Ridge()), "concrete", None),
    (
        "normal quantiles",
        make_pipeline(preprocessing.QuantileTransformer(output_distribution="normal"), Ridge()),
        "parkinsons-updrs",
        None,
    ),
]


def is_wanted(name, table, only):
    return only in f"{name} {table}" and (table in tables.BUNDLED or "STACKLITE_DATA" in os.environ)


def fit(estimators, X, y, task):
    """Fit our stack on one small holdout, since it does not matter here how the meta model was trained."""
    models = [sl.ModelSpec(f"m{number}", estimator) for number, estimator in enumerate(estimators)]
    meta, rows = Ridge() if task == "regression" else LogisticRegression(), np.arange(min(len(y), 1600))
    return sl.fit_stack(sl.StackSpec(models, meta, cv=[np.split(rows, [len(rows) // 2])]), X, y)


def many_rows(data, n_rows):
    """Return the table's test rows, repeated as often as needed."""
    return data.X_test.iloc[np.arange(n_rows) % len(data.X_test)].reset_index(drop=True)


def stacks(only):
    print_header(
        "stack",
        "table",
        "training rows",
        "one row",
        "times faster",
        f"{MANY:,} rows",
        "times faster",
        "off by",
    )
    for name, estimators, names in STACKS:
        for table in (table for table in names.split() if is_wanted(name, table, only)):
            data = with_categories(tables.split(table, most_rows=MOST_TRAINING_ROWS))
            y = data.y if data.task == "regression" else np.unique(data.y, return_inverse=True)[1]
            stack, method = fit(estimators, data.X, y, data.task), "predict_proba"
            fitted = [(key, member.estimators[0]) for key, member in stack.members.items()]
            kind = ensemble.StackingClassifier
            if data.task == "regression":
                kind, method = ensemble.StackingRegressor, "predict"
            firsts = np.unique(y, return_index=True)[1][:200]
            theirs = kind(fitted, stack.meta.estimator, cv="prefit").fit(data.X.iloc[firsts], y[firsts])
            theirs.final_estimator_ = stack.meta.estimator
            both = {"ours": partial(getattr(sl, method), stack), "theirs": getattr(theirs, method)}
            cells = []
            for rows, repeats, calls in ((data.X_test[:1], 5, 20), (many_rows(data, MANY), 3, 1)):
                times = side_by_side({key: partial(call, rows) for key, call in both.items()}, repeats, calls)
                cells += [duration(times["ours"]), f"{times['theirs'] / times['ours']:.1f}"]
            error = np.abs(both["ours"](data.X_test[:2000]) - both["theirs"](data.X_test[:2000])).max()
            print_row(name, table, "{:,} x {}".format(*data.X.shape), *cells, f"{error:.0e}")


def members(only):
    """Show how many times faster a fitted member is than its own estimator, at each size of batch."""
    sizes = (1, 30, 1000, MANY)
    print_header("member", "table", *(f"{size:,} rows" if size > 1 else "one row" for size in sizes))
    for name, estimator, table, width in MEMBERS:
        if not is_wanted(name, table, only):
            continue
        data = tables.split(table, most_rows=MOST_TRAINING_ROWS)
        member = fit([estimator], data.X.iloc[:, :width], data.y, data.task).members["m0"]
        both = {
            "ours": partial(sl.blend_predict, member),
            "theirs": getattr(member.estimators[0], member.method),
        }
        cells = []
        for size in sizes:
            rows = many_rows(data, size).iloc[:, :width]
            times = side_by_side({key: partial(call, rows) for key, call in both.items()}, 3, 1 + 10 // size)
            cells.append(f"{times['theirs'] / times['ours']:.1f}")
        print_row(name, table, *cells)


def loaded_catboost(only):
    """Show how many times faster a loaded stack of one CatBoost model is than CatBoost itself."""
    print_header("CatBoost, 300 rounds", "one row", f"{MANY:,} rows", f"{10 * MANY:,} rows")
    for table in (own for own in ("spambase", "dry-bean", "adult") if is_wanted("CatBoost", own, only)):
        data, file = with_categories(tables.split(table, most_rows=MOST_TRAINING_ROWS)), io.BytesIO()
        stack = fit(boosters("Classifier")[1:2], data.X, data.y, data.task)
        sl.save(stack, file, pickles=False)
        ours, (theirs,) = partial(sl.predict_proba, sl.load(file)), stack.members["m0"].estimators
        cells = []
        for rows in (many_rows(data, size) for size in (1, MANY, 10 * MANY)):
            times = side_by_side({"ours": partial(ours, rows), "theirs": partial(theirs.predict_proba, rows)})
            cells.append(f"{times['theirs'] / times['ours']:.2f}")
        print_row(table, *cells)


def memory(only):
    """Show the most memory that a loaded stack takes while it predicts, beside its input and output."""
    print_header("training rows", "support vectors", "rows predicted", "input and output", "further memory")
    X, y = make_classification(115_000, 20, flip_y=0.2, random_state=1)
    X = pd.DataFrame(X).add_prefix("x")
    for n_rows in (1500, 15_000):
        stack, file = fit(STACKS[0][1], X[:n_rows], y[:n_rows], "binary"), io.BytesIO()
        sl.save(stack, file, pickles=False, allow_training_rows=True)
        vectors = stack.members["m0"].estimators[0][-1].n_support_.sum()
        for new in (X[-10_000:], X[-100_000:]):
            loaded = sl.load(io.BytesIO(file.getvalue()))
            tracemalloc.start()
            answer = sl.predict_proba(loaded, new)
            peak = tracemalloc.get_traced_memory()[1] - answer.nbytes
            tracemalloc.stop()
            own = new.to_numpy().nbytes + answer.nbytes
            print_row(
                f"{n_rows:,}", f"{vectors:,}", f"{len(new):,}", f"{own / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB"
            )


PARTS = {"stacks": stacks, "members": members, "catboost": loaded_catboost, "memory": memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts or PARTS:
        print(f"\n### {part}\n")
        PARTS[part](arguments.only)
