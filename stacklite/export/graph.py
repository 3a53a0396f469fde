"""Writing an ONNX graph as a sequence of calls."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stacklite.errors import InputError, import_extra, quote

# `TreeEnsemble`, the first operator for trees that computes in double precision, came with ai.onnx.ml 5.
OPSETS, IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")


class Tensor(str):
    """The name of an input or of a node's result. Any other argument of a node is a constant."""


class Graph:
    """Collects nodes. `graph.Add(x, 1.0)` adds an `Add` node, and returns its result.

    A call that was made before returns the earlier result, so steps that models share are computed once.
    """

    def __init__(self, prefix: str) -> None:
        """`prefix` starts the names of our own tensors, and must start none of the user's names."""
        self.onnx, self.prefix = import_extra("onnx", "onnx"), prefix
        self.inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._made: dict[Hashable, Tensor] = {}
        self._checks: dict[Tensor, None] = {}

    def __getattr__(self, operator: str) -> Callable[..., Tensor]:
        return partial(self._node, operator)

    def input(self, name: str, dtype: Any, width: int, about: str) -> Tensor:
        described = self._described(name, dtype, ["rows", width], about)
        if self.inputs.setdefault(name, described) != described:
            raise InputError(f"models read column {quote(name)} in two ways, such as text and dates")
        return Tensor(name)

    def cast(self, x: Tensor, dtype: Any = np.float64) -> Tensor:
        return self.Cast(x, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rounded(self, x: Tensor, dtype: Any = np.float32) -> Tensor:
        return self.cast(self.cast(x, dtype))

    def beside(self, *parts: Tensor) -> Tensor:
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=1)

    def columns(self, x: Tensor, positions: Any) -> Tensor:
        return self.Gather(x, np.asarray(positions, np.int64), axis=1)

    def row_sums(self, x: Tensor) -> Tensor:
        return self.ReduceSum(x, [1])

    def demand_finite(self, x: Tensor) -> None:
        """Make a run fail if the matrix x holds NaN or infinity, where `predict` would raise an error."""
        self._checks[x] = None

    def demand_none(self, faults: Tensor) -> None:
        """Make a run fail if any of these booleans is true."""
        self.demand_finite(self.Where(faults, np.nan, 0.0))

    def output(self, name: str, x: Tensor, dtype: Any, shape: Sequence[int]) -> None:
        """Make x an output, in which each row has this shape. Call it once all checks have been demanded.

        ONNX has no assertion. So if a check fails, x is reshaped to a shape that no runtime can accept.
        """
        wanted: Any = [0, *shape]
        if self._checks:
            sound = self.Less(self.Abs(self.ReduceSum(self.beside(*self._checks), keepdims=0)), np.inf)
            wanted = self.Where(sound, wanted, [-2] * len(wanted))
        arguments = [x, wanted if self._checks else self._constant(np.array(wanted))]
        title = f"No {name}: a row has a value that a model cannot take"
        self._nodes.append(self.onnx.helper.make_node("Reshape", arguments, [name], title))
        self._outputs.append(self._described(name, dtype, ["rows", *shape]))

    def model(self, order: Sequence[str] = (), about: str = "") -> Any:
        """Finish the graph, with its inputs in this order."""
        helper, inputs = self.onnx.helper, [self.inputs[name] for name in order or self.inputs]
        graph = helper.make_graph(self._nodes, "stack", inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="stacklite", doc_string=about
        )

    def _described(self, name: str, dtype: Any, shape: list[Any], about: str = "") -> Any:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, shape, about)

    def _node(self, operator: str, *arguments: Any, **attributes: Any) -> Tensor:
        inputs = [x if isinstance(x, Tensor) else self._constant(np.asarray(x)) for x in arguments]
        for key, value in attributes.items():
            attributes[key] = (
                self.onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            )
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else None
        node = self.onnx.helper.make_node(operator, inputs, [], domain=domain, **attributes)
        if (key := node.SerializeToString()) not in self._made:
            node.output.append(self._name(key))
            self._nodes.append(node)
        return self._made[key]

    def _constant(self, array: np.ndarray) -> Tensor:
        tensor = self.onnx.numpy_helper.from_array(array)
        if (key := ("constant", tensor.SerializeToString())) not in self._made:
            tensor.name = self._name(key)
            self._constants.append(tensor)
        return self._made[key]

    def _name(self, key: Hashable) -> Tensor:
        return self._made.setdefault(key, Tensor(f"{self.prefix}{len(self._made)}"))
