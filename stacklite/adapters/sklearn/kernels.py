"""Converters for support vector machines and kernel ridge regression."""

from itertools import pairwise
from typing import Any

import numpy as np

from stacklite.adapters.flow import Flow, entries, private, unknown_option
from stacklite.data.tables import to_dense
from stacklite.forms import Combine, Coupling, Finite, Form, Kernel, Link, chain, concat, stored_rows
from stacklite.forms.builders import (
    affine,
    at_least,
    columnwise,
    combined,
    constant,
    floats,
    label_if_asked,
    select,
)
from stacklite.forms.kernel import KERNELS

# Up to so many classes, one table of weights for all pairs of classes is faster than a table for each class.
_FEW_CLASSES = 12


def support_vectors(estimator: Any, method: str, flow: Flow) -> Form:
    if estimator.kernel not in ("linear", "poly", "rbf", "sigmoid"):
        raise unknown_option(estimator, "kernel", estimator.kernel)
    flow.as_numbers()  # LIBSVM always computes in float64.
    scores = chain(Finite(False), _pair_scores(estimator))
    n_classes = len(getattr(estimator, "classes_", ()))
    if method == "predict_proba":
        # With two classes, scikit-learn has turned the sign of LIBSVM's score.
        slopes = private(estimator, "_probA") * (1 if n_classes == 2 else -1)
        line = chain(columnwise("multiply", slopes), columnwise("add", -private(estimator, "_probB")))
        return chain(scores, line, Link("sigmoid"), Coupling(n_classes))
    if n_classes <= 2:
        return chain(scores, at_least(0) if n_classes and method == "predict" else chain())
    if method == "decision_function" and estimator.decision_function_shape == "ovo":
        return scores
    first, second = np.triu_indices(n_classes, 1)
    sides = np.eye(n_classes)[first] - np.eye(n_classes)[second]
    votes = affine(sides, np.arange(n_classes))  # Class i is the second of i pairs.
    if method == "predict" and not estimator.break_ties:
        return chain(scores, columnwise("greater", 0), votes, Link("argmax"))
    # The sum of a class's scores is squeezed below 1 / 3, so that it only breaks ties between the votes.
    squeezed = combined(
        "divide", chain(), chain(Link("abs"), columnwise("add", 1), columnwise("multiply", 3))
    )
    ranking = combined("add", chain(at_least(0), votes), chain(affine(sides), squeezed))
    return chain(scores, ranking, label_if_asked(method))


def _pair_scores(estimator: Any) -> Form:
    """Convert the score of each pair of classes, or the one score of a regression."""
    vectors, intercepts = estimator.support_vectors_, estimator.intercept_
    if not vectors.shape[0]:
        return constant(intercepts)
    if estimator.kernel == "linear":
        return affine(to_dense(estimator.coef_).T, intercepts)

    def kernel(rows: slice, weights: np.ndarray) -> Form:
        parameters = map(float, (private(estimator, "_gamma"), estimator.coef0, estimator.degree))
        return Kernel(*stored_rows(vectors[rows]), floats(weights), estimator.kernel, *parameters)

    duals, shift = to_dense(estimator.dual_coef_).T, columnwise("add", intercepts)
    if len(intercepts) == 1:
        return chain(kernel(slice(None), duals), shift)
    # The vectors come class by class, and each has a weight against every other class, in their order.
    spans = [slice(*ends) for ends in pairwise([0, *np.cumsum(estimator.n_support_)])]
    first, second = np.triu_indices(len(spans), 1)
    if len(spans) > _FEW_CLASSES:
        halves = np.concatenate([first * duals.shape[1] + second - 1, second * duals.shape[1] + first])
        by_class = concat(*(kernel(span, duals[span]) for span in spans))
        return chain(by_class, select(halves), Combine("add", 2), shift)
    weights = np.zeros((len(duals), len(intercepts)))
    for own, span in enumerate(spans):
        weights[span, (first == own) | (second == own)] = duals[span]
    return chain(kernel(slice(None), weights), shift)


def kernel_ridge(estimator: Any, method: str, flow: Flow) -> Form:
    from sklearn.preprocessing import normalize

    flow.as_floats()
    name = "poly" if estimator.kernel == "polynomial" else estimator.kernel
    rows = estimator.X_fit_.astype(np.float64)
    weights = floats(estimator.dual_coef_).reshape(rows.shape[0], -1)
    # These two kernels are linear in the training rows, which therefore add up to one row for each output.
    if name == "linear":
        return chain(Finite(False), affine(rows.T @ weights))
    if name == "cosine":
        return chain(Finite(False), Link("unit_l2"), affine(normalize(rows).T @ weights))
    if name not in KERNELS:
        raise unknown_option(estimator, "kernel", estimator.kernel)
    gamma = 1 / len(flow) if estimator.gamma is None else estimator.gamma
    parameters = map(float, (gamma, estimator.coef0, estimator.degree))
    return chain(Finite(False), Kernel(*stored_rows(rows), weights, name, *parameters))


PREDICTORS = {
    **entries(
        "sklearn",
        "NuSVC NuSVR SVC SVR",
        support_vectors,
        "C break_ties cache_size class_weight coef0 decision_function_shape degree epsilon gamma kernel "
        "max_iter nu probability random_state shrinking tol verbose",
    ),
    **entries("sklearn", "KernelRidge", kernel_ridge, "alpha coef0 degree gamma kernel"),
}
