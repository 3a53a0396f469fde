"""The same job list on a Dask cluster, with the same result. Needs the `dask` extra.

python examples/dask_cluster.py
"""

import joblib
import numpy as np
from distributed import Client, LocalCluster
from lightgbm import LGBMRegressor
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import stacklite as sl

if __name__ == "__main__":
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    spec = sl.StackSpec(
        [
            sl.ModelSpec("forest", RandomForestRegressor(30)),
            sl.ModelSpec("boosted", LGBMRegressor(n_estimators=30, verbose=-1)),
        ]
    )
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        remote = sl.fit_stack(spec, X, y)

    gap = np.abs(sl.predict(remote, X) - sl.predict(sl.fit_stack(spec, X, y), X)).max()
    print(f"largest gap to a local fit: {gap:.1e}")
