"""Folds: which rows train and which are held out, checked once and fingerprinted."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stacklite.errors import InputError, InputTypeError, blaming
from stacklite.frozen import Value, read_only
from stacklite.types import Task

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Folds(Value):
    """Pairs of training and held-out row positions. They need not be a partition.

    `make_folds` makes them. Iterate over them for the pairs; `list(folds)` serves as scikit-learn's `cv`.

    Attributes
    ----------
    splits : tuple of (train, test)
    n_rows : int
    covered : ndarray of shape (n_rows,)
        True for the rows that some fold holds out.
    groups : ndarray of shape (n_rows,) or None
        An integer code for each row's group. Inner splits keep these groups whole too.
    guessed_task : {"classification", "regression"} or None
        The task that `make_folds` guessed from y, if the guess decided whether the folds are stratified.
    copies : ndarray of shape (n_rows,) or None
        If some rows are copies of others, a code that each row shares with its copies, and with its group if
        there are groups. Splits that are drawn at random keep such rows together.
    time_ordered : bool
        Every fold's training rows precede its held-out rows. Inner splits then keep that order too.
    fingerprint : str
        SHA-256 of the splits, the number of rows, the groups and the copies. Folds compare by it.
    """

    splits: tuple[Split, ...]
    n_rows: int
    groups: np.ndarray | None = None
    guessed_task: Task | None = None
    copies: np.ndarray | None = None
    time_ordered: bool = field(init=False)
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        splits = []
        for number, split in enumerate(freeze_splits(self.splits), 1):
            with blaming(f"fold {number}"):
                splits.append(self._checked(*split))
        if not splits:
            raise InputError("cv gave no folds; a generator of splits can be used only once")
        self._set("splits", tuple(splits))
        self._set("time_ordered", all(train.max() < test.min() for train, test in splits))
        if self.groups is not None and not self.time_ordered:
            self._check_groups(self.groups)
        sha = hashlib.sha256(str(self.n_rows).encode())
        for part in (*(rows for split in splits for rows in split), self.groups):
            if part is not None:
                sha.update(f"|{len(part)}|".encode())
                sha.update(np.ascontiguousarray(part, dtype="<i8").data)
        if self.copies is not None:
            sha.update(b"copies" + self.copies.astype("<i8").tobytes())
        self._set("fingerprint", sha.hexdigest())

    @property
    def covered(self) -> np.ndarray:
        """Boolean mask, of shape (n_rows,), of the rows that some fold holds out."""
        return self._mask(np.concatenate([test for _, test in self.splits]))

    @property
    def keeps_copies(self) -> bool:
        """Whether some rows have copies, and no fold trains on a copy of a row that it holds out."""
        codes = self.copies
        return codes is not None and not any(np.isin(codes[test], codes[train]).any() for train, test in self)

    @property
    def gap(self) -> int:
        """The fewest rows that a time-ordered fold skips between training and held-out rows."""
        return (
            min(int(test.min() - train.max()) for train, test in self.splits) - 1 if self.time_ordered else 0
        )

    def __iter__(self) -> Iterator[Split]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)

    def __getitem__(self, number: int) -> Split:
        return self.splits[number]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folds) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        notes = ", grouped" * (self.groups is not None) + ", time-ordered" * self.time_ordered
        return f"Folds({len(self)} of {self.n_rows} rows{notes}, {self.fingerprint[:8]})"

    def _mask(self, rows: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.n_rows, dtype=bool)
        mask[rows] = True
        return mask

    def _checked(self, train: np.ndarray, test: np.ndarray) -> Split:
        train, test = self._positions(train, "training"), self._positions(test, "held-out")
        held_out = self._mask(test)
        if np.count_nonzero(held_out) < len(test):
            raise InputError("it holds the same row out twice")
        if (shared := train[held_out[train]]).size:
            raise InputError(
                f"its training and held-out rows overlap ({shared.size}, such as row {shared[0]}), "
                "which would leak"
            )
        return train, test

    def _positions(self, rows: np.ndarray, role: str) -> np.ndarray:
        if rows.dtype == bool and rows.shape == (self.n_rows,):
            rows = np.flatnonzero(rows)
        if rows.size == 0:
            raise InputError(f"it has no {role} rows")
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise InputTypeError(f"its {role} rows must be integer positions or a mask of {self.n_rows} rows")
        if rows.min() < 0 or rows.max() >= self.n_rows:
            raise InputError(
                f"its {role} rows run from {rows.min()} to {rows.max()}, but X has {self.n_rows} rows; "
                "folds hold positions, not index labels"
            )
        return read_only(rows.astype(np.intp, copy=False))

    def _check_groups(self, groups: np.ndarray) -> None:
        for number, (train, test) in enumerate(self.splits, 1):
            if (split := test[np.isin(groups[test], groups[train])]).size:
                raise InputError(
                    f"fold {number} splits the group of row {split[0]} between training and held-out rows; "
                    "use an integer cv or a splitter that keeps groups whole, such as GroupKFold"
                )


def freeze_splits(pairs: Iterable[Any]) -> tuple[Split, ...]:
    """Any iterable of (train, test) pairs as read-only arrays of our own."""
    splits = []
    for pair in pairs:
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputTypeError("cv must be an integer, a splitter, Folds, or (train, test) pairs of rows")
        splits.append((read_only(np.asarray(pair[0])), read_only(np.asarray(pair[1]))))
    return tuple(splits)
