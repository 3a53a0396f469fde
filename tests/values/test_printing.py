"""What `print` shows of a spec and of a stack, and what a stack says when it is taken for an estimator."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import stacklite as sl
from tests.support import table

X, codes = table()
y = np.array(["no", "yes"])[codes]
SPEC = sl.StackSpec(
    [sl.ModelSpec("line", LogisticRegression(C=0.5), ["a", "b"]), sl.ModelSpec("bayes", GaussianNB())],
    passthrough=["c"],
    cv=3,
)


def test_a_spec_shows_its_estimators():
    assert str(SPEC).splitlines() == [
        "StackSpec: 2 members, 3 folds, seed 0",
        '  line        LogisticRegression(C=0.5)  "a", "b"',
        "  bayes       GaussianNB()               all columns",
        "  meta model  default",
        '  passed through raw: "c"',
    ]
    assert "      line        LogisticRegression(C=0.5)" in str(sl.StackSpec([sl.ModelSpec("inner", SPEC)]))


def test_a_spec_shows_its_groups_and_metric():
    spec = sl.StackSpec(SPEC.models, groups=True, metric="f1")
    assert str(spec).splitlines()[0] == "StackSpec: 2 members, 5 folds, seed 0, needs groups, f1"


def test_a_loaded_stack_shows_estimators_weights_and_classes_without_scikit_learn(tmp_path):
    sl.save(stack := sl.fit_stack(SPEC, X, y), tmp_path / "one.stack")
    script = "import sys, stacklite as sl; print(sl.load(sys.argv[1])); assert 'sklearn' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "one.stack"], capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    for text in (str(stack), done.stdout):
        assert f"line        weight {stack.meta.weights['line']:.2f}  LogisticRegression" in text
        assert "LogPool" in text
        assert 'predicts: "no", "yes"' in text


def test_control_characters_stay_text():
    odd = "\x1b[2J\n\x9b\u202e\u2028"
    spec = sl.StackSpec([sl.ModelSpec(odd, GaussianNB(), [odd])], cv=2)
    stack = sl.fit_stack(spec, X.rename(columns={"a": odd, "b": f"b{odd}"}), np.char.add(y, odd))
    for thing, n_lines in ((spec, 3), (stack, 5)):
        assert [line.isprintable() for line in str(thing).split("\n")] == [True] * n_lines


def test_a_stack_that_is_taken_for_an_estimator_says_what_to_write():
    stack = sl.fit_stack(SPEC, X, y)
    with pytest.raises(sl.StackliteError, match=r"write sl\.predict\(stack, X\)"):
        stack.predict(X)
    assert not hasattr(stack, "predict")
