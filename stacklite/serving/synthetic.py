"""Made-up rows for a schema, placed where array models do something."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import cast
from stacklite.data.schema import ColumnType, Schema
from stacklite.data.tables import Table
from stacklite.forms import ArrayModel, Chain, Columnwise, Concat, Finite, Form, Link, Lookup, Select, Trees
from stacklite.forms.base import starts_of

# An array model, the schema of its estimator, and the places of that schema's columns in the table to make.
Reader = tuple[ArrayModel, Schema, Sequence[int]]

_MOST_MARKS, _MOST_ENTRIES = 64, 64
_DATES = ("1999-12-31", "2011-06-15", "2020-02-29", "2024-10-06")


def synthetic_rows(schema: Schema, n_rows: int, readers: Iterable[Reader] = (), odd_rows: int = 0) -> Table:
    """A table of this schema, the same at every call. No value comes from anywhere but the forms.

    Numbers lie around the readers' thresholds and centres, and text is what they all know. Each of the last
    `odd_rows` has missing values or, every third, new categories.
    """
    near: dict[int, list[float]] = defaultdict(list)
    known: dict[int, list[Any]] = {}
    dates: dict[int, list[str]] = {}  # for text that a model reads as dates
    for model, own, positions in readers:
        words = {entry.column: entry.words for entry in model.vocabularies}
        for place, fitted in zip(positions, own.types):
            if fitted.levels:
                known.setdefault(place, list(fitted.levels))
            elif fitted.kind == "datetime" and schema.types[place].kind != "datetime":
                dates[place] = [f"{date}T00:00:00Z" if "," in fitted.dtype else date for date in _DATES]
        for column, marks, exact in _landmarks(model.form, np.arange(model.width)):
            place, values = positions[column], marks.tolist()
            if own.types[column].kind in ("category", "text") and column not in model.by_value:
                spelled = (*own.types[column].levels, *words.get(column, ()))
                values, exact = [spelled[int(v)] for v in values if exact and 0 <= v < len(spelled)], True
            if not exact:
                near[place] += values
            elif values:
                shared = set(values)
                known[place] = [v for v in known.get(place, values) if v in shared] or values
    random = np.random.default_rng(0)
    if schema.container == "sparse":
        return _sparse_rows(schema, n_rows, near, random)
    # A row's numbers share a size, so that a linear model is not saturated in all the rows.
    sizes = 10.0 ** random.uniform(-3, 3, n_rows)
    signed = np.arange(n_rows) % 2 == 1
    columns = {}
    for place, fitted in enumerate(schema.types):
        noise = random.standard_normal(n_rows)
        numbers = np.where(signed, noise, np.abs(noise)) * sizes
        if near.get(place):
            around = random.choice(near[place], n_rows) * (1 + 0.05 * noise)
            numbers = np.where(np.arange(n_rows) % 4 < 3, around, numbers)
        values = _column(fitted, numbers, known.get(place, []), random)
        if place in dates and fitted.kind == "text":
            values = random.choice(dates[place], n_rows).astype(object)
        for row in range(n_rows - odd_rows, n_rows):
            if row % 3 == 0 and fitted.kind in ("category", "text"):
                values[row] = _new_value(fitted) if random.random() < 0.5 else values[row]
            elif row % 3 and random.random() < 0.3:
                values[row] = None
        columns[place] = values
    return cast(pd.DataFrame(columns), schema, schema.names)


def _column(fitted: ColumnType, numbers: np.ndarray, known: list[Any], random: Any) -> np.ndarray:
    if fitted.kind == "category":  # not the words that only an imputer gives
        known = list(filter(set(fitted.levels).__contains__, known))
    choices = (
        known or list(fitted.levels) or (["one", "two words", "three more words"] * (fitted.kind == "text"))
    )
    if choices:
        values = np.fromiter(choices, object)[random.integers(len(choices), size=len(numbers))]
        return values.astype(np.float64) if fitted.kind == "number" else values
    if fitted.kind == "datetime":
        seconds = np.where(np.abs(numbers) > 1e6, numbers, 1.6e9 + 1e5 * numbers).clip(-4e9, 4e9)
        return np.array(pd.to_datetime(seconds.astype(np.int64), unit="s", utc="," in fitted.dtype), object)
    if fitted.kind != "number":
        return np.full(len(numbers), None)
    if fitted.dtype == "bool":
        return random.integers(2, size=len(numbers)).astype(np.float64)
    whole = np.dtype(fitted.dtype).kind in "iu"
    return np.round(numbers) if whole else numbers.clip(-6e4, 6e4) if fitted.dtype == "float16" else numbers


def _new_value(fitted: ColumnType) -> Any:
    numeric = fitted.levels and all(isinstance(level, int | float) for level in fitted.levels)
    return max(fitted.levels) + 1 if numeric else "(a new value)"


def _sparse_rows(schema: Schema, n_rows: int, near: dict[int, list[float]], random: Any) -> Table:
    from scipy.sparse import csr_matrix  # here, so that dense serving needs no scipy

    pool = np.fromiter(near, np.intp) if near else np.arange(len(schema))
    each = min(_MOST_ENTRIES, (len(pool) + 1) // 2)
    columns = np.concatenate([np.sort(random.choice(pool, each, replace=False)) for _ in range(n_rows)])
    data = np.array([random.choice(near[c]) if near else 1.0 for c in columns]) * random.lognormal(
        size=len(columns)
    )
    rows = csr_matrix((data, columns, np.arange(n_rows + 1) * each), shape=(n_rows, len(schema)))
    return cast(rows, schema, schema.names)


def _landmarks(form: Form, sources: np.ndarray) -> Generator[tuple[int, np.ndarray, bool], None, np.ndarray]:
    """(input, values, exact): values of an input that the form looks up, or else compares with or subtracts.

    `sources` says which input each of the form's columns still is, or -1. Returns the same for its outputs.
    """
    if isinstance(form, Chain):
        for step in form.steps:
            sources = yield from _landmarks(step, sources)
        return sources
    if isinstance(form, Concat):
        parts = []
        for branch in form.branches:
            part = yield from _landmarks(branch, sources)
            parts.append(part)
        return np.concatenate(parts)
    if isinstance(form, Select):
        return sources[form.columns]
    name = form.function if isinstance(form, Link) else form.operation if isinstance(form, Columnwise) else ""
    if isinstance(form, Finite) or name in ("float32", "fill", "blank"):
        return sources
    live = np.flatnonzero(sources >= 0).tolist()
    if isinstance(form, Columnwise) and name == "add":
        yield from ((sources[c], -form.operand.take([c], mode="clip"), False) for c in live)
    elif isinstance(form, Lookup):
        starts = starts_of(form.sizes)
        yield from ((sources[c], form.keys[starts[c] : starts[c] + form.sizes[c]], True) for c in live)
    elif isinstance(form, Trees) and live:
        sample = slice(None, None, len(form.feature) // (_MOST_MARKS * len(sources)) + 1)
        feature, threshold = form.feature[sample], form.threshold[sample]
        usable = np.abs(threshold) < 1e30
        for column in np.intersect1d(feature[usable], live):
            yield sources[column], threshold[usable & (feature == column)][:_MOST_MARKS], False
    return np.full(form.outputs(len(sources)), -1)
