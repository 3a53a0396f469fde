"""How alike the members' errors are."""

import numpy as np
import pandas as pd

from stacklite.metrics.answers import outcomes, spreads
from stacklite.report.answers import OR_HELD_OUT, held_out_sample, member_answers, training_sample, weights_of
from stacklite.serving.predict import OutsideColumns
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.predictions import Predictions


def error_correlation(
    stack: StackArtifact,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    sample_weight: ColumnLike | None = None,
    outside: OutsideColumns = None,
) -> pd.DataFrame:
    """The correlation of the members' errors, out of fold or on the given rows.

    An error is the prediction minus the truth. For classes it is each class's probability minus 0 or 1; a
    member without probabilities counts as sure of its label. Several outputs count in units of their spread.

    Parameters
    ----------
    stack, X, y, sample_weight, outside
        As for `leaderboard`.

    Returns
    -------
    DataFrame of shape (n_members, n_members)
        NaN for a member whose error never varies.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> spec = sl.StackSpec([sl.ModelSpec("one", GaussianNB()), sl.ModelSpec("twin", GaussianNB())])
    >>> error_correlation(sl.fit_stack(spec, *load_iris(return_X_y=True))).round(6).loc["one"].to_dict()
    {'one': 1.0, 'twin': 1.0}
    """
    sample = held_out_sample(stack, X, y, sample_weight, outside) or training_sample(stack, OR_HELD_OUT)
    rows = np.flatnonzero(sample.matrix.covered)
    truth, weights = outcomes(sample.y[rows], stack.target), weights_of(sample.weights, rows)
    errors = np.array([_forecast(block, rows) - truth for block in sample.matrix.predictions])
    errors -= np.average(errors, axis=1, weights=weights, keepdims=True)
    errors /= spreads(truth) if stack.task == "regression" else 1.0
    flat = errors.reshape(len(errors), -1)
    products = np.atleast_2d(
        np.cov(flat, aweights=None if weights is None else weights.repeat(truth.shape[1]))
    )
    sizes = np.sqrt(np.diag(products))
    sizes[sizes <= 1e-12] = np.nan
    names = pd.Index(list(stack.members), name="model")
    return pd.DataFrame((products / np.outer(sizes, sizes)).clip(-1, 1), names, names)


def _forecast(block: Predictions, rows: np.ndarray) -> np.ndarray:
    if block.kind == "probability" or (block.kind != "score" and block.target.n_classes <= 2):
        return block.values[rows]
    return outcomes(member_answers(block, rows)["predict"](), block.target)
