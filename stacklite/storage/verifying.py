"""Check rows: what a model answered when it was saved, and whether it still does."""

from contextlib import suppress
from typing import Any

import numpy as np

from stacklite.data.tables import Table
from stacklite.errors import StackliteError
from stacklite.process import muted
from stacklite.serving.predict import model_outputs
from stacklite.serving.probing import alone, served_methods
from stacklite.storage.arrays import ArrayReader, ArrayWriter
from stacklite.storage.limits import MAX_CHECK_ROWS
from stacklite.storage.strict_json import Node
from stacklite.storage.table_json import read_table, write_table
from stacklite.values.fitted import FittedModel, Member
from stacklite.values.specs import METHODS
from stacklite.values.stored import Check, Unchecked

# Relative to an answer's scale. Processors round differently, so bits cannot be asked for.
TOLERANCE, FLOAT32_TOLERANCE = 1e-7, 1e-4


def record(model: FittedModel, rows: Table, origin: str) -> Check:
    """Record what the model's estimators answer on the rows, or its forms if it has no estimators."""
    answers = {method: _answer(model, method, rows) for method in served_methods(model)}
    if isinstance(model, Member) and model.kind == "label":
        # Labels hide a drift that the probabilities behind them show.
        finer = (method for method in METHODS[:2] if any(hasattr(e, method) for e in model.estimators))
        if method := next(finer, None):
            with suppress(StackliteError):
                answers[method] = _answer(model, method, rows)
    return Check(origin, rows, answers)


def difference(model: FittedModel, check: Check | Unchecked) -> str:
    """Say how its answers differ from the recorded ones, as in "is off by 0.1 ...", or return ""."""
    if isinstance(check, Unchecked):
        return ""
    classifies = model.target.classes is not None and getattr(model, "kind", "") != "value"
    for method in (method for method in METHODS if method in check.answers):
        then = check.answers[method]
        try:
            now = _answer(model, method, check.rows)
        except StackliteError as error:
            return f"fails on the check rows ({error})"
        if now.shape != then.shape:
            return f"answers the check rows in another shape ({method})"
        if method == "predict" and classifies:
            wrong = (now != then) & ~_near_ties(check, model)
        else:
            wrong = np.abs(now - then) > _allowed(then, classifies, bool(model.estimators))
        if wrong.any():
            return f"is off by {np.abs(now - then)[wrong].max():.2g} on the check rows ({method})"
    return ""


def _answer(model: FittedModel, method: str, rows: Table) -> np.ndarray:
    with muted():
        return np.concatenate(model_outputs(alone(model), method, rows, forms=False))


def _allowed(then: np.ndarray, classifies: bool, by_estimators: bool) -> np.ndarray:
    size = np.abs(then)
    usual = 1.0 if classifies else float(np.median(size[size > 0])) if size.any() else 1.0
    with np.errstate(over="ignore"):
        single = by_estimators and (then == then.astype(np.float32)).all()
    return (FLOAT32_TOLERANCE if single else TOLERANCE) * np.maximum(size, usual)


def _near_ties(check: Check, model: FittedModel) -> np.ndarray:
    """Mark the rows whose recorded probabilities or scores are so close that rounding decides the label."""
    for method, border in (("predict_proba", 0.5), ("decision_function", 0.0)):
        if (scores := check.answers.get(method)) is not None:
            if model.target.outputs or scores.shape[1] == 1:
                return np.abs(scores - border) <= FLOAT32_TOLERANCE
            return np.diff(np.sort(scores)[:, -2:]) <= FLOAT32_TOLERANCE
    return np.zeros((1, 1), bool)


def write_check(
    check: Check | Unchecked, blob: ArrayWriter, earlier: Check | Unchecked | None = None
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return a check's summary for the manifest, and its data for the model's JSON entry.

    Rows that the `earlier` check has too are not written again.
    """
    if isinstance(check, Unchecked):
        return {"rows": "none", "reason": check.reason}, None
    answers = {method: blob.add(values) for method, values in check.answers.items()}
    summary = {"rows": check.origin, "count": check.rows.shape[0], "methods": list(answers)}
    repeats = isinstance(earlier, Check) and earlier.rows is check.rows
    return summary, {"rows": None if repeats else write_table(check.rows, blob), "answers": answers}


def read_check(
    summary: Node, data: Node, blob: ArrayReader, model: FittedModel, earlier: Check | Unchecked | None = None
) -> Check | Unchecked:
    if (origin := summary["rows"].choice(("synthetic", "user", "none"))) == "none":
        return Unchecked(summary["reason"].text())
    n_rows = summary["count"].integer(1, MAX_CHECK_ROWS)
    methods = [method.choice(METHODS) for method in summary["methods"].items()]
    summary.demand(
        set(methods) >= set(served_methods(model)), "must cover every method that the model serves"
    )
    answers = {
        m: blob.get(data["answers"][m], "float64", (n_rows * len(model.class_order), None)) for m in methods
    }
    data.demand(
        all(np.isfinite(values).all() for values in answers.values()), "has an answer that is not finite"
    )
    if not data["rows"] and isinstance(earlier, Check) and earlier.rows.shape[0] == n_rows:
        return Check(origin, earlier.rows, answers)
    rows = read_table(data["rows"], blob, n_rows, len(model.inputs.schema))
    data.demand(data["rows"]["container"].value == model.inputs.schema.container, "has another kind of table")
    return Check(origin, rows, answers)
