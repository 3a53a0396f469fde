"""Following the user's columns through pipelines and wrappers, to the features that a model was fitted on."""

import copy
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from stacklite.data.selection import resolve
from stacklite.data.tables import header, library_of

_MARK = re.compile("\ue000([0-9]+)\ue001")  # private-use characters, which no transformer writes


class Feature(NamedTuple):
    """One input of an estimator, and the column that it was made from; None if from several."""

    name: str
    column: Hashable | None


class Unknown(NamedTuple):
    """The output of a transformer that does not name it, and what went in."""

    before: Sequence[Feature]


class Leaf(NamedTuple):
    """An innermost fitted estimator. `output` is set where it predicts just one class or column of y."""

    estimator: Any
    features: Sequence[Feature]
    output: int | None = None


def leaves(estimator: Any, given: Sequence[Feature] | Unknown, output: int | None = None) -> Iterator[Leaf]:
    """The fitted models inside an estimator, each with what it reads."""
    if isinstance(estimator, FrozenEstimator):
        yield from leaves(estimator.estimator, given, output)
        return
    if isinstance(estimator, Pipeline):
        yield from leaves(estimator.steps[-1][1], _through_all(estimator.steps[:-1], given), output)
        return
    features = _received(estimator, given)
    if isinstance(estimator, CalibratedClassifierCV):
        for pair in estimator.calibrated_classifiers_:
            yield from leaves(pair.estimator, features, output)
    elif isinstance(estimator, BaggingClassifier | BaggingRegressor):
        for inner, places in zip(estimator.estimators_, estimator.estimators_features_):
            yield from leaves(inner, [features[place] for place in places], output)
    elif isinstance(estimator, OneVsRestClassifier | MultiOutputClassifier | MultiOutputRegressor):
        for number, inner in enumerate(estimator.estimators_):
            yield from leaves(inner, features, number if len(estimator.estimators_) > 1 else output)
    elif isinstance(estimator, RFE):
        yield from leaves(
            estimator.estimator_, [f for f, s in zip(features, estimator.support_) if s], output
        )
    elif (inner := _wrapped(estimator)) is not None:
        yield from leaves(inner, features, output)
    else:
        yield Leaf(estimator, features, output)


def _wrapped(estimator: Any) -> Any:
    """The one fitted model in a search or a like wrapper. An ensemble's `estimator_` is only a template."""
    if library_of(estimator) != "sklearn" or hasattr(estimator, "estimators_"):
        return None
    found = (getattr(estimator, name, None) for name in ("best_estimator_", "regressor_", "estimator_"))
    return next((inner for inner in found if inner is not None), None)


def _received(step: Any, given: Sequence[Feature] | Unknown, width: int = 0) -> Sequence[Feature]:
    """What a step reads. After an unnamed output, that is the step's own record of it, or mere numbers."""
    if not isinstance(given, Unknown):
        return given
    before = {feature.name: feature for feature in given.before}
    names = getattr(step, "feature_names_in_", None)
    if names is None:
        names = [f"#{place}" for place in range(getattr(step, "n_features_in_", width))]
    source = _common_column(given.before)
    return [before.get(name, Feature(name, source)) for name in names]


def _through_all(steps: Sequence[tuple[str, Any]], given: Any) -> Sequence[Feature] | Unknown:
    for _, step in steps:
        given = _through(step, given)
    return given


def _through(step: Any, given: Sequence[Feature] | Unknown) -> Sequence[Feature] | Unknown:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else given
    if isinstance(step, FrozenEstimator):
        return _through(step.estimator, given)
    if isinstance(step, Pipeline):
        return _through_all(step.steps, given)
    if isinstance(step, FunctionTransformer) and (step.func is None or isinstance(step.func, np.ufunc)):
        return given
    features = _received(step, given)
    if isinstance(step, ColumnTransformer):
        return _side_by_side(list(_branches(step, features)))
    if isinstance(step, FeatureUnion):
        branches = [(name, _through(inner, features)) for name, inner in step.transformer_list]
        unknown = any(isinstance(branch, Unknown) for _, branch in branches)
        return Unknown(features) if unknown else _side_by_side(branches)
    return _named_outputs(step, features)


def _branches(step: ColumnTransformer, features: Sequence[Feature]) -> Iterator[tuple[str, Any]]:
    table = header(getattr(step, "feature_names_in_", None), len(features))
    untaken = set(range(len(features)))
    for name, inner, columns in step.transformers_:
        places = sorted(untaken) if name == "remainder" else resolve(columns, table, name)
        untaken -= set(places)
        if width := step.output_indices_[name].stop - step.output_indices_[name].start:
            made = _through(inner, [features[place] for place in places])
            if isinstance(made, Unknown):
                made = [Feature(f"{name}{f.name}", f.column) for f in _received(None, made, width)]
            yield name, made


def _side_by_side(branches: Sequence[tuple[str, Any]]) -> list[Feature]:
    """A name that several branches give gets its branch's name in front, as in scikit-learn."""
    counts = Counter(feature.name for _, features in branches for feature in features)
    return [
        Feature(f"{branch}__{feature.name}", feature.column) if counts[feature.name] > 1 else feature
        for branch, features in branches
        for feature in features
    ]


def _named_outputs(step: Any, features: Sequence[Feature]) -> Sequence[Feature] | Unknown:
    """Ask a copy of the step to name its outputs after marks, and read the inputs off those names."""
    marks = np.array([f"\ue000{place}\ue001" for place in range(len(features))], dtype=object)
    own = dict(zip(getattr(step, "feature_names_in_", ()), features))
    try:
        marked = copy.copy(step)
        if "feature_names_in_" in vars(marked):
            marked.feature_names_in_ = marks
        names = marked.get_feature_names_out(marks)
    except (AttributeError, LookupError, TypeError, ValueError):
        return Unknown(features)
    own |= dict(zip(marks, features))
    source = _common_column(features)

    def feature(name: str) -> Feature:
        inputs = [features[int(place)] for place in _MARK.findall(name)]
        text = _MARK.sub(lambda mark: features[int(mark[1])].name, name)
        return Feature(text, _common_column(inputs) if inputs else source)

    return [own.get(name) or feature(str(name)) for name in names]


def _common_column(features: Sequence[Feature]) -> Hashable | None:
    columns = {feature.column for feature in features}
    return columns.pop() if len(columns) == 1 else None
