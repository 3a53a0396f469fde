"""Answers: what a model says of some rows, in the form that metrics read."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stacklite.data.labels import Target
from stacklite.values.predictions import OutputKind

#: A model's predictions of some rows, by method. Each is computed on demand, in shape (n_rows, width).
Answers: TypeAlias = dict[str, Callable[[], np.ndarray]]

RANKING = ("decision_function", "predict_proba")


def answers_from(values: np.ndarray, kind: OutputKind, target: Target) -> Answers:
    """Return all the answers that follow from a member's columns. Its label is its likeliest class."""
    if target.classes is None:
        return {"predict": lambda: values}

    def labels() -> np.ndarray:
        if target.n_classes <= 2:
            return (values > (0 if kind == "score" else 0.5)).astype(np.float64)
        if kind in ("label", "value"):
            return np.rint(values).clip(0, target.n_classes - 1)
        return values.argmax(axis=1, keepdims=True)

    answers: Answers = {"predict": labels}
    if kind == "probability":
        answers["predict_proba"] = lambda: (
            np.hstack([1 - values, values]) if target.n_classes == 2 else values
        )
    elif kind == "score":
        answers["decision_function"] = lambda: values
    elif kind == "value" and target.n_classes <= 2:  # a regressor of 0 and 1 ranks the rows
        answers["decision_function"] = lambda: values - 0.5
    return answers


def sure_answers(y: np.ndarray, target: Target, doubt: float = 0.01) -> Answers:
    """Make answers that are almost sure of `y`, since some metrics refuse a prediction of exactly 0."""
    values = outcomes(y, target)
    if target.classes is None:
        return answers_from((1 - doubt) * values + doubt * (values.mean(axis=0) + 1e-300), "value", target)
    shares = (1 - doubt) * values + doubt / len(target.classes)
    return answers_from(shares, "probability", target) | {"decision_function": lambda: 2 * values - 1}


def outcomes(y: np.ndarray, target: Target) -> np.ndarray:
    """Put encoded targets or labels into the layout of a member's probabilities or values."""
    columns = y.reshape(len(y), -1)
    return (columns == np.arange(target.n_classes) if target.n_classes > 2 else columns).astype(np.float64)


def spreads(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 where it has none."""
    deviations = values.std(axis=0)
    return np.where(deviations > 0, deviations, 1.0)
