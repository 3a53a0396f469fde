"""From what one estimator returns to columns that line up with the stack's classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import first_step
from stacklite.data.labels import Target
from stacklite.data.tables import Table, to_dense
from stacklite.errors import ModelError, listing
from stacklite.forms.base import all_finite
from stacklite.values.predictions import OutputKind


def respond(
    estimator: Any, method: str, table: Table, class_order: Sequence[int], **options: Any
) -> np.ndarray:
    """Return an estimator's own answer, which an array form reproduces, as floats in two dimensions.

    Columns are in the order of its `classes_`, and a label is a position in them. With several labels
    per row, a probability is that of "present".
    """
    if len(class_order) == 1:  # a fold with a single class has one answer, and no model behind it
        return np.zeros((table.shape[0], 1))
    output = getattr(estimator, method)(adapter_of(first_step(estimator)).ready_table(table), **options)
    if isinstance(output, list) and output and np.ndim(output[0]) == 2:
        classes = getattr(estimator, "classes_", [(0, 1)] * len(output))
        output = np.column_stack(
            [p[:, : len(own)] @ (np.asarray(own) == 1) for p, own in zip(output, classes)]
        )
    output = np.asarray(to_dense(output))
    if output.ndim not in (1, 2) or len(output) != table.shape[0]:
        raise ModelError(f"{method} returned shape {output.shape} for {table.shape[0]} rows")
    output = output[:, None] if output.ndim == 1 else output
    if method == "predict" and class_order:
        output = _label_positions(output, np.asarray(getattr(estimator, "classes_", range(len(class_order)))))
    return output.astype(np.float64, copy=False)


def align(raw: np.ndarray, method: str, class_order: Sequence[int], target: Target) -> np.ndarray:
    """Check an estimator's answer, and express it in all the stack's classes, which its fold may lack.

    Probabilities get a column per class, and so do scores unless there are just two classes.
    """
    widths = [len(class_order)] if class_order and method != "predict" else [1]
    if target.outputs:
        widths = [len(target.outputs)]
    elif widths == [2]:  # of two classes, an estimator may give the second alone
        widths.append(1)
    if raw.shape[1] not in widths:
        raise ModelError(f"{method} returned shape {raw.shape}, where {widths[0]} columns belong")
    if not all_finite(raw):
        raise ModelError(f"{method} returned NaN or infinity")
    if not class_order:
        return raw
    if method == "predict":
        return labels_at(raw, np.asarray(class_order, dtype=np.float64))
    if method == "predict_proba":
        known = np.hstack([1 - raw, raw]) if raw.shape[1] < len(class_order) else raw
        known = np.ones_like(raw) if len(class_order) == 1 else known
        return _in_all_classes(known, class_order, target.n_classes, 0.0)
    known = np.hstack([-raw, raw]) if raw.shape[1] < len(class_order) else raw
    # An unseen class scores just below the row's lowest: last, yet on the scale that the meta model knows.
    scores = _in_all_classes(known, class_order, target.n_classes, known.min(axis=1, keepdims=True) - 1)
    return (scores[:, 1:] - scores[:, :1]) / 2 if target.n_classes == 2 else scores


def labels_at(positions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the classes at these positions, which are finite floats and are checked."""
    index = np.minimum(np.abs(positions), len(classes) - 1).astype(np.intp)
    if (strangers := positions[index != positions]).size:
        raise _no_class(strangers)
    return classes[index]


def _no_class(values: np.ndarray) -> ModelError:
    return ModelError(f"predict returned values that are none of its classes: {listing(values.tolist(), 3)}")


def member_columns(aligned: np.ndarray, kind: OutputKind, target: Target) -> np.ndarray:
    """Return the columns that a member hands on. Of two probabilities, the first is left out."""
    return aligned[:, 1:] if kind == "probability" and target.n_classes == 2 else aligned


def combine(
    parts: Sequence[tuple[Any, np.ndarray]], n_rows: int, kind: OutputKind, target: Target
) -> np.ndarray:
    """Merge predictions that are given as (rows, columns): by their mean, or by vote for many classes.

    A tie goes to the first class. A row that no part has is NaN.
    """
    votes = kind == "label" and target.n_classes > 2
    total = np.zeros((n_rows, target.n_classes if votes else parts[0][1].shape[1]))
    count = np.zeros((n_rows, 1))
    for rows, values in parts:
        total[rows] += values == np.arange(target.n_classes) if votes else values
        count[rows] += 1
    if votes:
        return np.where(count > 0, total.argmax(axis=1, keepdims=True), np.nan)
    count[count == 0] = np.nan
    return np.divide(total, count, out=total)


def blend(outputs: Sequence[np.ndarray], kind: OutputKind, target: Target) -> np.ndarray:
    """Merge the aligned answers of a member's serving estimators into the member's columns."""
    if len(outputs) == 1:
        return member_columns(outputs[0], kind, target)
    parts = [member_columns(output, kind, target) for output in outputs]
    if kind == "label":
        return combine([(slice(None), part) for part in parts], len(parts[0]), kind, target)
    return sum(parts[1:], parts[0]) / len(parts)


def _in_all_classes(known: np.ndarray, class_order: Sequence[int], n_classes: int, fill: Any) -> np.ndarray:
    if tuple(class_order) == tuple(range(n_classes)):
        return known
    full = np.full((len(known), n_classes), fill)
    full[:, list(class_order)] = known
    return full


def _label_positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    order = np.argsort(classes)
    positions = order[np.searchsorted(classes, labels, sorter=order).clip(max=len(classes) - 1)]
    if (strangers := labels[classes[positions] != labels]).size:
        raise _no_class(strangers)
    return positions
