"""Predicting a batch with a whole stack: without pandas if the rows allow it, in blocks if they are many."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import read
from stacklite.data.rows import Layout, Rows
from stacklite.data.schema import Inputs
from stacklite.data.selection import locate
from stacklite.data.tables import Table, is_sparse, slice_rows, table_to_predict
from stacklite.process import keep_pages
from stacklite.serving.blocks import in_blocks, thread_count
from stacklite.serving.encoding import NeedsTable
from stacklite.serving.responses import blend
from stacklite.serving.servers import Server
from stacklite.values.artifact import FittedModel, Member, StackArtifact
from stacklite.values.predictions import MetaMatrix, Predictions

# A block is what one thread works on. In shorter ones, threads mostly wait for the interpreter.
_BLOCK_ROWS, _BLOCK_VALUES = 2**16, 2**21
# An estimator, which may not be fit for threads and pays more for each call, gets a span of several blocks
# in the caller's thread.
_SPAN_ROWS, _BLOCKS_IN_SPAN = 2**17, 8
# Another thread is worth starting for this many rows and this much of `Server.work`.
_ONE_THREAD_ROWS, _ONE_THREAD_WORK = 4096, 2**21

Given = Mapping[str, np.ndarray]


def engine_for(stack: StackArtifact, method: str | None, forms: bool = True) -> "Engine":
    """The stack's engine for a method of its meta model. For None, it stops at the members' columns."""

    def build() -> Engine:
        meta = None if method is None else model_server(stack.meta, method, forms)
        return Engine(tuple(stack.members.values()), stack.passthrough, meta, forms)

    return stack._engines.get((method, forms), build)


def member_engine(member: Member) -> "Engine":
    return member._engines.get(None, lambda: Engine([member], None, None, True))


def model_server(model: FittedModel, method: str, forms: bool) -> Server:
    return Server(model, method, partial(_nested, forms), forms)


def _nested(forms: bool, stack: StackArtifact, method: str, X: Any) -> np.ndarray:
    return engine_for(stack, method, forms).run(X, {})


class Engine:
    """Predicts with members and a meta model. All that does not depend on the rows is worked out once."""

    def __init__(
        self, members: Sequence[Member], raw: Inputs | None, meta: Server | None, forms: bool
    ) -> None:
        self.members, self.raw, self.meta = members, raw, meta
        self.readers = [(m.inputs, m.title) for m in members] + ([(raw, "passthrough")] if raw else [])
        source = members[0].inputs.source
        self.layout = layout = Layout(source, (inputs.positions for inputs, _ in self.readers))
        self.outside = [member for member in members if member.serve == "outside"]
        self.servers = {m.name: model_server(m, m.method, forms) for m in members if m.serve != "outside"}
        self.widths = [len(member.outputs) for member in members]
        self.short = {
            name: (layout.index_of(positions), server.short_path(source.select(positions)))
            for name, server in self.servers.items()
            for positions in [server.model.inputs.positions]
        }
        if meta is not None:
            self.raw_index = layout.index_of(raw.positions) if raw else None
            self.short_meta = meta.short_path(raw.schema if raw else source.select(()), sum(self.widths))
        self.block = min(_BLOCK_ROWS, _BLOCK_VALUES // (len(layout.positions) + sum(self.widths)) + 1)
        self.small = min(self.block, _ONE_THREAD_ROWS)

    def run(self, X: Any, given: Given) -> np.ndarray:
        """The meta model's aligned answer, or else the members' columns. `given` has outside members'."""
        small = type(X) is dict or (type(X) in (pd.DataFrame, list, np.ndarray) and len(X) <= self.small)
        if small and (values := self.layout.values(X)) is not None:
            rows = Rows(X, self.layout, values)
            return self._finish(rows, self._columns(rows, given))
        table = self.checked(X)
        stays_sparse = is_sparse(table) and self.layout.source.container == "sparse"
        block = _BLOCK_ROWS if stays_sparse else self.block
        if (n := table.shape[0]) <= (small_batch := min(block, _ONE_THREAD_ROWS)):
            return self._span(table, given, block, 1, slice(0, n))
        keep_pages()
        work = n * self.work + (table.nnz if stays_sparse else n * len(self.layout.positions))
        threads = min(-(-n // small_batch), 1 + work // _ONE_THREAD_WORK)
        threads = threads if threads == 1 else min(threads, thread_count())
        span = n if self.uses_forms_for(n) else min(n, _SPAN_ROWS, _BLOCKS_IN_SPAN * block)
        block = min(block, -(-span // threads))
        return in_blocks(partial(self._span, table, given, block, threads), n, span)

    def checked(self, X: Any) -> Table:
        """X as a table that has every column that is needed."""
        table = table_to_predict(X, self.layout.source)
        for inputs, title in self.readers:
            locate(inputs, table, title)
        return table

    @cached_property
    def work(self) -> int:
        """The sum of `Server.work` over its models and those of nested stacks."""
        servers = [server for server in (*self.servers.values(), self.meta) if server]
        nested = (engine_for(stack, s.method, s.forms) for s in servers for stack in s.stacks)
        return sum(server.work for server in servers) + sum(engine.work for engine in nested)

    def uses_forms_for(self, n_rows: int) -> bool:
        return all(_on_forms(server, n_rows) for server in [*self.servers.values(), self.meta] if server)

    def _span(self, whole: Table, given: Given, block: int, threads: int, span: slice) -> np.ndarray:
        n = span.stop - span.start
        table = whole if n == whole.shape[0] else slice_rows(whole, span)
        known = {name: columns[span] for name, columns in given.items()}
        for member in self.members:
            if member.name in self.servers and not _on_forms(self.servers[member.name], n):
                known[member.name] = blend(
                    self.servers[member.name].from_table(table), member.kind, member.target
                )
        meta_too = self.meta is None or _on_forms(self.meta, n)

        def answer(part: slice) -> np.ndarray:
            own = table if n <= block else slice_rows(table, part)
            rows = Rows(own, self.layout, self.layout.values(own))
            columns = self._columns(rows, {name: columns[part] for name, columns in known.items()})
            return self._finish(rows, columns) if meta_too else columns

        out = in_blocks(answer, n, block, threads)
        return out if meta_too else self._finish(Rows(table, self.layout, None), out)

    def _columns(self, rows: Rows, given: Given) -> np.ndarray:
        columns = []
        for member in self.members:
            if member.name in given:
                columns.append(given[member.name].T)
                continue
            outputs = None
            if rows.values is not None:
                index, short_path = self.short[member.name]
                try:
                    outputs = short_path(rows.values[:, index], None)
                except NeedsTable:
                    outputs = None
            outputs = outputs or self.servers[member.name].from_table(rows.table)
            columns.append(blend(outputs, member.kind, member.target).T)
        return np.concatenate(columns).T

    def _finish(self, rows: Rows, columns: np.ndarray) -> np.ndarray:
        if self.meta is None:
            return columns
        if self.raw is None or rows.values is not None:
            with suppress(NeedsTable):
                values = None if self.raw is None or rows.values is None else rows.values[:, self.raw_index]
                return self.short_meta(values, columns)[0]
        matrix = self.matrix(rows.table if self.raw else None, columns, None)
        return self.meta.from_table(matrix.to_table())[0]

    def matrix(self, table: Table, columns: np.ndarray, index: pd.Index | None) -> MetaMatrix:
        """The members' columns beside the table's raw ones."""
        parts = np.split(columns, np.cumsum(self.widths)[:-1], axis=1)
        blocks = (Predictions(m.name, m.kind, m.target, part, index) for m, part in zip(self.members, parts))
        return MetaMatrix(tuple(blocks), read(self.raw, table, "passthrough") if self.raw else None)


def _on_forms(server: Server, n_rows: int) -> bool:
    """Whether the model serves a batch of this size from array forms alone."""
    if not server.stacks or not server.forms:
        return n_rows <= server.most_rows
    return all(engine_for(stack, server.method).uses_forms_for(n_rows) for stack in server.stacks)
