"""Read the stack from any file system that fsspec knows, and predict with numpy and pandas alone.

pip install numpy pandas fsspec && pip install --no-deps stacklite
"""

import sys

import fsspec
import pandas as pd

import stacklite as sl

with fsspec.open("local://diabetes.stack") as file:  # or s3://..., gs://..., abfs://...
    stack = sl.load(file)

print(sl.predict(stack, pd.read_csv("patients.csv"))[:3])
assert not {"sklearn", "scipy", "lightgbm"} & set(sys.modules)
