"""Upper estimates of the cost of array forms. With them, a reader refuses a small file that asks for much."""

import numpy as np

from stacklite import forms
from stacklite.forms import Form

# These build tables that are many times as large as their fields.
_GROWING = (forms.HashLookup, forms.Interpolate, forms.SymmetricTrees)
_GROWTH = 16


def array_weight(kind: type[Form]) -> int:
    """Return how many times each byte of this form's arrays counts towards the file's limit."""
    return _GROWTH if kind in _GROWING else 1


def operations(form: Form, width: int, characters: float) -> float:
    """Estimate the simple operations that a checked form takes for a row with so much text."""
    if isinstance(form, forms.Chain):
        total = 0.0
        for step in form.steps:
            total, width = total + operations(step, width, characters), step.outputs(width)
        return total
    return form.outputs(width) + _beyond_outputs(form, width, characters)


def _beyond_outputs(form: Form, width: int, characters: float) -> float:
    match form:
        case forms.Concat():
            return sum(operations(branch, width, characters) for branch in form.branches)
        case forms.Trees():
            return len(form.children) + len(form.roots) * form.leaves.shape[1]
        case forms.SymmetricTrees():
            return len(form.depths) * (16 + form.leaves.shape[1])
        case forms.Chebyshev():
            return width * len(form.coefficients)
        case forms.Combine():
            return width + 256 * form.parts
        case forms.Coupling():
            return 8 * max(100, form.classes) * form.classes**2
        case forms.HashLookup():
            return 16 * form.columns.size
        case forms.Interpolate() | forms.Median():
            return 256 * width
        case forms.Terms():
            return 128 * form.longest * (characters + len(form.fill or ""))
    if form.holds_rows:  # it compares a row with each of its own
        values = sum(own.size for own in vars(form).values() if isinstance(own, np.ndarray))
        return 4 * values + 256 * width + form.widest(width)
    return 0
