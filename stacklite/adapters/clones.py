"""What we change on our own copy of an estimator: its seed, the spelling of its labels, and its threads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sklearn.dummy import DummyClassifier

from stacklite.adapters.contract import assign
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_frozen, parameters, pieces_of
from stacklite.data.tables import library_of
from stacklite.errors import InputError, listing, quote

_WEIGHTS_BY_CLASS = ("class_weight", "class_weights")


def fill_seeds(estimator: Any, seed: int, stratified: bool = False) -> None:
    """Give the seed to every estimator and splitter inside that has none of its own."""
    for part in _changeable(estimator):
        if getattr(part, "random_state", 0) is None and "random_state" not in parameters(part):
            part.random_state = seed  # a splitter, or an SVR, which has no such parameter
        else:
            assign(part, adapter_of(part).seeded(part, seed, stratified))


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
            assign(part, changes)
        if isinstance(part, DummyClassifier) and given["strategy"] == "constant":
            assign(part, {"constant": code_of("constant", given["constant"])})
        if given.get("pos_label") is not None:
            assign(part, {"pos_label": code_of("pos_label", given["pos_label"])})
        if len(class_order) < len(classes):
            assign(part, adapter_of(part).for_classes(part, class_order, len(classes)))
        scoring = given.get("scoring")
        for scorer in scoring.values() if isinstance(scoring, dict) else [scoring]:
            # What `make_scorer` was given has no public name. If this one goes, the fit fails loudly.
            options = vars(scorer)["_kwargs"] if library_of(scorer) == "sklearn" else {}
            if options.get("pos_label") is not None:
                options["pos_label"] = code_of("pos_label", options["pos_label"])
            if options.get("labels") is not None:
                options["labels"] = [code_of("labels", label) for label in options["labels"]]
        grids = given.get("param_grid", given.get("param_distributions", ()))
        for grid in [grids] if isinstance(grids, dict) else grids:
            for key, choices in grid.items():
                if key.endswith(_WEIGHTS_BY_CLASS) and isinstance(choices, list | tuple):
                    grid[key] = [encode(choice) for choice in choices]


@contextmanager
def thread_budget(estimator: Any, threads: int) -> Iterator[None]:
    """Hold the estimator to a number of threads, then give it the user's settings back."""
    own = [(part, adapter_of(part).limit_threads(part, threads)) for part in _changeable(estimator)]
    yield
    for part, settings in own:
        assign(part, settings)


def _changeable(estimator: Any) -> list[Any]:
    return [part for part in pieces_of(estimator) if not is_frozen(part)]
