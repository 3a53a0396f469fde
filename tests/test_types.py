"""The annotations help: mypy accepts the manual's code, and catches the slips that people make."""

import re
import subprocess
import sys

import pytest

from tests.test_docs import PAGES, ROOT, code_blocks

SETTING = """
import numpy as np
from sklearn.linear_model import Ridge

import stacklite as sl

X, y = np.zeros((9, 2)), np.zeros(9)
ridge = sl.ModelSpec("ridge", Ridge())
spec = sl.StackSpec([ridge])
stack = sl.fit_stack(spec, X, y)
"""
SLIPS = [
    "sl.fit_stak(spec, X, y)",
    'sl.ModelSpec("ridge", Ridge(), serve="blnd")',
    'sl.ModelSpec("ridge", Ridge(), method="proba")',
    'sl.ModelSpec("ridge", "Ridge")',
    'sl.ModelSpec("ridge", Ridge(), features=1.5)',
    'sl.StackSpec([ridge], task="regresion")',
    'sl.StackSpec([("ridge", Ridge())])',
    'sl.StackSpec([ridge], meta="linear")',
    "sl.StackSpec([ridge], cv=0.2)",
    "sl.fit_stack(ridge, X, y)",
    'sl.fit_stack(spec, "table.csv", y)',
    'sl.fit_stack(spec, X, "target")',
    "sl.fit_stack(spec, X, y, sample_weight=2.0)",
    'sl.make_folds(5, X, y, task="binary")',
    "sl.predict(spec, X)",
    'sl.predict(stack, "table.csv")',
    "sl.blend_predict(ridge, X)",
    "sl.select_features(X, [0]).columns",
    "sl.leaderboard(stack, metric=2)",
    'sl.starter_spec(X, y, task="regresion")',
    'sl.save("wine.stack", stack)',
    "stack.member",
]


def test_mypy_accepts_the_manual_and_catches_each_slip(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "slips.py").write_text(SETTING + "\n".join(SLIPS), "utf-8")
    for number, page in enumerate(PAGES):
        name = f"page_{number}_{re.sub(r'[^a-z]', '_', page.stem.lower())}.py"
        (tmp_path / name).write_text("\n".join(code_blocks(page)), "utf-8")
    # As a user would run it: with the default settings, and not with this project's.
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, "--cache-dir", ROOT / ".mypy_cache" / "users"]
    done = subprocess.run([*command, *tmp_path.iterdir()], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    complaints = re.findall(r"(\w+)\.py:(\d+): error: (.*)", done.stdout)

    assert [complaint for complaint in complaints if complaint[0] != "slips"] == []
    lines = (SETTING + "\n".join(SLIPS)).splitlines()
    assert {lines[int(line) - 1] for file, line, _ in complaints if file == "slips"} == set(SLIPS)
