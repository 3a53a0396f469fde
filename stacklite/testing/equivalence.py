"""The same stack, built from scikit-learn's own classes, and the check that both give the same numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context, ensemble
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

import stacklite as sl
from stacklite.adapters.clones import fill_seeds
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.sklearn.adapter import weight_keywords
from stacklite.adapters.traits import declared_task
from stacklite.adapters.walk import pieces_of
from stacklite.data.casting import read
from stacklite.data.schema import Inputs
from stacklite.data.tables import take_columns
from stacklite.errors import InputError
from stacklite.testing.trials import Dataset, Subject, as_failure, as_spec, assert_same, respell_labels
from stacklite.values.snapshots import fresh


@as_failure()
def check_sklearn_equivalence(subject: Subject, data: Dataset, *, tolerance: float = 1e-9) -> None:
    """The meta matrices and outputs are those of scikit-learn's `StackingClassifier` or `StackingRegressor`.

    Parameters
    ----------
    subject : estimator, ModelSpec or StackSpec
        Its members must be plain estimators that are refitted, and its folds a partition. Where it names
        no meta model, both sides get a ridge.
    data : Dataset
        With a single output.
    tolerance : float
        A meta model that is not converged or not well conditioned needs a wider one. With
        float32 columns or XGBoost it is at least 1e-4.
    """
    spec = as_spec(subject, data)
    if spec.meta is None:
        spec = replace(spec, meta=RidgeClassifier() if data.task == "classification" else Ridge())
    inner = (spec.meta, *(model.estimator for model in spec.models))
    if any(isinstance(estimator, sl.StackSpec | sl.OutOfBag | sl.Outside) for estimator in inner) or any(
        model.serve != "refit" or model.fit_params for model in spec.models
    ):
        raise InputError('scikit-learn\'s stacks have only plain estimators, serve="refit" and no fit_params')
    if np.asarray(data.y).ndim != 1:
        raise InputError("stacks are compared with scikit-learn's on a single output only")
    stack = data.fit(spec)
    has_float32 = any(column.dtype == "float32" for column in stack.schema.types)
    if has_float32 or any(adapter_of(piece).computes_in_float32 for piece in pieces_of(inner)):
        tolerance = max(tolerance, 1e-4)
    theirs = _sklearn_stack(spec, stack, data)
    with config_context(enable_metadata_routing=False):
        theirs.fit(
            data.X, data.y, **({} if data.sample_weight is None else {"sample_weight": data.sample_weight})
        )

    final, what = theirs.final_estimator_, "our and scikit-learn's"
    assert_same(sl.oof_matrix(stack), final.table_, f"{what} out-of-fold matrices", tolerance)
    new = final.select(theirs.transform(data.X_new))
    assert_same(sl.transform(stack, data.X_new), new, f"{what} meta-features of new rows", tolerance)
    clear = np.ones(new.shape[0], dtype=bool)
    for method in stack.meta.methods:
        ours, expected = getattr(sl, method)(stack, data.X_new), getattr(theirs, method)(data.X_new)
        if method == "predict":
            ours, expected = ours[clear], expected[clear]
        else:  # a tie between classes is broken by the last bit
            ranked = np.sort(np.column_stack([expected, -expected]) if expected.ndim == 1 else expected)
            clear &= ranked[:, -1] - ranked[:, -2] > 10 * tolerance
        assert_same(ours, expected, f"{what} outputs of {method}", tolerance)


def _sklearn_stack(spec: sl.StackSpec, stack: sl.StackArtifact, data: Dataset) -> Any:
    folds = stack.folds
    assert folds is not None
    if sorted(np.concatenate([test for _, test in folds])) != list(range(folds.n_rows)):
        raise InputError("scikit-learn's stacks need folds that hold each row out exactly once")
    own_folds = isinstance(spec.cv, int) and not spec.shuffle and data.groups is None
    if stack.passthrough and any(column.kind != "number" for column in stack.schema.types):
        raise InputError("scikit-learn's passthrough makes objects of a table with text, categories or dates")

    def view(estimator: Any, select: Callable[[Any], Any], method: str) -> _View:
        fill_seeds(estimator, spec.seed, stratified=declared_task(estimator) == "classification")
        respell_labels(estimator, stack)
        return _View(estimator, select, method, stack.task)

    members = [
        (f"model{number}", view(model.estimator, _column_picker(member.inputs), model.method))
        for number, (model, member) in enumerate(zip(spec.models, stack.members.values()))
    ]
    width = sum(len(member.outputs) for member in stack.members.values())
    raw = stack.passthrough.positions if stack.passthrough else ()
    final = view(
        spec.meta, partial(take_columns, positions=[*range(width), *(width + p for p in raw)]), "auto"
    )
    kind = ensemble.StackingRegressor if stack.task == "regression" else ensemble.StackingClassifier
    return kind(members, final, cv=spec.cv if own_folds else list(folds), passthrough=bool(raw))


def _column_picker(inputs: Inputs) -> Callable[[Any], Any]:
    """Return a function that picks the member's columns, and casts them only if its estimator needs that."""
    if inputs.flat or inputs.schema != inputs.source.select(inputs.positions):
        return partial(read, inputs, who="X")
    return partial(take_columns, positions=inputs.positions)


def _forward(method: str) -> Callable[..., Any]:
    def answer(self: "_View", X: Any) -> Any:
        return getattr(self.fitted_, method)(self.select(X))

    # scikit-learn reads the name, and insists on a `predict`.
    answer.__name__ = method
    allowed = (
        ("auto", "predict_proba", "decision_function", method) if method == "predict" else ("auto", method)
    )
    return available_if(lambda self: self.method in allowed and hasattr(self.estimator, method))(answer)


class _View(BaseEstimator):
    """Wraps an estimator so that it sees only some columns and offers only the chosen method.

    This is needed because scikit-learn's stacks give every member all columns and the same method.
    """

    def __init__(self, estimator: Any, select: Callable[[Any], Any], method: str, task: str) -> None:
        self.estimator, self.select, self.method, self.task = estimator, select, method, task

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "_View":
        self.table_, self.fitted_ = self.select(X), fresh(self.estimator)
        weights = {} if sample_weight is None else dict.fromkeys(weight_keywords(self.fitted_), sample_weight)
        self.fitted_.fit(self.table_, y, **weights)
        self.classes_ = getattr(self.fitted_, "classes_", np.unique(y))
        return self

    predict_proba = _forward("predict_proba")
    decision_function = _forward("decision_function")
    predict = _forward("predict")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.task == "regression" else "classifier"
        return tags
