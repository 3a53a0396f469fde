"""The one mutable part of a fitted stack: what is derived from it on first use."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    """Values that are computed once, however many threads ask."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._entries:
            with self._lock:
                if key not in self._entries:
                    self._entries[key] = build()
        return self._entries[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()
