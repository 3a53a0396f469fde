"""Coefficients and feature importances, under the user's names and averaged over fold models."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, NuSVC

from stacklite.adapters.walk import Feature, Leaf, common_column, leaves
from stacklite.data.labels import Target
from stacklite.data.tables import is_sparse
from stacklite.errors import InputError, check_choice, listing, warn
from stacklite.models import Average, LogPool, NonNegativeBlend
from stacklite.models.heads import LogHead
from stacklite.models.passthrough import RawEncoder
from stacklite.report.answers import stack_label
from stacklite.serving.predict import checked_stack
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel

#: One estimator's numbers for one class or column of y (None: for all), by feature.
Reading: TypeAlias = tuple[Any, Sequence[Feature], np.ndarray]
Reader: TypeAlias = Callable[[Leaf, Target, tuple[int, ...]], Iterator[Reading]]

INTERCEPT = Feature("(intercept)", None)
_MARK = re.compile("\ue000([0-9]+)\ue001")  # private-use characters, which no transformer writes
# The numbers of unlike models cannot be averaged.
_MIXED = (
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
)


def coefficients(stack: StackArtifact, model: str | None = None) -> pd.DataFrame:
    """The coefficients of every linear model in the stack, the meta model too.

    They are in the units that the model saw: after a scaler, per standard deviation.

    Parameters
    ----------
    stack : StackArtifact
        It must hold its estimators.
    model : str, optional
        One member's name, or "stack" for the meta model. By default all that have coefficients.

    Returns
    -------
    DataFrame
        A row for each `model`, `output` (a class or a column of y) and `feature`. A feature is named as
        after the model's transformers, and `column` is the column of X that it was made from. `coefficient`
        and `std` are the mean and the standard deviation over the models that serve.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame({"rooms": np.arange(20.0), "age": np.arange(20.0) % 3})
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("line", LinearRegression())]), X, X @ [3, -1] + 5)
    >>> coefficients(stack, "line").set_index("feature")["coefficient"].round(6).to_dict()
    {'rooms': 3.0, 'age': -1.0, '(intercept)': 5.0}
    """
    return _tabulate(stack, model, _coefficients, "coefficient")


def feature_importances(stack: StackArtifact, model: str | None = None) -> pd.DataFrame:
    """The `feature_importances_` of every model in the stack that has them, as shares that sum to 1.

    Those of a default meta model are its members' weights.

    Parameters
    ----------
    stack, model
        As for `coefficients`.

    Returns
    -------
    DataFrame
        The columns `model`, `feature`, `column`, `importance` and `std`, as from `coefficients`. Each
        model's largest come first.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = pd.DataFrame({"floor": np.ones(20), "rooms": np.arange(20.0)})
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("tree", DecisionTreeRegressor())]), X, X["rooms"])
    >>> feature_importances(stack, "tree").set_index("feature")["importance"].to_dict()
    {'rooms': 1.0, 'floor': 0.0}
    """
    table = _tabulate(stack, model, _importances, "importance").drop(columns="output")
    order = np.lexsort((-table["importance"].to_numpy(float), pd.factorize(table["model"])[0]))
    return table.take(order).reset_index(drop=True)


def _tabulate(stack: StackArtifact, model: str | None, reader: Reader, what: str) -> pd.DataFrame:
    columns = checked_stack(stack).schema.names
    models = _models(stack, [Feature(c if isinstance(c, str) else f"x{c}", c) for c in columns])
    if model is not None:
        check_choice("model", model, tuple(models))
        models = {model: models[model]}
    if absent := [
        name for name, (fitted, _) in models.items() if fitted.class_order and not fitted.estimators
    ]:
        text = f"the estimators of {listing(absent)} are absent; load the stack with allow_pickle=True"
        if not any(fitted.estimators for fitted, _ in models.values()):
            raise InputError(text)
        warn(text)
    found: dict[tuple[str, Any], list[tuple[Sequence[Feature], np.ndarray]]] = {}
    for name, (fitted, features) in models.items():
        for path, (output, own, values) in _read_model(name, fitted, features, reader):
            found.setdefault((path, output), []).append((own, values))
    if model is not None and not found:
        raise InputError(f"{models[model][0].title} has no {what}s; see permutation_importance")
    pieces = [_averaged(path, output, readings, what) for (path, output), readings in found.items()]
    header = ["model", "output", "feature", "column", what, "std"]
    return pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=header)


def _models(stack: StackArtifact, source: Sequence[Feature]) -> dict[str, tuple[FittedModel, list[Feature]]]:
    """Map each model's name to the model and its features. Members' predictions have no `column` of X."""
    members = {name: (m, [source[p] for p in m.inputs.positions]) for name, m in stack.members.items()}
    raw = [source[p] for p in stack.passthrough.positions] if stack.passthrough else []
    own = stack.meta.columns[: len(stack.meta.columns) - len(raw)]
    return {**members, stack_label(members): (stack.meta, [Feature(str(name), None) for name in own] + raw)}


def _read_model(
    path: str, model: FittedModel, features: Sequence[Feature], reader: Reader
) -> Iterator[tuple[str, Reading]]:
    for estimator, class_order in zip(model.estimators, model.class_order):
        if isinstance(estimator, StackArtifact):
            for name, inner in _models(estimator, features).items():
                yield from _read_model(f"{path} > {name}", *inner, reader)
        else:
            for leaf in leaves(estimator, features, _named_outputs, closed=_MIXED):
                yield from ((path, reading) for reading in reader(leaf, model.target, class_order))


def _averaged(
    model: str, output: Any, readings: Sequence[tuple[Sequence[Feature], np.ndarray]], what: str
) -> pd.DataFrame:
    """Average the fold models. A feature that one of them lacks, such as a rare level, counts as 0."""
    places: dict[Feature, int] = {}
    own = [[places.setdefault(feature, len(places)) for feature in features] for features, _ in readings]
    values = np.array([np.bincount(at, v, len(places)) for at, (_, v) in zip(own, readings)])
    names, columns = zip(*places)
    return pd.DataFrame(
        {
            "model": model,
            "output": pd.Series([output] * len(places), dtype=object),
            "feature": names,
            "column": pd.Series(columns, dtype=object),
            what: values.mean(axis=0),
            "std": values.std(axis=0) if len(values) > 1 else np.nan,
        }
    )


def _coefficients(leaf: Leaf, target: Target, class_order: tuple[int, ...]) -> Iterator[Reading]:
    estimator, features, only = leaf
    labels = [] if target.classes is None else target.classes[list(class_order)].tolist()
    outputs = list(target.outputs or labels or [None])
    if isinstance(estimator, LogPool | NonNegativeBlend):
        yield from _default_meta_terms(estimator, features, outputs[1:] if len(labels) == 2 else outputs)
        return
    if (coef := getattr(estimator, "coef_", None)) is None:
        return
    coef = np.atleast_2d(coef.toarray() if is_sparse(coef) else coef)
    if only is not None:
        outputs = [outputs[only]]
    elif len(labels) > 2 and isinstance(estimator, SVC | NuSVC):
        outputs = [f"{first} vs {second}" for first, second in combinations(labels, 2)]
    elif len(labels) == 2 == target.n_classes:
        outputs = labels[1:]
    # A fold that saw two of many classes has one row, which belongs to no class of the other folds.
    if coef.shape == (len(outputs), len(features)):
        intercepts = np.broadcast_to(np.ravel(getattr(estimator, "intercept_", 0.0)), len(coef))
        for output, row, intercept in zip(outputs, coef, intercepts):
            yield output, [*features, INTERCEPT], np.append(row, intercept)


def _importances(leaf: Leaf, target: Target, class_order: tuple[int, ...]) -> Iterator[Reading]:
    estimator, features, _ = leaf
    values: Any = getattr(estimator, "feature_importances_", None)
    if isinstance(estimator, Average | LogPool | NonNegativeBlend):
        features = [Feature(str(name), None) for name in estimator.weights_]
        values = list(estimator.weights_.values())
    if np.shape(values) == (len(features),):
        yield None, features, np.divide(values, np.sum(values) or 1, dtype=np.float64)


def _default_meta_terms(
    meta: LogPool | NonNegativeBlend, features: Sequence[Feature], outputs: Sequence[Any]
) -> Iterator[Reading]:
    """Read each output's coefficients: of the members' terms, the encoded raw columns and the intercept."""
    plain = ("log({})",) if isinstance(meta.heads_[0], LogHead) else ("{}",)
    kinds = ("log({})", "{}") if isinstance(meta, LogPool) else plain
    terms = [Feature(kind.format(name), None) for name, _, _ in meta.members_ for kind in kinds]
    raw = _encoded_features(meta.encoder_, features[sum(width for _, _, width in meta.members_) :])
    remaining = iter(outputs)
    for head in meta.heads_:
        weights = np.zeros((len(meta.members_), len(kinds)))
        np.add.at(weights, [source.member for source in head.sources], head.weights)
        on_raw = np.zeros((len(raw), len(head.intercept))) if head.raw_coef is None else head.raw_coef
        for intercept, column, output in zip(head.intercept, on_raw.T, remaining):
            yield output, [*terms, *raw, INTERCEPT], np.concatenate([weights.ravel(), column, [intercept]])


def _encoded_features(encoder: RawEncoder | None, raw: Sequence[Feature]) -> list[Feature]:
    if encoder is None:
        return []
    numbers = [raw[place] for place in encoder.numbers]
    flags = [Feature(f"missingindicator_{numbers[p].name}", numbers[p].column) for p in encoder.flagged]
    levels = [
        Feature(f"{raw[place].name}_{level}", raw[place].column)
        for place, own in encoder.levels.items()
        for level in own
    ]
    return [*numbers, *flags, *levels]


def _named_outputs(step: Any, features: Sequence[Feature]) -> Sequence[Feature] | None:
    """Ask a copy of the step to name its outputs after marks, and read the inputs off those names."""
    if isinstance(step, FunctionTransformer) and isinstance(step.func, np.ufunc):
        return features
    marks = np.array([f"\ue000{place}\ue001" for place in range(len(features))], dtype=object)
    own = dict(zip(getattr(step, "feature_names_in_", ()), features))
    try:
        marked = copy.copy(step)
        if "feature_names_in_" in vars(marked):
            marked.feature_names_in_ = marks
        names = marked.get_feature_names_out(marks)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    own |= dict(zip(marks, features))
    source = common_column(features)

    def feature(name: str) -> Feature:
        inputs = [features[int(place)] for place in _MARK.findall(name)]
        text = _MARK.sub(lambda mark: features[int(mark[1])].name, name)
        return Feature(text, common_column(inputs) if inputs else source)

    return [own.get(name) or feature(str(name)) for name in names]
