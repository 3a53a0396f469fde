"""Estimates of how long array forms take. They decide when estimators serve and when threads start."""

from typing import Any

import numpy as np

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import pieces_of
from stacklite.forms import Affine, ArrayModel, Coupling, Form, Interpolate, SymmetricTrees, Terms, Trees
from stacklite.forms.compose import descend
from stacklite.forms.distances import TrainingRows
from stacklite.serving.probing import array_forms, probed
from stacklite.values.fitted import FittedModel
from stacklite.values.stored import NoForm

_MOST_DEEP_ROWS, _MOST_SYMMETRIC_ROWS = 4096, 256
_MOST_SPARSE_SPLITS, _MOST_SPARSE_ROWS = 2000, 16


def row_limit(model: FittedModel, method: str) -> float:
    """Return the largest batch that the model's forms serve. It is estimated, and never timed."""
    forms = array_forms(model, method)
    if not forms or any(isinstance(form, NoForm) for form in forms):
        return 0
    # With estimators from a file or in float32, a row's answer could depend on the size of its batch.
    if not model.estimators or model.stored or probed(model, method).float32:
        return np.inf
    parts = [part for form in forms if isinstance(form, ArrayModel) for part in descend(form.form)]
    # Coupling runs in Python. With many classes and few support vectors, it takes longer than all of LIBSVM.
    vectors = sum(part.n_rows for part in parts if isinstance(part, TrainingRows))
    if sum(part.classes**2 - 400 for part in parts if isinstance(part, Coupling)) > vectors / 10:
        return 0
    if any(isinstance(part, SymmetricTrees) for part in parts):  # CatBoost's own code is made for them
        return _MOST_SYMMETRIC_ROWS
    # On sparse rows, a form's time grows with the size of its trees, and an estimator's with their depth.
    is_sparse = model.inputs.schema.container == "sparse" or any(isinstance(part, Terms) for part in parts)
    sizes = (len(part.children) / len(part.roots) for part in parts if isinstance(part, Trees))
    if is_sparse and max(sizes, default=0) > _MOST_SPARSE_SPLITS:
        return _MOST_SPARSE_ROWS
    # On deep trees numpy only just beats compiled code, and gains less from threads.
    is_deep = any(isinstance(part, Trees) and part.is_deep for part in parts)
    return _MOST_DEEP_ROWS if is_deep and any(map(_has_threads, model.estimators)) else np.inf


def work_of(form: Form, dense: bool) -> int:
    """Estimate what one step does for a row, counted in walks down a small tree."""
    if isinstance(form, Trees):
        return len(form.roots) * (16 if form.is_deep else 1)
    if isinstance(form, SymmetricTrees):
        return len(form.depths)
    if isinstance(form, Interpolate):
        return 32 * len(form.sizes)
    if isinstance(form, TrainingRows):
        return (16 * form.n_rows + len(form.entries)) // 32
    return 1 + min(form.weights.size, 2**16) // 32 if dense and isinstance(form, Affine) else 1


def _has_threads(estimator: Any) -> bool:
    return any(adapter_of(piece).predicts_on_threads(piece) for piece in pieces_of(estimator))
