"""Synthetic rows for an estimator without an array form, from what its first steps have learned.

Rows that ignore its scaler, its categories and its vocabulary get one dull answer, which checks nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.schema import ColumnType, Schema
from stacklite.data.tables import Table
from stacklite.forms import ArrayModel, chain
from stacklite.serving.synthetic import synthetic_rows

_VALUES, _WORDS_IN_SENTENCE = 32, 5


def hinted_rows(estimator: Any, schema: Schema, n_rows: int) -> Table | None:
    """A table of the schema on which the estimator was fitted; None where it gives no hint."""
    usual = {} if schema.container == "sparse" else dict(_usual(estimator, range(len(schema))))
    if not usual:
        return None
    # The generator draws from the levels that a reader's columns have.
    types = tuple(ColumnType("category", levels=tuple(values)) for values in usual.values())
    reader = ArrayModel(chain(), len(types)), Schema("array", range(len(types)), types), list(usual)
    return synthetic_rows(schema, n_rows, [reader])


def _usual(step: Any, places: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
    """(place, values) for the columns, at these places in the table, that a fitted step reads."""
    random = np.random.default_rng(0)
    if hasattr(step, "steps"):
        first = next((inner for _, inner in step.steps if not hasattr(inner, "statistics_")), None)
        yield from _usual(first, places)  # an imputer leaves columns as they are
    elif hasattr(step, "transformers_"):
        columns = getattr(step, "_transformer_to_input_indices", {})
        for name, inner, _ in step.transformers_:
            yield from _usual(inner, [places[column] for column in columns.get(name, ())])
    elif hasattr(step, "transformer_list"):
        for _, inner in step.transformer_list:
            yield from _usual(inner, places)
    elif wrapped := [name for name in ("best_estimator_", "regressor_") if hasattr(step, name)]:
        yield from _usual(getattr(step, wrapped[0]), places)
    elif hasattr(step, "categories_"):
        yield from zip(places, (levels[pd.notna(levels)].tolist() for levels in step.categories_))
    elif hasattr(step, "scale_") and hasattr(step, "inverse_transform"):
        scaled = random.uniform(-1, 1, (_VALUES, step.n_features_in_))
        yield from zip(places, np.asarray(step.inverse_transform(scaled)).T.tolist())
    elif hasattr(step, "vocabulary_") and len(places) == 1:
        picks = random.choice(np.array(sorted(step.vocabulary_), object), (_VALUES, _WORDS_IN_SENTENCE))
        yield places[0], list(map(" ".join, picks))
