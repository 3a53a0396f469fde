"""Groups that travel in a column of X: the column decides the folds, and no model reads it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.selection import resolve
from stacklite.data.tables import Table, index_of, is_sparse, names_of, take_columns
from stacklite.data.vectors import read_groups
from stacklite.errors import InputError, listing, quote
from stacklite.types import ColumnLike
from stacklite.values.snapshots import peek
from stacklite.values.specs import ModelSpec, Outside, StackSpec


def take_groups(
    spec: StackSpec, table: Table, groups: ColumnLike | str | int | None
) -> tuple[StackSpec, ColumnLike | int | None]:
    """Return the same stack with the groups' column left out of all its selections, and the groups.

    If the spec or `groups` names such a column, the groups are returned as its position. The column of a
    nested stack counts for the whole stack, or the outer folds would split its groups.
    """
    places = set(_group_columns(spec, table, range(table.shape[1])))
    values: Any = groups
    if isinstance(groups, str | Integral):
        places.update(resolve(groups, table, "groups"))
        values = None
    if not places:
        return spec, values
    names = [names_of(table)[place] for place in sorted(places)]
    if len(places) > 1:
        raise InputError(f"a stack and those inside it must have the same groups, not {listing(names)}")
    own = column_at(table, place := places.pop())
    # scikit-learn's tools may route the groups of their own splitter here too.
    if values is not None and not np.array_equal(_partition(values, table), _partition(own, table)):
        raise InputError(f"the spec takes its groups from column {quote(names[0])}, but groups= gives others")
    return _without(spec, table, place, shifts=False), place


def demand_groups(spec: StackSpec, groups: np.ndarray | None) -> None:
    """Refuse to go on without groups if the spec says that the rows have some."""
    if spec.groups is True and groups is None:
        raise InputError("the spec was made for rows in groups, but does not hold them; pass groups= as well")


def column_at(table: Table, place: int) -> ColumnLike:
    """Return one column of a table as a vector."""
    column = take_columns(table, [place])
    column = column.toarray() if is_sparse(column) else column
    return column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]


def _group_columns(spec: StackSpec, table: Table, given: Sequence[int]) -> Iterator[int]:
    """Yield each position that a stack, or one inside it, names as groups. It is `given` these columns."""
    if isinstance(spec.groups, str):
        yield resolve(spec.groups, table, "groups")[0]
    elif spec.groups is not None and spec.groups is not True:
        yield given[resolve(spec.groups, take_columns(table, given), "groups")[0]]
    if isinstance(meta := spec.meta, StackSpec) and isinstance(meta.groups, str):
        yield resolve(meta.groups, table, "groups")[0]
    for model in spec.models:
        if isinstance(inner := peek(model, "estimator"), StackSpec) and _names_groups(inner):
            chosen = resolve(model.features, take_columns(table, given), f"model {quote(model.name)}")
            yield from _group_columns(inner, table, [given[place] for place in chosen])


def _names_groups(spec: Any) -> bool:
    inside = (spec.meta, *(model.estimator for model in spec.models)) if isinstance(spec, StackSpec) else ()
    return bool(inside) and (spec.groups is not None or any(map(_names_groups, inside)))


def _without(spec: StackSpec, table: Table, place: int | None, shifts: bool) -> StackSpec:
    """Rewrite the selections as positions other than `place`.

    A nested stack is not even given that column, so its later positions shift by one.
    """

    def rest(features: Any, chosen: Sequence[int]) -> list[int] | int:
        kept = [p - (shifts and place is not None and p > place) for p in chosen if p != place]
        is_one = kept and type(features) in (str, int)  # such a column may be read as a vector
        return kept[0] if is_one else kept

    def select(features: Any, who: str) -> list[int] | int:
        chosen = resolve(features, table, who)
        listed = features if isinstance(features, tuple) else [features]
        if place is not None and place in chosen and type(listed[0]) in (str, int):
            name = quote(names_of(table)[place])
            raise InputError(f"{who} lists column {name}, which holds the groups and so is no feature")
        return rest(features, chosen)

    def rewritten(model: ModelSpec) -> ModelSpec:
        inner, who = model.estimator, f"model {quote(model.name)}"
        try:
            chosen = resolve(model.features, table, who)
        except InputError:
            if shifts:
                raise
            return model  # its recipe raises the same error, at a point where the model can be skipped
        if isinstance(inner, Outside):
            return model
        if not isinstance(inner, StackSpec):
            return replace(model, features=select(model.features, who))
        own = chosen.index(place) if place in chosen else None
        inner = _without(inner, take_columns(table, chosen), own, shifts=True)
        return replace(model, estimator=inner, features=rest(model.features, chosen))

    meta = replace(meta, groups=None) if isinstance(meta := spec.meta, StackSpec) else meta
    raw = select(spec.passthrough, "passthrough")
    return replace(spec, models=list(map(rewritten, spec.models)), meta=meta, passthrough=raw, groups=None)


def _partition(groups: ColumnLike, table: Table) -> np.ndarray:
    return pd.factorize(read_groups(groups, table.shape[0], index_of(table)))[0]
