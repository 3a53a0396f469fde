"""The default meta models beside scikit-learn's, on the same members and folds.

    python -m benchmarks.accuracy [--cache FOLDER] [TABLE ...]

The members are fitted once per split, as scikit-learn's stack fits them: five shuffled folds and a refit.
Both meta models learn from those out-of-fold predictions and are scored on the same test rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.tables import TUNED_ON, Split, loss, split
from stacklite.models import LogPool, NonNegativeBlend

TABLES = [
    *["adult", "german-credit", "iris", "magic", "winequality-red"],
    *["breast-cancer", "digits", "dry-bean", "spambase", "wine"],
    *["concrete", "diamonds", "bike-hour", "california-housing", "diabetes", "winequality-white"],
]
SPLITS = 3
# One or two test rows can decide the loss on these, so they need more splits.
SMALL, SPLITS_IF_SMALL = {"breast-cancer", "diabetes", "iris", "wine"}, 20
MOST_ROWS = 2000


def members(task: str) -> dict:
    if task == "regression":
        return {
            "linear": make_pipeline(StandardScaler(), RidgeCV()),
            "boosted": LGBMRegressor(verbose=-1, n_jobs=1),
            "forest": RandomForestRegressor(max_features=0.5, random_state=0),
            "neighbors": make_pipeline(StandardScaler(), KNeighborsRegressor(15)),
        }
    return {
        "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "boosted": LGBMClassifier(verbose=-1, n_jobs=1),
        "forest": RandomForestClassifier(random_state=0),
        "neighbors": make_pipeline(StandardScaler(), KNeighborsClassifier(15)),
    }


def member_predictions(data: Split, seed: int, chosen: dict | None = None) -> dict[str, np.ndarray]:
    """Out-of-fold and test predictions, of shape (n_members, n_rows) or (n_members, n_rows, n_classes)."""
    encoder = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    X, X_test = encoder.fit_transform(data.X), encoder.transform(data.X_test)
    splitter, method = (KFold, "predict") if data.task == "regression" else (StratifiedKFold, "predict_proba")
    folds = splitter(5, shuffle=True, random_state=seed)
    models = (chosen or members(data.task)).values()
    return {
        "train": np.array([cross_val_predict(model, X, data.y, cv=folds, method=method) for model in models]),
        "test": np.array([getattr(model.fit(X, data.y), method)(X_test) for model in models]),
    }


def cached_predictions(name: str, data: Split, seed: int, cache: Path | None) -> dict[str, np.ndarray]:
    if cache is None:
        return member_predictions(data, seed)
    file = cache / f"{name}.{seed}.npz"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, **member_predictions(data, seed))
    return dict(np.load(file))


def compare(data: Split, predictions: dict[str, np.ndarray]) -> dict[str, float]:
    """The test loss of both meta models, and of each member."""

    def matrix(part: np.ndarray) -> np.ndarray:
        if data.task == "regression":
            return part.T
        return np.hstack(part[..., 1:] if data.task == "binary" else part)

    train, test = matrix(predictions["train"]), matrix(predictions["test"])
    names = list(members(data.task))
    if data.task == "regression":
        ours, theirs, method = NonNegativeBlend([(name, "value", 1) for name in names]), RidgeCV(), "predict"
    else:
        ours = LogPool([(name, "probability", train.shape[1] // len(names)) for name in names])
        theirs, method = LogisticRegression(), "predict_proba"
    return {
        "stacklite": loss(data, getattr(ours.fit(train, data.y), method)(test)),
        "scikit-learn": loss(data, getattr(theirs.fit(train, data.y), method)(test)),
        **{name: loss(data, member) for name, member in zip(names, predictions["test"])},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the members' predictions")
    args = parser.parse_args()
    rows = []
    for name in args.tables:
        for seed in range(SPLITS_IF_SMALL if name in SMALL else SPLITS):
            data = split(name, seed, MOST_ROWS)
            labels = {"loss": "RMSE" if data.task == "regression" else "log loss", "table": name}
            losses = compare(data, cached_predictions(name, data, seed, args.cache))
            rows.append({**labels, "held out": name not in TUNED_ON, **losses})
    losses = pd.DataFrame(rows).groupby(["loss", "held out", "table"]).mean()
    losses["best member"] = losses[list(members("binary"))].min(axis=1)  # with hindsight, for each table
    losses = losses[["stacklite", "scikit-learn", "best member"]]
    ratios = losses[["scikit-learn", "best member"]].rdiv(losses["stacklite"], axis=0).add_prefix("over ")
    print(losses.join(ratios).round(4).to_string(), "\n\nGeometric means")
    for levels in (["loss", "held out"], "loss"):
        print(np.exp(np.log(ratios).groupby(levels).mean()).round(4).to_string())


if __name__ == "__main__":
    main()
