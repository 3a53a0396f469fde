"""Score a Parquet data set with Dask, on a worker whose memory is smaller than the data."""

from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import stacklite as sl

MEMORY = 600 * 10**6


def score(part, stack):
    return pd.DataFrame({"prediction": sl.predict(stack, part)}, index=part.index)


if __name__ == "__main__":
    # A stand-in for your data set: 80 files of 100,000 rows.
    part = pd.read_csv("patients.csv").sample(100_000, replace=True, random_state=0, ignore_index=True)
    Path("patients").mkdir(exist_ok=True)
    for number in range(80):
        part.to_parquet(f"patients/{number}.parquet")
    size = 80 * part.memory_usage().sum()

    stack = sl.load("diabetes.stack")
    columns = sl.input_schema(stack)["required"]  # other columns are never read from the disk
    cluster = LocalCluster(
        1, threads_per_worker=1, memory_limit=MEMORY, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        table = dd.read_parquet("patients", columns=columns)
        # As a delayed value, the stack travels to each worker once.
        scores = table.map_partitions(score, dask.delayed(stack), meta={"prediction": float})
        scores.to_parquet("scores", overwrite=True)

    found = pd.read_parquet("scores")["prediction"]
    print(f"scored {len(found):,} rows ({size / 1e6:.0f} MB) with {MEMORY / 1e6:.0f} MB of memory")
    assert size > MEMORY
    assert np.allclose(found, np.tile(sl.predict(stack, part), 80))
