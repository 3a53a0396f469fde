"""Each member's weight in the meta model."""

import numpy as np
import pandas as pd

from stacklite.report.answers import Sample, has_training_sample, training_sample
from stacklite.serving.meta_answers import influence
from stacklite.values.artifact import StackArtifact


def member_weights(stack: StackArtifact) -> pd.Series:
    """Each member's weight in the meta model, by name.

    `LogPool`, `NonNegativeBlend` and `Average` tell their own `weights_`. For any other meta model a weight
    is the member's share of how far the output moves when that member's predictions are shuffled. That
    needs the out-of-fold results.

    Parameters
    ----------
    stack : StackArtifact

    Returns
    -------
    Series of shape (n_members,)
    """
    known = not has_training_sample(stack) and stack.meta.weights is not None
    weights = weights_on(stack, None if known else training_sample(stack))
    return pd.Series(weights, pd.Index(list(stack.members), name="model"), name="weight")


def weights_on(stack: StackArtifact, sample: Sample | None) -> np.ndarray:
    """Return the meta model's own weights, or else measure them on the sample. Without either, NaN."""
    if stack.meta.weights is not None and stack.meta.weights.keys() == stack.members.keys():
        return np.array([stack.meta.weights[name] for name in stack.members])
    if sample is None:
        return np.full(len(stack.members), np.nan)
    moves = influence(stack.meta, sample.matrix, sample.weights)
    return moves / (moves.sum() or 1)
