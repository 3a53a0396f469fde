"""Hold the stacks that `write_files` saved to their outputs. Without pickles it needs numpy and pandas alone.

python -m tests.storage.read_files FOLDER... [--pickles]
"""

import importlib.util
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import stacklite as sl
from stacklite.serving.predict import meta_matrix, stack_output
from stacklite.storage.errors import UnusableModelError

TOLERANCE = 1e-9


def outputs(stack, rows, outside):
    found = {
        method: getattr(sl, method)(stack, rows, outside=outside).tolist() for method in stack.meta.methods
    }
    return found | {"members": np.hstack(meta_matrix(stack, rows, outside).predictions).tolist()}


def check(path, allow_pickle=False):
    """The stack, once it has given the expected outputs."""
    stack, expected = (
        sl.load(path, allow_pickle=allow_pickle),
        json.loads(path.with_suffix(".json").read_text()),
    )
    rows, outside = expected["rows"], expected["outside"]
    found = outputs(stack, rows, outside)
    assert found.keys() == expected["outputs"].keys(), path
    for name, values in expected["outputs"].items():
        if name == "predict" and stack.classes is not None:
            assert json.dumps(found[name]) == json.dumps(values), (path, found[name], values)
        else:
            np.testing.assert_allclose(found[name], values, rtol=0, atol=TOLERANCE, err_msg=f"{path}, {name}")
    for name, sums in expected.get("out_of_fold", {}).items():
        np.testing.assert_allclose(stack.members[name].oof.values.sum(axis=0), sums, rtol=0, atol=TOLERANCE)
    if allow_pickle:  # the estimators that came back must say the same as the forms
        method = stack.meta.methods[0]
        by_estimators = stack_output(stack, method, rows, outside, forms=False)
        np.testing.assert_allclose(
            by_estimators, stack_output(stack, method, rows, outside), rtol=0, atol=1e-6
        )
    return stack


def outcome(path, allow_pickle):
    """What became of a file. Other predictions, or any error but the one for a missing form, are raised."""
    manifest = sl.read_manifest(path)["stack"]
    if manifest["schema"]["container"] == "sparse" and not importlib.util.find_spec("scipy"):
        return "left out as sparse"
    lacks_form = any(m["estimator"] and not m["estimator"]["form"]["present"] for m in manifest["members"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check(path, allow_pickle)
        except UnusableModelError:
            if not lacks_form:
                raise
            return "refused with our error"
    if any(warning.category is sl.StackliteWarning for warning in caught):
        return "the same, from forms where a pickle failed"
    return "the same"


if __name__ == "__main__":
    with_pickles = "--pickles" in sys.argv
    for folder in (Path(name) for name in sys.argv[1:] if name != "--pickles"):
        counts = Counter(outcome(path, with_pickles) for path in sorted(folder.rglob("*.stack")))
        assert counts["the same"], f"{folder} has no stack that opened"
        print(f"  from {folder.name}: " + "; ".join(f"{n} {what}" for what, n in sorted(counts.items())))
    if not with_pickles:
        assert not {"sklearn", "lightgbm"} & set(sys.modules), "a load imported too much"
