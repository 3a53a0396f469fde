"""The forms that are made of forms: one after another, or side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from stacklite.arrays.base import MAX_NESTING, Form, Refusal


@dataclass(frozen=True, eq=False)
class Chain(Form):
    """Each of `steps` applied to the result of the one before. No steps hand the input on."""

    steps: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        for step in _parts(self, self.steps, nesting):
            width = step.check(width, nesting + 1)
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = x
        try:
            for step in self.steps:
                out = step.apply(out)
        except Refusal as refusal:
            self.trace(refusal, self.steps.index(step), x.shape[1])
            raise
        return out

    def trace(self, refusal: Refusal, place: int, width: int) -> None:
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
    """Each of `branches` applied to the same input, and their results side by side."""

    branches: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        branches = _parts(self, self.branches, nesting)
        self._demand(branches, "it needs a branch")
        return self._width(sum(branch.check(width, nesting + 1) for branch in branches))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([branch.apply(x).T for branch in self.branches]).T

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
    """These forms one after another, with chains among them opened up."""
    steps = tuple(step for form in forms for step in steps_of(form))
    return steps[0] if len(steps) == 1 else Chain(steps)


def concat(*forms: Form) -> Form:
    """These forms side by side."""
    return forms[0] if len(forms) == 1 else Concat(forms)


def steps_of(form: Form) -> tuple[Form, ...]:
    return form.steps if isinstance(form, Chain) else (form,)


def descend(form: Form) -> Iterator[Form]:
    """A form and every form inside it."""
    yield form
    for part in getattr(form, "steps", getattr(form, "branches", ())):
        yield from descend(part)


def _parts(owner: Form, parts: Any, nesting: int) -> tuple[Form, ...]:
    owner._demand(nesting < MAX_NESTING, f"forms are nested more than {MAX_NESTING} deep")
    owner._demand(type(parts) is tuple and all(isinstance(p, Form) for p in parts), "its parts must be forms")
    return parts
