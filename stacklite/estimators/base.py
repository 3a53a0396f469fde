"""What the three estimators share: answering from a fitted stack, by scikit-learn's conventions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from stacklite.data.tables import as_table, is_sparse
from stacklite.errors import InputError, blaming
from stacklite.serving.predict import decision_function, meta_matrix, predict_proba
from stacklite.types import TableLike
from stacklite.values.artifact import StackArtifact


def _offered(method: str) -> Callable[[Any], bool]:
    return lambda estimator: estimator._offers(method)


class StackMixin(TransformerMixin):
    """The predicting methods of an estimator that keeps a `StackArtifact` in `stack_`."""

    stack_: StackArtifact

    @available_if(_offered("predict_proba"))
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes), with columns in the order of `classes_`."""
        return predict_proba(*self._stack_and(X))

    @available_if(_offered("decision_function"))
    def decision_function(self, X: TableLike) -> np.ndarray:
        """The meta model's scores, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        return decision_function(*self._stack_and(X))

    def transform(self, X: TableLike) -> Any:
        """The meta matrix of new rows, as an array. It is sparse if sparse columns pass through."""
        return self._as_output(meta_matrix(*self._stack_and(X)).to_table(), X)

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._stack().schema.names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("X had no column names at fit time")
        return np.array(names, dtype=object)

    @property
    def classes_(self) -> Any:
        target = self._stack().target
        if target.classes is None:
            raise AttributeError("a regression has no classes")
        return [target.classes.copy() for _ in target.outputs] if target.outputs else target.classes.copy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "stack_")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"stack_": for_serving(self.stack_)} if "stack_" in state else {})

    def _stack(self) -> StackArtifact:
        if not hasattr(self, "stack_"):  # asked first: scikit-learn's check costs more than a prediction
            check_is_fitted(self)
        return self.stack_

    def _stack_and(self, X: Any) -> tuple[StackArtifact, Any]:
        """The fitted stack and X. As in scikit-learn, a vector or an array of the wrong width is refused."""
        stack = self._stack()
        width = len(stack.schema)
        if getattr(X, "shape", ())[1:] != (width,) and _is_plain_array(X):
            with blaming("X"):
                X = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
                validate_data(self, X, reset=False, skip_check_array=True)
        return stack, X

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Check X and y with the errors and warnings that scikit-learn's tools expect, and return them."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if getattr(y, "shape", ())[1:] == (1,) and not is_sparse(y):
            column_or_1d(y, warn=True)
        table = as_table(X)
        if isinstance(table, np.ndarray) and table.dtype != object:
            with blaming("X"):
                check_array(table, dtype=None, ensure_all_finite=False, ensure_min_samples=2)
        return table, y

    def _input_names(self, input_features: Any) -> np.ndarray:
        with blaming("input_features"):
            return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    @staticmethod
    def _as_output(table: Any, X: Any) -> Any:
        if is_sparse(table):
            return type(X)(table) if is_sparse(X) else table
        return table.to_numpy() if isinstance(table, pd.DataFrame) else table


def for_serving(stack: StackArtifact) -> StackArtifact:
    """A copy of the stack without its values for each training row, which a pickle must not hold."""
    members = {name: replace(member, oof=None, spec=None) for name, member in stack.members.items()}
    meta = replace(stack.meta, matrix=None, y=None, sample_weight=None)
    return replace(stack, members=members, meta=meta, spec=None)


def is_vector(X: Any) -> bool:
    """Whether X has one dimension, as a column of documents has."""
    return isinstance(X[0], str) if isinstance(X, list | tuple) and X else len(getattr(X, "shape", ())) == 1


def _is_plain_array(X: Any) -> bool:
    return is_sparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc")
