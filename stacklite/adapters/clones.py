"""What we change on our own copy of an estimator: its seeds and its threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stacklite.adapters.contract import assign
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import changeable, parameters


def fill_seeds(estimator: Any, seed: int, stratified: bool = False) -> None:
    """Give the seed to every estimator and splitter inside that has none of its own."""
    for part in changeable(estimator):
        if getattr(part, "random_state", 0) is None and "random_state" not in parameters(part):
            part.random_state = seed  # a splitter, or an SVR, which has no such parameter
        else:
            assign(part, adapter_of(part).seeded(part, seed, stratified))


@contextmanager
def thread_budget(estimator: Any, threads: int) -> Iterator[None]:
    """Hold the estimator to a number of threads, then give it the user's settings back."""
    own = [(part, adapter_of(part).limit_threads(part, threads)) for part in changeable(estimator)]
    yield
    for part, settings in own:
        adapter_of(part).restore_threads(part, settings)
