"""Each array form as ONNX nodes, in double precision."""

from functools import partial, reduce, singledispatch
from typing import Any

import numpy as np

from stacklite import forms
from stacklite.errors import InputError
from stacklite.export import ensembles
from stacklite.export.functions import ONNX_LINKS, ONNX_OPERATIONS
from stacklite.export.graph import Graph, Tensor
from stacklite.forms.base import starts_of

_NOT_EXPORTED = {
    forms.HashLookup: "CatBoost's counters of categories, which a larger one_hot_max_size avoids,",
    forms.Neighbors: "nearest-neighbor models",
    forms.Terms: "text vectorizers",
}
_NEUTRAL = {"add": 0, "multiply": 1, "divide": 1}
# Two rounds settle the coupling of any probability between two classes.
_COUPLING_ROUNDS = 2
# Beyond this value of gamma * (distance to the center) ** 2, a matrix product loses digits that matter.
_MOST_SPREAD = 1e3


@singledispatch
def translate(form: forms.Form, graph: Graph, x: Tensor, width: int) -> Tensor:
    """Add the nodes that apply a form to x, a matrix of `width` columns, and return their result."""
    what = next((what for kind, what in _NOT_EXPORTED.items() if isinstance(form, kind)), "its forms")
    raise InputError(f"{what} are not exported to ONNX")


translate.register(forms.Trees, ensembles.trees)
translate.register(forms.SymmetricTrees, ensembles.symmetric_trees)


@translate.register
def _chain(form: forms.Chain, graph: Graph, x: Tensor, width: int) -> Tensor:
    steps = list(form.steps)
    for place, step in enumerate(steps):
        match steps[place : place + 3]:
            case [forms.Columnwise("divide", scales), forms.Finite(), forms.Affine(weights, bias)]:
                steps[place + 2] = forms.Affine(weights / scales[:, None], bias)
                continue
        if not _is_idle(step, steps[place + 1 :]):
            x, width = translate(step, graph, x, width), step.outputs(width)
    return x


def _is_idle(step: forms.Form, later: list[forms.Form]) -> bool:
    """Tell whether a step changes nothing, or checks only what a later one does. Each node takes time."""
    if isinstance(step, forms.Columnwise):
        return bool((step.operand == _NEUTRAL.get(step.operation, np.nan)).all())
    others = (own for own in later if not (isinstance(own, forms.Columnwise) and own.operation in _NEUTRAL))
    return isinstance(step, forms.Finite) and step.allow_nan and isinstance(next(others, None), forms.Finite)


@translate.register
def _concat(form: forms.Concat, graph: Graph, x: Tensor, width: int) -> Tensor:
    return graph.beside(*(translate(branch, graph, x, width) for branch in form.branches))


@translate.register
def _select(form: forms.Select, graph: Graph, x: Tensor, width: int) -> Tensor:
    return x if np.array_equal(form.columns, range(width)) else graph.columns(x, form.columns)


@translate.register
def _finite(form: forms.Finite, graph: Graph, x: Tensor, width: int) -> Tensor:
    if form.allow_nan:
        graph.demand_none(graph.IsInf(x))
    else:
        graph.demand_finite(x)
    return x


@translate.register
def _affine(form: forms.Affine, graph: Graph, x: Tensor, width: int) -> Tensor:
    if not width:
        return graph.Expand(form.bias[None], graph.Concat(graph.Shape(x, end=1), [1], axis=0))
    return graph.Gemm(x, form.weights, form.bias)


@translate.register
def _one_hot(form: forms.OneHot, graph: Graph, x: Tensor, width: int) -> Tensor:
    sources, codes = form.tests
    return graph.cast(graph.Equal(graph.columns(x, sources), codes[:, 0]))


@translate.register
def _lookup(form: forms.Lookup, graph: Graph, x: Tensor, width: int) -> Tensor:
    places = []
    for column, (start, size) in enumerate(zip(starts_of(form.sizes), form.sizes)):
        own = np.arange(start, start + size)
        places.append(
            look_up(graph, graph.columns(x, [column]), form.keys[own], own, len(form.keys) + column)
        )
    found, missing = graph.beside(*places), graph.IsNaN(x)
    if form.strict:
        graph.demand_none(graph.And(graph.GreaterOrEqual(found, len(form.keys)), graph.Not(missing)))
    return graph.Where(missing, form.missing, graph.Gather(np.append(form.values, form.unknown), found))


def look_up(graph: Graph, x: Tensor, keys: np.ndarray, values: np.ndarray, default: float) -> Tensor:
    """Replace each key in x by its value, and anything else by `default`."""
    if not len(keys):
        return graph.Expand(np.array(default, values.dtype), graph.Shape(x))
    default_tensor = np.array([default], values.dtype)
    return graph.LabelEncoder(x, keys_tensor=keys, values_tensor=values, default_tensor=default_tensor)


@translate.register
def _columnwise(form: forms.Columnwise, graph: Graph, x: Tensor, width: int) -> Tensor:
    return ONNX_OPERATIONS[form.operation](graph, x, form.operand)


@translate.register
def _link(form: forms.Link, graph: Graph, x: Tensor, width: int) -> Tensor:
    return ONNX_LINKS[form.function](graph, x)


@translate.register
def _combine(form: forms.Combine, graph: Graph, x: Tensor, width: int) -> Tensor:
    parts = (graph.columns(x, own) for own in np.arange(width).reshape(form.parts, -1))
    return reduce(partial(ONNX_OPERATIONS[form.operation], graph), parts)


@translate.register
def _median(form: forms.Median, graph: Graph, x: Tensor, width: int) -> Tensor:
    """The median is the lowest value that has half of the weight at or below it."""
    below = graph.cast(graph.LessOrEqual(graph.Unsqueeze(x, [1]), graph.Unsqueeze(x, [2])))
    reached = graph.ReduceSum(graph.Mul(below, form.weights), [2], keepdims=0)
    enough = graph.GreaterOrEqual(reached, graph.Mul(graph.ReduceMax(reached, [1]), 0.5))
    return graph.ReduceMin(graph.Where(enough, x, np.inf), [1])


@translate.register
def _interpolate(form: forms.Interpolate, graph: Graph, x: Tensor, width: int) -> Tensor:
    first = starts_of(form.sizes)
    last = first + form.sizes - 1
    inside = graph.Min(graph.Max(x, form.keys[first]), form.keys[last])
    knot: Any = first  # a binary search, in all columns at once, for the last knot at or below the value
    for bit in reversed(range(int(form.sizes.max()).bit_length())):
        further = graph.Min(graph.Add(knot, 1 << bit), last)
        knot = graph.Where(graph.LessOrEqual(graph.Gather(form.keys, further), x), further, knot)
    rise, run = (np.diff(own, append=0) for own in (form.values, form.keys))
    slopes = np.divide(rise, run, out=np.zeros(len(run)), where=run > 0)
    along = graph.Mul(graph.Gather(slopes, knot), graph.Sub(inside, graph.Gather(form.keys, knot)))
    return graph.Add(along, graph.Gather(form.values, knot))


@translate.register
def _chebyshev(form: forms.Chebyshev, graph: Graph, x: Tensor, width: int) -> Tensor:
    """Sum the series by Clenshaw's recurrence."""
    twice = graph.Add(x, x)
    this = before = graph.Mul(x, 0.0)
    for term in form.coefficients[:0:-1]:
        this, before = graph.Add(graph.Sub(term, before), graph.Mul(twice, this)), this
    return graph.Add(graph.Sub(form.coefficients[0], before), graph.Mul(x, this))


@translate.register
def _kernel(form: forms.Kernel, graph: Graph, x: Tensor, width: int) -> Tensor:
    rows, center = form.rows, form.rows.mean(axis=0)
    squares = np.sum((rows - center) ** 2, axis=1)
    if form.function in ("poly", "sigmoid"):
        inner = graph.Gemm(x, form.gamma * rows.T, [form.coef0])
        alike = graph.Tanh(inner) if form.function == "sigmoid" else graph.Pow(inner, float(form.degree))
    elif form.function == "rbf" and form.gamma * squares.max() < _MOST_SPREAD:
        centered = graph.Sub(x, center)
        products = graph.Gemm(centered, 2 * form.gamma * (rows - center).T, -form.gamma * squares)
        alike = graph.Exp(
            graph.Sub(products, graph.Mul(graph.ReduceSumSquare(centered, [1]), float(form.gamma)))
        )
    else:
        distance = graph.ReduceSumSquare if form.function == "rbf" else graph.ReduceL1
        distances = distance(graph.Sub(graph.Unsqueeze(x, [1]), rows), [2], keepdims=0)
        alike = graph.Exp(graph.Mul(distances, -float(form.gamma)))
    return graph.Gemm(alike, form.weights)


@translate.register
def _coupling(form: forms.Coupling, graph: Graph, x: Tensor, width: int) -> Tensor:
    """Follow the form's iteration for two classes. Its one unknown is the first probability's gap from x."""
    if form.classes > 2:
        raise InputError("the probabilities of an SVC with more than two classes are not exported to ONNX")
    wins = graph.Min(graph.Max(x, 1e-7), 1 - 1e-7)
    sides, gap = (graph.Sub(1.0, wins), graph.Neg(wins)), graph.Sub(0.5, wins)
    for _ in range(_COUPLING_ROUNDS):
        errors, moved = [graph.Abs(graph.Mul(gap, graph.Sub(side, gap))) for side in sides], gap
        for side in sides:
            step = graph.Div(graph.Mul(moved, graph.Sub(moved, side)), graph.Mul(side, side))
            moved = graph.Div(graph.Add(moved, graph.Mul(side, step)), graph.Add(step, 1.0))
        gap = graph.Where(graph.Less(graph.Max(*errors), 0.0025), gap, moved)
    first = graph.Add(wins, gap)
    return graph.beside(first, graph.Sub(1.0, first))
