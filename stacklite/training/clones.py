"""What we change on our own copy of an estimator: its seed, its labels' spelling, its threads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sklearn.dummy import DummyClassifier

from stacklite.data.tables import library_of
from stacklite.errors import InputError, listing
from stacklite.training.traits import BOOSTERS, family, is_frozen, parameters, parts

_THREAD_PARAMETERS = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads", "thread_count")
_WEIGHTS_BY_CLASS = ("class_weight", "class_weights")


def fill_seeds(estimator: Any, seed: int) -> None:
    """Give `seed` to each `random_state=None`, in splitters too. The boosters' defaults are fixed already."""
    for part in _changeable(estimator):
        if family(part) not in BOOSTERS and parameters(part).get("random_state", 0) is None:
            part.set_params(random_state=seed)
        elif hasattr(part, "split") and getattr(part, "random_state", 0) is None:
            part.random_state = seed


def encode_labels(estimator: Any, classes: Sequence[Any], seen: Sequence[int]) -> None:
    """Respell the labels in the parameters, for a fit in which class `seen[i]` is called `i`."""
    codes = {classes[position]: code for code, position in enumerate(seen)}

    def encode(weights: Any) -> Any:
        if not isinstance(weights, Mapping):
            return weights
        if unknown := [label for label in weights if label not in classes]:
            raise InputError(f"class_weight has {listing(unknown)}, but the classes are {listing(classes)}")
        return {codes[label]: weight for label, weight in weights.items() if label in codes}

    for part in _changeable(estimator):
        given = parameters(part)
        if changes := {
            key: encode(given[key]) for key in _WEIGHTS_BY_CLASS if isinstance(given.get(key), Mapping)
        }:
            part.set_params(**changes)
        if isinstance(part, DummyClassifier) and given["strategy"] == "constant":
            if given["constant"] not in classes:
                raise InputError(f"its constant is none of the classes, {listing(classes)}")
            part.set_params(constant=codes.get(given["constant"], 0))
        grids = given.get("param_grid", given.get("param_distributions", ()))
        for grid in [grids] if isinstance(grids, dict) else grids:
            for key, choices in grid.items():
                if key.endswith(_WEIGHTS_BY_CLASS) and isinstance(choices, list | tuple):
                    grid[key] = [encode(choice) for choice in choices]


def uses_threads(estimator: Any) -> bool:
    """Whether `n_jobs` makes this one estimator's own fit or prediction faster, on threads."""
    if library_of(estimator) == "sklearn":
        return type(estimator).__module__.startswith(("sklearn.ensemble._forest", "sklearn.neighbors"))
    return family(estimator) in BOOSTERS or ("n_jobs" in parameters(estimator) and len(parts(estimator)) == 1)


@contextmanager
def thread_budget(estimator: Any, threads: int) -> Iterator[None]:
    """Hold the estimator to a number of threads, then give it the user's settings back."""
    restore = []
    for part in _changeable(estimator):
        given = parameters(part)
        asked = {key: given[key] for key in _THREAD_PARAMETERS if key in given}
        if (
            family(part) == "catboost"
        ):  # it cannot be changed once fitted, and writes logs to the working folder
            quiet = (
                {} if {"train_dir", "allow_writing_files"} & set(given) else {"allow_writing_files": False}
            )
            part.set_params(thread_count=_capped(given.get("thread_count"), threads), **quiet)
            continue
        if uses_threads(part):
            granted = {key: _capped(value, threads) for key, value in asked.items()}
        else:
            granted = {key: 1 for key, value in asked.items() if isinstance(value, int)}
        if granted := {key: value for key, value in granted.items() if value != asked[key]}:
            part.set_params(**granted)
            restore.append((part, {key: asked[key] for key in granted}))
    yield
    for part, asked in restore:
        part.set_params(**asked)


def _capped(asked: int | None, threads: int) -> int:
    return min(asked, threads) if asked is not None and asked > 0 else threads


def _changeable(estimator: Any) -> list[Any]:
    return [part for part in parts(estimator) if not is_frozen(part)]
