"""Every public function and adapter over many shapes of problem, beside scikit-learn where it has the like.

python -m benchmarks.breadth [case ...] [--own]

`--own` adds the functions that have no peer.
"""

import argparse
import io
import time
import warnings
from dataclasses import dataclass

import numpy as np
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

    def __str__(self):
        task = f"{self.classes} classes" if self.classes else "regression"
        return f"{self.rows:,} x {self.columns:,} {self.table}, {self.models} models, {task}"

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
                X[name] = pd.cut(X[name], 12, labels=list("abcdefghijkl"), ordered=False)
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
            encode = (OneHotEncoder(sparse_output=False, handle_unknown="ignore"), list(X.columns[::2]))
            return make_pipeline(make_column_transformer(encode, remainder=StandardScaler()), model)

        return [(f"m{n}", prepared(family(n)[n % len(family(n))])) for n in range(self.models)]


CASES = {
    "tiny": Case(200, 8),
    "tiny-linear": Case(200, 8, models=2, classes=0),
    "tiny-wide": Case(200, 500, models=5),
    "tiny-categorical": Case(200, 8, "categorical", models=5, classes=3),
    "tiny-sparse": Case(200, 10_000, "sparse"),
    "tiny-50-models": Case(200, 8, models=50),
    "narrow": Case(20_000, 8, models=5),
    "wide": Case(20_000, 200, classes=0),
    "categorical": Case(20_000, 8, "categorical", models=3, classes=5),
    "sparse": Case(20_000, 100_000, "sparse", models=3),
    "sparse-trees": Case(20_000, 2_000, "sparse", models=5),
    "50-models": Case(20_000, 8, models=50, classes=0),
    "50-classes": Case(20_000, 8, classes=50),
    "million": Case(1_000_000, 8),
    "million-regression": Case(1_000_000, 8, classes=0),
    "million-categorical": Case(1_000_000, 4, "categorical", classes=0),
    "million-sparse": Case(1_000_000, 1_000, "sparse"),
}


def measure(contenders, budget=0.3):
    """Seconds per call. What is quick is called often enough to fill the budget.

    What is slow is called just once, unless the race is so close that one call cannot decide it.
    """
    once = {}
    for name, function in contenders.items():
        started = time.perf_counter()
        function()
        once[name] = time.perf_counter() - started
    slowest = max(once.values())
    if slowest < 1.5:
        return side_by_side(contenders, 5, max(1, min(20, int(budget / 3 / slowest))))
    close = any(1.25 * once[name] > once.get("peer", np.inf) for name in once.keys() - {"peer"})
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
    for method, rows in ((main, X), (main, X[:1]), ("transform", X)):
        calls = {"peer": getattr(theirs, method), "adapter": getattr(adapter, method)}
        calls["ours"] = lambda rows, method=method: getattr(sl, method)(stack, rows)
        times = measure({name: lambda call=call, rows=rows: call(rows) for name, call in calls.items()})
        cells.append(f"{ratio(times, 'ours')}; {times['peer'] / times['adapter']:.2f}x")
    print_row(case, *cells)
    return stack, theirs


def without_a_peer(stack, theirs, X, y):
    spec, folds, member, file = stack.spec, stack.folds, stack.members["m0"], io.BytesIO()
    sl.save(stack, file)
    calls = {
        "select_features": lambda: sl.select_features(X, [0, 2]),
        "make_folds": lambda: sl.make_folds(5, X, y),
        "oof_predict, reused": lambda: sl.oof_predict(spec.models, X, y, folds, reuse=[stack]),
        "blend_predict": lambda: sl.blend_predict(member, X),
        "build_meta_matrix": lambda: sl.build_meta_matrix(stack.members, X),
        "fit_meta": lambda: sl.fit_meta(None, stack.meta.matrix, y),
        "assemble_stack": lambda: sl.assemble_stack(stack.members, stack.meta),
        "predict": lambda: sl.predict(stack, X),
        "decision_function": lambda: sl.decision_function(stack, X),
        "oof_matrix": lambda: sl.oof_matrix(stack),
        "save": lambda: sl.save(stack, io.BytesIO()),
        "load": lambda: sl.load(io.BytesIO(file.getvalue()), allow_pickle=True),
        "read_manifest": lambda: sl.read_manifest(io.BytesIO(file.getvalue())),
        "from_sklearn": lambda: sl.from_sklearn(theirs),
        "serving_summary": lambda: sl.serving_summary(stack),
        "starter_spec": lambda: sl.starter_spec(X, y),
        "prune": lambda: sl.prune(stack),
        "leaderboard": lambda: sl.leaderboard(stack),
        "contributions": lambda: sl.contributions(stack),
        "member_weights": lambda: sl.member_weights(stack),
        "error_correlation": lambda: sl.error_correlation(stack),
        "calibration": lambda: sl.calibration(stack),
        "coefficients": lambda: sl.coefficients(stack),
        "permutation_importance": lambda: sl.permutation_importance(
            stack, X, y, features=[0, 1], n_repeats=2
        ),
    }
    skipped = ("decision_function", "calibration") if stack.classes is None else ()
    return {name: np.nan if name in skipped else measure({name: c}, 0.05)[name] for name, c in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--own", action="store_true")
    arguments, own = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    print_header(
        "case", "fit_stack", "adapter's fit", *(f"{m}; adapter" for m in ("all rows", "one row", "transform"))
    )
    for name in arguments.names:
        X, y = CASES[name].data()
        fitted = beside_scikit_learn(CASES[name], X, y)
        if arguments.own:
            own[name] = without_a_peer(*fitted, X, y)
    if own:
        print()
        print_header("function", *own)
        for function, row in pd.DataFrame(own).iterrows():
            print_row(function, *("" if np.isnan(seconds) else duration(seconds) for seconds in row))


if __name__ == "__main__":
    main()
