"""Predicting with whole stacks, beside scikit-learn's stack and ONNX Runtime.

Run `python -m benchmarks.predict [PART ...] [--threads N]`; without parts, all are run. Every contender gets
the same fitted estimators and the same number of threads. "estimators" is our own stack with its forms
switched off.
"""

import argparse
import io
import os
import pickle
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.tables import read
from stacklite.serving.predict import stack_output


def make_data(columns=20, classes=2, rows=8000):
    X, y = make_classification(
        rows,
        columns,
        n_informative=max(6, columns * 3 // 5),
        n_classes=classes,
        flip_y=0.05,
        random_state=0,
    )
    return pd.DataFrame(X, columns=[f"x{i}" for i in range(columns)]), y


def new_rows(X, n):
    """Rows like those of X, each different, so that no contender profits from having seen one."""
    random = np.random.default_rng(1)
    values = X.to_numpy()[random.integers(len(X), size=n)]
    values += 0.3 * random.standard_normal(values.shape, dtype=np.float32)
    return pd.DataFrame(values, columns=X.columns)


def make_member(kind, threads, rounds=300):
    return {
        "linear": make_pipeline(StandardScaler(), LogisticRegression()),
        "boosted": LGBMClassifier(n_estimators=rounds, verbose=-1, n_jobs=threads),
        "forest": RandomForestClassifier(random_state=0, n_jobs=threads),
        "extra": ExtraTreesClassifier(random_state=0, n_jobs=threads),
        "network": make_pipeline(StandardScaler(), MLPClassifier((128, 64), max_iter=10, random_state=0)),
    }[kind]


def fit_both(kinds, X, y, threads, rounds=300):
    """Our stack, and scikit-learn's around the very same estimators."""
    models = [sl.ModelSpec(kind, make_member(kind, threads, rounds)) for kind in kinds.split()]
    rows = np.arange(len(y))  # one small holdout: how the meta model was trained does not matter here
    stack = sl.fit_stack(sl.StackSpec(models, LogisticRegression(), cv=[(rows[:400], rows[400:1200])]), X, y)
    fitted = [(name, member.estimators[0]) for name, member in stack.members.items()]
    for _, estimator in fitted:
        if "n_jobs" in estimator.get_params(deep=False):
            estimator.set_params(n_jobs=threads)
    theirs = StackingClassifier(fitted, cv="prefit").fit(X[:400], y[:400])
    theirs.final_estimator_ = stack.meta.estimator
    return stack, theirs


def onnx_runner(model, n_columns, threads):
    """`predict_proba` of a scikit-learn model in ONNX Runtime, for float32 arrays."""
    import onnxruntime
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from skl2onnx import convert_sklearn, update_registered_converter
    from skl2onnx.common.data_types import FloatTensorType
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes

    choices = {"nocl": [True, False], "zipmap": [True, False], "raw_scores": [False]}
    update_registered_converter(
        LGBMClassifier, "LightGbmLGBMClassifier", shapes, convert_lightgbm, options=choices
    )
    graph = convert_sklearn(
        model,
        initial_types=[("X", FloatTensorType([None, n_columns]))],
        options={id(model): {"zipmap": False}},
        target_opset={"": 17, "ai.onnx.ml": 3},
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it slows the next contender
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda rows: session.run(["probabilities"], {"X": np.asarray(rows, dtype=np.float32)})[0]


def times(ratio):
    return f"{ratio:.3g}x"


def one_row(threads):
    X, y = make_data()
    print_header("members", "row as", "stacklite", "scikit-learn", "ratio", "ONNX Runtime")
    for kinds in ("linear boosted forest", "linear boosted"):
        stack, theirs = fit_both(kinds, X, y, threads)
        onnx, rows = onnx_runner(theirs, X.shape[1], threads), new_rows(X, 300)
        frames = [rows.iloc[[i]].copy() for i in range(len(rows))]
        given = {"DataFrame": frames, "dict": rows.to_dict("records"), "array": list(rows.to_numpy())}
        contenders = {
            name: partial(each, partial(sl.predict_proba, stack), own) for name, own in given.items()
        }
        contenders |= {
            "theirs": partial(each, theirs.predict_proba, frames),
            "onnx": partial(each, onnx, frames),
        }
        t = {name: seconds / len(rows) for name, seconds in side_by_side(contenders).items()}
        for name in given:
            print_row(
                kinds,
                name,
                duration(t[name]),
                duration(t["theirs"]),
                times(t["theirs"] / t[name]),
                duration(t["onnx"]),
            )


def each(function, inputs):
    for one in inputs:
        function(one)


def bulk(threads):
    X, y = make_data()
    rows = new_rows(X, 100_000)
    stack, theirs = fit_both("linear boosted", X, y, threads)
    boosted = stack.members["boosted"]
    cases = {
        "linear boosted": (partial(sl.predict_proba, stack), theirs),
        "the boosted member alone": (lambda X: sl.blend_predict(boosted, X).values, boosted.estimators[0]),
    }
    print_header(
        "100,000 rows",
        "stacklite",
        "scikit-learn",
        "ratio",
        "ONNX Runtime",
        "ratio",
        "our error",
        "its error",
    )
    for name, (ours, model) in cases.items():
        onnx, singles = onnx_runner(model, X.shape[1], threads), np.ascontiguousarray(rows, np.float32)
        runs = {
            "ours": partial(ours, rows),
            "theirs": partial(model.predict_proba, rows),
            "onnx": partial(onnx, singles),
        }
        t, truth = side_by_side(runs, repeats=3), runs["theirs"]()[:, -1]
        errors = (f"{np.abs(runs[who]()[:, -1] - truth).max():.0e}" for who in ("ours", "onnx"))
        others = (
            cell for who in ("theirs", "onnx") for cell in (duration(t[who]), times(t[who] / t["ours"]))
        )
        print_row(name, duration(t["ours"]), *others, *errors)


SIZES = (1, 100, 10_000, 100_000)
# Members, columns, classes, training rows, boosting rounds.
SHAPES = {
    "narrow": ("linear boosted", 8, 2, 8000, 100),
    "medium": ("linear boosted", 54, 2, 8000, 100),
    "wide": ("linear boosted", 500, 2, 3000, 100),
    "classes": ("linear boosted", 20, 20, 4000, 10),
    "linear": ("linear", 500, 2, 3000, 0),
    "network": ("network", 20, 5, 4000, 0),
    "forest": ("forest", 20, 2, 8000, 0),
    "deep": ("extra", 20, 2, 50_000, 0),
    "votes": ("forest", 20, 20, 8000, 0),
}


def shape(name, threads):
    """One line of the table: our time, and how many times as long the estimators take."""
    kinds, columns, classes, n_train, rounds = SHAPES[name]
    X, y = make_data(columns, classes, n_train)
    stack, cells = fit_both(kinds, X, y, threads, rounds)[0], []
    for n in SIZES:
        rows = new_rows(X, n)
        runs = {
            forms: partial(stack_output, stack, "predict_proba", rows, forms=forms) for forms in (True, False)
        }
        t = side_by_side(runs, repeats=5 if n < SIZES[-1] else 1, calls=max(1, 2000 // (n + 100)))
        cells.append(f"{duration(t[True])} ({times(t[False] / t[True])})")
    print_row(kinds, columns, classes, n_train, *cells)


def once(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def traced(function):
    """The bytes that a call leaves allocated, and the most that it held."""
    tracemalloc.start()
    function()
    sizes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return sizes


def memory(threads):
    X, y = make_data()
    stack, theirs = fit_both("linear boosted", X, y, threads)
    sl.predict_proba(stack, X)
    print_header("rows", "stacklite, beyond input and output", "scikit-learn (numpy's part only)")
    for n in (10_000, 100_000, 1_000_000):
        rows = new_rows(X, n)
        peaks = (
            traced(partial(f, rows))[1] for f in (partial(sl.predict_proba, stack), theirs.predict_proba)
        )
        print_row(f"{n:,}", *(f"{(peak - 16 * n) / 1e6:.1f} MB" for peak in peaks))
    print()
    print_header("boosted trees", "form and both kernels' tables")
    for rounds in (100, 400, 1600):
        stack = fit_both("boosted", X, y, threads, rounds)[0]
        kept = traced(partial(each, partial(sl.predict_proba, stack), [X[:1], X[:1000]]))[0]
        print_row(rounds, f"{kept / 1e6:.2f} MB")


def first_call(threads):
    X, y = make_data()
    print_header("members", "first row", "second row", "first 1,000 rows after it", "scikit-learn, one row")
    for kinds in ("linear", "linear boosted", "linear boosted forest"):
        stack, theirs = fit_both(kinds, X, y, threads)
        fresh = [pickle.loads(pickle.dumps(stack)) for _ in range(3)]  # a copy has built nothing yet
        calls = [
            [once(partial(sl.predict_proba, copy, rows)) for rows in (X[:1], X[1:2], X[:1000])]
            for copy in fresh
        ]
        their_time = side_by_side({"theirs": partial(theirs.predict_proba, X[:1])})["theirs"]
        print_row(kinds, *map(duration, np.median(calls, axis=0)), duration(their_time))


def starter(threads):
    """One row from a loaded starter, beside one default LightGBM that was fitted on the same rows."""
    print_header("table", "serving models", "loaded starter", "LightGBM's `predict`", "share of its time")
    for name in ("breast-cancer", "diabetes", "digits", *PUBLIC * ("STACKLITE_DATA" in os.environ)):
        task, X, y = read(name)
        rows = np.random.default_rng(0).permutation(len(X))[:1000]
        X, y = X.iloc[rows], y[rows]
        stack = sl.fit_stack(
            sl.starter_spec(X, y, task="regression" if task == "regression" else "classification"), X, y
        )
        sl.save(stack, file := io.BytesIO())
        coded = X.astype({column: "category" for column in X if X[column].dtype.kind not in "biuf"})
        kind = LGBMRegressor if task == "regression" else LGBMClassifier
        ours, theirs = ([table.iloc[[i]].copy() for i in range(50)] for table in (X, coded))
        runs = {
            "ours": partial(each, partial(sl.predict, sl.load(file)), ours),
            "theirs": partial(each, kind(verbose=-1, n_jobs=threads).fit(coded, y).predict, theirs),
        }
        t, count = side_by_side(runs), sum(len(member.estimators) for member in stack.members.values())
        print_row(
            name,
            count,
            duration(t["ours"] / 50),
            duration(t["theirs"] / 50),
            f"{t['ours'] / t['theirs']:.2f}",
        )


PUBLIC = ("adult", "california-housing", "dry-bean")
PARTS = {"one_row": one_row, "bulk": bulk, "memory": memory, "first_call": first_call, "starter": starter}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([*PARTS, *SHAPES]))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    chosen = arguments.parts or [*PARTS, *SHAPES]
    if unknown := set(chosen) - {*PARTS, *SHAPES}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    with threadpool_limits(arguments.threads):
        for name in filter(PARTS.__contains__, chosen):
            PARTS[name](arguments.threads)
            print()
        if shapes := [name for name in chosen if name in SHAPES]:
            print_header("members", "columns", "classes", "trained on", *(f"{n:,} rows" for n in SIZES))
        for name in shapes:
            shape(name, arguments.threads)


if __name__ == "__main__":
    main()
