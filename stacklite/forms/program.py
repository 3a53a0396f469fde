"""Running forms: one or many become a flat list of steps, in which equal steps appear once."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from stacklite.forms.base import Form, RejectedValue
from stacklite.forms.columns import OneHot, Select
from stacklite.forms.compose import Chain, Concat
from stacklite.forms.numeric import Link
from stacklite.forms.sparse import SparseRows, dense_side_by_side, sparse_side_by_side
from stacklite.forms.text import Terms
from stacklite.forms.trees.form import Trees
from stacklite.forms.trees.merging import mergeable_groups, merged
from stacklite.forms.trees.symmetric import SymmetricTrees

# A block of rows holds at most 16 MB at its widest step. Trees gain from blocks that large. Other forms are
# faster in blocks that fit the cache.
_BLOCK_VALUES, _CACHE_VALUES = 2**21, 2**17
#: Up to this many rows, the time goes into numpy's calls more than into arithmetic.
SMALL_BATCH = 256
# The phrases of one text count as so many values.
_TEXT_VALUES = 1000


class InputMatrix(NamedTuple):
    """One input of a program: `width` columns of numbers, followed by the text of the columns in `texts`."""

    width: int
    sparse: bool = False
    texts: tuple[int, ...] = ()


@dataclass(eq=False)
class _Step:
    """A function of earlier steps' results. Without a form, it joins them or changes how they are held."""

    function: Any
    sources: tuple["_Step", ...]
    width: int
    sparse: bool = False
    form: Form | None = None
    absent: float = 0.0


class Program:
    """Runs several forms, each of which reads one of the `sources`. It is tuned for `few_rows` or for many.

    Chains and concatenations are opened up, and a step that equals an earlier one on the same input is left
    out. Wide results stay sparse for as long as the steps that read them allow it.
    """

    def __init__(
        self, sources: Sequence[InputMatrix], forms: Sequence[tuple[Form, int]], few_rows: bool
    ) -> None:
        self._sources, self._few_rows = sources, few_rows
        self._inputs = [_Step(None, (), source.width, source.sparse) for source in sources]
        self._steps: list[_Step] = []
        self._known: dict[Any, list[_Step]] = defaultdict(list)
        self._outputs = [self._dense(self._add(form, self._numbers(n), n)) for form, n in forms]
        if few_rows:
            self._merge_trees()
        widest = 1 + max(map(_values_in_row, [*self._inputs, *self._steps]))
        has_trees = any(isinstance(step.form, Trees | SymmetricTrees) for step in self._steps)
        self._block = 1 + min(
            _BLOCK_VALUES // widest, 2**30 if has_trees else max(256, _CACHE_VALUES // widest)
        )
        self._assign_slots()

    @np.errstate(all="ignore")
    def run(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return each form's outputs, given one array or `SparseRows` for each source."""
        if (n := len(inputs[0])) <= self._block:
            return self._run_block(inputs)
        outputs = [np.empty((n, step.width), order="F") for step in self._outputs]
        for start in range(0, n, self._block):
            rows = slice(start, start + self._block)
            for output, part in zip(outputs, self._run_block([x[rows] for x in inputs])):
                output[rows] = part
        return outputs

    def _run_block(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        slots: list[Any] = [*inputs, *self._empty_slots]
        try:
            for call in self._calls:
                function, read, slot = call
                slots[slot] = function(read(slots))
        except RejectedValue as refusal:
            if (step := self._steps[self._calls.index(call)]).form is not None:
                refusal.column = _input_behind(step.sources[0], refusal.column)
            raise
        return [slots[slot] for slot in self._output_slots]

    def _add(self, form: Form, x: _Step, source: int) -> _Step:
        """Add the steps of a form that reads `x`, and return the last."""
        if isinstance(form, Chain):
            for part in form.steps:
                x = self._add(part, x, source)
            return x
        if isinstance(form, Concat):
            parts = tuple(self._add(branch, x, source) for branch in form.branches)
            parts = tuple(part if part.absent == 0 else self._dense(part) for part in parts)
            width, sparse = sum(part.width for part in parts), any(part.sparse for part in parts)
            join = sparse_side_by_side if sparse else dense_side_by_side
            return parts[0] if len(parts) == 1 else self._once("join", _Step(join, parts, width, sparse))
        width = form.outputs(x.width)
        if isinstance(form, Terms):
            return self._once(None, _Step(form.count, (self._phrases(form, source),), width, True, form))
        if isinstance(form, Select) and np.array_equal(form.columns, np.arange(x.width)):
            return x
        if x.sparse and (trial := _on_an_empty_row(form, x)) is not None:
            sparse, absent = isinstance(trial, SparseRows), getattr(trial, "absent", 0.0)
            return self._once(None, _Step(form.apply_sparse, (x,), width, sparse, form, absent))
        if isinstance(form, OneHot) and width > (1024 if self._few_rows else 256) + 32 * x.width:
            return self._once(None, _Step(form.sparse_outputs, (self._dense(x),), width, True, form))
        return self._once(None, _Step(form.apply, (self._dense(x),), width, False, form))

    def _dense(self, x: _Step) -> _Step:
        return self._once("dense", _Step(SparseRows.toarray, (x,), x.width)) if x.sparse else x

    def _numbers(self, source: int) -> _Step:
        x, width = self._inputs[source], self._sources[source].width
        if not self._sources[source].texts:
            return x
        return self._once("numbers", _Step(lambda cells: cells[:, :width].astype(np.float64), (x,), width))

    def _phrases(self, form: Terms, source: int) -> _Step:
        width, _, texts = self._sources[source]
        place = width + texts.index(form.column)
        step = _Step(lambda cells: form.phrases(cells[:, place]), (self._inputs[source],), _TEXT_VALUES)
        return self._once(form.reading, step)

    def _once(self, name: Hashable, step: _Step) -> _Step:
        """Add a step, unless an equal one is there. Steps without a form are equal if their names are."""
        fields = _fields_of(step.form)
        # Arrays can be large, so only a few of their values are hashed.
        brief = (f.flat[:: 1 + f.size // 8].tobytes() if isinstance(f, np.ndarray) else None for f in fields)
        similar = self._known[name, type(step.form), step.sources, step.width, *brief]
        for other in similar[:16]:  # a limit, so that a file of look-alike steps cannot take quadratic time
            if all(map(_same_field, fields, _fields_of(other.form))):
                return other
        similar.append(step)
        self._steps.append(step)
        return step

    def _merge_trees(self) -> None:
        """Let tree ensembles run as one. For few rows, their time goes into calls and not into arithmetic."""
        after_trees: set[_Step] = set()
        first: list[Any] = []
        for step in self._steps:
            if not after_trees.isdisjoint(step.sources):
                after_trees.add(step)
            elif isinstance(step.form, Trees) and not step.sources[0].sparse:
                after_trees.add(step)
                first.append(step)
        added = []
        for group in mergeable_groups([step.form for step in first]):
            steps = [first[number] for number in group]
            parts = tuple(dict.fromkeys(step.sources[0] for step in steps))
            starts = dict(zip(parts, np.cumsum([0, *(part.width for part in parts)]).tolist()))
            form = merged([step.form for step in steps], [starts[step.sources[0]] for step in steps])
            if len(parts) > 1:
                added.append(_Step(dense_side_by_side, parts, sum(part.width for part in parts)))
                parts = (added[-1],)
            added.append(whole := _Step(form.apply, parts, form.bias.size))
            start = 0
            for step in steps:
                step.function, step.sources = itemgetter(np.s_[:, start : start + step.width]), (whole,)
                start += step.width
        before = [step for step in self._steps if step not in after_trees]
        self._steps = [*before, *added, *(step for step in self._steps if step in after_trees)]

    def _assign_slots(self) -> None:
        """Give each result a place in a list. One that is no longer read is overwritten, which frees it."""
        last_reader = {source: step for step in self._steps for source in step.sources}
        slots = {step: slot for slot, step in enumerate(self._inputs)}
        free: list[int] = []
        count, kept = len(slots), set(self._outputs)
        self._calls: list[tuple[Callable[[Any], Any], Callable[[Any], Any], int]] = []
        for step in self._steps:
            read = itemgetter(*(slots[source] for source in step.sources))
            free += [
                slots[s] for s in dict.fromkeys(step.sources) if last_reader[s] is step and s not in kept
            ]
            slots[step], count = (free.pop(), count) if free else (count, count + 1)
            self._calls.append((step.function, read, slots[step]))
        self._empty_slots = [None] * (count - len(self._inputs))
        self._output_slots = [slots[step] for step in self._outputs]


def _on_an_empty_row(form: Form, x: _Step) -> Any:
    """Try a form on a step's sparse rows, to learn whether its result is dense, sparse or None."""
    if isinstance(form, Trees):  # A trial would build a kernel that may never be needed.
        return None if len(form.set_splits) else np.empty(0)
    if x.absent != 0 and not (isinstance(form, Link) and form.function == "float32"):
        return None
    row = SparseRows(np.empty(0), np.empty(0, np.intp), np.zeros(2, np.intp), x.width, absent=x.absent)
    with np.errstate(all="ignore"):
        return form.apply_sparse(row)


def _values_in_row(step: _Step) -> int:
    if step.sparse:
        return 0
    return step.width if step.form is None else step.form.widest(step.sources[0].width)


def _fields_of(form: Any) -> list[Any]:
    return [] if form is None else [getattr(form, field.name) for field in dataclasses.fields(form)]


def _same_field(one: Any, other: Any) -> bool:
    if one is other or not isinstance(one, np.ndarray):
        return bool(one is other or one == other)
    return one.shape == other.shape and one.tobytes() == other.tobytes()


def _input_behind(step: _Step, column: int | None) -> int | None:
    """Trace a column of a step's result back to the one input column that it comes from, if any."""
    while step.sources and column is not None:
        if step.form is not None:
            column, step = step.form.origin(column), step.sources[0]
            continue
        for step in step.sources:  # noqa: B020
            if column < step.width:
                break
            column -= step.width
    return column
