"""The form that counts the words and phrases of a text column."""

import re
import unicodedata
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain, filterfalse, repeat
from typing import NamedTuple

import numpy as np

from stacklite.forms.base import Form, RejectedValue
from stacklite.forms.sparse import SparseRows

MAX_PHRASE_WORDS = 16
# Runs of two or more word characters. This matches what r"\b\w\w+\b" does, in less time.
_WORD = re.compile(r"\w\w+")
_SPACES = re.compile(r"\s\s+")


class Phrases(NamedTuple):
    """The phrases of some texts, end to end, and how many each text has."""

    found: list[str]
    counts: list[int]


@dataclass(frozen=True, eq=False)
class Terms(Form):
    """Counts how often each of `terms` occurs in a text.

    It ignores its input, and reads the text from a column of the model's table.

    Attributes
    ----------
    column
        The position of the text column in the estimator's schema.
    fill
        The text that stands in for a missing one. If it is None, a missing text is refused.
    lowercase
        Whether the text is first put in lower case.
    accents
        "keep" leaves the text as it is. "unicode" decomposes it (NFKD) and drops the combining characters,
        and "ascii" decomposes it and drops all that is not ASCII.
    stop_words
        The words to leave out. A word is a run of two or more letters, digits or underscores.
    shortest, longest
        A phrase is so many consecutive words, joined by spaces.
    terms
        The distinct phrases to count, one for each output.
    characters
        Whether a phrase is so many consecutive characters, and not words. Stop words then play no part.
    """

    column: int
    fill: str | None
    lowercase: bool
    accents: str
    stop_words: tuple[str, ...]
    shortest: int
    longest: int
    terms: tuple[str, ...]
    characters: bool = False

    def check(self, width: int, nesting: int = 0) -> int:
        self._demand(type(self.column) is int, "column must be a position")
        self._demand(self.fill is None or type(self.fill) is str, "fill must be a string or null")
        self._flag("lowercase")
        self._flag("characters")
        self._choice("accents", ("keep", "unicode", "ascii"))
        whole = type(self.shortest) is int and type(self.longest) is int
        self._demand(
            whole and 1 <= self.shortest <= self.longest <= MAX_PHRASE_WORDS,
            f"phrases must have 1 to {MAX_PHRASE_WORDS} words",
        )
        for texts in (self.stop_words, self.terms):
            strings = type(texts) is tuple and set(map(type, texts)) <= {str}
            self._demand(strings, "stop_words and terms must be lists of strings")
        self._demand(len(self._places) == len(self.terms), "terms must be distinct")
        return self._width(len(self.terms))

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.terms, range(len(self.terms))))

    @cached_property
    def _stop_words(self) -> frozenset[str]:
        return frozenset(self.stop_words)

    @property
    def reading(self) -> tuple[object, ...]:
        """The values of the fields that `phrases` depends on, which are all but `terms`."""
        return tuple(getattr(self, own.name) for own in fields(self) if own.name != "terms")

    def phrases(self, texts: np.ndarray) -> Phrases:
        """Cut texts into phrases. Those do not depend on `terms`, so fold models can share them."""
        each = list(map(self._phrases_of, texts.tolist()))
        return Phrases(list(chain.from_iterable(each)), list(map(len, each)))

    def _phrases_of(self, text: object) -> list[str]:
        text = text if isinstance(text, str) else self.fill
        if text is None:
            raise RejectedValue("a missing text", self.column)
        text = text.lower() if self.lowercase else text
        if self.accents != "keep" and not text.isascii():
            dropped = unicodedata.combining if self.accents == "unicode" else lambda c: not c.isascii()
            text = "".join(filterfalse(dropped, unicodedata.normalize("NFKD", text)))
        if self.characters:
            text, lengths = _SPACES.sub(" ", text), range(self.shortest, self.longest + 1)
            return [text[start : start + n] for n in lengths for start in range(len(text) - n + 1)]
        words = _WORD.findall(text)
        if self.stop_words:
            words = list(filterfalse(self._stop_words.__contains__, words))
        if self.longest == 1:
            return words
        phrases = words[:] if self.shortest == 1 else []
        for length in range(max(self.shortest, 2), self.longest + 1):
            phrases += map(" ".join, zip(*[words[start:] for start in range(length)]))
        return phrases

    def count(self, phrases: Phrases) -> SparseRows:
        """Count how often each term is among each text's phrases."""
        shape = len(phrases.counts), len(self.terms)
        places = np.fromiter(map(self._places.get, phrases.found, repeat(-1)), np.intp, len(phrases.found))
        cells = (np.arange(shape[0]).repeat(phrases.counts) * shape[1] + places)[places >= 0]
        cells, counts = np.unique(cells, return_counts=True)
        rows, columns = np.divmod(cells, shape[1])
        return SparseRows.from_entries(counts.astype(np.float64), rows, columns, shape)

    def outputs(self, width: int) -> int:
        return len(self.terms)
