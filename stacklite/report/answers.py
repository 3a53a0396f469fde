"""What a model says about some rows, by predicting method. Each answer is computed when first asked for."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from stacklite.artifact import Meta
from stacklite.data.labels import Target
from stacklite.predictions import MetaMatrix, OutputKind, Predictions
from stacklite.serving.predict import model_outputs
from stacklite.training.refit import outcomes

#: Each gives an array of shape (n_rows, width), as `align` does.
Answers: TypeAlias = dict[str, Callable[[], np.ndarray]]


def member_answers(block: Predictions, rows: np.ndarray | slice = slice(None)) -> Answers:
    return answers_from(block.values[rows], block.kind, block.target)


def answers_from(values: np.ndarray, kind: OutputKind, target: Target) -> Answers:
    """All that a member's meta-feature columns tell: the likeliest class is its label."""
    if target.classes is None:
        return {"predict": lambda: values}
    answers: Answers = {"predict": lambda: _labels(values, kind, target)}
    if kind == "probability":
        answers["predict_proba"] = lambda: (
            np.hstack([1 - values, values]) if target.n_classes == 2 else values
        )
    elif kind == "score":
        answers["decision_function"] = lambda: values
    elif kind == "value" and target.n_classes <= 2:  # a regressor of 0 and 1 ranks the rows
        answers["decision_function"] = lambda: values - 0.5
    return answers


def final_answers(meta: Meta, matrix: MetaMatrix, forms: bool = True) -> Answers:
    """Without `forms` for a model that predicts just once, for which they would not pay."""

    def answer(method: str) -> np.ndarray:
        return model_outputs(meta, method, matrix.to_table(), forms)[0]

    return {method: cache(partial(answer, method)) for method in meta.methods}


def sure_answers(y: np.ndarray, target: Target) -> Answers:
    """The answers of a model that is all but sure of `y`; some metrics refuse a prediction of exactly 0."""
    values = outcomes(y, target)
    if target.classes is None:
        return answers_from(0.99 * values + 0.01 * values.mean(axis=0), "value", target)
    shares = 0.99 * values + 0.01 / len(target.classes)
    return answers_from(shares, "probability", target) | {"decision_function": lambda: 2 * values - 1}


def _labels(values: np.ndarray, kind: OutputKind, target: Target) -> np.ndarray:
    if target.n_classes <= 2:
        return (values > (0 if kind == "score" else 0.5)).astype(np.float64)
    if kind in ("label", "value"):
        return np.rint(values).clip(0, target.n_classes - 1)
    return values.argmax(axis=1, keepdims=True)
