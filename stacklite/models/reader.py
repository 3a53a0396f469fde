"""A pipeline step that hands a fitted estimator its columns as it knows them."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from stacklite.data.casting import read
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table


class ColumnReader(BaseEstimator):
    """Picks the columns of `inputs` and gives them their names and types from fit time. It learns nothing.

    `from_sklearn` needs it where a pipeline's earlier steps come between X and a part of the stack.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Table:
        return read(self.inputs, X, "a step of the imported pipeline")

    def get_feature_names_out(self, input_features: np.ndarray) -> np.ndarray:
        return input_features[list(self.inputs.positions)]

    @property
    def n_features_in_(self) -> int:
        return len(self.inputs.source)

    def __sklearn_is_fitted__(self) -> bool:
        return True
