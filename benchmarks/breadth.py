"""Every public function and adapter over many shapes of problem, beside scikit-learn where it has the like.

python -m benchmarks.breadth [case ...] [--large]

`--large` runs the cases that take a minute or so each, in place of the quick ones.
"""

import argparse
import gc
import io
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx  # noqa: F401  (so that importing it does not count as the time of to_onnx)
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from stacklite import estimators


@dataclass
class Case:
    rows: int
    columns: int
    table: str = "numeric"
    models: int = 2
    classes: int = 2  # 0 for regression
    levels: int = 12

    def __str__(self):
        task = f"{self.classes} classes" if self.classes else "regression"
        table = f"categorical of {self.levels:,} levels" if self.table == "categorical" else self.table
        return f"{self.rows:,} x {self.columns:,} {table}, {self.models} members, {task}"

    def data(self):
        generator = np.random.default_rng(0)
        if self.table == "sparse":
            X = sparse.random(self.rows, self.columns, 20 / self.columns, "csr", random_state=generator)
        else:
            X = generator.normal(size=(self.rows, self.columns))
        signal = X @ generator.normal(size=self.columns)
        signal += signal.std() * generator.normal(size=self.rows) / 2
        if self.table != "sparse":
            X = pd.DataFrame(X).add_prefix("x")
        if self.table == "categorical":
            for name in X.columns[::2]:
                X[name] = pd.qcut(X[name], self.levels, [f"level {n}" for n in range(self.levels)])
                X[name] = X[name].cat.as_unordered()
        return X, signal.argsort().argsort() * self.classes // self.rows if self.classes else signal

    def members(self, X):
        """Families take turns, each time with other settings; the larger the table, the lighter they are."""
        trees = 30 if self.rows * max(1, self.classes // 4) < 100_000 else 5

        def family(n):
            if not self.classes:
                boosted = LGBMRegressor(n_estimators=trees, num_leaves=8 + n, verbose=-1)
                return [
                    Ridge(1.0 + n),
                    boosted,
                    DecisionTreeRegressor(max_depth=3, max_features=2, random_state=n),
                ]
            boosted = LGBMClassifier(n_estimators=trees, num_leaves=8 + n, verbose=-1)
            logistic = LogisticRegression(C=1 / (1 + n))
            if self.table == "sparse":
                deep = ensemble.RandomForestClassifier(10, max_depth=40, random_state=n)
                return [logistic, MultinomialNB(alpha=1 + n), RidgeClassifier(1 + n), boosted, deep]
            tree = DecisionTreeClassifier(max_depth=4, max_features=2, random_state=n)
            forest = ensemble.RandomForestClassifier(10, max_depth=4, random_state=n)
            return [logistic, boosted, GaussianNB(), tree, forest]

        def prepared(model):
            if self.table != "categorical" or isinstance(model, LGBMClassifier | LGBMRegressor):
                return model
            encoder = OneHotEncoder(sparse_output=self.levels > 100, handle_unknown="ignore")
            encode = (encoder, list(X.columns[::2]))
            return make_pipeline(make_column_transformer(encode, remainder=StandardScaler()), model)

        return [(f"m{n}", prepared(family(n)[n % len(family(n))])) for n in range(self.models)]


QUICK = {
    "tiny": Case(200, 8),
    "tiny-regression": Case(200, 8, classes=0),
    "tiny-categorical": Case(200, 8, "categorical", classes=3),
    "tiny-sparse": Case(200, 10_000, "sparse"),
    "columns": Case(200, 500, classes=0),
    "members": Case(200, 8, models=20),
    "classes": Case(2_000, 8, classes=20),
    "levels": Case(10_000, 4, "categorical", classes=0, levels=1_000),
    "sparse": Case(10_000, 100_000, "sparse"),
    "rows": Case(100_000, 8),
}
LARGE = {
    "wide": Case(20_000, 200, classes=0),
    "sparse-trees": Case(20_000, 2_000, "sparse", models=5),
    "50-members": Case(20_000, 8, models=50, classes=0),
    "50-classes": Case(20_000, 8, classes=50),
    "million": Case(1_000_000, 8),
    "million-regression": Case(1_000_000, 8, classes=0),
    "million-categorical": Case(1_000_000, 4, "categorical", classes=0),
    "million-sparse": Case(1_000_000, 1_000, "sparse"),
}


def seconds_of(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def measure(contenders, budget=0.03):
    """Seconds per call. What is quick is called often enough to fill the budget.

    What is slow is called just once, unless the race is so close that one call cannot decide it.
    """
    once = {name: seconds_of(function) for name, function in contenders.items()}
    slowest = max(once.values())
    if slowest < 0.3:
        return side_by_side(contenders, 5, max(1, min(20, int(budget / slowest))))
    close = any(1.25 * once[name] > once["peer"] for name in once.keys() - {"peer"})
    return side_by_side(contenders, 3) if close else once


def ratio(times, name):
    return f"{duration(times[name])} ({times['peer'] / times[name]:.2f}x)"


def beside_scikit_learn(case, X, y):
    """One row of ratios; each library has its own default meta model. Returns the fitted stacks."""
    members, kind = case.members(X), "StackingClassifier" if case.classes else "StackingRegressor"
    spec = sl.StackSpec([sl.ModelSpec(*member) for member in members], shuffle=False)
    theirs, adapter, fitted = getattr(ensemble, kind)(members), getattr(estimators, kind)(members), {}
    fits = {"peer": lambda: theirs.fit(X, y), "adapter": lambda: adapter.fit(X, y)}
    times = measure({"ours": lambda: fitted.update(stack=sl.fit_stack(spec, X, y)), **fits})
    stack, cells = fitted["stack"], [ratio(times, "ours"), ratio(times, "adapter")]
    main = "predict_proba" if case.classes else "predict"
    cells.append(duration(seconds_of(lambda: getattr(sl, main)(stack, X[:1]))))
    for method, rows in ((main, X), (main, X[:1]), ("transform", X)):
        calls = {"peer": getattr(theirs, method), "adapter": getattr(adapter, method)}
        calls["ours"] = lambda rows, method=method: getattr(sl, method)(stack, rows)
        times = measure({name: lambda call=call, rows=rows: call(rows) for name, call in calls.items()})
        cells.append(f"{ratio(times, 'ours')}; {times['peer'] / times['adapter']:.2f}x")
    print_row(case, *cells)
    return stack, theirs


def other_fits(stack, X, y):
    """Fits with each option. They have one linear member, so that the cost of the option shows."""
    alone = sl.StackSpec(stack.spec.models[:1])
    broken = sl.ModelSpec("broken", DecisionTreeRegressor(max_depth=-1))
    larger = replace(
        stack.spec, models=[*stack.spec.models, replace(alone.models[0], name="new", serve="blend")]
    )
    halves = np.arange(len(y)) // 2
    doubled = X[2 * halves] if sparse.issparse(X) else X.iloc[2 * halves]
    return {
        "fit_stack, one linear member": lambda: sl.fit_stack(alone, X, y),
        "the same with groups": lambda: sl.fit_stack(alone, X, y, groups=halves),
        "the same with copies of rows": lambda: sl.fit_stack(alone, doubled, y[2 * halves]),
        "the same, skipping a member": lambda: sl.fit_stack(
            replace(alone, models=[*alone.models, broken]), X, y, errors="skip"
        ),
        "the same added to the stack": lambda: sl.fit_stack(larger, X, y, reuse=stack),
        "cross_validate_stack of it, 2 folds": lambda: sl.cross_validate_stack(alone, X, y, cv=2),
    }


def without_a_peer(stack, theirs, X, y):
    """Seconds for each function: the shorter of two calls, or one call if that is slow."""
    matrix, file = stack.meta.matrix, io.BytesIO()
    sl.save(stack, file)
    metric = "neg_mean_absolute_error" if stack.classes is None else "f1_macro"
    calls = other_fits(stack, X, y) | {
        "select_features": lambda: sl.select_features(X, [0, 2]),
        "make_folds": lambda: sl.make_folds(5, X, y),
        "oof_predict, all reused": lambda: sl.oof_predict(stack.spec.models, X, y, stack.folds, reuse=stack),
        "blend_predict": lambda: sl.blend_predict(stack.members, X),
        "build_meta_matrix": lambda: sl.build_meta_matrix(stack.members, X),
        "fit_meta": lambda: sl.fit_meta(None, matrix, y),
        "fit_meta with a metric": lambda: sl.fit_meta(None, matrix, y, metric=metric),
        "assemble_stack": lambda: sl.assemble_stack(stack.members, stack.meta),
        "predict": lambda: sl.predict(stack, X),
        "save": lambda: sl.save(stack, io.BytesIO()),
        "load": lambda: sl.load(io.BytesIO(file.getvalue())),
        "load with pickles": lambda: sl.load(io.BytesIO(file.getvalue()), allow_pickle=True),
        "read_manifest": lambda: sl.read_manifest(io.BytesIO(file.getvalue())),
        "from_sklearn": lambda: sl.from_sklearn(theirs),
        "starter_spec": lambda: sl.starter_spec(X, y),
        "permutation_importance": lambda: sl.permutation_importance(
            stack, X, y, features=[0, 1], n_repeats=2
        ),
    }
    of_a_stack = [
        *(estimators.as_estimator, sl.to_onnx, sl.input_schema, sl.serving_summary, sl.prune, sl.oof_matrix),
        *(sl.oof_stack_predict, sl.leaderboard, sl.contributions, sl.member_weights, sl.error_correlation),
        *(sl.coefficients, sl.feature_importances),
    ]
    if stack.classes is not None:
        of_a_stack.append(sl.calibration)
        calls["decision_function"] = lambda: sl.decision_function(stack, X)
        calls["fit_meta with a DecisionRule"] = lambda: sl.fit_meta(GaussianNB(), matrix, y, metric=metric)
    calls |= {function.__name__: partial(function, stack) for function in of_a_stack}
    once = {name: seconds_of(call) for name, call in calls.items()}
    return {name: min(t, seconds_of(calls[name])) if t < 0.1 else t for name, t in once.items()}


def in_new_processes(stack):
    with tempfile.TemporaryDirectory() as folder:
        sl.save(stack, path := Path(folder, "model.stack"))
        commands = {
            "import pandas": ["-c", "import pandas"],
            "import stacklite": ["-c", "import stacklite"],
            "python -m stacklite FILE": ["-m", "stacklite", path],
        }
        run = partial(subprocess.run, check=True, capture_output=True)
        times = side_by_side(
            {name: partial(run, [sys.executable, *own]) for name, own in commands.items()}, 3
        )
    print_header(*times)
    print_row(*map(duration, times.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--large", action="store_true")
    arguments, own = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    gc.freeze()  # or collecting before each timing would take longer than the timings
    predictions = (f"{what}; drop-in" for what in ("all rows", "one row", "transform"))
    print_header("case", "fit_stack", "drop-in's fit", "first prediction", *predictions)
    for name in arguments.names or (LARGE if arguments.large else QUICK):
        case = (QUICK | LARGE)[name]
        X, y = case.data()
        stack, theirs = beside_scikit_learn(case, X, y)
        own[name] = without_a_peer(stack, theirs, X, y)
    print()
    print_header("function", *own)
    for function, row in pd.DataFrame(own).iterrows():
        print_row(function, *("" if np.isnan(seconds) else duration(seconds) for seconds in row))
    print()
    in_new_processes(stack)


if __name__ == "__main__":
    main()
