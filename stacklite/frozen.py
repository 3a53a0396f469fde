"""What makes our values immutable in depth."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

K = TypeVar("K")
V = TypeVar("V")


class FrozenMap(Mapping[K, V]):
    """A read-only mapping that, unlike `types.MappingProxyType`, can be pickled and copied."""

    def __init__(self, items: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __or__(self, other: Mapping[K, V]) -> "FrozenMap[K, V]":
        return FrozenMap({**self, **other}) if isinstance(other, Mapping) else NotImplemented

    def __ror__(self, other: Mapping[K, V]) -> "FrozenMap[K, V]":
        return FrozenMap({**other, **self}) if isinstance(other, Mapping) else NotImplemented

    def __repr__(self) -> str:
        return repr(self._items)


def read_only(array: np.ndarray) -> np.ndarray:
    """An array that nobody can change: `array` itself if it is one already, else a copy."""
    if array.flags.writeable or not array.flags.owndata:
        array = array.copy(order="K")
        array.flags.writeable = False
    return array


class Value:
    """Base of frozen dataclasses: their arrays and mappings are read-only, also after pickling."""

    def __post_init__(self) -> None:
        for name, value in tuple(vars(self).items()):
            if isinstance(value, np.ndarray):
                self._set(name, read_only(value))
            elif isinstance(value, dict):
                self._set(name, FrozenMap(value))

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return _rebuild, (type(self), {field.name: vars(self)[field.name] for field in fields if field.init})

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _rebuild(kind: type, fields: dict[str, Any]) -> Any:
    return kind(**fields)
