"""Estimators are fitted on codes 0, 1, 2, ..., and users write labels. This translates between the two.

A label in a parameter becomes its code. A function of the user's that is given y is shown labels, and what
it returns becomes codes again. Each adapter says which of its parameters can hold either.
"""

import copy
import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np
from sklearn.metrics import make_scorer

from stacklite.adapters.contract import LabelParameters, Settings, assign
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import changeable, parameters, pieces_of
from stacklite.data.tables import library_of
from stacklite.errors import InputError, listing, quote
from stacklite.values.fingerprints import installed_version
from stacklite.values.specs import StackSpec

_SCORER = type(make_scorer(len))
_METRIC_OPTIONS: LabelParameters = {"pos_label": object, "labels": (list, tuple, np.ndarray)}
# Their functions know no label but those in their options, and take the second code as the positive class.
_METRIC_LIBRARIES = ("sklearn", "imblearn", "scipy", "numpy")
_ABOUT_LABELS = re.compile(r"(?!n_|num_|max_|min_).*(label|class|target|positive|negative|minority|majority)")


def encode_labels(estimator: Any, classes: np.ndarray, kept: Sequence[int]) -> Any:
    """Prepare our copy of an estimator for a fit in which class `kept[i]` has the code `i`, and return it."""
    if isinstance(estimator, StackSpec):
        models = [replace(m, estimator=encode_labels(m.estimator, classes, kept)) for m in estimator.models]
        return replace(estimator, models=models, meta=encode_labels(estimator.meta, classes, kept))
    pieces = changeable(estimator)
    encoders = [piece for piece in pieces if adapter_of(piece).encodes_labels(piece)]
    behind_encoder = {id(inner) for piece in encoders for inner in pieces_of(piece)[1:]}
    # A grid can swap one step for another, so its keys can be the parameters of any piece.
    anywhere = {k: v for piece in pieces for k, v in adapter_of(piece).label_parameters(piece).items()}

    def spelling(piece: Any) -> _Spelling:
        return _Spelling(classes, list(kept), id(piece) in behind_encoder)

    def grid_in_codes(grid: Any, model: Any) -> Any:
        if not isinstance(grid, Mapping):
            return [grid_in_codes(one, model) for one in grid]
        encoded = dict(grid)
        for key, choices in grid.items():
            step, _, name = key.rpartition("__")
            if name in anywhere and isinstance(choices, list | tuple | np.ndarray):
                owner = spelling(model.get_params().get(step, model))
                encoded[key] = [owner.changes({name: c}, anywhere).get(name, c) for c in choices]
        return encoded

    for piece in pieces:
        adapter, is_splitter = adapter_of(piece), hasattr(piece, "split") and not hasattr(piece, "fit")
        given = getattr(piece, "__dict__", {}) if is_splitter else parameters(piece)
        changes = spelling(piece).changes(given, adapter.label_parameters(piece))
        if is_splitter and adapter.runs_user_code(piece):
            changes["split"] = spelling(piece).function(piece.split)
        for name, value in given.items():
            if name in ("param_grid", "param_distributions") and "estimator" in given:
                changes[name] = grid_in_codes(value, given["estimator"])
            elif isinstance(value, StackSpec):
                changes[name] = encode_labels(value, classes, kept)
        assign(piece, changes)
        if len(kept) < len(classes):
            assign(piece, adapter.for_classes(piece, kept, len(classes)))
    return estimator


def names_labels_unknown_to_us(estimator: Any, labels: list[Any], columns: Sequence[Hashable]) -> bool:
    """Tell whether it seems to give a label to a parameter of a library that has no adapter.

    We cannot tell what such a parameter means, so only a fit on the labels themselves is sure to be right.
    """

    def is_label(value: Any) -> bool:
        return np.isscalar(value) and value in labels

    def mentions(name: str, value: Any) -> bool:
        if isinstance(value, Mapping):
            is_keyed = bool(value) and all(map(is_label, value))
            return is_keyed or any(mentions(str(key), one) for key, one in value.items())
        if isinstance(value, list | tuple | set):
            return any(mentions(name, one) for one in value)
        is_word = isinstance(value, str) and value not in columns
        return is_label(value) and (is_word or _ABOUT_LABELS.match(name) is not None)

    for piece in changeable(estimator):
        adapter, library = adapter_of(piece), library_of(piece)
        if library in (adapter.library, "stacklite") or not (
            hasattr(piece, "fit") and installed_version(library)
        ):
            continue
        translated, declared = adapter.label_parameters(piece), inspect.signature(type(piece)).parameters
        for name, value in parameters(piece).items():
            is_default = name in declared and value is declared[name].default
            if not is_default and name not in translated and mentions(name, value):
                return True
    return False


@dataclass(frozen=True)
class _Spelling:
    """The codes of one fit. `sees_codes` is for an estimator that gets codes also outside a stack."""

    classes: np.ndarray
    kept: list[int]
    sees_codes: bool

    def changes(self, given: Mapping[str, Any], names: LabelParameters) -> Settings:
        """Return the parameters that speak of labels, spelled in codes."""
        return {
            name: self.value(name, value)
            for name, value in given.items()
            if value is not None and isinstance(value, names.get(name, ()))
        }

    def value(self, name: str, value: Any) -> Any:
        if callable(value):
            return self.scorer(value) if isinstance(value, _SCORER) else self.function(value)
        if name == "scoring":
            return {key: self.value(name, one) if callable(one) else one for key, one in value.items()}
        if isinstance(value, Mapping):
            return {code: value[label] for label, code in self.codes(name, list(value)).items()}
        if np.ndim(value):
            return list(self.codes(name, list(value)).values())
        if name == "target_border" and self.classes.dtype.kind in "biuf":
            return float(np.count_nonzero(self.classes[self.kept] <= value) - 0.5)
        if name == "outlier_label" and value not in self.classes.tolist():  # it need not be a class
            return value if value == "most_frequent" else -1
        return self.codes(name, [value]).get(value, 0)

    def codes(self, name: str, labels: list[Any]) -> dict[Any, int]:
        """Return the code of each of these labels, without those that the fit's rows lack."""
        known = self.classes.tolist()
        strangers = [label for label in labels if label not in known]
        if (strangers or self.sees_codes) and all(label in range(len(known)) for label in labels):
            # These are positions, which are all that scikit-learn's own stacks and committees take.
            known = list(range(len(known)))
        elif strangers and not all(label in labels for label in known):
            raise InputError(f"{name} has {quote(strangers[0])}, but the classes are {listing(known)}")
        codes = {known[position]: code for code, position in enumerate(self.kept)}
        return {label: codes[label] for label in labels if label in codes}

    def scorer(self, scorer: Any) -> Any:
        # What `make_scorer` was given has no public name. Should these names go, the fit fails here.
        function, options = vars(scorer)["_score_func"], vars(scorer)["_kwargs"]
        scorer, encoded = copy.copy(scorer), self.function(function)
        if getattr(encoded, "func", None) is not call_with_labels:
            scorer._score_func, scorer._kwargs = encoded, options | self.changes(options, _METRIC_OPTIONS)
            return scorer
        # The scorer itself reads `pos_label`, to choose a column of probabilities.
        declared = inspect.signature(function).parameters.get("pos_label")
        default = {"pos_label": declared.default} if declared and declared.default != declared.empty else {}
        positive = self.changes(default | options, {"pos_label": object})
        scorer._score_func, scorer._kwargs = encoded, options | positive
        return scorer

    def function(self, function: Any) -> Any:
        inner = function.func if isinstance(function, partial) else function
        if str(getattr(inner, "__module__", "")).partition(".")[0] in _METRIC_LIBRARIES:
            if inner is function:
                return function
            return partial(function, **self.changes(function.keywords, _METRIC_OPTIONS))
        labels = self.classes[self.kept]
        if self.sees_codes or (labels.dtype.kind == "i" and labels.tolist() == list(range(len(labels)))):
            return function
        return update_wrapper(partial(call_with_labels, function, labels), function, ("__name__",), ())


def call_with_labels(function: Callable[..., Any], labels: np.ndarray, /, *given: Any, **options: Any) -> Any:
    """Call a metric, a scorer, a sampler or a splitter that expects labels, for a caller that has codes."""
    if options.get("pos_label") is not None:
        options["pos_label"] = labels[options["pos_label"]]
    first, *rest = given
    if hasattr(first, "fit"):  # a scorer: (estimator, X, y)
        return function(_OnLabels(first, labels), rest[0], labels[rest[1]], *rest[2:], **options)
    if isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.kind == "i":  # (y, predictions)
        shown = [labels[one] if np.asarray(one).dtype.kind == "i" else one for one in given]
        result = function(*shown, **options)
        if not isinstance(result, Mapping):
            return result
        return {labels.tolist().index(label): count for label, count in result.items()}
    result = function(first, labels[rest[0]], *rest[1:], **options)  # (X, y)
    if isinstance(result, tuple) and np.ndim(result[0]) == 2:  # a sampler's new X and y
        return result[0], np.searchsorted(labels, np.asarray(result[1]))
    return result


class _OnLabels:
    """An estimator that was fitted on codes, as it would be had it been fitted on the labels."""

    def __init__(self, estimator: Any, labels: np.ndarray) -> None:
        self._estimator, self._labels = estimator, labels

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        return self._labels[found] if name == "classes_" else found

    def __getitem__(self, step: Any) -> Any:
        return self._estimator[step]

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        return self._labels[self._estimator.predict(X, **options)]

    def score(self, X: Any, y: Any, **options: Any) -> float:
        return self._estimator.score(X, np.searchsorted(self._labels, y), **options)
