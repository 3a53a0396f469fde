"""Export the stack to ONNX, and predict with it under Node.js. First run `npm install onnxruntime-node`."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd

import stacklite as sl

stack, X = sl.load("diabetes.stack"), pd.read_csv("patients.csv")
onnx.save(sl.to_onnx(stack), "diabetes.onnx")

# Node.js looks for packages from a script's own folder upwards.
shutil.copy(Path(__file__).with_name("predict.mjs"), "run.mjs")
rows = json.dumps(X.to_dict("records"))
answer = subprocess.run(
    ["node", "run.mjs", "diabetes.onnx"], input=rows, text=True, stdout=subprocess.PIPE, check=True
)

gap = np.abs(json.loads(answer.stdout) - sl.predict(stack, X)).max()
print(f"largest gap between Node.js and Python over {len(X)} rows: {gap:.1e}")
assert gap < 1e-9
