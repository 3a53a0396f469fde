"""Arrays in a file: their bytes lie end to end in one entry, and JSON gives their dtype, shape and offset."""

import math
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from stacklite.storage.strict_json import Node, dump_json, read_json
from stacklite.storage.value_json import read_values, write_values

NUMBERS = r"bool|u?int(8|16|32|64)|float(16|32|64)"
TIMES = r"(datetime|timedelta)64\[(Y|M|W|D|h|m|s|ms|us|ns)\]"

_NARROW = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16", "int32", "float32")))
_MOST_INLINE_VALUES = 32


class ArrayWriter:
    """Collects the arrays of one entry. Equal ones share their bytes."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray) -> dict[str, Any]:
        dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype
        content = array.astype(dtype.newbyteorder("<"), copy=False).tobytes()
        if (fingerprint := sha256(content).digest()) not in self._offsets:
            self.data += bytes(-len(self.data) % 8)
            self._offsets[fingerprint] = len(self.data)
            self.data += content
        return {"dtype": dtype.name, "shape": list(array.shape), "offset": self._offsets[fingerprint]}

    def add_narrowed(self, array: np.ndarray) -> dict[str, Any]:
        """Add an array in the smallest dtype from which every bit of it comes back."""
        head = array.flat[:16]  # it settles most cases at a small part of the cost
        for dtype in _NARROW if array.dtype.kind in "iuf" and array.size > len(head) else ():
            if dtype.itemsize < array.itemsize and _survives(head, dtype) and _survives(array, dtype):
                return self.add(array.astype(dtype)) | {"as": array.dtype.name}
        return self.add(array)

    def add_values(self, values: Sequence[Any]) -> Any:
        """Add a list of values. A long one goes into the entry as JSON, so that equal ones are shared."""
        written = write_values(values)
        if len(written) <= _MOST_INLINE_VALUES:
            return written
        return self.add(np.frombuffer(dump_json(written), np.uint8))


@np.errstate(all="ignore")
def _survives(array: np.ndarray, dtype: np.dtype) -> bool:
    narrow = array.astype(dtype)
    # The second test is for integers that wrap around there and back.
    return (
        narrow.astype(array.dtype).tobytes() == array.tobytes() and ((narrow < 0) == (array < 0)).all().item()
    )


class ArrayReader:
    """Reads the arrays of one entry. Equal references give the same object."""

    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)
        self._arrays: dict[Any, np.ndarray] = {}
        self._lists: dict[int, tuple[Any, ...]] = {}

    def get(
        self, node: Node, dtypes: str = NUMBERS, shape: tuple[int | None, ...] | None = None
    ) -> np.ndarray:
        """Read an array whose dtype matches `dtypes`. None in its `shape` allows any length."""
        dtype = stored = np.dtype(node["as" if "as" in node else "dtype"].text(dtypes))
        if "as" in node:
            stored = np.dtype(node["dtype"].choice([own.name for own in _NARROW]))
            node.demand(
                dtype.kind in "iuf" and stored.itemsize < dtype.itemsize, "must be read as wider numbers"
            )
        node.demand(len(node["shape"].listed()) in (1, 2), "must have one or two dimensions")
        found = tuple(length.integer(0, 2**31) for length in node["shape"].items())
        if shape is not None:
            fits = len(found) == len(shape) and all(n in (None, own) for n, own in zip(shape, found))
            node.demand(fits, f"has shape {found}, not {shape}")
        offset, count = node["offset"].integer(), math.prod(found)
        node.demand(offset + count * stored.itemsize <= self.size, "reaches past the end of its entry")
        node.spend("bytes of arrays", count * dtype.itemsize)
        if (key := (dtype, stored, found, offset)) not in self._arrays:
            array = np.frombuffer(self._data, stored.newbyteorder("<"), count, offset).reshape(found)
            node.demand(dtype.kind != "b" or (array.view(np.uint8) < 2).all(), "must hold only 0 and 1")
            with np.errstate(all="ignore"):
                self._arrays[key] = array.astype(dtype)
            self._arrays[key].flags.writeable = False
        return self._arrays[key]

    def values(self, node: Node) -> tuple[Any, ...]:
        """Read what `add_values` wrote."""
        if isinstance(node.value, list):
            return tuple(read_values(node))
        text = self.get(node, "uint8", (None,))
        node.spend("bytes of arrays", 7 * len(text))  # each owner builds an index of the words
        if id(text) not in self._lists:
            self._lists[id(text)] = tuple(read_values(read_json(text.tobytes(), node.place, node.allowance)))
        return self._lists[id(text)]
