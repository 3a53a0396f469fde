"""The array form that looks up combinations of columns by a hash, as CatBoost's counters do."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stacklite.forms.base import Form, starts_of

MULTIPLIER = 0x4906BA494954CB65
MAX_PARTS = 32
_VALUES = 2**15  # the lookups that are made at once, so that their temporaries stay in the cache


def multipliers(n_parts: int) -> np.ndarray:
    """Return each part's factor in a key that `h = M * (h + M * part)` folds from the parts."""
    return np.array([pow(MULTIPLIER, n_parts + 1 - place, 2**64) for place in range(n_parts)], np.uint64)


@dataclass(frozen=True, eq=False)
class HashLookup(Form):
    """Hashes several inputs, which are whole numbers, into a key of 64 bits and finds that in a table.

    Attributes
    ----------
    columns : int32 array of shape (n_tables, n_parts)
        The inputs that each table's key is made of.
    sizes : int32 array of shape (n_tables,)
    keys : int32 array of shape (sum(sizes), 2)
        The keys, table after table, each as its low and its high 32 bits. They rise within a table.
    tables : int32 array of shape (n_outputs,)
        The table that each output reads.
    values : float64 array of shape (sum(sizes[tables] + 1),)
        For one output after another: its value for each key of its table, and last that for any other key.
    """

    columns: np.ndarray
    sizes: np.ndarray
    keys: np.ndarray
    tables: np.ndarray
    values: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        columns = self._array("columns", np.int32, None, None)
        self._demand(columns.size and columns.shape[1] <= MAX_PARTS, f"a key needs 1 to {MAX_PARTS} parts")
        self._within("columns", columns, 0, width)
        self._array("keys", np.int32, None, 2)
        self._runs("keys", self._array("sizes", np.int32, len(columns)), self._keys)
        self._within("tables", self._array("tables", np.int32, None), 0, len(columns))
        self._array("values", np.float64, int(self.sizes[self.tables].sum(dtype=np.int64)) + len(self.tables))
        return self._width(len(self.tables))

    def outputs(self, width: int) -> int:
        return len(self.tables)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.ascontiguousarray(self.keys, "<i4").view("<u8")[:, 0]

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self._keys, self.sizes)

    @cached_property
    def _factors(self) -> np.ndarray:
        return multipliers(self.columns.shape[1])

    @cached_property
    def _first_values(self) -> np.ndarray:
        return starts_of(self.sizes[self.tables] + np.intp(1))[:, None]

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((len(self.tables), len(x)))
        step = max(1, _VALUES // len(self.columns))
        for start in range(0, len(x), step):
            block = x[start : start + step].T
            parts = np.where(np.abs(block) < 2.0**53, block, 0).astype(np.int64, order="C").view(np.uint64)
            keys = np.einsum("tpr,p->tr", parts.take(self.columns, axis=0), self._factors)
            places = self._index.find(keys).take(self.tables, axis=0)
            places += self._first_values
            out[:, start : start + step] = self.values.take(places, mode="wrap")
        return out.T


class _Index:
    """Finds keys in all the tables at once, mostly in one step, where a binary search would take twenty.

    Each table has a power of two of slots, and a key's top bits choose its slot. The few keys whose slot is
    shared with another are found by a binary search, so that no choice of keys can make a lookup slow.
    """

    def __init__(self, keys: np.ndarray, sizes: np.ndarray) -> None:
        bits = np.frexp(sizes)[1].astype(np.intp) + 3
        self.shifts, self.first_slots = (64 - bits).astype(np.uint64)[:, None], starts_of(1 << bits)[:, None]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        slots = (keys >> self.shifts[owners, 0]).astype(np.intp) + self.first_slots[owners, 0]
        counts = np.bincount(slots, minlength=(1 << bits).sum())
        # After each table comes a spare place, which stands for any other key.
        counts[np.cumsum(1 << bits) - 1] += 1
        self.keys, self.spares = np.insert(keys, np.cumsum(sizes), 0), np.cumsum(sizes + np.intp(1)) - 1
        self.firsts = (self.spares - sizes)[:, None]
        # For each slot, where its keys start. They rise in each table, so that a slot's are neighbours.
        self.starts = np.append(0, np.cumsum(counts))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's place in the table of its row, or that table's size if it lacks the key."""
        slots = (keys >> self.shifts).view(np.int64)
        slots += self.first_slots
        places = self.starts.take(slots, mode="wrap")
        rest = np.flatnonzero(self.keys.take(places, mode="wrap") != keys)
        wanted, spare = keys.take(rest), self.spares[rest // keys.shape[1]]
        low, high = places.take(rest), np.minimum(self.starts[slots.take(rest) + 1], spare)
        while len(searching := np.flatnonzero(high - low > 1)):
            middle = (low[searching] + high[searching]) // 2
            above = self.keys[middle] > wanted[searching]
            high[searching[above]], low[searching[~above]] = middle[above], middle[~above]
        places.put(rest, np.where(self.keys[low] == wanted, low, spare))
        places -= self.firsts
        return places
