"""Predicting a batch with a whole stack: without pandas if the rows allow it, in blocks if they are many."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import read
from stacklite.data.rows import Batch, Layout
from stacklite.data.schema import Inputs, Schema, as_index
from stacklite.data.selection import locate
from stacklite.data.tables import Table, is_sparse, slice_rows, table_to_predict
from stacklite.errors import InputError
from stacklite.forms import RejectedValue
from stacklite.forms.sparse import dense_side_by_side
from stacklite.process import keep_pages, native_thread_counts, native_threads
from stacklite.serving.responses import blend
from stacklite.serving.runner import FormRunner
from stacklite.serving.servers import Server
from stacklite.serving.spelling import Speller, known_levels
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Member, Meta
from stacklite.values.predictions import MetaMatrix

# A block is what one thread works on. In shorter ones, threads mostly wait for the interpreter.
_BLOCK_ROWS, _BLOCK_VALUES = 2**16, 2**21
# An estimator, which may not be fit for threads and pays more for each call, gets a span of several blocks
# in the caller's thread.
_SPAN_ROWS, _BLOCKS_IN_SPAN = 2**17, 8
# Another thread is worth starting for this much of `Server.work` and, unless rows are heavy, this many rows.
_ONE_THREAD_ROWS, _ONE_THREAD_WORK = 4096, 2**21
# numpy's calls on a block are short, so that more threads would only queue for the interpreter.
_MOST_THREADS = 8

Given = Mapping[str, np.ndarray]


def engine_for(stack: StackArtifact, method: str | None, forms: bool = True) -> "Engine":
    """Return the stack's engine for a method. For None, it stops at the members' columns."""
    return stack._engines.get(
        (method, forms),
        lambda: Engine([*stack.members.values()], stack.passthrough, stack.meta, method, forms),
    )


def member_engine(member: Member) -> "Engine":
    return member._engines.get(None, lambda: Engine([member], None, None, None, True))


def model_server(model: FittedModel, method: str, forms: bool, layout: Layout | None = None) -> Server:
    index = layout.index_of(model.inputs.positions) if layout else as_index(model.inputs.positions)
    nested = [engine_for(own, method, forms) for own in model.estimators if isinstance(own, StackArtifact)]
    return Server(model, method, forms, index, nested)


class Engine:
    """Predicts with members and a meta model. All that does not depend on the rows is worked out once."""

    def __init__(
        self,
        members: Sequence[Member],
        raw: Inputs | None,
        meta: Meta | None,
        method: str | None,
        forms: bool,
    ) -> None:
        self.members, self.raw = members, raw
        self.meta = model_server(meta, method, forms) if meta and method else None
        self.readers = [(m.inputs, m.title) for m in members] + ([(raw, "passthrough")] if raw else [])
        self.layout = layout = Layout(members[0].inputs.source, (own.positions for own, _ in self.readers))
        self.speller = Speller(layout, known_levels(members, raw, meta, forms))
        self.refuses_float32 = any(member.inputs.refuses_float32 for member in members)
        self.raw_index = layout.index_of(raw.positions if raw else ())
        self.outside = [member for member in members if member.serve == "outside"]
        self.servers = {
            m.name: model_server(m, m.method, forms, layout) for m in members if m.serve != "outside"
        }
        servers = [*self.servers.values(), *([self.meta] if self.meta else [])]
        self.work = sum(server.work for server in servers)
        self.most_rows = min((server.most_rows for server in servers), default=np.inf)
        self._runners: dict[tuple[str, ...], FormRunner] = {}
        self.widths = [len(member.outputs) for member in members]
        self.block = min(_BLOCK_ROWS, _BLOCK_VALUES // (len(layout.positions) + sum(self.widths)) + 1)
        self.one_thread = min(_ONE_THREAD_ROWS, max(256, 2 * _ONE_THREAD_WORK // (1 + self.work)))
        self.small = min(self.block, self.one_thread)

    def run(self, X: Any, given: Given, warns: bool = False) -> np.ndarray:
        """Return the meta model's answer, or else the members' columns. Outside members' are `given`."""
        if self.refuses_float32:
            _refuse_float32(X, self.layout.source)
        small = type(X) is dict or (type(X) in (pd.DataFrame, list, np.ndarray) and len(X) <= self.small)
        if small and (batch := self.layout.batch(X, lambda: self.checked(X))):
            return self._finish(batch, self._columns(self.speller.batch(batch, warns), given))
        return self._run_checked(self.checked(X, warns), given)

    def _run_checked(self, table: Table, given: Given) -> np.ndarray:
        """Do as `run` does, for a table that `checked` gave."""
        if not table.shape[0]:
            return np.empty((0, self.meta.width if self.meta else sum(self.widths)))
        stays_sparse = is_sparse(table) and self.layout.source.container == "sparse"
        block = _BLOCK_ROWS if stays_sparse else self.block
        if (n := table.shape[0]) <= (small_batch := min(block, self.one_thread)):
            return self._span(table, given, block, 1, slice(0, n))
        keep_pages()
        work = n * self.work + (table.nnz if stays_sparse else n * len(self.layout.positions))
        threads = min(-(-n // small_batch), 1 + work // _ONE_THREAD_WORK)
        threads = threads if threads == 1 else min(threads, _thread_count())
        span = n if n <= self.most_rows else min(n, _SPAN_ROWS, _BLOCKS_IN_SPAN * block)
        block = min(block, -(-span // threads))
        return _map_blocks(partial(self._span, table, given, block, threads), n, span)

    def checked(self, X: Any, warns: bool = False) -> Table:
        """Do as `table_of` does, and spell the levels as they were at fit time."""
        return self.speller.table(self.table_of(X), warns)

    def table_of(self, X: Any) -> Table:
        """Return X as a table that has every column that is needed."""
        table = table_to_predict(X, self.layout.source, self.layout.names)
        if self.refuses_float32:
            _refuse_float32(table, self.layout.source)
        for inputs, title in self.readers:
            locate(inputs, table, title)
        return table

    def _span(self, whole: Table, given: Given, block: int, threads: int, span: slice) -> np.ndarray:
        """Answer some rows. Estimators take them all at once, and forms take them in blocks."""
        n = span.stop - span.start
        batch = Batch(lambda: whole if n == whole.shape[0] else slice_rows(whole, span))
        known = {name: columns[span] for name, columns in given.items()}
        known |= {name: _blended(own, batch) for name, own in self.servers.items() if n > own.most_rows}
        meta_too = self.meta is None or n <= self.meta.most_rows

        def answer(part: slice) -> np.ndarray:
            table = batch.table if n <= block else slice_rows(batch.table, part)
            own = self.layout.batch(table, lambda: table) or Batch(lambda: table)
            columns = self._columns(own, {name: columns[part] for name, columns in known.items()})
            return self._finish(own, columns) if meta_too else columns

        out = _map_blocks(answer, n, block, threads)
        return out if meta_too else self._finish(batch, out)

    def _columns(self, batch: Batch, given: Given) -> np.ndarray:
        together = tuple(
            n for n, s in self.servers.items() if s.forms and batch.count <= s.most_rows and n not in given
        )
        try:
            known = {**given, **self._run_together(together, batch)} if len(together) > 1 else given
        except RejectedValue:  # the member that refuses will say so when it runs alone
            known = given
        parts = [
            known[m.name] if m.name in known else _blended(self.servers[m.name], batch) for m in self.members
        ]
        return dense_side_by_side(parts)

    def _run_together(self, names: tuple[str, ...], batch: Batch) -> Given:
        """Return the columns of members that serve from their forms."""
        if (runner := self._runners.get(names)) is None:
            runner = self._runners[names] = FormRunner(
                [part for name in names for part in self.servers[name].parts]
            )
        outputs, columns, start = runner.outputs(runner.matrices(batch)), {}, 0
        for name in names:
            server: Any = self.servers[name]
            own = server.aligned(outputs[start : (start := start + len(server.forms))])
            columns[name] = blend(own, server.model.kind, server.model.target)
        return columns

    def _finish(self, batch: Batch, columns: np.ndarray) -> np.ndarray:
        if self.meta is None:
            return columns
        values, distinct = None if self.raw else columns, None
        if self.raw and batch.values is not None:
            raw, distinct = batch.columns(self.raw_index, columns.shape[1])
            values = dense_side_by_side([columns, raw])
        matrix = Batch(
            lambda: self.matrix(batch.table if self.raw else None, columns, None).to_table(), values, distinct
        )
        return self.meta.answers(matrix)[0]

    def matrix(self, table: Table, columns: np.ndarray, index: pd.Index | None) -> MetaMatrix:
        """Return the members' columns beside the table's raw ones."""
        parts = np.split(columns, np.cumsum(self.widths)[:-1], axis=1)
        blocks = (m.predictions(part, index) for m, part in zip(self.members, parts))
        return MetaMatrix(tuple(blocks), read(self.raw, table, "passthrough") if self.raw else None)


def _blended(server: Any, batch: Batch) -> np.ndarray:
    return blend(server.answers(batch), server.model.kind, server.model.target)


def _refuse_float32(X: Any, source: Schema) -> None:
    """Refuse rows that have float32 in a column of numbers. Of a list, the first row speaks for all."""
    X = X[0] if isinstance(X, list) and X else X
    dtypes: list[Any] = [getattr(X, "dtype", None)]
    if isinstance(X, pd.DataFrame | dict):
        found = (
            X.dtypes if isinstance(X, pd.DataFrame) else {k: getattr(v, "dtype", None) for k, v in X.items()}
        )
        numbers = {name for name, column in zip(source.names, source.types) if column.kind == "number"}
        dtypes = [dtype for name, dtype in found.items() if name in numbers or source.container != "frame"]
    if any(getattr(dtype, "kind", "") == "f" and dtype.itemsize < 8 for dtype in dtypes):
        raise InputError(
            "X has float32 numbers, for which the original model may answer differently; import it with some "
            "rows of its training table, as from_sklearn(model, X[:5]), or convert X to float64"
        )


def _thread_count() -> int:
    """Return the cores that we may use, within `OMP_NUM_THREADS` and any `threadpool_limits` in force."""
    limits = [_MOST_THREADS, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(asked))
    return max(1, min(limits + native_thread_counts()))


def _map_blocks(
    answer: Callable[[slice], np.ndarray], n_rows: int, size: int, threads: int = 1
) -> np.ndarray:
    """Call `answer` on equal blocks of at most `size` rows, and join the results in order."""
    if n_rows <= size:
        return answer(slice(0, n_rows))
    count = -(-n_rows // (size * threads)) * threads
    blocks = [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
    out = np.empty(0)
    with ExitStack() as stack:
        parts: Iterator[np.ndarray] = map(answer, blocks)
        if threads > 1:
            stack.enter_context(native_threads(1))  # BLAS's own threads would spin beside ours
            pool = ThreadPoolExecutor(threads, "stacklite")
            stack.callback(pool.shutdown, cancel_futures=True)
            parts = pool.map(answer, blocks)
        for block, part in zip(blocks, parts):
            out = np.empty((n_rows, part.shape[1])) if block.start == 0 else out
            out[block] = part
    return out
