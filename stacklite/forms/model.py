"""A whole estimator as arrays: how its columns become numbers, and the form that takes those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stacklite.data.schema import Schema
from stacklite.forms.base import Form, FormError
from stacklite.forms.compose import descend
from stacklite.forms.program import SMALL_BATCH, InputMatrix, Program
from stacklite.forms.sparse import SparseRows
from stacklite.forms.text import Terms
from stacklite.frozen import Value


@dataclass(frozen=True, eq=False)
class Vocabulary(Value):
    """The `words` that a model knows for the column at position `column`, besides that column's levels."""

    column: int
    words: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ArrayModel(Value):
    """The array form of one method of one fitted estimator, with the way to turn a table into its input.

    The form's inputs are the `width` columns of the estimator's schema. Missing values are NaN. Numbers
    enter as they are, datetimes as seconds since 1970 UTC, columns of kind "other" as NaN. A category or
    a text enters as its position in the list of the column's levels followed by its vocabulary's words. An
    unknown one enters as the length of that list. The category columns in `by_value` have numbers for
    levels, and enter as those numbers.

    If the form counts terms in text, its input is a matrix of objects. After the `width` numbers it has the
    strings of the `text_columns`.
    """

    form: Form
    width: int
    vocabularies: tuple[Vocabulary, ...] = ()
    by_value: tuple[int, ...] = ()

    def check(self, schema: Schema) -> int:
        """Return the number of outputs, or raise FormError if it is malformed or does not fit the schema."""

        def are_columns(columns: list[Any], *kinds: str) -> bool:
            inside = all(type(c) is int and 0 <= c < len(schema) for c in columns)
            return inside and columns == sorted({c for c in columns if schema.types[c].kind in kinds})

        if type(self.width) is not int or self.width != len(schema) or not isinstance(self.form, Form):
            raise FormError(f"an array model must hold a form of the model's {len(schema)} columns")
        if type(self.by_value) is not tuple or not are_columns(list(self.by_value), "category"):
            raise FormError("by_value must list category columns in rising order")
        if any(not isinstance(level, int | float) for c in self.by_value for level in schema.types[c].levels):
            raise FormError("the columns in by_value must have numbers for levels")
        entries = self.vocabularies
        if type(entries) is not tuple or any(type(entry) is not Vocabulary for entry in entries):
            raise FormError("vocabularies must be a list of vocabularies")
        if not are_columns([entry.column for entry in entries], "text", "category"):
            raise FormError("vocabularies must belong to text or category columns in rising order")
        for words, levels in ((entry.words, schema.types[entry.column].levels) for entry in entries):
            if type(words) is not tuple or set(map(type, words)) - {str} or len(set(words)) < len(words):
                raise FormError("a vocabulary must hold distinct strings")
            if not set(words).isdisjoint(levels):
                raise FormError("a vocabulary must not repeat its column's levels")
        outputs = self.form.check(self.width)
        if not are_columns(list(self.text_columns), "text", "category"):
            raise FormError("terms must be counted in text or category columns")
        return outputs

    @cached_property
    def text_columns(self) -> tuple[int, ...]:
        """The columns in which the form counts terms, in rising order."""
        return tuple(sorted({form.column for form in descend(self.form) if isinstance(form, Terms)}))

    @cached_property
    def words(self) -> dict[int, tuple[str, ...]]:
        """The words of each column that has a vocabulary."""
        return {entry.column: entry.words for entry in self.vocabularies}

    @cached_property
    def coding(self) -> frozenset[Any]:
        """Models of one schema with equal codings can share an input. A frozenset caches its hash."""
        return frozenset([*self.by_value, *self.words.items(), self.text_columns])

    @cached_property
    def _programs(self) -> dict[tuple[bool, bool], Program]:
        return {}

    def apply(self, x: Any) -> np.ndarray:
        """Compute outputs of shape (n, m) for an array or a scipy CSR matrix of shape (n, width)."""
        sparse, few_rows = key = not isinstance(x, np.ndarray), x.shape[0] <= SMALL_BATCH
        if key not in self._programs:
            source = InputMatrix(self.width, sparse, self.text_columns)
            self._programs[key] = Program([source], [(self.form, 0)], few_rows)
        return self._programs[key].run([SparseRows.of(x) if sparse else x])[0]
