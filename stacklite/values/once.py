"""Values that are derived on first use, such as a fitted model's array forms."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    """Computes each value once, however many threads ask. A copy or a pickle starts empty.

    `basis` is what the values are derived from, so that their owner can tell when they no longer apply.
    """

    def __init__(self, basis: Any = None) -> None:
        self.basis = basis
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, ()
