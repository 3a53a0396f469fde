"""Converters for the starter's encoders and networks, and the types in which its encoders get columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.compose import ColumnTransformer

from stacklite.adapters.flow import CannotConvert, Flow, entries
from stacklite.adapters.walk import first_step
from stacklite.data.schema import ColumnType, Container
from stacklite.data.selection import resolve
from stacklite.forms import Finite, Form, Link, OneHot, chain, concat
from stacklite.forms.builders import (
    affine,
    classify,
    clipped,
    columnwise,
    combined,
    logistic,
    lookup,
    select,
)
from stacklite.models.dates import DateNumbers, text_date_type
from stacklite.models.encoders import CommonLevels, frequent_levels


def encoders_types(reader: Any, frame: pd.DataFrame, types: tuple[ColumnType, ...]) -> tuple[ColumnType, ...]:
    """Return the types in which a model gets a frame, if its first step hands columns to our encoders.

    Text for `DateNumbers` is parsed when the table is read, so that it reaches the array form as numbers.
    A category for `CommonLevels` loses its rare levels, so that no file holds them.
    """
    wanted = list(types)
    for encoder, place in _first_readers(reader, frame):
        own, column = types[place], frame.iloc[:, place]
        if type(encoder) is DateNumbers and own.kind in ("text", "category"):
            wanted[place] = text_date_type(column) or own
        elif type(encoder) is CommonLevels and own.kind == "category":
            common = set(frequent_levels(column))
            wanted[place] = replace(own, levels=tuple(level for level in own.levels if level in common))
    return tuple(wanted)


def _first_readers(reader: Any, frame: pd.DataFrame) -> Iterator[tuple[Any, int]]:
    for _, step, columns in (
        reader.transformers if type(reader) is ColumnTransformer else [("", reader, None)]
    ):
        if type(encoder := first_step(step)) in (DateNumbers, CommonLevels):
            yield from ((encoder, place) for place in resolve(columns, frame, type(encoder).__name__))


def date_numbers(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    cycles = [
        chain(columnwise("add", lead), columnwise("remainder", length)) for lead, length in estimator.cycles
    ]
    if any(column.kind != "datetime" for column in flow.columns):
        raise CannotConvert("it parses dates from text")
    return concat(chain(), *cycles), flow.numbers(len(flow) * (1 + len(cycles)))


def level_codes(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    # Every level gets a key, also past `most`, so that members with different limits share one input.
    keys, sizes = [flow.keys(*column) for column in enumerate(estimator.levels_)], estimator.sizes_
    codes = lookup([(own[: size - 2], range(size - 2), size - 1, size - 2) for own, size in zip(keys, sizes)])
    if estimator.output == "codes":
        return codes, flow.numbers(len(flow))
    container: Container = "sparse" if estimator.output == "sparse" else "array"
    return chain(codes, OneHot(sizes.astype(np.int32))), flow.numbers(sizes.sum(), "float64", container)


def bounded_numbers(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    flow.as_numbers()
    form = chain(
        Finite(True),
        select(estimator.sources_),
        clipped(estimator.lows_, estimator.highs_),
        columnwise("add", -estimator.centres_),
        columnwise("divide", estimator.scales_),
        columnwise("fill", estimator.fills_),
    )
    container: Container = "sparse" if flow.container == "sparse" else "array"
    return form, flow.numbers(len(estimator.sources_), "float64", container)


def network(estimator: Any, method: str, flow: Flow) -> Form:
    """Convert the ensemble into one wide network, in which no unit reads those of another network."""
    flow.as_numbers()
    (first, *middle, last), (*biases, last_bias) = estimator.coefs_, estimator.intercepts_
    matrices = [np.hstack(first), *(block_diag(*own) for own in middle)]
    activation = combined("multiply", chain(), Link("sigmoid"))
    hidden = (chain(affine(matrix, bias), activation) for matrix, bias in zip(matrices, biases))
    mean = affine(np.vstack(last).astype(np.float64) / len(last), last_bias.mean(axis=0))
    scores, width = chain(Finite(False), *hidden, mean), last.shape[2]
    if not hasattr(estimator, "classes_"):
        return chain(scores, columnwise("multiply", estimator.scale_), columnwise("add", estimator.centre_))
    if estimator.multi_label_:
        return chain(scores, columnwise("greater", 0) if method == "predict" else Link("sigmoid"))
    return chain(scores, classify(method, width, logistic(width)))


_TRAINING = "decay dropout hidden_layer_sizes n_networks quantile random_state steps"

PREDICTORS = entries("stacklite", "NetworkClassifier NetworkRegressor", network, _TRAINING)
TRANSFORMERS = {
    **entries("stacklite", "BoundedNumbers", bounded_numbers, "pieces"),
    **entries("stacklite", "CommonLevels", level_codes, "most output"),
    **entries("stacklite", "DateNumbers", date_numbers),
}
