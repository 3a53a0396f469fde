"""What each report costs beside the fit, and permutation importance beside scikit-learn's.

python -m benchmarks.reports [rows members classes]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.inspection import permutation_importance
from sklearn.naive_bayes import GaussianNB

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side

SIZES = [(200, 4, 2), (20_000, 4, 2), (20_000, 50, 2), (20_000, 4, 50), (1_000_000, 4, 2)]
REPORTS = [sl.leaderboard, sl.contributions, sl.error_correlation, sl.calibration]
SHUFFLED_ROWS = 10_000


class Whole(ClassifierMixin, BaseEstimator):
    """The fitted stack for scikit-learn, which predicts with every member after every shuffle."""

    def __init__(self, stack):
        self.stack, self.classes_ = stack, stack.classes

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return sl.predict_proba(self.stack, X)


def measure(n_rows, n_members, n_classes):
    """Members are as cheap as can be and read 3 of 10 columns, so the reports' own work dominates."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(n_rows, 10))).add_prefix("x")
    y = pd.qcut(X.sum(axis=1) + random.normal(size=n_rows), n_classes, labels=False)
    columns = [random.choice(10, 3, replace=False) for _ in range(n_members)]
    spec = sl.StackSpec([sl.ModelSpec(f"m{n}", GaussianNB(), chosen) for n, chosen in enumerate(columns)])
    stack, some = sl.fit_stack(spec, X, y), (X[:SHUFFLED_ROWS], y[:SHUFFLED_ROWS])
    contenders = {
        "fit": partial(sl.fit_stack, spec, X, y),
        **{report.__name__: partial(report, stack) for report in REPORTS},
        "ours": partial(sl.permutation_importance, stack, *some),
        "theirs": partial(permutation_importance, Whole(stack), *some, scoring="neg_log_loss"),
    }
    return side_by_side(contenders, repeats=3 if n_rows * n_members * n_classes < 1e6 else 1)


if __name__ == "__main__":
    names = [report.__name__ for report in REPORTS]
    print_header("rows", "members", "classes", "fit_stack", *names, "permutation", "scikit-learn's", "ratio")
    for size in [tuple(map(int, sys.argv[1:]))] if sys.argv[1:] else SIZES:
        seconds = measure(*size)
        print_row(*size, *map(duration, seconds.values()), f"{seconds['theirs'] / seconds['ours']:.1f}x")
