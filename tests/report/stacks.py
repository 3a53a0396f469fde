"""Small tables and stacks for the report tests."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl

TASKS = ("binary", "multiclass", "regression", "multi-output", "multi-label")
ODD_NAMES = [
    "<script>alert(1)</script>",
    "$x$",
    r"$\broken{$",
    "_hidden",
    "größe β",
    "two\nlines",
    "long " * 40,
]


def table(task, n_rows=150, seed=0):
    """Columns a and b tell y; c and d do not."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 4)), columns=list("abcd"), index=np.arange(n_rows)[::-1] * 3)
    first, second = (X @ w + random.normal(size=n_rows) / 2 for w in ([2, 1, 0, 0], [1, -1, 0, 0]))
    return X, {
        "binary": (first > 0).map({True: "yes", False: "no"}),
        "multiclass": pd.cut(first, [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"]).astype(str),
        "regression": first,
        "multi-output": pd.DataFrame({"u": first, "v": 100 * second}),
        "multi-label": pd.DataFrame({"u": first > 0, "v": second > 0}).astype(int),
    }[task]


def models(task, serve="refit"):
    if task in ("regression", "multi-output"):
        line, tree = Ridge(), DecisionTreeRegressor(max_depth=3, random_state=0)
    else:
        line = RidgeClassifier() if task == "multi-label" else LogisticRegression()
        tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=15, random_state=0)
    return [
        sl.ModelSpec("line", line, ["a", "b"], serve=serve),
        sl.ModelSpec("tree", tree, ["c", "a"], serve=serve),
    ]


def quietly():
    """Without the warnings about rare classes and rows that are never held out."""
    return warnings.catch_warnings(action="ignore", category=sl.StackliteWarning)


def linear_final(task):
    return LinearRegression() if task in ("regression", "multi-output") else LogisticRegression()


@cache
def fitted(task, serve="refit"):
    return sl.fit_stack(sl.StackSpec(models(task, serve), cv=3), *table(task))


@cache
def oddly_named():
    X, y = table("binary")
    X = X.set_axis(ODD_NAMES[:4], axis=1)
    members = [sl.ModelSpec(name, LogisticRegression(), [place % 3]) for place, name in enumerate(ODD_NAMES)]
    return sl.fit_stack(sl.StackSpec(members, cv=2), X, y.map({"no": "<b>", "yes": r"z$\oops{$"}))
