"""The features that a fitted model was trained on, named after the user's columns."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.preprocessing import FunctionTransformer

from stacklite.adapters.walk import Feature, Leaf, common_column, leaves

_MARK = re.compile("\ue000([0-9]+)\ue001")  # private-use characters, which no transformer writes
# The numbers of unlike models cannot be averaged.
_MIXED = (
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
)


def models_in(estimator: Any, features: Sequence[Feature]) -> Iterator[Leaf]:
    """The fitted models inside an estimator, each with what it reads."""
    return leaves(estimator, features, _named_outputs, _MIXED)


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
