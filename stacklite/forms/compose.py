"""The forms that are made of forms: one after another, or side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from stacklite.forms.base import MAX_NESTING, Form, RejectedValue
from stacklite.forms.trees.form import Trees

# A block of rows holds at most 16 MB at its widest step. Trees gain from blocks that large. Other forms are
# faster in blocks that fit the cache.
BLOCK_VALUES, CACHE_VALUES = 2**21, 2**17


@dataclass(frozen=True, eq=False)
class Chain(Form):
    """Applies each of `steps` to the result of the one before. An empty chain returns its input."""

    steps: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        for step in _checked_parts(self, self.steps, nesting):
            width = step.check(width, nesting + 1)
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = x
        try:
            for step in self.steps:
                out = step.apply(out)
        except RejectedValue as refusal:
            self._trace(refusal, self.steps.index(step), x.shape[1])
            raise
        return out

    def apply_sparse(self, x: Any) -> Any:
        out = x
        try:
            for place, step in enumerate(self.steps):
                if isinstance(out, np.ndarray) or (result := step.apply_sparse(out)) is None:
                    rest, width = Chain(self.steps[place:]), out.shape[1]
                    return dense_blocks(rest, out, block_rows(rest, width))
                out = result
        except RejectedValue as refusal:
            self._trace(refusal, place, x.shape[1])
            raise
        return out

    def _trace(self, refusal: RejectedValue, place: int, width: int) -> None:
        """Make the refusal of the step at `place` point at an input of the chain."""
        if refusal.column is not None:
            refusal.column = Chain(self.steps[:place]).origin(refusal.column, width)

    def outputs(self, width: int) -> int:
        return self._widths(width)[-1]

    def widest(self, width: int) -> int:
        return max((step.widest(k) for step, k in zip(self.steps, self._widths(width))), default=width)

    def origin(self, column: int, width: int) -> int | None:
        for step, k in reversed(list(zip(self.steps, self._widths(width)))):
            if (source := step.origin(column, k)) is None:
                return None
            column = source
        return column

    def _widths(self, width: int) -> list[int]:
        return list(accumulate(self.steps, lambda k, step: step.outputs(k), initial=width))


@dataclass(frozen=True, eq=False)
class Concat(Form):
    """Applies each of `branches` to the same input, and puts their results side by side."""

    branches: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        branches = _checked_parts(self, self.branches, nesting)
        self._demand(branches, "it needs a branch")
        return self._width(sum(branch.check(width, nesting + 1) for branch in branches))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([branch.apply(x).T for branch in self.branches]).T

    def apply_sparse(self, x: Any) -> Any:
        from scipy.sparse import csr_matrix, hstack  # whoever has sparse rows has scipy

        parts = [Chain(steps_of(branch)).apply_sparse(x) for branch in self.branches]
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.hstack(parts)
        return hstack([csr_matrix(part) for part in parts], format="csr")

    def outputs(self, width: int) -> int:
        return sum(branch.outputs(width) for branch in self.branches)

    def widest(self, width: int) -> int:
        return max(self.outputs(width), *(branch.widest(width) for branch in self.branches))

    def origin(self, column: int, width: int) -> int | None:
        for branch in self.branches:
            if column < branch.outputs(width):
                break
            column -= branch.outputs(width)
        return branch.origin(column, width)


def chain(*forms: Form) -> Form:
    """Join forms so that each takes the result of the one before. Nested chains are flattened."""
    steps = tuple(step for form in forms for step in steps_of(form))
    return steps[0] if len(steps) == 1 else Chain(steps)


def concat(*forms: Form) -> Form:
    """Join forms so that all take the same input, and their results stand side by side."""
    return forms[0] if len(forms) == 1 else Concat(forms)


def block_rows(form: Form, width: int) -> int:
    """Return how many rows the form should be given at a time."""
    widest = 1 + max(width, form.widest(width))
    most = 1 + BLOCK_VALUES // widest
    has_trees = any(isinstance(part, Trees) for part in descend(form))
    return most if has_trees else min(most, max(256, CACHE_VALUES // widest))


def dense_blocks(form: Form, x: Any, size: int) -> np.ndarray:
    """Apply a form to an array or a CSR matrix, in dense blocks of `size` rows."""
    n = x.shape[0]
    if n <= size and isinstance(x, np.ndarray):
        return form.apply(x)
    out = np.empty((n, form.outputs(x.shape[1])), order="F")
    for start in range(0, n, size):
        block = x[start : start + size]
        out[start : start + size] = form.apply(block if isinstance(block, np.ndarray) else block.toarray("F"))
    return out


def steps_of(form: Form) -> tuple[Form, ...]:
    return form.steps if isinstance(form, Chain) else (form,)


def descend(form: Form) -> Iterator[Form]:
    """Yield a form and every form inside it."""
    yield form
    for part in getattr(form, "steps", getattr(form, "branches", ())):
        yield from descend(part)


def _checked_parts(owner: Form, parts: Any, nesting: int) -> tuple[Form, ...]:
    owner._demand(nesting < MAX_NESTING, f"forms are nested more than {MAX_NESTING} deep")
    owner._demand(type(parts) is tuple and all(isinstance(p, Form) for p in parts), "its parts must be forms")
    return parts
