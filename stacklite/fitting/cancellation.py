"""Stopping threads promptly."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any


class _Cancelled(BaseException):
    pass


class Cancellation:
    """Ends the fits on other threads when Ctrl-C or an error ends ours; joblib would let them run on."""

    def __init__(self) -> None:
        self._changed, self._busy, self._over = threading.Condition(), set[int](), False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        me = threading.get_ident()
        try:
            try:
                with self._changed:
                    if self._over:
                        return None
                    self._busy.add(me)
                return function(*arguments)
            finally:
                with self._changed:
                    self._busy.discard(me)
                    self._changed.notify_all()
        except _Cancelled:
            return None

    def __enter__(self) -> "Cancellation":
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._over = True
            for thread in self._busy:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(_Cancelled)
                )
            # A fit in compiled code notices only when it returns to Python, and we do not wait long for that.
            self._changed.wait_for(lambda: not self._busy, timeout=0.5)
