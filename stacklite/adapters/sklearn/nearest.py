"""The converter for k-nearest-neighbor models."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.flow import CannotConvert, Flow, demand_indicators, entries, private, unknown_option
from stacklite.data.tables import is_sparse
from stacklite.forms import Finite, Form, Link, chain, stored_rows
from stacklite.forms.builders import columnwise, floats
from stacklite.forms.neighbors import AssistedNeighbors
from stacklite.forms.sparse import SparseRows

_ORDERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}
_SAMPLE = 32
# The nanoseconds that a call of the estimator or of its search tree takes, whatever the batch.
_CALL, _TREE_CALL = 400_000, 50_000


def neighbors(estimator: Any, method: str, flow: Flow) -> Form:
    from sklearn.preprocessing import normalize

    if estimator.weights not in (None, "uniform", "distance"):
        raise unknown_option(estimator, "weights", estimator.weights)
    dtype, (metric, p) = flow.as_floats(), _metric(estimator)
    rows, targets = private(estimator, "_fit_X"), private(estimator, "_y")
    flow.survey.float32 |= targets.dtype == np.float32
    values, labels = _values(estimator, targets)
    # Brute force takes Euclidean distances from float64 products, and others in the precision of the rows.
    by_products = metric == "minkowski" and p == 2
    is_exact = private(estimator, "_fit_method") != "brute" or (dtype == "float64" and not by_products)
    form = AssistedNeighbors(
        *stored_rows(normalize(rows.astype(np.float64)) if metric == "cosine" else rows),
        labels=labels.astype(np.int32),
        values=floats(values),
        count=int(estimator.n_neighbors),
        weighted=estimator.weights == "distance",
        metric=metric,
        p=p,
        ask=partial(_ask, estimator, dtype),
        precision=0.0 if is_exact else float(np.finfo("float64" if by_products else dtype).eps),
    )
    _probe_search(form, rows, dtype)
    most_rows = _most_rows(estimator, form)
    if (tree := estimator._tree) is not None:
        form = replace(form, ask=partial(_ask_tree, tree, replace(form), dtype))
    ending: Form = chain()
    if method == "predict" and hasattr(estimator, "classes_"):
        ending = columnwise("greater", 0.5) if estimator.outputs_2d_ else Link("argmax")
    return chain(Finite(False), replace(form, most_rows=most_rows), ending)


def _metric(estimator: Any) -> tuple[str, float]:
    name = estimator.effective_metric_
    if name in ("chebyshev", "cosine"):
        return name, 1.0
    if name != "minkowski" and name not in _ORDERS:
        raise unknown_option(estimator, "metric", estimator.metric)
    return "minkowski", float(_ORDERS.get(name, estimator.p))


def _values(estimator: Any, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct outputs of single training rows, and which of them each training row has."""
    if hasattr(estimator, "classes_"):
        if not estimator.outputs_2d_:
            return np.eye(len(estimator.classes_)), targets
        demand_indicators(estimator.classes_)
        targets = np.column_stack([own[codes] for own, codes in zip(estimator.classes_, targets.T)])
    values, labels = np.unique(targets, return_inverse=True, axis=0 if targets.ndim == 2 else None)
    return values.reshape(len(values), -1), labels.ravel()


def _ask(estimator: Any, dtype: str, x: Any, rows: Any = slice(None)) -> np.ndarray:
    """Return the estimator's own averages for some of the rows that its form gets."""
    from scipy.sparse import csr_matrix

    if isinstance(x, SparseRows):
        x = csr_matrix((x.data, x.indices, x.indptr), shape=x.shape)
    x = x[rows].astype(dtype)
    if is_sparse(estimator._fit_X):
        x = csr_matrix(x).sorted_indices()
    elif hasattr(estimator, "feature_names_in_"):
        x = pd.DataFrame(x, columns=estimator.feature_names_in_)
    if not hasattr(estimator, "classes_"):
        return floats(estimator.predict(x)).reshape(x.shape[0], -1)
    shares = estimator.predict_proba(x)
    if estimator.outputs_2d_:
        return np.column_stack([own @ (classes == 1) for own, classes in zip(shares, estimator.classes_)])
    return shares


def _ask_tree(tree: Any, form: AssistedNeighbors, dtype: str, x: Any, rows: Any = slice(None)) -> np.ndarray:
    """Do as `_ask` does, in half the time, by asking the estimator's search tree directly."""
    return form.average(*tree.query(x[rows].astype(dtype), form.count))


def _probe_search(form: AssistedNeighbors, rows: Any, dtype: str) -> None:
    """Try the search on points between training rows, since later probes may be answered by the estimator."""
    first, second = np.random.default_rng(0).integers(form.n_rows, size=(2, _SAMPLE))
    x = (0.618 * rows[first] + 0.382 * rows[second]).astype(dtype).astype(np.float64)
    x = (x.toarray() if form.is_dense else SparseRows.of(x)) if is_sparse(x) else x
    tolerance = 1e-4 if dtype == "float32" else 1e-7
    if not np.allclose(form.apply(x), form.ask(x), tolerance, tolerance * np.abs(form.values).max()):
        raise CannotConvert("its form finds other neighbors than it does on probe rows")


def _most_rows(estimator: Any, form: AssistedNeighbors) -> float:
    """Return the largest batch that the form answers. The costs are rough nanoseconds, and never timed."""
    rows, tree, tied = estimator._fit_X, private(estimator, "_tree"), form.tied_share(_SAMPLE)
    if tied and tree is None:  # How brute force breaks a tie depends on the batch, so it gets them whole.
        return 1
    n_rows, width = rows.shape
    by_products = form.metric == "cosine" or form.p == 2
    per_power = 1 if form.p in (1, 2) else 5
    shared = (np.bincount(rows.indices) ** 2.0).sum() / n_rows if is_sparse(rows) else 0
    if form.is_dense:
        ours = 1500 + n_rows * (0.7 + 0.025 * width if by_products else (1 + 0.5 * width) * per_power)
    else:
        ours = 1500 + 2 * n_rows + 9 * shared
    if tree is not None:  # It skips most rows, and the fewer columns matter, the more.
        tree.reset_n_calls()
        tree.query(sample := form.sample(_SAMPLE), form.count)
        theirs = 2500 + tree.get_n_calls() / len(sample) * (10 + 0.5 * width) * per_power
    elif is_sparse(rows):
        theirs = 6 * n_rows + 2.5 * shared if by_products else 5 * rows.nnz
    else:
        theirs = 2000 + n_rows * (1.5 + 0.04 * width if by_products else (1 + 0.3 * width) * per_power**2)
    excess = ours - (1 - tied) * theirs
    return (_CALL if tree is None else _TREE_CALL) // excess if excess > 0 else np.inf


PREDICTORS = entries(
    "sklearn",
    "KNeighborsClassifier KNeighborsRegressor",
    neighbors,
    "algorithm leaf_size metric n_jobs n_neighbors p weights",
)
