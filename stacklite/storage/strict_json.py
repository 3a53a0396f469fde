"""Strict JSON, and a way to read it that trusts nothing and says where a fault is."""

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from stacklite.errors import listing
from stacklite.storage.errors import FileFormatError
from stacklite.storage.limits import Allowance

_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "an integer"}


def dump_json(value: Any, indent: int | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    # UTF-8 has no lone surrogates. Values keep theirs (see value_json.py), so only descriptions change.
    return (text + "\n").encode("utf-8", "replace")


def read_json(data: bytes, name: str, allowance: Allowance) -> "Node":
    """Parse an entry. Lists and objects take the most memory for their bytes, so they are counted first."""
    allowance.spend("bytes of JSON", len(data), name)
    allowance.spend("JSON lists and objects", data.count(b"[") + data.count(b"{"), name)
    try:
        value = json.loads(
            data.decode(), object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
        )
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{name} is not strict JSON: {error}") from None
    return Node(value, name, allowance)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return entries


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


class Node:
    """A JSON value and its place in a file. All nodes of one file share its allowance."""

    def __init__(self, value: Any, place: str, allowance: Allowance) -> None:
        self.value, self.place, self.allowance = value, place, allowance

    def __getitem__(self, key: str) -> "Node":
        self.demand(key in self._typed(dict), f'lacks "{key}"')
        return self.child(self.value[key], key)

    def __contains__(self, key: str) -> bool:
        return key in self._typed(dict)

    def __bool__(self) -> bool:
        """Tell whether it is anything but null."""
        return self.value is not None

    def child(self, value: Any, key: object) -> "Node":
        return Node(value, f"{self.place}/{key}", self.allowance)

    def mapping(self) -> dict[str, Any]:
        """Return the plain entries of an object."""
        return self._typed(dict)

    def items(self, length: int | None = None) -> Iterator["Node"]:
        """Yield a list's entries one by one, so that a bad one is refused before the rest take memory."""
        return (self.child(item, place) for place, item in enumerate(self.listed(length)))

    def listed(self, length: int | None = None) -> list[Any]:
        """Return the plain entries of a list."""
        self.demand(length in (None, len(self._typed(list))), f"must have {length} entries")
        return self.value

    def text(self, pattern: str | None = None) -> str:
        text = self._typed(str)
        if pattern is not None and not re.fullmatch(pattern, text):
            raise self.error(f"cannot be {listing([text[:40]])}")
        return text

    def choice(self, choices: Collection[str]) -> Any:
        if self.text() not in choices:
            raise self.error(f"must be one of {listing(choices, 20)}, not {listing([self.value[:40]])}")
        return self.value

    def flag(self) -> bool:
        return self._typed(bool)

    def integer(self, low: int = 0, high: int = 2**53) -> int:
        self.demand(low <= self._typed(int) <= high, f"must lie in {low} to {high}")
        return self.value

    def number(self) -> float:
        self.demand(type(self.value) in (int, float), "must be a number")
        return self.value if type(self.value) is float else float(self.integer(-(2**53)))

    def spend(self, what: str, amount: int) -> None:
        self.allowance.spend(what, amount, self.place)

    def demand(self, holds: object, fault: str) -> None:
        if not holds:
            raise self.error(fault)

    def error(self, fault: str) -> FileFormatError:
        return FileFormatError(f"{self.place} {fault}")

    @contextmanager
    def constructing(self) -> Iterator[None]:
        """Turn any error that a library's constructor raises in the block into a fault of this node."""
        try:
            yield
        except (FileFormatError, MemoryError):
            raise
        except Exception as error:
            raise self.error(f"is not valid: {str(error)[:200]}") from None

    def _typed(self, kind: type) -> Any:
        if type(self.value) is not kind:
            raise self.error(f"must be {_TYPE_NAMES[kind]}")
        return self.value
