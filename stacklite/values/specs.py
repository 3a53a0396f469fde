"""Specs: immutable descriptions of a stack. Nothing here is fitted."""

import copy
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from stacklite.data.selection import freeze_selector
from stacklite.errors import InputError, InputTypeError, blaming, check_choice, listing, quote
from stacklite.frozen import FrozenMap
from stacklite.types import CV, Estimator, Method, Metrics, Selector, Serve, TableLike, Task
from stacklite.values.diagrams import ELSEWHERE, Card, Columns, Diagram, counted
from stacklite.values.folds import Folds, freeze_splits
from stacklite.values.snapshots import Copied, Spec, brief, fresh, whole_copy

METHODS: tuple[Method, ...] = ("predict_proba", "decision_function", "predict")
TASKS = ("classification", "regression")

MetaModel: TypeAlias = "Estimator | StackSpec"


def summary(estimator: Any) -> str:
    """The estimator in a few words, such as "StandardScaler > Ridge"."""
    name = type(estimator).__name__
    if name == "Pipeline":
        return " > ".join(summary(step) for _, step in estimator.steps if step not in (None, "passthrough"))
    return f"{name}({summary(estimator.estimator)})" if name in ("OutOfBag", "FrozenEstimator") else name


def has_method(estimator: Any, method: str) -> bool:
    """Like `hasattr`, but also right for scikit-learn's stacks, which hide methods until they are fitted."""
    undecided = getattr(estimator, "__dict__", {}).get("final_estimator", False) is None
    return hasattr(type(estimator) if undecided else estimator, method)


def checked_estimator(estimator: Any) -> Any:
    """A private, unfitted copy of something that can be fitted and can predict."""
    if isinstance(estimator, type):
        raise InputTypeError(f"got the class {estimator.__name__}; pass an instance, {estimator.__name__}()")
    if isinstance(estimator, ModelSpec):
        raise InputTypeError("got a ModelSpec; pass its estimator")
    if type(estimator).__name__ == "StackArtifact":
        raise InputTypeError("got a fitted stack; pass FrozenEstimator(as_estimator(stack)), and unseen=True")
    if not isinstance(estimator, Spec):
        if not callable(getattr(estimator, "fit", None)):
            raise InputTypeError(f"{type(estimator).__name__} is not an estimator: it has no fit method")
        if any(
            isinstance(step, Spec)
            for _, step in (estimator.steps if type(estimator).__name__ == "Pipeline" else ())
        ):
            raise InputTypeError("a spec cannot be a pipeline's step; put the whole pipeline inside OutOfBag")
        if not any(has_method(estimator, method) for method in METHODS):
            raise InputTypeError(f"{type(estimator).__name__} has none of the methods {listing(METHODS)}")
    # Cloning alone would share a frozen estimator with the caller.
    return whole_copy(fresh(estimator))


def _copy_splitter(cv: Any) -> Any:
    return copy.deepcopy(cv) if hasattr(cv, "split") else cv


@dataclass(frozen=True, eq=False, repr=False)
class ModelSpec(Spec):
    """The description of one member of a stack: an estimator, and the columns that it reads.

    Specs are immutable and compare by value. Vary one with `dataclasses.replace`.

    Parameters
    ----------
    name : str
        What the member is called in the meta matrix, in reports and in errors. It is unique in its stack.
    estimator : estimator, StackSpec, OutOfBag or Outside
        Any object with `fit` and a predicting method. The spec keeps an unfitted copy.
    features : selector, optional
        Names, positions, a slice, a mask or a callable, as in `ColumnTransformer`. All columns by default.
    method : {"auto", "predict_proba", "decision_function", "predict"}
        The method whose answers the meta model gets. "auto" takes the first that the estimator has.
    serve : {"refit", "blend"}
        Predict new rows with one more fit on all rows, or with the mean of the fold models.
    fit_params : mapping, optional
        Keyword arguments for `fit`. Those with one entry per row of X are cut to each fold.
    stop_fraction : float
        The share of each training fold on which a booster with `early_stopping_rounds` stops.
    unseen : bool
        Your promise that no earlier model was trained on these rows. It is needed if the member holds a
        `FrozenEstimator`, or if X comes from another stack's `transform`, since either could leak.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> ModelSpec("ridge", Ridge(alpha=2.0), features=["age", "height"])
    ModelSpec('ridge', Ridge(alpha=2.0), features=['age', 'height'])
    """

    name: str
    estimator: Copied["Estimator | StackSpec | OutOfBag | Outside"] = Copied(fresh)
    features: Copied[Selector | None] = Copied(copy.deepcopy, None)
    method: Method | Literal["auto"] = "auto"
    serve: Serve = "refit"
    _: KW_ONLY
    fit_params: Copied[Mapping[str, Any] | None] = Copied(copy.deepcopy, None)
    stop_fraction: float = 0.1
    unseen: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputTypeError(f"a model's name must be a non-empty string, not {brief(self.name)}")
        with blaming(f"model {quote(self.name)}"):
            self._set("estimator", checked_estimator(vars(self)["estimator"]))
            self._set("features", freeze_selector(None if self.features is True else self.features))
            self._set("fit_params", FrozenMap(self.fit_params) if self.fit_params else None)
            check_choice("method", self.method, ("auto", *METHODS))
            check_choice("serve", self.serve, ("refit", "blend"))
            if not 0 < self.stop_fraction < 1:
                raise InputError(f"stop_fraction must lie between 0 and 1, not {self.stop_fraction}")

    def _diagram(self) -> Diagram:
        estimator, notes = vars(self)["estimator"], [self.method] * (self.method != "auto")
        if isinstance(estimator, Outside):
            return Diagram(members=[Card(self.name, summary(estimator), ELSEWHERE, notes)])
        columns, details = _chosen_columns(self.features), details_of(estimator)
        return Diagram(members=[Card(self.name, summary(estimator), columns, [*notes, self.serve], details)])


@dataclass(frozen=True, eq=False, repr=False)
class StackSpec(Spec):
    """The description of a whole stack, which `fit_stack` fits.

    It can also be the estimator of a member, or the meta model, of another stack.

    Parameters
    ----------
    models : sequence of ModelSpec
        The members.
    meta : estimator or StackSpec, optional
        The meta model. By default `LogPool` for classes and `NonNegativeBlend` for regression.
    passthrough : selector or bool
        Raw columns for the meta model, beside the members' predictions; True for all.
    cv : int, splitter, iterable of (train, test) or Folds
        The folds that all members share. An integer gives that many, stratified for classes and keeping
        groups whole. For rows in time order, pass a `TimeSeriesSplit`.
    shuffle : bool
        Whether an integer `cv` shuffles. Without it the folds are exactly scikit-learn's.
    seed : int
        Seeds the folds, and fills every `random_state=None`.
    task : {"classification", "regression"}, optional
        By default it follows from the meta model, else from the members and y.
    metric : str, scorer or function, or several, optional
        What the stack should be good at, as for `leaderboard`. The default meta model is fitted for it, a
        metric of labels chooses the decision rule, and the reports score by it. By default it is the loss
        that all members of a regression were trained for, else squared error or log loss.
    groups : str, int or True, optional
        The name or position of a column of X that holds the groups, so that they travel with X through any
        scikit-learn tool. No model reads that column, and a frame needs none to be predicted. True says
        that `fit_stack` must be given the groups, so that they cannot be forgotten.
    """

    models: Sequence[ModelSpec]
    meta: Copied["MetaModel | None"] = Copied(fresh, None)
    passthrough: Copied[Selector | bool | None] = Copied(copy.deepcopy, ())
    cv: Copied[CV] = Copied(_copy_splitter, 5)
    shuffle: bool = True
    seed: int = 0
    task: Task | None = None
    metric: Metrics | None = None
    groups: str | int | None = None

    def __post_init__(self) -> None:
        given = vars(self)
        self._set("models", checked_models(self.models))
        self._set("meta", checked_meta(given["meta"]))
        with blaming("passthrough"):
            raw = given["passthrough"]
            raw = () if raw is None or raw is False else raw
            self._set("passthrough", raw is True or freeze_selector(raw))
        self._set("cv", checked_cv(given["cv"]))
        self._set("seed", checked_seed(self.seed))
        check_choice("shuffle", self.shuffle, (True, False))
        check_choice("task", self.task, (*TASKS, None))
        self._set("metric", checked_metric(self.metric))
        if self.groups is False or not isinstance(self.groups, str | numbers.Integral | None):
            raise InputTypeError("groups must name one column of X; give an array of groups to fit_stack")
        self._set("groups", self.groups is True or freeze_selector(self.groups))

    def _diagram(self) -> Diagram:
        cv, meta = self.cv, self.meta
        folds = counted(cv, "fold") if isinstance(cv, int) else type(cv).__name__
        folds = counted(len(cv), "given fold") if isinstance(cv, tuple) else folds
        facts = [*filter(None, [self.task]), counted(len(self.models), "member"), folds, f"seed {self.seed}"]
        if self.groups is not None:
            facts.append("needs groups" if self.groups is True else f"groups in {quote(self.groups)}")
        facts += [self.metric] if isinstance(self.metric, str) else []
        return Diagram(
            "StackSpec",
            facts,
            [card for model in self.models for card in model._diagram().members],
            Card("meta model", "default" if meta is None else summary(meta), details=details_of(meta)),
            None if self.passthrough == () else _chosen_columns(self.passthrough),
        )


@dataclass(frozen=True, eq=False, repr=False)
class OutOfBag(Spec):
    """A bagged model that is fitted once: its out-of-bag predictions stand in for the folds.

    Parameters
    ----------
    estimator : forest or bagging ensemble
        It may end a pipeline whose earlier steps do not look at y.
    """

    estimator: Copied[Estimator] = Copied(fresh)

    def __post_init__(self) -> None:
        with blaming("OutOfBag"):
            self._set("estimator", checked_estimator(vars(self)["estimator"]))


@dataclass(frozen=True, eq=False, repr=False)
class Outside(Spec):
    """Out-of-fold predictions that were made elsewhere, in the place of a model's estimator.

    Parameters
    ----------
    predictions : array, Series or DataFrame of shape (n_rows,) or (n_rows, n_columns)
        What the `ModelSpec`'s method returns; probabilities by default. Rows are matched to X by
        index and columns to classes by name; an array is read by position.
    """

    predictions: Copied[TableLike] = Copied(copy.deepcopy)

    def __post_init__(self) -> None:
        self._set("predictions", self.predictions)


def details_of(estimator: Any) -> Diagram | str:
    """What a diagram shows when a model is unfolded."""
    if isinstance(estimator, StackSpec):
        return estimator._diagram()
    return "" if estimator is None else repr(estimator)


def _chosen_columns(features: Any) -> Columns:
    if features is None or features is True:
        return Columns(caption="all columns")
    if isinstance(features, slice):
        ends = (features.start, features.stop, *[features.step] * (features.step is not None))
        return Columns(caption=f"columns {':'.join('' if end is None else str(end) for end in ends)}")
    if callable(features):
        return Columns(caption=f"chosen by {getattr(features, '__name__', type(features).__name__)}")
    items = features if isinstance(features, tuple) else (features,)
    if items and isinstance(items[0], bool):
        items = tuple(place for place, chosen in enumerate(items) if chosen)
    return Columns(items)


_ABSENT_SPEC = (
    "; a loaded stack has its spec only with allow_pickle=True, and not if it was saved with pickles=False "
    "or by stacklite 0.1, or the spec held values for each training row (given folds, Outside predictions, "
    "fit_params); python -m stacklite FILE prints the reason"
)


def checked_spec(spec: Any) -> StackSpec:
    if not isinstance(spec, StackSpec):
        hint = _ABSENT_SPEC if spec is None else "; pass its spec" * hasattr(spec, "spec")
        raise InputTypeError(f"spec must be a StackSpec, not a {type(spec).__name__}{hint}")
    return spec


def checked_models(models: Any) -> tuple[ModelSpec, ...]:
    """Return the models as a tuple, if there is at least one and each is a `ModelSpec` with its own name."""
    if isinstance(models, Mapping):
        raise InputTypeError("models must be a list of ModelSpec; for a dict, see spec_from_config")
    models = tuple(models) if isinstance(models, Iterable) else (models,)
    if not models:
        raise InputError("a stack needs at least one model")
    for model in models:
        if not isinstance(model, ModelSpec):
            raise InputTypeError(
                f"each model must be a ModelSpec(name, estimator), not a {type(model).__name__}"
            )
    if repeated := [name for name, count in Counter(model.name for model in models).items() if count > 1]:
        raise InputError(f"model names must be unique; duplicate: {listing(repeated)}")
    return models


def checked_meta(meta: Any) -> Any:
    """A private copy of a meta model, or None for the default."""
    with blaming("the meta model"):
        if isinstance(meta, OutOfBag | Outside):
            raise InputTypeError(f"{type(meta).__name__} can only be a member")
        return None if meta is None else checked_estimator(meta)


def checked_cv(cv: Any) -> Any:
    """A private copy of anything that describes folds."""
    if isinstance(cv, numbers.Integral) and not isinstance(cv, bool):
        if int(cv) < 2:
            raise InputError(f"cv must be at least 2 folds, not {cv}")
        return int(cv)
    if isinstance(cv, Folds):
        return cv
    if isinstance(cv, type):
        raise InputTypeError(f"cv got the class {cv.__name__}; pass an instance, {cv.__name__}()")
    if hasattr(cv, "split") and not isinstance(cv, str):
        return copy.deepcopy(cv)
    return freeze_splits(cv if isinstance(cv, Iterable) else [cv])


def checked_metric(metric: Any) -> Metrics | None:
    """One metric as it is, or several as a tuple or a read-only mapping. Names are checked at the fit."""
    several = isinstance(metric, Mapping | list | tuple)
    listed = list(metric.values() if isinstance(metric, Mapping) else metric if several else [metric])
    if metric is not None and not (listed and all(isinstance(own, str) or callable(own) for own in listed)):
        raise InputTypeError(f"metric must be a name, scorer or function, or several, not {brief(metric)}")
    return FrozenMap(metric) if isinstance(metric, Mapping) else tuple(metric) if several else metric


def checked_seed(seed: Any) -> int:
    """The seed as an integer that every estimator accepts."""
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed must be an integer from 0 to 2**32 - 1, not {seed!r}")
    return int(seed)
