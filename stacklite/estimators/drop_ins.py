"""Replacements for scikit-learn's two stacks, and the translation of their parameters into a spec."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import ensemble, get_config
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED, process_routing
from sklearn.utils.validation import check_is_fitted

from stacklite.adapters.traits import declared_task
from stacklite.adapters.walk import is_frozen
from stacklite.data.casting import read
from stacklite.errors import InputError, blaming, check_choice, listing, quote
from stacklite.estimators.wrapper import StackMixin, is_vector
from stacklite.serving.predict import meta_matrix, predict
from stacklite.steps import fit_meta, fit_stack
from stacklite.types import ColumnLike, TableLike, Task
from stacklite.values.artifact import StackArtifact
from stacklite.values.specs import ModelSpec, StackSpec

STACKS = (ensemble.StackingClassifier, ensemble.StackingRegressor)


class _DropIn(StackMixin):
    estimators: list[tuple[str, Any]]
    n_jobs: int | None
    passthrough: bool
    verbose: int

    # Under metadata routing the stack itself takes the groups, and the members ask for the weights.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": UNUSED}

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members and the final estimator.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            The rows of one group are kept on the same side of every split.
        **fit_params
            Passed to the members that request them. This needs metadata routing.
        """
        routing = get_config()["enable_metadata_routing"]
        if fit_params and not routing:
            raise InputError(
                f"passing {listing(fit_params)} to fit is only supported if enable_metadata_routing=True"
            )
        given = {k: v for k, v in {"sample_weight": sample_weight, "groups": groups}.items() if v is not None}
        members = _members_of(self) if routing else {}
        with blaming("metadata routing"):
            routed = process_routing(self, "fit", **given, **fit_params) if routing else {}
            by_member = {name: _unrouted(member, routed[name]["fit"]) for name, member in members.items()}
        # A bare position tells a member that a vector of documents is to stay a vector.
        spec = spec_of(self, DROP_INS, 0 if is_vector(X) else None, by_member)
        X, y = self._training_data(X, y)
        stack = fit_stack(
            spec,
            X,
            y,
            groups=groups,
            sample_weight=None if routing else sample_weight,
            n_jobs=self.n_jobs,
            progress=bool(self.verbose and find_spec("tqdm")),
        )
        if routing and sample_weight is not None:  # scikit-learn always gives them to the meta model
            assert stack.meta.matrix is not None
            meta = fit_meta(spec.meta, stack.meta.matrix, y, sample_weight=sample_weight, n_jobs=self.n_jobs)
            stack = replace(stack, meta=meta)
        return self._adopt(stack)

    def predict(self, X: TableLike, **predict_params: object) -> Any:
        """Labels or values of shape (n_rows,). `predict_params` go to the final estimator."""
        stack, X = self._stack_and(X)
        if not predict_params:
            return predict(stack, X)
        if get_config()["enable_metadata_routing"]:
            predict_params = process_routing(self, "predict", **predict_params)["final_estimator_"]["predict"]
        table = read(stack.meta.inputs, meta_matrix(stack, X).to_table(), stack.meta.title)
        output, classes = self.final_estimator_.predict(table, **predict_params), stack.target.classes
        if classes is None or isinstance(stack.meta.estimator, StackArtifact):  # it has the user's labels
            return output
        return classes[list(stack.meta.class_order[0] or (0, 1))][output]

    def get_feature_names_out(self, input_features: ColumnLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`, spelled as scikit-learn's stacks spell them."""
        prefix, names = type(self).__name__.lower(), []
        for name, member in self._stack().members.items():
            width = len(member.outputs)
            names += [f"{prefix}_{name}{place if width > 1 else ''}" for place in range(width)]
        return np.array([*names, *self._raw_names(input_features)], dtype=object)

    def get_metadata_routing(self) -> Any:
        """scikit-learn's routing to the members and the final estimator, and our own use of `groups`."""
        return super().get_metadata_routing().add_self_request(self)

    def _adopt(self, stack: StackArtifact) -> Self:
        def shown(given: Any, fitted: Any) -> Any:
            is_layer = isinstance(given, _DropIn) and isinstance(fitted, StackArtifact)
            return clone(given)._adopt(fitted) if is_layer else fitted

        fitted = {name: shown(e, stack.members[name].estimators[0]) for name, e in _members_of(self).items()}
        self.final_estimator_ = shown(_final_of(self), stack.meta.estimator)
        self.estimators_ = list(fitted.values())
        self.named_estimators_ = Bunch(**{name: fitted.get(name, "drop") for name, _ in self.estimators})
        self.stack_method_ = [member.method for member in stack.members.values()]
        return self._hold(stack)

    def _offers(self, method: str) -> bool:
        if hasattr(self, "stack_") and method in self.stack_.meta.methods:
            return True
        final = vars(self).get("final_estimator_", _final_of(self))
        getattr(final, method)  # its AttributeError tells the user why the method is missing
        return is_classifier(self)


class StackingClassifier(_DropIn, ensemble.StackingClassifier):
    """scikit-learn's `StackingClassifier`, with groups, any folds, and a stack that can be saved.

    Parameters
    ----------
    estimators : list of (name, estimator or "drop")
    final_estimator : classifier, optional
        `LogisticRegression()` by default.
    cv : int, splitter, iterable of (train, test) or "prefit", optional
        Five folds by default; an integer does not shuffle. Folds need not be a partition. With "prefit"
        you promise that the estimators are fitted, and never saw the rows given to `fit`.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}
    n_jobs : int, optional
        The budget of threads, as for `fit_stack`: by default every core.
    passthrough : bool
    verbose : int
        Above 0, shows a progress bar if the `progress` extra is installed.

    Attributes
    ----------
    stack_ : StackArtifact
        The fitted stack, which `save`, `oof_matrix` and the reports take.
    classes_, estimators_, named_estimators_, final_estimator_, stack_method_
        As in scikit-learn, and so are `n_features_in_` and `feature_names_in_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = StackingClassifier([("bayes", GaussianNB()), ("tree", DecisionTreeClassifier())]).fit(X, y)
    >>> model.predict(X[[0, 75, 140]]).tolist()
    [0, 1, 2]
    """


class StackingRegressor(_DropIn, ensemble.StackingRegressor):
    """scikit-learn's `StackingRegressor`, with groups, any folds, and a stack that can be saved.

    Its attributes are those of `StackingClassifier`, without `classes_`.

    Parameters
    ----------
    final_estimator : regressor, optional
        `RidgeCV()` by default.
    estimators, cv, n_jobs, passthrough, verbose
        As for `StackingClassifier`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.model_selection import GroupKFold
    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> model = StackingRegressor([("ridge", Ridge())], cv=GroupKFold(3))
    >>> model.fit(X, X.sum(axis=1), groups=np.arange(60) // 5).stack_.folds  # doctest: +ELLIPSIS
    Folds(3 of 60 rows, grouped, ...)
    """


DROP_INS = (StackingClassifier, StackingRegressor)


def spec_of(
    stack: Any, layers: tuple[type, ...], features: Any = None, fit_params: Mapping[str, Any] | None = None
) -> StackSpec:
    """The spec that gives this estimator's numbers.

    Stacks inside it whose type is among `layers` become nested specs. `fit_params` maps a member's name
    to its arguments.
    """

    def nested(inner: Any, features: Any) -> Any:
        is_layer = type(inner) in layers and is_classifier(inner) == is_classifier(stack)
        refits = is_layer and not isinstance(inner.cv, Iterable)  # neither "prefit" nor fixed rows
        return spec_of(inner, layers, features) if refits else inner

    check_choice("passthrough", stack.passthrough, (True, False))
    if prefit := isinstance(stack.cv, str):
        check_choice("a cv that is text", stack.cv, ("prefit",))
    members, final, models = _members_of(stack), _final_of(stack), []
    for name, estimator in members.items():
        if prefit and not is_frozen(estimator):
            check_is_fitted(estimator)
            estimator = FrozenEstimator(estimator)
        options: dict[str, Any] = {"fit_params": (fit_params or {}).get(name), "unseen": prefit}
        estimator = estimator if options["fit_params"] else nested(estimator, features)
        models.append(ModelSpec(name, estimator, features, stack.stack_method, **options))
    # Frozen members predict every row whatever the folds are, so the fewest will do.
    cv = 2 if prefit else 5 if stack.cv is None else stack.cv
    task: Task = "classification" if is_classifier(stack) else "regression"
    spec = StackSpec(
        tuple(models), nested(final, None), bool(stack.passthrough), cv, shuffle=False, task=task
    )
    # Only the members of a classifier may be of the other kind.
    for name, estimator in {"final_estimator": final, **({} if is_classifier(stack) else members)}.items():
        if declared_task(estimator) not in (task, None):
            kind = "classifier" if is_classifier(stack) else "regressor"
            raise InputError(f"{quote(name)} should be a {kind}, not a {type(estimator).__name__}")
    return spec


def _final_of(stack: Any) -> Any:
    if stack.final_estimator is not None:
        return stack.final_estimator
    return LogisticRegression() if is_classifier(stack) else RidgeCV()


def _members_of(stack: Any) -> dict[str, Any]:
    """The estimators that are not dropped, under names that `set_params` can tell apart."""
    pairs = stack.estimators
    if not isinstance(pairs, list | tuple) or not pairs or not all(map(_is_named, pairs)):
        raise InputError("estimators must be a list of at least one (name, estimator) pair")
    names, taken = [name for name, _ in pairs], stack.get_params(deep=False)
    if unfit := [name for name in names if "__" in name or name in taken or names.count(name) > 1]:
        raise InputError(
            f'the name {quote(unfit[0])} is a duplicate, contains "__" or is that of a parameter'
        )
    kept = {name: e for name, e in pairs if not (isinstance(e, str) and e == "drop")}
    if not kept:
        raise InputError('every one of the estimators is "drop"; a stack needs at least one model')
    return kept


def _unrouted(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata for an estimator, spelled as its `fit` takes it when metadata routing is off."""
    if not isinstance(estimator, Pipeline) or not params:
        return dict(params)
    routed = process_routing(estimator, "fit", **params)
    return {
        f"{name}__{key}": value
        for name, step in estimator.steps
        if name in routed
        for key, value in _unrouted(
            step, routed[name].get("fit") or routed[name].get("fit_transform", {})
        ).items()
    }


def _is_named(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
