"""What we change on our own copy of an estimator: its seed, its labels' spelling, its threads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder

from stacklite.adapters.traits import BOOSTERS, family
from stacklite.adapters.walk import is_frozen, parameters, pieces_of
from stacklite.data.tables import library_of
from stacklite.errors import InputError, listing, quote

_THREAD_PARAMETERS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads", "thread_count")
_WEIGHTS_BY_CLASS = ("class_weight", "class_weights")


def fill_seeds(estimator: Any, seed: int, stratified: bool = False) -> None:
    """Give `seed` to each `random_state=None`, in splitters too. The boosters' defaults are fixed already."""
    for part in _changeable(estimator):
        if family(part) not in BOOSTERS and parameters(part).get("random_state", 0) is None:
            _assign(part, random_state=seed)
        elif hasattr(part, "split") and getattr(part, "random_state", 0) is None:
            part.random_state = seed
        elif isinstance(part, TargetEncoder) and _shuffles_unseeded(given := parameters(part)):
            kind = StratifiedKFold if stratified and given["target_type"] != "continuous" else KFold
            _assign(part, cv=kind(given["cv"], shuffle=True, random_state=seed))


def _shuffles_unseeded(given: dict[str, Any]) -> bool:
    """From scikit-learn 1.9 on, a target encoder can be seeded only through its splitter."""
    untouched = all(given.get(key, "deprecated") == "deprecated" for key in ("random_state", "shuffle"))
    return untouched and isinstance(given["cv"], int)


def encode_labels(estimator: Any, classes: Sequence[Any], class_order: Sequence[int]) -> None:
    """Respell the labels in the parameters, for a fit in which class `class_order[i]` is called `i`."""
    codes = {classes[position]: code for code, position in enumerate(class_order)}

    def code_of(what: str, label: Any) -> int:
        if label not in classes:
            raise InputError(f"{what} has {quote(label)}, but the classes are {listing(classes)}")
        return codes.get(label, 0)

    def encode(weights: Any) -> Any:
        if not isinstance(weights, Mapping):
            return weights
        if not all(key in classes for key in weights) and all(key in range(len(classes)) for key in weights):
            # Positions: with labels such as text, they are the only keys that scikit-learn's stacks take.
            weights = {classes[int(key)]: weight for key, weight in weights.items()}
        pairs = [(label, code_of("class_weight", label)) for label in weights]
        return {code: weights[label] for label, code in pairs if label in codes}

    for part in _changeable(estimator):
        given = parameters(part)
        if changes := {
            key: encode(given[key]) for key in _WEIGHTS_BY_CLASS if isinstance(given.get(key), Mapping)
        }:
            _assign(part, **changes)
        if isinstance(part, DummyClassifier) and given["strategy"] == "constant":
            _assign(part, constant=code_of("constant", given["constant"]))
        if given.get("pos_label") is not None:
            _assign(part, pos_label=code_of("pos_label", given["pos_label"]))
        if len(class_order) < len(classes):
            _assign(part, **_for_fewer_classes(part, given, len(classes), class_order))
        scoring = given.get("scoring")
        for scorer in scoring.values() if isinstance(scoring, dict) else [scoring]:
            options = getattr(scorer, "_kwargs", {})  # what `make_scorer` was given; it has no public name
            if options.get("pos_label") is not None:
                options["pos_label"] = code_of("pos_label", options["pos_label"])
            if options.get("labels") is not None:
                options["labels"] = [code_of("labels", label) for label in options["labels"]]
        grids = given.get("param_grid", given.get("param_distributions", ()))
        for grid in [grids] if isinstance(grids, dict) else grids:
            for key, choices in grid.items():
                if key.endswith(_WEIGHTS_BY_CLASS) and isinstance(choices, list | tuple):
                    grid[key] = [encode(choice) for choice in choices]


def _for_fewer_classes(
    part: Any, given: dict[str, Any], n_classes: int, class_order: Sequence[int]
) -> dict[str, Any]:
    """Changes to the parameters that count the classes, for a fold that lacks some."""
    changes: dict[str, Any] = {}
    for key in ("priors", "class_prior", "class_weights"):
        if np.asarray(given.get(key)).shape == (n_classes,):
            kept = np.asarray(given[key])[list(class_order)]
            changes[key] = (kept if key == "class_weights" else kept / kept.sum()).tolist()
    if given.get("num_class") is not None:
        changes["num_class"] = len(class_order) if len(class_order) > 2 else 1
    if len(class_order) == 2 and str(given.get("objective")).startswith(("multi", "softmax", "ova")):
        changes["objective"] = "binary:logistic" if family(part) == "xgboost" else "binary"
    return changes


def uses_threads(estimator: Any) -> bool:
    """Whether `n_jobs` makes this one estimator's own fit or prediction faster, on threads."""
    if library_of(estimator) == "sklearn":
        return type(estimator).__module__.startswith(("sklearn.ensemble._forest", "sklearn.neighbors"))
    return family(estimator) in BOOSTERS or (
        "n_jobs" in parameters(estimator) and len(pieces_of(estimator)) == 1
    )


@contextmanager
def thread_budget(estimator: Any, threads: int) -> Iterator[None]:
    """Hold the estimator to a number of threads, then give it the user's settings back."""
    restore = []
    for part in _changeable(estimator):
        given = parameters(part)
        asked = {key: given[key] for key in _THREAD_PARAMETERS if key in given}
        if family(part) == "catboost":
            # It cannot be changed once fitted, and writes logs to the working folder.
            quiet = (
                {} if {"train_dir", "allow_writing_files"} & set(given) else {"allow_writing_files": False}
            )
            _assign(part, thread_count=capped(given.get("thread_count"), threads), **quiet)
            continue
        if uses_threads(part):
            granted = {key: capped(value, threads) for key, value in asked.items()}
        else:
            granted = {key: 1 for key, value in asked.items() if isinstance(value, int)}
        if granted := {key: value for key, value in granted.items() if value != asked[key]}:
            _assign(part, **granted)
            restore.append((part, {key: asked[key] for key in granted}))
    yield
    for part, asked in restore:
        _assign(part, **asked)


def capped(asked: int | None, threads: int) -> int:
    return min(asked, threads) if asked is not None and asked > 0 else threads


def _changeable(estimator: Any) -> list[Any]:
    return [part for part in pieces_of(estimator) if not is_frozen(part)]


def _assign(part: Any, **changes: Any) -> None:
    if changes and hasattr(part, "set_params"):
        part.set_params(**changes)
    else:
        vars(part).update(changes)
