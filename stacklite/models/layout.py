"""Which columns of the meta matrix belong to which member and output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from stacklite.data.casting import describe
from stacklite.data.tables import Table, as_table, is_sparse, take_columns
from stacklite.errors import InputError, blaming, check_choice, listing, quote

KINDS = ("probability", "score", "label", "value")
Members = Sequence[tuple[Any, str, int]]


@dataclass(frozen=True)
class Source:
    """The columns of one member that predict one output."""

    member: int
    kind: str
    columns: slice


def equal_members(names: list[Any], kind: str, width: int) -> Members:
    """Divide the columns into members of one kind and width, each named after its first column."""
    return tuple((name, kind, width) for name in names[: len(names) - len(names) % width : width])


def leading_numbers(table: Table) -> np.ndarray:
    """Return the leading columns of finite numbers, transposed. A sparse matrix counts as having none."""
    kinds = [] if is_sparse(table) else [column.kind == "number" for column in describe(table).types]
    if not (count := [*kinds, False].index(False)):
        return np.empty((0, table.shape[0]))
    numbers = pd.DataFrame(take_columns(table, range(count))).to_numpy(np.float64, na_value=np.nan).T
    return numbers[: [*np.isfinite(numbers).all(axis=1), False].index(False)]


def checked_members(members: Any, n_columns: int) -> Members:
    with blaming("members must be (name, kind, width) triples"):
        members = tuple((name, kind, int(width)) for name, kind, width in members)
        names = [name for name, _, _ in members]
        repeated = len(set(names)) < len(names)
    if repeated:
        raise InputError(f"members must have different names; got {listing(names)}")
    for name, kind, width in members:
        check_choice(f"the kind of member {quote(name)}", kind, KINDS)
        if width < 1:
            raise InputError(f"member {quote(name)} must have at least one column, not {width}")
    if (needed := sum(width for _, _, width in members)) > n_columns:
        raise InputError(f"the members have {needed} columns, but X has {n_columns}")
    return members


def sources_of(members: Members, output: int, n_outputs: int) -> tuple[Source, ...]:
    sources, start = [], 0
    for number, (name, kind, width) in enumerate(members):
        if n_outputs > 1 and width != n_outputs:
            raise InputError(f"y has {n_outputs} columns, but member {quote(name)} has {width}")
        first = start + output
        sources.append(Source(number, kind, slice(first, first + (1 if n_outputs > 1 else width))))
        start += width
    return tuple(sources)


def one_by_one(source: Source) -> list[Source]:
    """Make each of a source's columns a source of its own."""
    columns = range(source.columns.start, source.columns.stop)
    return [replace(source, columns=slice(column, column + 1)) for column in columns]


class MemberReader(BaseEstimator):
    """A meta model of ours, which knows the members behind the leading columns of X."""

    members: Members | None
    members_: Members
    weights_: dict[Any, float]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _table(self, X: Any, reset: bool) -> Table:
        with blaming(type(self).__name__):
            if not hasattr(X, "columns"):
                X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
            table = as_table(X)
            validate_data(self, table, reset=reset, skip_check_array=True)
        if isinstance(table, np.ndarray) and table.dtype == object:
            return pd.DataFrame(table)
        return table

    def _split(self, table: Table) -> tuple[np.ndarray, Table]:
        """Split the table into the members' columns, of shape (n_columns, n_rows), and the raw columns."""
        ends = np.cumsum([0, *(width for _, _, width in self.members_)])
        if isinstance(table, pd.DataFrame):
            left, raw = table.iloc[:, : ends[-1]], table.iloc[:, ends[-1] :]
        else:
            left, raw = table[:, : ends[-1]], table[:, ends[-1] :]
        with blaming("the members' columns must be numbers"):
            columns = np.ascontiguousarray((left.toarray() if is_sparse(left) else left).T, dtype=np.float64)
        if (bad := np.flatnonzero(~np.isfinite(columns).all(axis=1))).size:
            name = self.members_[np.searchsorted(ends, bad[0], side="right") - 1][0]
            raise InputError(f"the predictions of model {quote(name)} hold NaN or infinity")
        return columns, raw
