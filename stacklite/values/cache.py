"""The one mutable part of a fitted stack: what is derived from it on first use."""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    """Values that are computed once, however many threads ask.

    `given` holds what cannot be derived again, such as a loaded model's forms. Copies keep only that.
    """

    def __init__(self, given: Mapping[Hashable, Any] | None = None) -> None:
        self.given = dict(given or {})
        self._entries: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._entries:
            with self._lock:
                if key not in self._entries:
                    self._entries[key] = build()
        return self._entries[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.given,)
