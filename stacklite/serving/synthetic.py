"""Made-up rows on which array forms are probed and saved models are checked.

Random values would mostly get one dull answer, which checks nothing. So the rows come from what the models
have learned: numbers lie around their thresholds and centres, and text is what they know.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.walk import Feature, leaves
from stacklite.data.casting import cast, read
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.tables import Table, take_rows
from stacklite.forms import (
    ArrayModel,
    Chain,
    Columnwise,
    Concat,
    Finite,
    Form,
    Link,
    Lookup,
    Select,
    SymmetricTrees,
    Terms,
    Trees,
)
from stacklite.forms.base import RejectedValue, starts_of
from stacklite.forms.compose import descend
from stacklite.forms.distances import TrainingRows
from stacklite.serving.encoding import Encoder

#: An array model, or an estimator that has none, with the columns that it reads.
Reader = tuple[Any, Inputs]
#: A column, values that matter in it, and whether it should hold these very values or numbers near them.
Hint = tuple[int, list[Any], bool]

_MOST_MARKS, _MOST_ENTRIES = 64, 64
_DATES = ("1999-12-31", "2011-06-15", "2020-02-29", "2024-10-06")
_WORDS = ("one", "two words", "three more words")


def check_row_count(schema: Schema) -> int:
    """Return how many check rows a file keeps for a table of this width."""
    return 16 if len(schema) <= 2**10 else 4 if len(schema) <= 2**21 else 1


def check_rows(schema: Schema, readers: Sequence[Reader]) -> Table:
    """Make at most `check_row_count` rows that every array model among the readers accepts."""
    n_rows = check_row_count(schema)
    table = synthetic_rows(schema, 2 * n_rows, readers)
    accepted = np.ones(2 * n_rows, bool)
    for model, inputs in readers:
        if isinstance(model, ArrayModel):
            accepted &= accepted_rows(
                model, Encoder(inputs, model).from_table(read(inputs, table, "a check"))
            )
    return take_rows(table, np.flatnonzero(accepted)[:n_rows])


def accepted_rows(model: ArrayModel, x: Any) -> np.ndarray:
    """Return a mask of the rows that an array model answers with finite numbers."""
    try:
        return np.isfinite(model.apply(x)).all(axis=1)
    except RejectedValue:
        if not (half := x.shape[0] // 2):
            return np.zeros(1, bool)
        return np.concatenate([accepted_rows(model, x[:half]), accepted_rows(model, x[half:])])


def synthetic_rows(schema: Schema, n_rows: int, readers: Sequence[Reader] = (), odd_rows: int = 0) -> Table:
    """Make a table of this schema that suits the readers, and is the same at every call.

    Each of the last `odd_rows` has missing values or, every third, new categories.
    """
    random = np.random.default_rng(0)
    near: dict[int, list[float]] = defaultdict(list)
    types = () if schema.container == "sparse" else schema.types
    choices = {p: t.levels or (0, 1) for p, t in enumerate(types) if t.levels or t.dtype == "bool"}
    for model, inputs in readers:
        hints = _form_hints if isinstance(model, ArrayModel) else _estimator_hints
        for column, values, exact in hints(model, inputs):
            place = inputs.positions[column]
            if not exact:
                near[place] += values
            elif shared := tuple(filter(set(values).__contains__, choices.get(place, values))):
                choices[place] = shared
    if schema.container == "sparse":
        return _sparse_rows(schema, n_rows, near, random)
    # A row's numbers share a size, so that a linear model is not saturated in all the rows.
    rows, sizes, columns = np.arange(n_rows), 10.0 ** random.uniform(-3, 3, n_rows), {}
    for place, fitted in enumerate(schema.types):
        noise = random.standard_normal(n_rows)
        numbers = np.where(rows % 2, noise, np.abs(noise)) * sizes
        if near.get(place):
            numbers = np.where(rows % 4 < 3, random.choice(near[place], n_rows) * (1 + 0.05 * noise), numbers)
        columns[place] = values = _made_up_column(fitted, numbers, choices.get(place, ()), random)
        for row in range(n_rows - odd_rows, n_rows):
            if row % 3 == 0 and fitted.kind in ("category", "text") and random.random() < 0.5:
                values[row] = _new_value(fitted)
            elif row % 3 and random.random() < 0.3:
                values[row] = None
    return cast(pd.DataFrame(columns), schema, schema.names)


def _made_up_column(fitted: ColumnType, numbers: np.ndarray, choices: Sequence[Any], random: Any) -> Any:
    if choices := choices or (_WORDS if fitted.kind == "text" else ()):
        values = np.fromiter(choices, object)[random.integers(len(choices), size=len(numbers))]
        if fitted.kind != "number":
            return values
        numbers = values.astype(np.float64)
        is_codes = fitted.dtype == "object" and not (numbers % 1).any()
        return np.fromiter(map(int, numbers), object) if is_codes else numbers
    if fitted.kind == "datetime":
        seconds = np.where(np.abs(numbers) > 1e6, numbers, 1.6e9 + 1e5 * numbers).clip(-4e9, 4e9)
        return np.array(pd.to_datetime(seconds.astype(np.int64), unit="s", utc=fitted.has_zone), object)
    if fitted.kind != "number":
        return np.full(len(numbers), None)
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
    data = np.array([random.choice(near.get(c, [1.0])) for c in columns]) * random.lognormal(
        size=len(columns)
    )
    rows = csr_matrix((data, columns, np.arange(n_rows + 1) * each), shape=(n_rows, len(schema)))
    return cast(rows, schema, schema.names)


def first_readers(estimator: Any, schema: Schema) -> list[tuple[Any, list[Any]]]:
    """Find the transformers in a fitted estimator that get the table's own values, with their columns."""
    readers: list[tuple[Any, list[Any]]] = []
    changed: set[Any] = {None}

    def outputs(step: Any, features: Sequence[Feature]) -> Sequence[Feature] | None:
        if hasattr(step, "statistics_"):  # an imputer leaves the values that are there
            return features
        if changed.isdisjoint(columns := [feature.column for feature in features]):
            readers.append((step, columns))
        changed.update(columns)
        return None

    if schema.container != "sparse":
        with suppress(IndexError):  # an imputer added or dropped columns
            list(leaves(estimator, [Feature(str(name), p) for p, name in enumerate(schema.names)], outputs))
    return readers


def _estimator_hints(estimator: Any, inputs: Inputs) -> Iterator[Hint]:
    """Yield hints from the scalers, encoders and vectorizers that read an estimator's columns first."""
    random = np.random.default_rng(0)
    for step, columns in first_readers(estimator, inputs.schema):
        if hasattr(step, "categories_"):
            yield from ((c, own[pd.notna(own)].tolist(), True) for c, own in zip(columns, step.categories_))
        elif hasattr(step, "scale_") and hasattr(step, "inverse_transform"):
            usual = np.asarray(step.inverse_transform(random.uniform(-1, 1, (32, step.n_features_in_))))
            yield from ((c, values, True) for c, values in zip(columns, usual.T.tolist()))
        elif hasattr(step, "vocabulary_") and len(columns) == 1:
            yield columns[0], _sentences(sorted(step.vocabulary_)), True


def _sentences(terms: Sequence[str], stop_words: Sequence[str] = ()) -> list[str]:
    """Make texts of a few terms, some of them repeated, capitalised or set apart by other characters."""
    random, words = np.random.default_rng(0), [*stop_words[:1], "x", "", "Été"]
    picks = ([terms[n] for n in own] for own in random.integers(len(terms), size=(32, 6)).tolist())
    return [
        f"{a} {b}, {c.upper()} {words[n % len(words)]} {d}-{e} {f} {a}."
        for n, (a, b, c, d, e, f) in enumerate(picks)
    ]


def _form_hints(model: ArrayModel, inputs: Inputs) -> Iterator[Hint]:
    types, words = inputs.schema.types, model.words
    are_numbers = all(own.kind == "number" for own in inputs.schema.distinct)
    for column, (fitted, place) in enumerate(() if are_numbers else zip(types, inputs.positions)):
        if fitted.levels:
            yield column, list(fitted.levels), True
        elif fitted.kind == "datetime" and inputs.source.types[place].kind == "text":
            yield column, [f"{date}T00:00:00Z" if fitted.has_zone else date for date in _DATES], True
    for form in descend(model.form) if model.text_columns else ():
        if isinstance(form, Terms) and form.terms:
            yield form.column, _sentences(form.terms, form.stop_words), True
    for column, marks, exact in _landmarks(model.form, np.arange(model.width)):
        if types[column].kind not in ("category", "text") or column in model.by_value:
            yield column, marks.tolist(), exact
        elif exact:
            spelled = (*types[column].levels, *words.get(column, ()))
            yield column, [spelled[int(code)] for code in marks if 0 <= code < len(spelled)], True


def _landmarks(form: Form, sources: np.ndarray) -> Generator[tuple[int, np.ndarray, bool], None, np.ndarray]:
    """Yield, like hints, the values that a form looks up in an input, compares it with or subtracts from it.

    `sources` says for each of the form's columns which input it still holds unchanged, or else is -1. The
    generator returns the same for the form's outputs.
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
    if isinstance(form, Finite) or name in ("float32", "fill", "blank", "mask", "mark_zeros"):
        return sources
    live = np.flatnonzero(sources >= 0).tolist()
    if isinstance(form, Columnwise) and name == "add":
        yield from ((sources[c], -form.operand.take([c], mode="clip"), False) for c in live)
    elif isinstance(form, TrainingRows) and form.is_dense:
        yield from ((sources[c], form.center[[c]], False) for c in live)
    elif isinstance(form, Lookup):
        starts = starts_of(form.sizes)
        yield from ((sources[c], form.keys[starts[c] : starts[c] + form.sizes[c]], True) for c in live)
    elif isinstance(form, Trees | SymmetricTrees) and live:
        sample = slice(None, None, len(form.feature) // (_MOST_MARKS * len(sources)) + 1)
        feature, threshold = form.feature[sample], form.threshold[sample]
        usable = np.abs(threshold) < 1e30
        for column in np.intersect1d(feature[usable], live):
            yield sources[column], threshold[usable & (feature == column)][:_MOST_MARKS], False
    return np.full(form.outputs(len(sources)), -1)
