"""The tables of the accuracy benchmarks, their splits and their loss. Imports nothing of stacklite's."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

BUNDLED = {
    "breast-cancer": (datasets.load_breast_cancer, "binary"),
    "diabetes": (datasets.load_diabetes, "regression"),
    "digits": (datasets.load_digits, "multiclass"),
    "iris": (datasets.load_iris, "multiclass"),
    "wine": (datasets.load_wine, "multiclass"),
}
# Other questions to a public table: its name, the task, the target, and the columns to keep after all.
VARIANTS = {
    "loans-grade": ("loans", "multiclass", "sub_grade", ["interest_rate"]),
    "loans-installment": ("loans", "regression", "installment", ["interest_rate"]),
}
# Fixed before any tuning: no setting here was chosen by looking at a table outside this set.
TUNED_ON = {"adult", "concrete", "diamonds", "german-credit", "iris", "magic", "winequality-red"}
STARTER_TUNED_ON = TUNED_ON | {"digits", "permeability", "tate", *VARIANTS}


class Split(NamedTuple):
    task: str
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def read(name: str) -> tuple[str, pd.DataFrame, np.ndarray]:
    """A table's task, raw columns and target."""
    if name in BUNDLED:
        loader, task = BUNDLED[name]
        X, y = loader(return_X_y=True, as_frame=True)
        return task, X, y.to_numpy()
    if "STACKLITE_DATA" not in os.environ:
        raise SystemExit(f"{name} is a public table: set STACKLITE_DATA to the folder that holds index.json")
    folder = Path(os.environ["STACKLITE_DATA"])
    index = json.loads((folder / "index.json").read_text())
    source, task, target, kept = VARIANTS.get(name, (name, None, None, []))
    entry = index[f"{source}.csv"]
    table = pd.read_csv(folder / f"{source}.csv", **entry["read_csv"])
    dropped = [column for column in [entry["target"], *entry["drop"]] if column not in kept]
    y = table[target or entry["target"]]
    if task == "multiclass":  # a class needs a row on each side of a split, and in each of the peer's folds
        table = table[y.map(y.value_counts()) >= 10]
    return task or entry["task"], table.drop(columns=dropped), y[table.index].to_numpy()


def split(name: str, seed: int = 0, most_rows: int | None = None) -> Split:
    """A shuffled 75/25 split, stratified for classes; rows past `most_rows` join the test part."""
    task, X, y = read(name)
    rows = min(len(y) * 3 // 4, most_rows or len(y))
    strata = None if task == "regression" else y
    X, X_test, y, y_test = train_test_split(X, y, train_size=rows, random_state=seed, stratify=strata)
    return Split(task, X.reset_index(drop=True), y, X_test.reset_index(drop=True), y_test)


def loss(data: Split, predicted: np.ndarray) -> float:
    """Test RMSE, or log loss of probabilities whose columns follow the sorted classes."""
    if data.task == "regression":
        return float(root_mean_squared_error(data.y_test, predicted))
    predicted = np.asarray(predicted, float)
    predicted = predicted / predicted.sum(axis=1, keepdims=True)
    return float(log_loss(data.y_test, predicted, labels=np.unique(data.y)))
