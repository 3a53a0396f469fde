"""`StackEstimator`, which makes any spec a scikit-learn estimator."""

from collections import defaultdict
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from stacklite.adapters.traits import declared_task, methods_of, tags
from stacklite.adapters.walk import first_step
from stacklite.errors import InputError, blaming, check_choice, quote
from stacklite.estimators.base import StackMixin
from stacklite.serving.predict import predict
from stacklite.steps import fit_stack
from stacklite.types import ColumnLike, TableLike
from stacklite.values.predictions import meta_names
from stacklite.values.specs import ModelSpec, OutOfBag, StackSpec

_FIELDS = tuple(field.name for field in fields(StackSpec))
_OWN = ("spec", "n_jobs")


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
        X, y = self._training_data(X, y)
        self.stack_ = fit_stack(
            self.spec, X, y, groups=groups, sample_weight=sample_weight, n_jobs=self.n_jobs
        )
        return self

    def fit_transform(self, X: TableLike, y: ColumnLike, **fit_params: ColumnLike | None) -> Any:
        """Fit, and return the out-of-fold meta matrix, so that the next step of a pipeline sees no leak.

        As with `TargetEncoder`, this is not `fit(X, y).transform(X)`. A row that no fold holds out is NaN.
        """
        matrix = self.fit(X, y, **fit_params).stack_.meta.matrix
        assert matrix is not None
        return self._as_output(matrix.to_table(), X)

    def predict(self, X: TableLike) -> np.ndarray:
        """Labels or values of shape (n_rows,), or (n_rows, n_outputs)."""
        return predict(*self._stack_and(X))

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Accuracy for classes, and R² for regression."""
        metric = r2_score if self._stack().task == "regression" else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def get_feature_names_out(self, input_features: ColumnLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`, as in `stacklite.transform`."""
        stack = self._stack()
        positions = list(stack.passthrough.positions) if stack.passthrough else []
        raw = self._input_names(input_features)[positions]
        return np.array(meta_names((m.outputs for m in stack.members.values()), raw.tolist()), dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self._stack().schema)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With `deep`, they include copies of those inside the spec."""
        own = super().get_params(deep=False)
        return _params_of(self.spec) | own if deep and isinstance(self.spec, StackSpec) else own

    def set_params(self, **params: object) -> Self:
        """Set parameters. The spec that was given stays as it is."""
        super().set_params(**{key: params.pop(key) for key in _OWN if key in params})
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

    def _task(self) -> str:
        return self.stack_.task if hasattr(self, "stack_") else declared_task(self.spec) or "regression"

    def _offers(self, method: str) -> bool:
        fitted = hasattr(self, "stack_")
        return method in (self.stack_.meta.methods if fitted else methods_of(self.spec, self._task()))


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
