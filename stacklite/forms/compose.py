"""The forms that are made of forms: one after another, or side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from stacklite.forms.base import MAX_NESTING, Form
from stacklite.forms.sparse import dense_side_by_side


@dataclass(frozen=True, eq=False)
class Chain(Form):
    """Applies each of `steps` to the result of the one before. An empty chain returns its input."""

    steps: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        for step in _checked_parts(self, self.steps, nesting):
            width = step.check(width, nesting + 1)
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        for step in self.steps:
            x = step.apply(x)
        return x

    def outputs(self, width: int) -> int:
        return reduce(lambda k, step: step.outputs(k), self.steps, width)


@dataclass(frozen=True, eq=False)
class Concat(Form):
    """Applies each of `branches` to the same input, and puts their results side by side."""

    branches: tuple[Form, ...]

    def check(self, width: int, nesting: int = 0) -> int:
        branches = _checked_parts(self, self.branches, nesting)
        self._demand(branches, "it needs a branch")
        return self._width(sum(branch.check(width, nesting + 1) for branch in branches))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return dense_side_by_side([branch.apply(x) for branch in self.branches])

    def outputs(self, width: int) -> int:
        return sum(branch.outputs(width) for branch in self.branches)


def chain(*forms: Form) -> Form:
    """Join forms so that each takes the result of the one before. Nested chains are flattened."""
    steps = tuple(step for form in forms for step in steps_of(form))
    return steps[0] if len(steps) == 1 else Chain(steps)


def concat(*forms: Form) -> Form:
    """Join forms so that all take the same input, and their results stand side by side."""
    return forms[0] if len(forms) == 1 else Concat(forms)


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
