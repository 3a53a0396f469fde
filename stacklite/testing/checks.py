"""Checks that treat their subject as a black box."""

import io
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from threadpoolctl import threadpool_info

import stacklite as sl
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import pieces_of
from stacklite.data.casting import read
from stacklite.data.tables import as_table, is_sparse, take_rows
from stacklite.errors import quote
from stacklite.process import muted
from stacklite.serving.engine import engine_for
from stacklite.testing.trials import (
    Dataset,
    Subject,
    answers,
    as_failure,
    as_spec,
    assert_same,
    require,
    respell_labels,
)
from stacklite.values.fingerprints import fingerprint


@as_failure()
def check_shapes(subject: Subject, data: Dataset) -> None:
    """Every output has one row per input row and the documented columns, for many rows and for one.

    Probabilities are probabilities, labels are the user's, and a row's answer ignores the rows beside it.

    Parameters
    ----------
    subject : estimator, ModelSpec or StackSpec
        What to check. The check raises `AssertionError` with the cause.
    data : Dataset

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> check_shapes(Ridge(), Dataset(X[:30], X[:30].sum(axis=1), X[30:], "regression"))
    """
    stack, y = data.fit(as_spec(subject, data)), np.asarray(data.y)
    new = as_table(data.X_new, like=stack.schema)
    n_new, n_classes = new.shape[0], len(np.unique(y)) if stack.classes is not None and y.ndim == 1 else 0
    width = len(stack.passthrough.positions) if stack.passthrough else 0
    for member in stack.members.values():
        by_class = member.kind in ("probability", "score") and n_classes > 2
        own = n_classes if by_class else 1 if y.ndim == 1 else y.shape[1]
        values, width = sl.blend_predict(member, new).values, width + own
        _check_shape(member.title, values, (n_new, own))
        if member.kind == "probability":
            _check_probabilities(member.title, values, complete=by_class)
    _check_shape("oof_matrix", sl.oof_matrix(stack), (len(y), width))

    each = (n_classes,) if n_classes else y.shape[1:]
    shapes = {"transform": (width,), "predict": y.shape[1:], "predict_proba": each}
    many = answers(stack, new)
    for name, output in many.items():
        _check_shape(name, output, (n_new, *shapes.get(name, () if n_classes == 2 else each)))
    if "predict_proba" in many:
        _check_probabilities("predict_proba", many["predict_proba"], complete=n_classes > 0)
    if n_classes:
        require(np.array_equal(np.asarray(stack.classes), np.unique(y)), "classes are not y's sorted labels")
        require(np.isin(many["predict"], y).all(), "predict returned labels that y lacks")
    # Only the members are compared, because their last bit can send a tree on top to another leaf. The
    # tolerance allows for float32.
    for row in (0, n_new - 1):
        alone = sl.transform(stack, take_rows(new, np.array([row]))).to_numpy()
        assert_same(
            alone, many["transform"].iloc[[row]], "a row's meta-features alone and among others", 1e-5
        )


@as_failure()
def check_no_leak(subject: Subject, data: Dataset) -> None:
    """A row's out-of-fold prediction stays the same when the targets that it must not know are changed.

    These are the targets of the row itself, of its group, and of all rows that its folds do not train on.
    An estimator that is not repeatable fails too, and `check_purity` says so more plainly.

    Parameters
    ----------
    subject, data
        As for `check_shapes`.
    """
    spec = as_spec(subject, data)
    stack = data.fit(spec)
    folds = stack.folds
    assert folds is not None
    for row in {int(test[len(test) // 2]) for _, test in folds}:
        hidden = np.ones(folds.n_rows, dtype=bool)
        hidden[np.concatenate([train for train, test in folds if row in test])] = False
        if data.groups is not None and not folds.time_ordered:
            hidden |= np.asarray(data.groups) == np.asarray(data.groups)[row]
        hidden[row] = True
        for model in spec.models:
            # Out-of-bag predictions hide only the row itself, whatever the folds are.
            rows = np.array([row]) if isinstance(model.estimator, sl.OutOfBag) else np.flatnonzero(hidden)
            y = _with_other_targets(np.asarray(data.y), rows, stack.task)
            again = sl.oof_predict(
                model,
                data.X,
                y,
                folds,
                task=stack.task,
                sample_weight=data.sample_weight,
                seed=spec.seed,
                n_jobs=1,
            )[model.name]
            assert_same(
                np.asarray(again.oof)[[row]],
                np.asarray(stack.members[model.name].oof)[[row]],
                f"model {quote(model.name)} leaks: its predictions of row {row} before and after "
                "changing targets that it must not know",
            )


@as_failure()
def check_purity(subject: Subject, data: Dataset) -> None:
    """Fitting and predicting change no argument, global setting or random generator, and can be repeated.

    Parameters
    ----------
    subject, data
        As for `check_shapes`.
    """
    before = _observable_state(subject, data)
    spec = as_spec(subject, data)
    stack = data.fit(spec)
    first, second = answers(stack, data.X_new), answers(stack, data.X_new)
    after = _observable_state(subject, data)
    for name, value in before.items():
        require(after[name] == value, f"fitting and predicting changed {name}")
    assert_same(second, first, "two predictions of the same rows")
    with _other_global_generators():
        again = data.fit(spec)
        for model in spec.models:
            _check_input_is_left_alone(model, stack, data)
    assert_same(sl.oof_matrix(again), sl.oof_matrix(stack), "the out-of-fold matrices of two fits")
    assert_same(answers(again, data.X_new), first, "the answers of two fits")


@as_failure()
def check_round_trip(subject: Subject, data: Dataset, *, allow_pickle: bool = True) -> None:
    """A stack that was saved and loaded gives the same answers.

    Parameters
    ----------
    subject, data
        As for `check_shapes`.
    allow_pickle : bool
        False demands that the file opens as plain arrays, which needs an array form.
    """
    stack = data.fit(as_spec(subject, data))
    expected = answers(stack, data.X_new)
    with as_failure(sl.StackliteError):
        with muted("this file will open only with allow_pickle"):
            sl.save(stack, file := io.BytesIO())
        loaded = sl.load(file, allow_pickle=allow_pickle)
        actual = answers(loaded, data.X_new)
    require(loaded.target == stack.target, "saving and loading changed the classes")
    assert_same(actual, expected, "the answers before and after saving")


@as_failure()
def check_array_form(subject: Subject, data: Dataset, *, tolerance: float = 1e-9) -> None:
    """Every model has an array form, and a file without pickles answers as the estimators themselves do.

    They are compared on the training rows and on the new ones.

    Parameters
    ----------
    subject, data
        As for `check_shapes`.
    tolerance : float
        An estimator that computes in float32 needs a wider one.
    """
    stack = data.fit(as_spec(subject, data))
    with as_failure(sl.StackliteError):
        sl.save(stack, file := io.BytesIO(), pickles=False, allow_training_rows=True)
        loaded = sl.load(file)
        for rows, method in product((data.X_new, data.X), (None, *stack.meta.methods)):
            by_forms = engine_for(loaded, method).run(rows, {})
            by_estimators = engine_for(stack, method, forms=False).run(rows, {})
            what = f"the array forms' and the estimators' answers ({method or 'transform'})"
            assert_same(by_forms, by_estimators, what, tolerance)


def _check_shape(what: str, output: Any, expected: tuple[int, ...]) -> None:
    require(output.shape == expected, f"{what} has shape {output.shape}, where {expected} belongs")


def _check_input_is_left_alone(model: sl.ModelSpec, stack: sl.StackArtifact, data: Dataset) -> None:
    """Fit an unknown estimator outside a stack, because inside one it gets a copy and cannot harm X."""
    estimator, member = model.estimator, stack.members[model.name]
    if model.fit_params or not any(adapter_of(part).runs_user_code(part) for part in pieces_of(estimator)):
        return
    table = read(member.inputs, data.X, member.title).copy()
    before = _table_fingerprint(table)
    respell_labels(estimator, stack)
    estimator.fit(table, np.array(stack.meta.y))
    getattr(estimator, member.method)(table)
    require(_table_fingerprint(table) == before, f"{member.title} writes to the table that it is given")


def _check_probabilities(what: str, values: np.ndarray, complete: bool) -> None:
    require((np.abs(values - 0.5) <= 0.5 + 1e-5).all(), f"{what} gives probabilities outside [0, 1]")
    if complete:
        require(np.allclose(values.sum(axis=1), 1), f"{what} gives probabilities that do not sum to 1")


def _with_other_targets(y: np.ndarray, rows: np.ndarray, task: str) -> np.ndarray:
    """Return a copy of y in which these rows are wrong, but no class is lost."""
    if task == "regression":
        values = y.astype(np.float64)
        values[rows] += 1 + 3 * values.std(axis=0)
        return values
    classes, codes = np.unique(y, return_inverse=True)
    changed = codes.copy()
    changed[rows] = (codes[rows] + 1) % len(classes)
    while (lost := np.setdiff1d(codes, changed)).size:
        changed[codes == lost[0]] = lost[0]
    return classes[changed]


@contextmanager
def _other_global_generators() -> Iterator[None]:
    """Advance the global generators for a while, so that a fit that draws from them gives another result."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        np.random.random()
        random.random()
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _observable_state(subject: Subject, data: Dataset) -> dict[str, Any]:
    return {name: _table_fingerprint(value) for name, value in vars(data).items()} | {
        "the estimator or spec": fingerprint(subject),
        "numpy's global random generator": fingerprint(np.random.get_state()),
        "Python's global random generator": random.getstate(),
        "scikit-learn's configuration": sklearn.get_config(),
        "numpy's error handling": np.geterr(),
        "the environment variables": dict(os.environ),
        "the thread limits": {pool["user_api"]: pool["num_threads"] for pool in threadpool_info()},
    }


def _table_fingerprint(table: Any) -> str | None:
    if is_sparse(table):  # scipy may tidy one in place, which leaves its values as they are
        return fingerprint(table.toarray())
    return fingerprint((table, table.attrs) if isinstance(table, pd.DataFrame | pd.Series) else table)
