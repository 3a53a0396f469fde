"""How alike the members' errors are."""

import numpy as np
import pandas as pd

from stacklite.fitting.refit import outcomes, spreads
from stacklite.report.answers import OR_HELD_OUT, held_out_sample, member_answers, training_sample
from stacklite.serving.predict import OutsideColumns
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.predictions import Predictions

_CELLS_AT_ONCE = 1_000_000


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
    blocks, covered = sample.matrix.predictions, np.flatnonzero(sample.matrix.covered)
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    units = spreads(sample.y[covered]) if stack.task == "regression" else 1.0

    def errors(rows: np.ndarray) -> np.ndarray:
        truth = outcomes(sample.y[rows], stack.target)
        return np.array([_forecast(block, rows) - truth for block in blocks]) / units

    cells = len(covered) * len(blocks) * max(block.shape[1] for block in blocks)
    pieces = np.array_split(covered, min(cells // _CELLS_AT_ONCE + 1, len(covered)))
    means = sum(weights[rows] @ errors(rows) for rows in pieces) / weights[covered].sum()
    products = np.zeros((len(blocks), len(blocks)))
    for rows in pieces:
        centred = ((errors(rows) - means[:, None]) * np.sqrt(weights[rows, None])).reshape(len(blocks), -1)
        products += centred @ centred.T
    sizes = np.sqrt(np.diag(products))
    sizes[sizes <= 1e-12 * np.sqrt(weights[covered].sum())] = np.nan
    names = pd.Index(list(stack.members), name="model")
    return pd.DataFrame((products / np.outer(sizes, sizes)).clip(-1, 1), names, names)


def _forecast(block: Predictions, rows: np.ndarray) -> np.ndarray:
    if block.kind == "probability" or (block.kind != "score" and block.target.n_classes <= 2):
        return block.values[rows]
    return outcomes(member_answers(block, rows)["predict"](), block.target)
