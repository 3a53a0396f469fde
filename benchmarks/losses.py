"""Stacks for a chosen metric, beside their best member and greedy ensemble selection.

    python -m benchmarks.losses [--cache FOLDER] [--splits N] [TABLE ...]

All three are chosen on the same out-of-fold predictions and scored on the same test rows. ROC AUC and F1
count as losses by their distance from 1. For F1 the two rivals get the threshold that is best out of fold.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from benchmarks.accuracy import member_predictions
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.tables import Split, split

# No setting was chosen by looking at these. "name>=k" asks whether a table's target is at least k.
TABLES = [
    *["bike-hour", "california-housing", "diabetes", "loans", "medical-cost", "winequality-white"],
    *["spambase", "bike-hour>=550", "loans>=20", "medical-cost>=500", "winequality-white>=7"],
]
TUNED_ON = [
    *["concrete", "diamonds", "winequality-red", "permeability", "parkinsons-updrs"],
    *["adult", "german-credit", "magic", "winequality-red>=7", "diamonds>=13000", "parkinsons-updrs>=45"],
]
MOST_ROWS, MOST_TEST_ROWS, ROUNDS = 2000, 6000, 100

# Each metric, with the LightGBM objective that is made for it.
REGRESSION = {
    "absolute error": (metrics.mean_absolute_error, {"objective": "l1"}),
    "pinball 0.1": (partial(metrics.mean_pinball_loss, alpha=0.1), {"objective": "quantile", "alpha": 0.1}),
    "pinball 0.9": (partial(metrics.mean_pinball_loss, alpha=0.9), {"objective": "quantile", "alpha": 0.9}),
    "Poisson deviance": (metrics.mean_poisson_deviance, {"objective": "poisson"}),
    "RMSLE": (metrics.root_mean_squared_log_error, {"objective": "l2"}),
}
CLASSIFICATION = {"ROC AUC": metrics.roc_auc_score, "F1": metrics.f1_score}
QUIET = {"verbose": -1, "n_jobs": 1, "max_bin": 63}


def ordinary_members(task: str) -> dict:
    """Members that minimise squared error or log loss."""
    linear, boosted, trees, neighbors = (
        (Ridge, LGBMRegressor, ExtraTreesRegressor, KNeighborsRegressor)
        if task == "regression"
        else (LogisticRegression, LGBMClassifier, ExtraTreesClassifier, KNeighborsClassifier)
    )
    return {
        "linear": make_pipeline(StandardScaler(), linear()),
        "boosted": boosted(num_leaves=12, **QUIET),
        "trees": trees(n_estimators=30, min_samples_leaf=2, max_features=0.4, random_state=0),
        "neighbors": make_pipeline(StandardScaler(), neighbors(15)),
    }


def matched_members(metric: str) -> dict:
    """Boosters that minimise the metric itself."""
    shapes = {
        "shallow": {"num_leaves": 4, "learning_rate": 0.2, "n_estimators": 80},
        "random": {"num_leaves": 12, "learning_rate": 0.15, "n_estimators": 80, "extra_trees": True},
        "deep": {"num_leaves": 24, "n_estimators": 60, "colsample_bytree": 0.6},
    }
    boosters = {
        name: LGBMRegressor(**shape, **REGRESSION[metric][1], **QUIET) for name, shape in shapes.items()
    }
    if metric != "RMSLE":
        return boosters
    logged = partial(TransformedTargetRegressor, func=np.log1p, inverse_func=np.expm1)
    return {name: logged(booster) for name, booster in boosters.items()}


def read_split(name: str, seed: int) -> Split:
    table, _, least = name.partition(">=")
    data = split(table, seed, MOST_ROWS)
    y, y_test = data.y, data.y_test[:MOST_TEST_ROWS]
    task = "binary" if least or data.task == "binary" else "regression"
    if task == "binary":
        rarer = pd.Series(y).value_counts().idxmin()
        y, y_test = ((own >= float(least) if least else own == rarer).astype(int) for own in (y, y_test))
    X = data.X.loc[:, [own.dtype.kind in "biuf" or own.nunique() < 20 for _, own in data.X.items()]]
    return Split(task, X, y, data.X_test[X.columns][:MOST_TEST_ROWS], y_test)


def predictions_of(models: dict, data: Split, seed: int, file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the out-of-fold and the test predictions, each of shape (n_members, n_rows)."""
    if file.exists():
        found = dict(np.load(file))
    else:
        found = member_predictions(data, seed, models)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **found)
    train, test = found["train"], found["test"]
    return (train, test) if data.task == "regression" else (train[..., 1], test[..., 1])


def cases(name: str, seed: int, cache: Path):
    """Yield the metric's name, the kind of members, the rows, and the members' predictions."""
    data = read_split(name, seed)

    def fitted(label: str, models: dict) -> tuple[np.ndarray, np.ndarray]:
        file = cache / f"{name.replace('>=', '-from-')}.{seed}.{label}.npz"
        return predictions_of(models, data, seed, file)

    ordinary = fitted("ordinary", ordinary_members(data.task))
    for metric in REGRESSION if data.task == "regression" else CLASSIFICATION:
        yield metric, "ordinary", data, *ordinary
        if data.task == "regression":
            yield metric, "matched", data, *fitted(metric, matched_members(metric))


def loss_of(metric: str, y: np.ndarray, predicted: np.ndarray) -> float:
    if metric in CLASSIFICATION:
        return 1 - CLASSIFICATION[metric](y, predicted)
    return REGRESSION[metric][0](y, predicted)


def usable(metric: str, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Lift the rivals' predictions to where the metric takes them, as anyone would do by hand."""
    lowest = {"Poisson deviance": max(y.min(), y.mean() / 100), "RMSLE": y.min()}.get(metric, -np.inf)
    return np.where(predictions > 0, predictions, np.maximum(predictions, lowest))


def best_threshold(y: np.ndarray, shares: np.ndarray) -> float:
    precision, recall, thresholds = metrics.precision_recall_curve(y, shares)
    return thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]


def select_greedily(metric: str, y: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Add the member that helps most, with replacement. Return the weights after the best round."""
    threshold = best_threshold(y, train.mean(axis=0)) if metric == "F1" else None
    counts, total, rounds = np.zeros(len(train)), 0.0, []
    for size in range(1, ROUNDS + 1):
        blends = (total + train) / size
        losses = [loss_of(metric, y, blend if threshold is None else blend >= threshold) for blend in blends]
        counts[np.argmin(losses)] += 1
        total = total + train[np.argmin(losses)]
        rounds.append((min(losses), counts / size))
    return min(rounds, key=lambda pair: pair[0])[1]


def rivals(metric: str, data: Split, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    """Return the test loss of the member that is best out of fold, and of greedy selection."""
    train, test = usable(metric, data.y, train), usable(metric, data.y, test)

    def losses(weights: np.ndarray) -> tuple[float, float]:
        seen, new = weights @ train, weights @ test
        if metric == "F1":
            seen, new = (own >= best_threshold(data.y, seen) for own in (seen, new))
        return loss_of(metric, data.y, seen), loss_of(metric, data.y_test, new)

    best_member = min(map(losses, np.eye(len(train))))
    return {"member": best_member[1], "greedy": losses(select_greedily(metric, data.y, train))[1]}


def fitting(metric: str, data: Split, train: np.ndarray):
    """Return the members, and a function that fits the default meta model on their predictions."""
    method = "predict" if data.task == "regression" else "predict_proba"
    models = [sl.ModelSpec(f"m{n}", sl.Outside(own), method=method) for n, own in enumerate(train)]
    task = "regression" if data.task == "regression" else "classification"
    members = sl.oof_predict(models, train.T, data.y, 5, task=task)
    function = CLASSIFICATION.get(metric) or REGRESSION[metric][0]
    return members, partial(sl.fit_meta, None, sl.build_meta_matrix(members), data.y, metric=function)


def stack_loss(metric: str, data: Split, train: np.ndarray, test: np.ndarray) -> float:
    members, fit = fitting(metric, data, train)
    stack, outside = sl.assemble_stack(members, fit()), dict(zip(members, test))
    if metric == "ROC AUC":
        return loss_of(metric, data.y_test, sl.predict_proba(stack, test.T, outside=outside)[:, 1])
    return loss_of(metric, data.y_test, sl.predict(stack, test.T, outside=outside))


def print_losses(tables: list[str], n_splits: int, cache: Path) -> None:
    rows = [
        {
            "metric": metric,
            "members": kind,
            "table": name,
            "stack": stack_loss(metric, *rest),
            **rivals(metric, *rest),
        }
        for name in tables
        for seed in range(n_splits)
        for metric, kind, *rest in cases(name, seed, cache)
    ]
    losses = pd.DataFrame(rows).groupby(["metric", "members", "table"], sort=False).mean()
    ratios = losses[["member", "greedy"]].rdiv(losses["stack"], axis=0)
    print_header("metric", "members", "over the best member", "at worst", "over greedy selection", "at worst")
    for labels, own in ratios.groupby(["metric", "members"], sort=False):
        means, worst = np.exp(np.log(own).mean()), own.idxmax()
        cells = ((f"{means[r]:.3f}", f"{own[r].max():.3f} ({worst[r][-1]})") for r in own)
        print_row(*labels, *(cell for pair in cells for cell in pair))


def print_times(tables: list[str], cache: Path) -> None:
    """Time each metric on the first table that has it, with the ordinary members."""
    print_header("metric", "fit_meta", f"{ROUNDS} rounds of selection", "ratio")
    left = {*REGRESSION, *CLASSIFICATION}
    for metric, _, data, train, _ in (case for name in tables if left for case in cases(name, 0, cache)):
        if metric in left:
            left.remove(metric)
            greedy = partial(select_greedily, metric, data.y, usable(metric, data.y, train))
            ours, theirs = side_by_side(
                {"ours": fitting(metric, data, train)[1], "theirs": greedy}, 3
            ).values()
            print_row(metric, duration(ours), duration(theirs), f"{theirs / ours:.0f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the members' predictions")
    parser.add_argument("--splits", type=int, default=3, help="0 gives the times alone")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if args.splits:
            print_losses(args.tables, args.splits, args.cache or Path(folder))
            print()
        print_times(args.tables, args.cache or Path(folder))
