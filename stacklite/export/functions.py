"""The operations of `Columnwise` and the functions of `Link`, as ONNX nodes.

ONNX Runtime lacks some of them in double precision, and its `Sigmoid` loses the digits of small results.
Those are spelled out in operators that it computes exactly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stacklite.export.graph import Graph, Tensor


def _remainder(g: Graph, x: Tensor, divisor: Any) -> Tensor:
    rest = g.Mod(x, divisor, fmod=1)
    return g.Where(g.Less(g.Mul(rest, g.Sign(divisor)), 0.0), g.Add(rest, divisor), rest)


ONNX_OPERATIONS: dict[str, Callable[[Graph, Tensor, Any], Tensor]] = {
    "add": lambda g, x, c: g.Add(x, c),
    "multiply": lambda g, x, c: g.Mul(x, c),
    "divide": lambda g, x, c: g.Div(x, c),
    "remainder": _remainder,
    "minimum": lambda g, x, c: g.Min(x, c),
    "maximum": lambda g, x, c: g.Max(x, c),
    "greater": lambda g, x, c: g.cast(g.Greater(x, c)),
    "fill": lambda g, x, c: g.Where(g.IsNaN(x), c, x),
    "mask": lambda g, x, c: g.Where(g.Equal(x, c), np.nan, x),
    "blank": lambda g, x, c: g.Where(g.LessOrEqual(g.Abs(x), c), np.nan, x),
}


def _log1p(g: Graph, x: Tensor) -> Tensor:
    """log(1 + x), corrected for the part of x that is lost when 1 is added to it."""
    total = g.Add(x, 1.0)
    lost = g.Div(g.Sub(x, g.Sub(total, 1.0)), total)
    return g.Add(g.Log(total), g.Where(g.IsNaN(lost), 0.0, lost))


def _expm1(g: Graph, x: Tensor) -> Tensor:
    return g.Mul(g.Tanh(g.Mul(x, 0.5)), g.Add(g.Exp(x), 1.0))


def _arcsinh(g: Graph, x: Tensor) -> Tensor:
    size = g.Abs(x)
    inverse = g.Reciprocal(size)  # in this spelling, neither a tiny nor a huge x is lost
    rest = g.Div(size, g.Add(inverse, g.Sqrt(g.Add(g.Mul(inverse, inverse), 1.0))))
    return g.Mul(g.Sign(x), _log1p(g, g.Add(size, rest)))


def _sigmoid(g: Graph, x: Tensor, keep: Callable[[Tensor], Tensor] = Tensor) -> Tensor:
    return keep(g.Reciprocal(keep(g.Add(keep(g.Exp(g.Neg(x))), 1.0))))


def _softmax32(g: Graph, x: Tensor) -> Tensor:
    shares = g.rounded(g.Exp(g.Sub(x, g.ReduceMax(x, [1]))))
    return g.rounded(g.Div(shares, g.rounded(g.row_sums(shares))))


def _posterior(g: Graph, x: Tensor, keep: Callable[[Tensor], Tensor] = Tensor) -> Tensor:
    top = g.ReduceMax(x, [1])
    at_top = g.Equal(x, top)
    ties = g.Sub(g.row_sums(g.cast(at_top)), 1.0)
    others = g.Add(g.row_sums(g.Where(at_top, 0.0, g.Exp(g.Sub(x, top)))), ties)
    return keep(g.Exp(g.Sub(x, keep(g.Add(top, _log1p(g, others))))))


def _normalize(g: Graph, x: Tensor) -> Tensor:
    filled = g.Where(g.Equal(g.row_sums(x), 0.0), 1.0, x)
    return g.Div(filled, g.row_sums(filled))


def _positive(g: Graph, x: Tensor) -> Tensor:
    g.demand_none(g.LessOrEqual(x, 0.0))
    return x


def _unit(g: Graph, x: Tensor, lengths: Tensor) -> Tensor:
    return g.Div(x, g.Where(g.Equal(lengths, 0.0), 1.0, lengths))


ONNX_LINKS: dict[str, Callable[[Graph, Tensor], Tensor]] = {
    "abs": lambda g, x: g.Abs(x),
    "arcsinh": _arcsinh,
    "argmax": lambda g, x: g.cast(g.ArgMax(x, axis=1)),
    "exp": lambda g, x: g.Exp(x),
    "expm1": _expm1,
    "float32": Graph.rounded,
    "isnan": lambda g, x: g.cast(g.IsNaN(x)),
    "log": lambda g, x: g.Log(x),
    "log1p": _log1p,
    "mark_zeros": lambda g, x: x,
    "normalize": _normalize,
    "positive": _positive,
    "posterior": _posterior,
    "posterior32": lambda g, x: _posterior(g, x, g.rounded),
    "sigmoid": _sigmoid,
    "sigmoid32": lambda g, x: _sigmoid(g, x, g.rounded),
    "signed_square": lambda g, x: g.Mul(x, g.Abs(x)),
    "sinh": lambda g, x: g.Mul(g.Sub(_expm1(g, x), _expm1(g, g.Neg(x))), 0.5),
    "softmax": lambda g, x: g.Softmax(x, axis=1),
    "softmax32": _softmax32,
    "sqrt": lambda g, x: g.Sqrt(x),
    "square": lambda g, x: g.Mul(x, x),
    "sublinear": lambda g, x: g.Where(g.Equal(x, 0.0), 0.0, g.Add(g.Log(x), 1.0)),
    "tanh": lambda g, x: g.Tanh(x),
    "unit_l1": lambda g, x: _unit(g, x, g.row_sums(g.Abs(x))),
    "unit_l2": lambda g, x: _unit(g, x, g.Sqrt(g.row_sums(g.Mul(x, x)))),
    "unit_max": lambda g, x: _unit(g, x, g.ReduceMax(g.Abs(x), [1])),
}
