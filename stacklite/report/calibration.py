"""Whether predictions come true as often, or as large, as they say."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.labels import Target
from stacklite.errors import InputError, check_choice, checked_count, quote
from stacklite.report.answers import (
    OR_HELD_OUT,
    held_out_sample,
    joined,
    member_answers,
    out_of_fold,
    stack_label,
    training_sample,
    weights_of,
)
from stacklite.serving.meta_answers import meta_answers, meta_with_metrics
from stacklite.serving.predict import OutsideColumns, checked_stack
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact


def calibration(
    stack: StackArtifact,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    output: Hashable | None = None,
    n_bins: int = 10,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Mean prediction beside mean outcome, in bins of equal weight: out of fold, or on the given rows.

    Out of fold, the stack's own rows are cross-validated as in `leaderboard`. For classes, models that give
    no probabilities are left out.

    Parameters
    ----------
    stack, X, y, sample_weight, outside, n_jobs
        As for `leaderboard`.
    output : label or column of y, optional
        By default the second of two classes, each row's likeliest of more classes, all labels of a
        multi-label y together, or a regression's first output.
    n_bins : int
        The most bins for one model. Equal predictions share a bin.

    Returns
    -------
    DataFrame
        A row for each model and bin: `model`, `predicted`, `observed`, and the bin's `share` of the weight.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> spec = sl.StackSpec([sl.ModelSpec("guess", DummyClassifier())], shuffle=False)
    >>> calibration(sl.fit_stack(spec, *load_iris(return_X_y=True)), output=2).round(2).head(1)
       model  predicted  observed  share
    0  guess       0.33      0.33    1.0
    """
    target, n_bins = checked_stack(stack).target, checked_count("n_bins", n_bins)
    column, subject = _subject(target, output)
    method = "predict" if target.classes is None else "predict_proba"
    held_out = held_out_sample(stack, X, y, sample_weight, outside)
    if held_out is None:
        sample = training_sample(stack, OR_HELD_OUT)
        tests, by_fold = out_of_fold(meta_with_metrics(stack, None), sample, n_jobs)
        rows, own = np.concatenate(tests), joined(by_fold) if by_fold else {}
    else:
        sample, rows, own = held_out, np.arange(len(held_out.y)), meta_answers(stack.meta, held_out.matrix)

    truth, weights, label = sample.y[rows], weights_of(sample.weights, rows), stack_label(stack.members)
    curves = []
    for block in (*sample.matrix.predictions, None):
        if method in (answers := own if block is None else member_answers(block, rows)):
            curve = _binned(*_pairs(answers[method](), truth, target, column), weights, n_bins)
            curves.append(pd.DataFrame({"model": label if block is None else block.name, **curve}))
    if not curves:
        raise InputError("calibration needs probabilities, and no model of this stack gives any")
    table = pd.concat(curves, ignore_index=True)
    table.attrs = {"stack": label, "subject": subject}
    return table


def _subject(target: Target, output: Any) -> tuple[int | None, str]:
    """Return the column of the predictions to look at (None for several), and its meaning in words."""
    choices = target.outputs or (() if target.classes is None else tuple(target.classes.tolist()))
    if output is not None:
        if not choices:
            raise InputError("output chooses a class or a column of y, and this regression has just one")
        check_choice("output", output, choices)
    elif target.classes is None:
        output = choices[0] if choices else None
    elif target.n_classes == 2:
        output = choices[1]
    column = None if output is None else choices.index(output)
    if target.classes is None:
        return column or 0, "value" if output is None else f"value of {quote(output)}"
    every = "a label" if target.outputs else "the likeliest class"
    return column, f"probability of {every if output is None else quote(output)}"


def _pairs(
    said: np.ndarray, y: np.ndarray, target: Target, column: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions and the outcomes, both of shape (n_rows, n_pairs)."""
    if target.n_classes:
        chosen = said.argmax(axis=1) if column is None else np.full(len(y), column)
        return said[np.arange(len(y)), chosen, None], (y == chosen)[:, None]
    columns = slice(None) if column is None else [column]
    return said[:, columns], y.reshape(len(y), -1)[:, columns]


def _binned(
    said: np.ndarray, happened: np.ndarray, weights: np.ndarray | None, n_bins: int
) -> dict[str, np.ndarray]:
    shares = np.arange(1, min(n_bins, said.size)) / min(n_bins, said.size)
    each = None if weights is None else np.repeat(weights, said.shape[1])
    said, happened = said.ravel(), happened.ravel()
    bins = np.searchsorted(np.quantile(said, shares, method="inverted_cdf", weights=each), said)
    mass = np.bincount(bins, each)
    filled = mass > 0

    def means(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, values if each is None else values * each)[filled] / mass[filled]

    return {"predicted": means(said), "observed": means(happened), "share": mass[filled] / mass.sum()}
