"""Arrays: their bytes end to end in one entry, and their dtype, shape and offset in JSON."""

import hashlib
import math
from typing import Any

import numpy as np

from stacklite.storage.limits import MAX_ARRAY_USES
from stacklite.storage.strict_json import Node

NUMBERS = r"bool|u?int(8|16|32|64)|float(16|32|64)"
TIMES = r"(datetime|timedelta)64\[(Y|M|W|D|h|m|s|ms|us|ns)\]"


class BlobWriter:
    """Collects arrays. Equal ones share their bytes, as often as the format allows."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._spare: dict[bytes, list[int]] = {}

    def add(self, array: np.ndarray) -> dict[str, Any]:
        dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype
        content = array.astype(dtype.newbyteorder("<"), copy=False).tobytes()
        spare = self._spare.setdefault(hashlib.sha256(content).digest(), [])
        if not spare:
            self.data += bytes(-len(self.data) % 8)
            spare += [len(self.data)] * MAX_ARRAY_USES
            self.data += content
        return {"dtype": dtype.name, "shape": list(array.shape), "offset": spare.pop()}


class BlobReader:
    def __init__(self, data: bytes) -> None:
        self._data, self.size, self._allowance = data, len(data), MAX_ARRAY_USES * len(data)
        self._arrays: dict[Any, np.ndarray] = {}

    def get(
        self, node: Node, dtypes: str = NUMBERS, shape: tuple[int | None, ...] | None = None
    ) -> np.ndarray:
        """A read-only array whose dtype matches `dtypes`, and whose shape is `shape` (None: any length)."""
        dtype = np.dtype(node["dtype"].text(dtypes))
        found = tuple(length.integer(0, 2**31) for length in node["shape"].items())
        node.demand(len(found) in (1, 2), "must have one or two dimensions")
        if shape is not None:
            fits = len(found) == len(shape) and all(n in (None, own) for n, own in zip(shape, found))
            node.demand(fits, f"has shape {found}, not {shape}")
        offset, count = node["offset"].integer(), math.prod(found)
        node.demand(offset + count * dtype.itemsize <= self.size, "reaches past the end of its entry")
        self._allowance -= count * dtype.itemsize
        node.demand(self._allowance >= 0, f"passes the limit of {MAX_ARRAY_USES} uses of an entry's bytes")
        if (key := (dtype, found, offset)) not in self._arrays:
            array = np.frombuffer(self._data, dtype.newbyteorder("<"), count, offset).reshape(found)
            node.demand(dtype.kind != "b" or (array.view(np.uint8) < 2).all(), "must hold only 0 and 1")
            self._arrays[key] = array.astype(dtype)
            self._arrays[key].flags.writeable = False
        return self._arrays[key]
