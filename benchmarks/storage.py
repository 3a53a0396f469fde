"""Saving and loading, beside joblib and skops: python -m benchmarks.storage [WORKLOAD ...]

joblib and skops get scikit-learn's own stack of the same models, fitted on the same rows. The workload
"starter" times saving the starter beside fitting it, on tables that need STACKLITE_DATA.
"""

import io
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import skops.io
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.tables import split
from stacklite.values.once import Once

LINEAR = {"linear": make_pipeline(StandardScaler(), LogisticRegression())}
BOOSTED = LINEAR | {"boosted": LGBMClassifier(n_estimators=150, verbose=-1)}
WORKLOADS = {
    "linear": LINEAR,
    "boosted": BOOSTED,
    "mixed": BOOSTED | {"forest": RandomForestClassifier(100, random_state=0)},
}

STARTER_TABLES = {"german-credit": 600, "concrete": 750, "diamonds": 4000}

# What a new process runs to answer one row. `path` and `row` are given.
STACKLITE = "import stacklite as sl; answer = sl.predict_proba(sl.load(path), row)"
FIRST_ANSWER = {
    "stacklite": STACKLITE,
    "stacklite, pickles=False": STACKLITE,
    "joblib": "import joblib; answer = joblib.load(path).predict_proba(row)",
    "skops": "import skops.io; answer = skops.io.load(path, trusted=trusted).predict_proba(row)",
}


def as_just_fitted(stack):
    """The stack without the array forms that an earlier save has built, so that each save pays for them."""
    members = {name: replace(member, _forms=Once()) for name, member in stack.members.items()}
    return replace(stack, members=members, meta=replace(stack.meta, _forms=Once()))


def first_answer(name, path, row, trusted, expected):
    script = (
        f"path, row, trusted = {(str(path), row, trusted)!r}; {FIRST_ANSWER[name]}; print(answer.tolist())"
    )
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, check=True)
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-6)


def measure(workload, folder):
    X, y = make_classification(8000, 10, n_informative=6, random_state=0)
    models = WORKLOADS[workload]
    spec = sl.StackSpec(
        [sl.ModelSpec(*pair) for pair in models.items()], LogisticRegression(), cv=2, shuffle=False
    )
    ours = sl.fit_stack(spec, X, y)
    theirs = StackingClassifier(list(models.items()), cv=2).fit(X, y)

    paths = {name: folder / str(number) for number, name in enumerate(FIRST_ANSWER)}
    whole, serving, by_joblib, by_skops = paths.values()
    savers = [
        lambda: sl.save(as_just_fitted(ours), whole),
        lambda: sl.save(as_just_fitted(ours), serving, pickles=False),
        lambda: joblib.dump(theirs, by_joblib),
        lambda: skops.io.dump(theirs, by_skops),
    ]
    saving = side_by_side(dict(zip(paths, savers)), repeats=3)
    trusted = skops.io.get_untrusted_types(file=by_skops)
    loaders = [sl.load, sl.load, joblib.load, partial(skops.io.load, trusted=trusted)]
    loading = side_by_side(
        {name: partial(load, paths[name]) for name, load in zip(paths, loaders)}, repeats=3
    )
    row, expected = X[:1].tolist(), theirs.predict_proba(X[:1])
    starts = {name: partial(first_answer, name, path, row, trusted, expected) for name, path in paths.items()}
    starting = side_by_side(starts, repeats=3)
    for name, path in paths.items():
        times = (duration(seconds[name]) for seconds in (saving, loading, starting))
        speed = f"{starting['joblib'] / starting[name]:.1f}x"
        print_row(workload, name, f"{path.stat().st_size / 1000:,.0f} kB", *times, speed)


def measure_starter(name):
    data = split(name, most_rows=STARTER_TABLES[name])
    fit = partial(sl.fit_stack, sl.starter_spec(data.X, data.y), data.X, data.y)
    stack = fit()

    def size(**options):
        sl.save(as_just_fitted(stack), file := io.BytesIO(), **options)
        return f"{file.tell() / 1000:,.0f} kB"

    seconds = side_by_side({"fit": fit, "save": size}, repeats=2)
    times = duration(seconds["fit"]), duration(seconds["save"]), f"{seconds['save'] / seconds['fit']:.2f}"
    print_row(name, "{:,} x {}".format(*data.X.shape), size(), size(pickles=False), *times)


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*WORKLOADS, "starter"]
    if workloads := [name for name in chosen if name != "starter"]:
        print_header("stack", "format", "size", "save", "load", "start to first prediction", "against joblib")
    with tempfile.TemporaryDirectory() as scratch:
        for name in workloads:
            measure(name, Path(scratch))
    if "starter" in chosen:
        print()
        print_header("table", "shape", "file", "pickles=False", "fit", "save", "save over fit")
        for name in STARTER_TABLES:
            measure_starter(name)
