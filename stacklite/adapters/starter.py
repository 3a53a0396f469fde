"""Converters for the starter's encoders and networks."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from stacklite.adapters.flow import CannotConvert, Flow, entries
from stacklite.data.schema import Container
from stacklite.forms import Finite, Form, Link, affine, chain, columnwise, combined, concat, lookup, select
from stacklite.forms.builders import classify, clipped, logistic, one_hot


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
    return chain(codes, one_hot(*sizes)), flow.numbers(sizes.sum(), "float64", container)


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
