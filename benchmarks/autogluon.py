"""`starter_spec` beside AutoGluon's `best_quality`, which runs in an interpreter of its own. Not part of CI.

    python -m venv peer && peer/bin/pip install "autogluon.tabular[lightgbm,catboost,xgboost]"
    peer/bin/python -m benchmarks.autogluon results.json --peer adult digits
    python -m benchmarks.autogluon results.json

The peer takes two minutes a table, so its losses and CPU times are kept in the file. The last command fits
the starter on each table in that file. Both sides get the same raw rows and one core, and know their loss.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_header, print_row
from benchmarks.tables import STARTER_TUNED_ON, Split, loss, split

MOST_ROWS, TIME_LIMIT = 4000, 120


def cpu_seconds() -> float:
    """The CPU time of this process and its finished children."""
    return sum(os.times()[:4])


def measure_peer(data: Split) -> dict:
    from autogluon.tabular import TabularPredictor

    metric = "root_mean_squared_error" if data.task == "regression" else "log_loss"
    with tempfile.TemporaryDirectory() as folder:
        peer = TabularPredictor("target_", data.task, metric, path=folder, verbosity=1)
        start, worked = time.perf_counter(), cpu_seconds()
        peer.fit(
            data.X.assign(target_=data.y),
            presets="best_quality",
            time_limit=TIME_LIMIT,
            num_cpus=1,
            num_stack_levels=0,
            dynamic_stacking=False,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        times = {"cpu": cpu_seconds() - worked, "wall": time.perf_counter() - start}
        if data.task == "regression":
            predicted = peer.predict(data.X_test, as_pandas=False)
        else:
            predicted = peer.predict_proba(data.X_test).reindex(columns=np.unique(data.y), fill_value=0)
        return {"loss": loss(data, predicted), **times, "models": peer.model_names()}


def measure_starter(data: Split) -> dict:
    from stacklite import fit_stack, predict, predict_proba, starter_spec  # the peer's interpreter lacks it

    task = "regression" if data.task == "regression" else "classification"
    worked = cpu_seconds()
    stack = fit_stack(starter_spec(data.X, data.y, task=task), data.X, data.y, n_jobs=1)
    worked = cpu_seconds() - worked
    answer = predict if task == "regression" else predict_proba
    return {"loss": loss(data, answer(stack, data.X_test)), "cpu": worked}


def compare(peers: dict[str, dict], names: list[str]) -> None:
    print_header("table", "rows", "its loss", "its CPU time", "our loss over its", "our CPU time over its")
    ratios = {}
    for name in sorted(names or peers, key=lambda name: (name not in STARTER_TUNED_ON, name)):
        data, peer = split(name, most_rows=MOST_ROWS), peers[name]
        ours = measure_starter(data)
        ratios[name] = ours["loss"] / peer["loss"], ours["cpu"] / peer["cpu"]
        theirs = f"{peer['loss']:.4g}", f"{peer['cpu']:.0f} s"
        print_row(name + " †" * (name in STARTER_TUNED_ON), len(data.y), *theirs, *_shown(ratios[name]))
    held_out = [pair for name, pair in ratios.items() if name not in STARTER_TUNED_ON]
    for which, pairs in {"all": list(ratios.values()), "without †": held_out}.items():
        if pairs:
            print_row(f"**median, {which}**", "", "", "", *_shown(np.median(pairs, axis=0)))
            print_row(f"**geometric mean, {which}**", "", "", "", *_shown(np.exp(np.log(pairs).mean(axis=0))))


def _shown(ratios) -> list[str]:
    return [f"{ratio:.3f}" for ratio in ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--peer", nargs="+", metavar="table", help="measure the peer on these tables")
    args = parser.parse_args()
    peers = json.loads(args.results.read_text()) if args.results.exists() else {}
    with threadpool_limits(1):
        if not args.peer:
            return compare(peers, args.tables)
        for name in args.peer:
            peers[name] = measure_peer(split(name, most_rows=MOST_ROWS))
            args.results.write_text(json.dumps(peers, indent=1))
            print(name, peers[name])


if __name__ == "__main__":
    main()
