"""Converters for the transformers that are not linear: powers, quantiles, products and row norms."""

from functools import cache
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebinterpolate

from stacklite.adapters.flow import CannotConvert, Flow, entries, private
from stacklite.adapters.sklearn.transformers import scaler
from stacklite.forms import Chebyshev, Combine, Finite, Form, Link, chain, concat
from stacklite.forms.builders import (
    affine,
    at_least,
    clipped,
    columnwise,
    combined,
    constant,
    divided_by,
    interpolate,
    logit,
    rounded,
    select,
)

# QuantileTransformer keeps its normal output within the quantiles of this probability and its complement.
_TAIL = 1e-7
# A form spells out every product, also those of a sparse row's zeros.
_MOST_SPARSE_PRODUCTS = 2**14


def power(estimator: Any, flow: Flow, inverse: bool = False) -> tuple[Form, Flow]:
    dtype, flow.survey.inexact = flow.as_floats(), True
    out, powers = flow.numbers(len(flow), dtype), estimator.lambdas_
    scaling = scaler(private(estimator, "_scaler"), out, inverse)[0] if estimator.standardize else chain()

    def curve(powers: np.ndarray, logarithm: str, exponential: str) -> Form:
        # At a power of 0 the curve is a logarithm, and a tiny power gives the same numbers.
        factor = np.where(np.abs(powers) < np.finfo(dtype).eps, 2.0**-60, powers)
        multiply, divide = columnwise("multiply", factor), columnwise("divide", factor)
        if inverse:
            return rounded(dtype, multiply, Link("log1p"), divide, Link(exponential))
        return rounded(dtype, Link(logarithm), multiply, Link("expm1"), divide)

    if estimator.method == "box-cox":
        bent = chain(chain() if inverse else Link("positive"), curve(powers, "log", "exp"))
    else:  # Yeo-Johnson has a curve for each side of 0, and each is 0 on the other side.
        flip, positive = columnwise("multiply", -1), columnwise("maximum", 0)
        upper = chain(positive, curve(powers, "log1p", "expm1"))
        bent = combined("add", upper, chain(flip, positive, curve(2 - powers, "log1p", "expm1"), flip))
    return chain(Finite(True), *((scaling, bent) if inverse else (bent, scaling))), out


def quantiles(estimator: Any, flow: Flow, inverse: bool = False) -> tuple[Form, Flow]:
    if flow.container == "sparse":
        raise CannotConvert("its QuantileTransformer treats a stored zero and an absent one differently")
    dtype, is_normal = flow.as_floats(), estimator.output_distribution == "normal"
    columns, shares, out = estimator.quantiles_.T, estimator.references_, flow.numbers(len(flow), dtype)
    if inverse:
        values = chain(
            _normal_shares() if is_normal else chain(), interpolate([(shares, c) for c in columns])
        )
        return chain(Finite(True), rounded(dtype, values)), out
    # A repeated quantile gets the mean of its highest and its lowest share.
    flip, low, high = columnwise("multiply", -1), columns[:, 0], columns[:, -1]
    upward = interpolate([(own, shares) for own in columns])
    downward = chain(flip, interpolate([(-own[::-1], shares[::-1]) for own in columns]))
    middle = rounded(dtype, chain(combined("add", upward, downward), columnwise("multiply", 0.5)))
    if not is_normal:
        # Only the lowest value itself counts as low, which matters in a column whose values are all the same.
        not_low = chain(columnwise("mask", low), Link("isnan"), flip, columnwise("add", 1))
        return chain(Finite(True), _with_ends(middle, not_low, at_least(high))), out
    margin, flow.survey.inexact = np.array(_TAIL, dtype), True
    not_low = chain(rounded(dtype, columnwise("add", -margin)), at_least(low))
    is_high = chain(rounded(dtype, columnwise("add", margin)), columnwise("greater", high))
    return chain(Finite(True), _with_ends(middle, not_low, is_high), rounded(dtype, _normal_scores())), out


def _with_ends(shares: Form, not_low: Form, is_high: Form) -> Form:
    """Make the share of a high value 1, and that of a low value 0."""
    return combined("minimum", combined("maximum", shares, is_high), not_low)


@cache
def _normal_scores() -> Form:
    """Turn shares into quantiles of the normal distribution, to about 13 digits."""
    from scipy.special import expit, ndtri

    # As a function of arcsinh(log odds / 3), the quantile is so smooth that a short series gives it.
    inner = 0.99 * _TAIL
    reach = np.arcsinh(np.log((1 - inner) / inner) / 3)

    def ratio(square: np.ndarray) -> np.ndarray:
        """Return quantile / argument by the argument's square. That needs half the terms, as it is odd."""
        argument = reach * np.sqrt((square + 1) / 2)
        return -ndtri(expit(-3 * np.sinh(argument))) / argument

    series = Chebyshev(chebinterpolate(ratio, 26))
    ratios = chain(Link("square"), columnwise("multiply", 2 / reach**2), columnwise("add", -1), series)
    return chain(
        clipped(inner, 1 - inner),
        logit(),
        columnwise("divide", 3),
        Link("arcsinh"),
        combined("multiply", chain(), ratios),
        clipped(ndtri(_TAIL - np.spacing(1)), ndtri(1 - (_TAIL - np.spacing(1)))),
    )


@cache
def _normal_shares() -> Form:
    """Apply the normal distribution function. In the tails it gives 0 or 1, as QuantileTransformer does."""
    from scipy.special import ndtr, ndtri

    edge = -ndtri(_TAIL - np.spacing(1) / 2)
    series = Chebyshev(chebinterpolate(lambda t: ndtr(edge * t), 63))
    shares = chain(clipped(-edge, edge), columnwise("divide", edge), series)
    return _with_ends(shares, at_least(-edge), at_least(edge))


def polynomial(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    dtype, width, degree = flow.as_floats(), len(flow), estimator.degree
    if flow.container == "sparse" and estimator.n_output_features_ > _MOST_SPARSE_PRODUCTS:
        raise CannotConvert(f"it makes more than {_MOST_SPARSE_PRODUCTS:,} products of sparse columns")
    lowest, highest = degree if np.ndim(degree) else (1, degree)
    choose = combinations if estimator.interaction_only else combinations_with_replacement
    parts = [constant([1])] * estimator.include_bias
    for n_factors in range(max(1, lowest), highest + 1):
        if terms := list(choose(range(width), n_factors)):
            # scikit-learn multiplies from the last factor to the first.
            factors = [select(columns) for columns in np.array(terms).T[::-1]]
            product: Form = factors[0]
            for factor in factors[1:]:
                product = rounded(dtype, combined("multiply", product, factor))
            parts.append(product)
    out = flow.numbers(estimator.n_output_features_, dtype, flow.in_one_array().container)
    return chain(Finite(False), concat(*parts)), out


def normalizer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    dtype, width = flow.as_floats(), len(flow)
    flow.survey.inexact = True
    if flow.container == "sparse":
        unit = rounded(dtype, Link(f"unit_{estimator.norm}"))
        return chain(Finite(False), unit), flow.numbers(width, dtype, "sparse")
    total = affine(np.ones((width, 1)))
    sizes = {
        "l1": (Link("abs"), total),
        "l2": (Link("square"), total, Link("sqrt")),
        "max": (Link("abs"), Combine("maximum", width)),
    }
    # Dense rows that are hardly longer than 0 stay as they are.
    unit = divided_by(rounded(dtype, *sizes[estimator.norm]), width, 10 * np.finfo(dtype).eps)
    return chain(Finite(False), rounded(dtype, unit)), flow.numbers(width, dtype)


INVERTIBLE = {
    **entries("sklearn", "PowerTransformer", power, "copy method standardize"),
    **entries(
        "sklearn",
        "QuantileTransformer",
        quantiles,
        "copy ignore_implicit_zeros n_quantiles output_distribution random_state subsample",
    ),
}
TRANSFORMERS = {
    **INVERTIBLE,
    **entries("sklearn", "PolynomialFeatures", polynomial, "degree include_bias interaction_only order"),
    **entries("sklearn", "Normalizer", normalizer, "copy norm"),
}
