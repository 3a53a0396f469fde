"""`starter_spec` beside AutoGluon, which runs in an interpreter of its own. Not part of CI.

    python -m venv peer && peer/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]"
    peer/bin/python -m benchmarks.autogluon results default adult
    peer/bin/python -m benchmarks.autogluon results bagged adult
    python -m benchmarks.autogluon results starter adult
    python -m benchmarks.autogluon results

One command measures one side on one table and keeps the result in the folder; the last prints the comparison.
Both sides get the same raw rows, every core, and the loss that they are scored by. Imports are not timed.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import TUNED_ON, Split, loss, split

FULL_SIZE = {"adult", "diamonds"}
MOST_ROWS = 6000
PRESETS = {"default": {}, "bagged": {"num_bag_folds": 5, "time_limit": 60}}


def scores(data: Split, predict: Callable) -> dict:
    """Test loss, and the median time of one row."""
    times = []
    for row in range(40):
        one = data.X_test.iloc[[row]]
        start = time.perf_counter()
        predict(one)
        times.append(time.perf_counter() - start)
    return {"loss": loss(data, predict(data.X_test)), "row_ms": 1e3 * float(np.median(times))}


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def measure_peer(data: Split, preset: str, folder: Path) -> dict:
    import catboost  # noqa: F401
    import fastai.tabular.all  # noqa: F401
    import lightgbm  # noqa: F401
    import xgboost  # noqa: F401
    from autogluon.tabular import TabularPredictor

    metric = "root_mean_squared_error" if data.task == "regression" else "log_loss"
    peer = TabularPredictor("target_", data.task, metric, path=str(folder / "all"), verbosity=1)
    start = time.perf_counter()
    peer.fit(data.X.assign(target_=data.y), **PRESETS[preset])
    seconds = time.perf_counter() - start
    models = peer.model_names()
    # The peer at its best: cut down to what serving needs, and held in memory.
    peer.clone_for_deployment(str(folder / "served"))
    peer.persist()

    def predict(X: pd.DataFrame) -> np.ndarray:
        if data.task == "regression":
            return peer.predict(X, as_pandas=False)
        return peer.predict_proba(X).sort_index(axis=1).to_numpy()

    return {
        "fit_s": seconds,
        "file_mb": megabytes(folder / "served"),
        "models": models,
        **scores(data, predict),
    }


def measure_starter(data: Split, folder: Path) -> dict:
    import stacklite as sl  # here, because the peer's interpreter lacks it
    from stacklite import fit_stack, starter_spec

    task = "regression" if data.task == "regression" else "classification"
    start = time.perf_counter()
    stack = fit_stack(starter_spec(data.X, data.y, task=task), data.X, data.y)
    seconds = time.perf_counter() - start
    sl.save(stack, folder / "starter.stack")
    predict = partial(
        sl.predict if task == "regression" else sl.predict_proba, sl.load(folder / "starter.stack")
    )
    return {
        "fit_s": seconds,
        "file_mb": megabytes(folder),
        "models": list(stack.members),
        **scores(data, predict),
    }


def compare(folder: Path) -> None:
    results = pd.DataFrame(json.loads(file.read_text()) for file in folder.glob("*.json"))
    results["held out"] = ~results["table"].isin(TUNED_ON)
    figures = results.set_index(["side", "held out", "table", "rows"])[["loss", "fit_s", "row_ms", "file_mb"]]
    print(figures.sort_index().round(4).to_string())
    for preset in PRESETS.keys() & set(results["side"]):
        ratios = (figures.loc["starter"] / figures.loc[preset]).dropna()
        print(f"\nstarter over {preset}", ratios.round(3).to_string(), "Geometric means", sep="\n")
        means = np.log(ratios).groupby("held out").mean()
        means.loc["all"] = np.log(ratios).mean()
        print(np.exp(means).round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("side", nargs="?", choices=["starter", *PRESETS])
    parser.add_argument("table", nargs="?")
    args = parser.parse_args()
    if args.side is None:
        return compare(args.results)
    if args.table is None:
        parser.error("name a table")
    data = split(args.table, most_rows=None if args.table in FULL_SIZE else MOST_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        if args.side == "starter":
            result = measure_starter(data, Path(folder))
        else:
            result = measure_peer(data, args.side, Path(folder))
    result = {"table": args.table, "side": args.side, "rows": len(data.y), **result}
    args.results.mkdir(parents=True, exist_ok=True)
    (args.results / f"{args.table}.{args.side}.json").write_text(json.dumps(result))
    print(result)


if __name__ == "__main__":
    main()
