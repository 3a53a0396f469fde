"""`StackEstimator`, which makes any spec a scikit-learn estimator, and what the drop-ins share with it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from stacklite.adapters.traits import declared_task, methods_of, tags
from stacklite.adapters.walk import first_step
from stacklite.data.tables import as_table, is_sparse
from stacklite.errors import InputError, blaming, check_choice, quote
from stacklite.serving.predict import checked_stack, decision_function, meta_matrix, predict, predict_proba
from stacklite.steps import fit_stack
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import without_rows
from stacklite.values.predictions import meta_names
from stacklite.values.specs import ModelSpec, OutOfBag, StackSpec

_FIELDS = tuple(field.name for field in fields(StackSpec))


class StackMixin(TransformerMixin):
    """The predicting methods of an estimator that keeps a `StackArtifact` in `stack_`."""

    stack_: StackArtifact
    fit: Callable[..., Any]

    @available_if(lambda self: self._offers("predict_proba"))
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities of shape (n_rows, n_classes), with columns in the order of `classes_`."""
        return predict_proba(*self._stack_and(X))

    @available_if(lambda self: self._offers("decision_function"))
    def decision_function(self, X: TableLike) -> np.ndarray:
        """The meta model's scores, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        return decision_function(*self._stack_and(X))

    def transform(self, X: TableLike) -> Any:
        """The meta matrix of new rows, as an array. It is sparse if sparse columns pass through."""
        return self._as_output(meta_matrix(*self._stack_and(X)).to_table(), X)

    def fit_transform(self, X: TableLike, y: ColumnLike, **fit_params: Any) -> Any:
        """Fit, and return the out-of-fold meta matrix, so that the next step of a pipeline sees no leak.

        As with `TargetEncoder`, this is not `fit(X, y).transform(X)`. A row that no fold holds out is NaN.
        """
        return self._as_output(self.fit(X, y, **fit_params).stack_.meta.matrix.to_table(), X)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"stack_": for_serving(self.stack_)} if "stack_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "stack_" in state:  # pickles from format version 1 lack these attributes
            self._hold(state["stack_"])
        super().__setstate__(state)

    def _hold(self, stack: StackArtifact) -> Self:
        """Set the fitted attributes. They are plain ones, since tools such as SHAP overwrite them."""
        self.stack_, names, target = stack, stack.schema.names, stack.target
        for stale in ("feature_names_in_", "classes_"):
            self.__dict__.pop(stale, None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        if (classes := target.classes) is not None:
            self.classes_ = [classes.copy() for _ in target.outputs] if target.outputs else classes.copy()
        return self

    def _stack(self) -> StackArtifact:
        if not hasattr(self, "stack_"):  # scikit-learn's own check takes longer than a prediction
            check_is_fitted(self)
        return self.stack_

    def _stack_and(self, X: Any) -> tuple[StackArtifact, Any]:
        """The fitted stack and X. As in scikit-learn, a vector or an array of the wrong width is refused."""
        stack = self._stack()
        is_numbers = is_sparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc")
        if is_numbers and X.shape[1:] != (len(stack.schema),):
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

    def _raw_names(self, input_features: Any) -> list[Any]:
        """Return the names of the columns that pass through."""
        raw = self._stack().passthrough
        with blaming("input_features"):
            names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names[list(raw.positions)].tolist() if raw else []

    @staticmethod
    def _as_output(table: Any, X: Any) -> Any:
        if is_sparse(table):
            return type(X)(table) if is_sparse(X) else table
        return table.to_numpy() if isinstance(table, pd.DataFrame) else table


def for_serving(stack: StackArtifact) -> StackArtifact:
    """A copy of the stack without its values for each training row, which a pickle must not hold."""
    members = {name: replace(member, oof=None, spec=None) for name, member in stack.members.items()}
    return replace(stack, members=members, meta=without_rows(stack.meta), spec=None)


def is_vector(X: Any) -> bool:
    """Whether X has one dimension, as a column of documents has."""
    return isinstance(X[0], str) if isinstance(X, list | tuple) and X else len(getattr(X, "shape", ())) == 1


class StackEstimator(StackMixin, BaseEstimator):
    """A `StackSpec` for `Pipeline`, `GridSearchCV`, `cross_val_score` or `CalibratedClassifierCV`.

    It is a classifier if the spec's task, meta model or a member says so, and else a regressor.
    `set_params` makes a new spec. It takes the spec's fields (`cv`, `passthrough`, `meta__C`, ...), a
    member's parameters (`trees__max_depth`), or under the member's name an estimator or a `ModelSpec`.

    Parameters
    ----------
    spec : StackSpec
    n_jobs : int, optional
        The budget of threads: by default every core, or inside a parallel search this worker's share.

    Attributes
    ----------
    stack_ : StackArtifact
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.model_selection import GridSearchCV
    >>> model = StackEstimator(StackSpec([ModelSpec("ridge", Ridge())], cv=3))
    >>> GridSearchCV(model, {"ridge__alpha": [0.01, 100.0]}).fit(*load_diabetes(return_X_y=True)).best_params_
    {'ridge__alpha': 0.01}
    """

    # Groups that a search was given must reach the stack's own folds too, or those would leak.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True}

    def __init__(self, spec: StackSpec, *, n_jobs: int | None = None) -> None:
        self.spec = spec
        self.n_jobs = n_jobs

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Fit the spec; the arguments are those of `fit_stack`."""
        if self.spec is None:
            raise InputError(
                "this estimator holds a stack without a spec, so it cannot be fitted again; "
                "wrap it in FrozenEstimator, or load the stack with allow_pickle=True"
            )
        X, y = self._training_data(X, y)
        return self._hold(
            fit_stack(self.spec, X, y, groups=groups, sample_weight=sample_weight, n_jobs=self.n_jobs)
        )

    def predict(self, X: TableLike) -> np.ndarray:
        """Labels or values of shape (n_rows,), or (n_rows, n_outputs)."""
        return predict(*self._stack_and(X))

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Accuracy for classes, and R² for regression."""
        metric = r2_score if self._stack().task == "regression" else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def get_feature_names_out(self, input_features: ColumnLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`, as in `stacklite.transform`."""
        members = (member.outputs for member in self._stack().members.values())
        return np.array(meta_names(members, self._raw_names(input_features)), dtype=object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, they include copies of those inside the spec."""
        own = super().get_params(deep=False)
        return _params_of(self.spec) | own if deep and isinstance(self.spec, StackSpec) else own

    def set_params(self, **params: object) -> Self:
        """Set parameters. The spec that was given stays as it is."""
        super().set_params(**{key: params.pop(key) for key in ("spec", "n_jobs") if key in params})
        if params:
            self.spec = _with_params(self.spec, params)
        return self

    def __sklearn_tags__(self) -> Tags:
        own = super().__sklearn_tags__()
        own.target_tags.required = True
        if self._task() == "classification":
            own.estimator_type, own.classifier_tags = "classifier", ClassifierTags()
        else:
            own.estimator_type, own.regressor_tags = "regressor", RegressorTags()
        if isinstance(self.spec, StackSpec):
            readers = [model.estimator for model in self.spec.models]
            known = [tags(first_step(e)) for e in (*readers, *[self.spec.meta] * bool(self.spec.passthrough))]
            own.input_tags.allow_nan = all(t is not None and t.input_tags.allow_nan for t in known)
            own.input_tags.sparse = all(t is not None and t.input_tags.sparse for t in known)
        return own

    def _hold(self, stack: StackArtifact) -> Self:
        self.n_features_in_ = len(stack.schema)  # the drop-ins inherit a property of this name
        return super()._hold(stack)

    def _task(self) -> str:
        return self.stack_.task if hasattr(self, "stack_") else declared_task(self.spec) or "regression"

    def _offers(self, method: str) -> bool:
        fitted = hasattr(self, "stack_")
        return method in (self.stack_.meta.methods if fitted else methods_of(self.spec, self._task()))


def as_estimator(stack: StackArtifact) -> StackEstimator:
    """Present a fitted or loaded stack as a fitted scikit-learn estimator, for SHAP, MAPIE and such tools.

    Nothing is trained or copied, and predictions are those of `predict` and `predict_proba`. Inside a
    `FrozenEstimator` it can be a member of another stack, and keeps its array forms. A tool that clones and
    fits it trains the stack's spec anew, if the stack has one.

    Parameters
    ----------
    stack : StackArtifact

    Returns
    -------
    StackEstimator

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.inspection import partial_dependence
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = as_estimator(fit_stack(StackSpec([ModelSpec("ridge", Ridge())]), X, y))
    >>> partial_dependence(model, X, ["bmi"], grid_resolution=5)["average"].shape
    (1, 5)
    """
    spec: Any = checked_stack(stack).spec
    return StackEstimator(spec)._hold(stack)


def _params_of(thing: Any) -> dict[str, Any]:
    if isinstance(thing, OutOfBag):
        return _params_of(thing.estimator)
    if not isinstance(thing, StackSpec):
        return thing.get_params() if hasattr(thing, "get_params") else {}
    inner = {model.name: model.estimator for model in thing.models} | {"meta": thing.meta}
    nested = {f"{name}__{key}": value for name, e in inner.items() for key, value in _params_of(e).items()}
    return inner | nested | {name: getattr(thing, name) for name in _FIELDS}


def _with_params(thing: Any, params: dict[str, Any]) -> Any:
    """Set parameters on a spec or an estimator. Specs hand out copies, so the user's stay as they are."""
    if isinstance(thing, OutOfBag):
        return OutOfBag(_with_params(thing.estimator, params))
    if not isinstance(thing, StackSpec):
        if not hasattr(thing, "set_params"):
            raise InputError(f"cannot set {quote(next(iter(params)))} on {thing!r}; give an estimator")
        return thing.set_params(**params)
    spec = replace(thing, **{key: value for key, value in params.items() if key in _FIELDS})
    models = {model.name: model for model in spec.models}
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in params.items():
        name, _, rest = key.partition("__")
        check_choice("a parameter", name, (*models, *(["meta"] if rest else _FIELDS)))
        if name in models and name in _FIELDS:
            raise InputError(f"{quote(name)} is both a model and a field of the spec; rename the model")
        if rest:
            nested[name][rest] = value
        elif name in models:
            is_whole = isinstance(value, ModelSpec)
            models[name] = replace(value, name=name) if is_whole else replace(models[name], estimator=value)
    for name, own in nested.items():
        with blaming(quote(name)):
            if name == "meta":
                spec = replace(spec, meta=_with_params(spec.meta, own))
            else:
                models[name] = replace(models[name], estimator=_with_params(models[name].estimator, own))
    return replace(spec, models=tuple(models.values()))
