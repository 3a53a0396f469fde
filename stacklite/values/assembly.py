"""The checks that members, raw columns and a meta model belong together. Every stack passes them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from stacklite.data.schema import Inputs, Schema
from stacklite.data.selection import locate, resolve
from stacklite.data.tables import Table, header
from stacklite.errors import InputError, InputTypeError, blaming, listing, quote
from stacklite.values.fitted import Member, Meta, without_rows
from stacklite.values.origins import Origin, common_origin
from stacklite.values.predictions import Predictions, meta_names


def listed_members(members: Mapping[str, Member] | Iterable[Member], meta: Meta) -> list[Member]:
    """Return the members as a list, if they have the names and order that the meta model expects."""
    listed = list(members.values() if isinstance(members, Mapping) else members)
    if not listed or not all(isinstance(member, Member) for member in listed) or not isinstance(meta, Meta):
        raise InputTypeError("a stack is made of the results of oof_predict and of fit_meta")
    names = [member.name for member in listed]
    if len(set(names)) < len(names) or list(meta.members or names) != names:
        wanted = listing(meta.members or meta.columns)
        raise InputError(f"the meta model reads {wanted}, but the members are {listing(names)}")
    return listed


def raw_inputs(source: Schema, passthrough: Any, meta: Meta, n_raw: int) -> Inputs:
    """Find the meta model's raw columns in X. In a frame, they may be columns that no member was given."""
    if source.container == "frame":
        own = (
            meta.origin.names if meta.members and meta.origin and isinstance(meta.origin.names, tuple) else ()
        )
        spelled = {
            text: name for known in (own, source.names) for text, name in zip(meta_names((), known), known)
        }
        if not set(meta.columns[-n_raw:]) <= set(spelled):
            raise InputError(
                f"the meta model reads {listing(meta.columns)}: members must come first, then X's columns"
            )
        names = tuple(spelled[str(name)] for name in meta.columns[-n_raw:])
        source = source.with_columns_of(Schema("frame", names, meta.inputs.source.types[-n_raw:]))
        passthrough = [source.names.index(name) for name in names] if passthrough is None else passthrough
    elif passthrough is None and n_raw != len(source):
        raise InputError(f"the meta model reads {n_raw} raw columns; say which with passthrough=")
    positions = resolve(passthrough, _header_of(source), "passthrough")
    return Inputs(source, positions, source.select(positions))


def on_one_table(members: list[Member], raw: Inputs | None) -> tuple[list[Member], Inputs | None]:
    """Make the members and the raw columns read one table, which has the columns of all of theirs."""
    # The widest comes first, so that a table that was given whole keeps its order.
    tables = sorted((member.inputs.source for member in members), key=len, reverse=True)
    source = reduce(Schema.with_columns_of, [*tables, *([raw.schema] if raw else [])])
    moved = []
    for member in members:
        with blaming(member.title):
            inputs = member.inputs.within(source)
        moved.append(member if inputs is member.inputs else replace(member, inputs=inputs))
    if raw and raw.source != source:
        positions = locate(raw, _header_of(source), "passthrough")
        raw = Inputs(source, positions, source.select(positions))
    return moved, raw


def _header_of(source: Schema) -> Table:
    return header(source.names if source.container == "frame" else None, len(source))


def meta_over(members: list[Member], raw: Inputs | None, meta: Meta) -> Meta:
    """Check that the meta model suits these members. Its meta matrix is dropped unless they made it."""
    names = meta_names((member.outputs for member in members), raw.schema.names if raw else ())
    origin = common_origin({m.title: m.origin for m in members}, members[0].inputs.source.names)
    for member in members:
        _check_member(member, meta)
    if names != meta.columns:
        raise InputError(
            f"the meta model reads {listing(meta.columns)}, but these parts give {listing(names)}"
        )
    if meta.changed:
        raise InputError(
            f"column {listing(meta.changed)} was changed before fit_meta, but a stack gives the members' "
            "predictions as they are; change them in a pipeline that is the meta model"
        )
    held_out = {f"model {quote(name)}": table for name, table in meta.held_out.items()}
    new_rows = common_origin(held_out, members[0].inputs.source.names)
    if raw and meta.origin:
        theirs = Origin(meta.origin.rows, raw.columns, meta.origin.columns[-len(raw.positions) :])
        # The raw columns can be compared with the table of any member, old or new, that had the same rows.
        tables = [origin, *(earlier for _, _, earlier in meta.members.values())]
        for other in [replace(new_rows, rows=theirs.rows)] if new_rows else tables:
            if other and other.rows == theirs.rows:
                common_origin({"the members": other, "the meta matrix": theirs}, raw.columns)
    if not meta.members:  # it was loaded or imported with these members, or fitted on a table of the user's
        known = {member.name: (member.kind, member.inputs, member.origin) for member in members}
        of_raw = raw and origin and Origin(origin.rows, raw.columns, origin.at(raw.columns))
        meta = replace(meta, members=known, origin=meta.origin or of_raw or None)
    if meta.matrix is not None and not all(map(_was_made_by, meta.matrix.predictions, members)):
        return without_rows(meta)
    return meta


def _check_member(member: Member, meta: Meta) -> None:
    """Refuse a member whose predictions mean something else than those that the meta model learned from."""
    kind, inputs, origin = meta.members.get(member.name, (member.kind, None, None))
    if member.target != meta.target:
        raise InputError(f"{member.title} was fitted on other columns or classes than the rest")
    if member.kind != kind:
        raise InputError(f"{member.title} gives a {member.kind}, but the meta model learned from a {kind}")
    if inputs and inputs is not member.inputs and set(inputs.columns) != set(member.columns):
        raise InputError(
            f"{member.title} reads {listing(member.columns)}, but the one that the meta model learned from "
            f"read {listing(inputs.columns)}; fit the meta model again"
        )
    own = member.origin
    if origin and own and origin.rows != own.rows and own.has_columns_of(origin):
        raise InputError(f"{member.title} has the meta model's X, but was fitted on another y")


def _was_made_by(block: Predictions, member: Member) -> bool:
    if block.folds is None or member.oof is None:
        return block.origin is member.origin
    return block is member.oof or np.array_equal(block.values, member.oof.values, equal_nan=True)
