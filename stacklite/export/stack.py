"""A whole stack as an ONNX model. It follows the steps under "Predicting" in specs/format.md."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stacklite.data.labels import Target
from stacklite.errors import InputError, blaming
from stacklite.export.columns import ABOUT, Column, Numbers, encode, input_columns
from stacklite.export.graph import Graph, Tensor
from stacklite.export.operators import translate
from stacklite.forms import Affine, ArrayModel, Chain, Columnwise, Finite, Form, Link, Trees, chain
from stacklite.forms.compose import steps_of
from stacklite.serving.predict import checked_stack
from stacklite.serving.probing import array_forms
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Member
from stacklite.values.stored import NoForm

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(stack: StackArtifact) -> "ModelProto":
    """Export a fitted or loaded stack, from raw columns to answers, in double precision.

    The graph is built from the array forms, so every model needs one. It needs the `onnx` extra to be built,
    and ONNX Runtime 1.21 or later to run. A run fails on a row that `predict` would refuse.

    Parameters
    ----------
    stack : StackArtifact

    Returns
    -------
    onnx.ModelProto
        It has an input of shape (n_rows, 1) for each column that a model reads, under the column's name:

        - double for numbers and booleans, with NaN for missing;
        - string for text and categories, with "" for missing. Levels must have their exact spelling;
        - int64 for categories of whole numbers, and for dates as microseconds since 1970 in UTC, with the
          lowest int64 for missing.

        A stack that was fitted on an array has one double input, `X`. The outputs are `prediction` and, if
        the stack has them, `probabilities`, as `predict` and `predict_proba` give them.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("ridge", Ridge(), ["age", "bmi"])]), X, y)
    >>> [column.name for column in sl.to_onnx(stack).graph.input]
    ['age', 'bmi']
    """
    target, names = checked_stack(stack).target, [str(name) for name in stack.schema.names]
    # Our own tensors' names start with more underscores than any column's.
    graph = Graph("_" * (1 + max(len(name) - len(name.lstrip("_")) for name in names)))
    columns = input_columns(graph, stack.schema)
    methods = {"prediction": "predict", "probabilities": "predict_proba"}
    answers = {
        name: _stack_answer(graph, stack, method, columns, rough=True)
        for name, method in methods.items()
        if method in stack.meta.methods
    }
    if clash := set(answers) & set(graph.inputs):
        raise InputError(f'column "{clash.pop()}" has the name of an output of the graph; rename it')
    each = [len(target.outputs)] if target.outputs else []
    if "prediction" in answers and target.classes is not None:
        labels, positions = _labels(target.classes), graph.cast(answers["prediction"], np.int64)
        graph.output("prediction", graph.Gather(labels, positions), labels.dtype, each)
    elif "prediction" in answers:
        graph.output("prediction", answers["prediction"], np.float64, each)
    if "probabilities" in answers:
        graph.output("probabilities", answers["probabilities"], np.float64, each or [target.n_classes])
    return graph.model([name for name in names if name in graph.inputs], ABOUT)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Return the classes in a type that every runtime has: bool, int64, double or string."""
    dtype = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}.get(classes.dtype.kind)
    return classes.astype(dtype) if dtype else np.array(list(map(str, classes)), object)


def _stack_answer(
    graph: Graph, stack: StackArtifact, method: str, columns: Sequence[Column], rough: bool = False
) -> Tensor:
    """Add a stack's nodes. `rough` allows an error of 1e-16, since no logarithm will magnify it later."""
    only_added = rough and _is_linear(stack.meta, method)
    matrix = graph.beside(*(_blended(graph, own, columns, only_added) for own in stack.members.values()))
    width = sum(len(member.outputs) for member in stack.members.values())
    raw = [columns[place] for place in stack.passthrough.positions] if stack.passthrough else []
    (answer,) = _estimator_answers(graph, stack.meta, method, [*Numbers.of(matrix, width), *raw], rough)
    return answer


def _is_linear(meta: FittedModel, method: str) -> bool:
    """Tell whether the first thing that the meta model does with its columns is to weigh and add them."""
    match array_forms(meta, method):
        case [ArrayModel(form=Chain(steps=(Finite(allow_nan=False), Affine(), *_)))]:
            return True
    return False


def _blended(graph: Graph, member: Member, columns: Sequence[Column], rough: bool) -> Tensor:
    """Average its serving estimators' answers, or let them vote if they are labels of many classes."""
    if member.serve == "outside":
        raise InputError(f"{member.title} was fitted elsewhere, so it cannot be exported")
    parts, n_classes = (
        _estimator_answers(graph, member, member.method, columns, rough),
        member.target.n_classes,
    )
    if len(parts) == 1:
        return parts[0]
    if member.kind == "label" and n_classes > 2:
        votes = (graph.cast(graph.Equal(part, np.arange(float(n_classes)))) for part in parts)
        return graph.cast(graph.ArgMax(graph.Sum(*votes), axis=1))
    return graph.Div(graph.Sum(*parts), float(len(parts)))


def _estimator_answers(
    graph: Graph, model: FittedModel, method: str, columns: Sequence[Column], rough: bool
) -> list[Tensor]:
    """Return each serving estimator's aligned answer. Of two probabilities, a member gives the second."""
    second = isinstance(model, Member) and model.kind == "probability" and model.target.n_classes == 2
    own, answers = [columns[place] for place in model.inputs.positions], []
    with blaming(model.title):
        if stacks := [inner for inner in model.estimators if isinstance(inner, StackArtifact)]:
            answers = [_stack_answer(graph, inner, method, own) for inner in stacks]
            return [graph.columns(answer, [1]) for answer in answers] if second else answers
        for form, class_order in zip(array_forms(model, method), model.class_order):
            if isinstance(form, NoForm):
                raise InputError(f"it has no array form to export ({form.reason})")
            x, width = encode(graph, own, model.inputs, form), form.form.outputs(form.width)
            shorter = _second_output(steps_of(form.form)) if second and class_order == (0, 1) else None
            answer = (_roughly if rough else translate)(shorter or form.form, graph, x, form.width)
            graph.demand_finite(answer)
            if shorter is None:
                answer = _aligned(graph, answer, width, method, class_order, model.target)
                answer = graph.columns(answer, [1]) if second else answer
            answers.append(answer)
    return answers


def _roughly(form: Form, graph: Graph, x: Tensor, width: int) -> Tensor:
    """Translate a form, with the runtime's own `Sigmoid` for its probabilities: one node in place of four."""
    steps = steps_of(form)
    end = len(steps) - isinstance(steps[-1], Affine) if steps else 0
    match steps[:end]:
        case (*before, Link(function="sigmoid")):
            scores = chain(*before)
            answer = graph.Sigmoid(translate(scores, graph, x, width))
            return translate(chain(*steps[end:]), graph, answer, scores.outputs(width))
    return translate(form, graph, x, width)


def _second_output(steps: tuple[Form, ...]) -> Form | None:
    """Return a form that computes only the second of two probabilities, where that saves work."""
    match steps:
        case (*before, Affine() as last) if last.weights.tolist() == [[-1, 1]] and not last.bias[1]:
            return chain(*before)
        case (*before, Trees() as trees, Columnwise() as mean) if (
            trees.bias.shape == (1, 2) and mean.operand.size == 1
        ):
            return chain(*before, replace(trees, leaves=trees.leaves[:, 1:], bias=trees.bias[:, 1:]), mean)
    return None


def _aligned(
    graph: Graph, raw: Tensor, width: int, method: str, class_order: tuple[int, ...], target: Target
) -> Tensor:
    """Express an answer in all the stack's classes, as `serving.responses.align` does."""
    one_column = method == "predict" or (method == "decision_function" and target.n_classes == 2)
    if (class_order == tuple(range(target.n_classes)) and (width == 1) == one_column) or not class_order:
        return raw
    if method == "predict":
        return graph.Gather(np.array(class_order, np.float64), graph.cast(raw, np.int64))
    if method == "predict_proba":
        absent = graph.Mul(graph.columns(raw, [0]), 0.0)
        known = graph.beside(graph.Sub(1.0, raw), raw) if width == 1 else raw  # a lone class has the answer 0
    else:
        known = graph.beside(graph.Neg(raw), raw) if width == 1 else raw
        absent = graph.Sub(graph.ReduceMin(known, [1]), 1.0)
    places = [class_order.index(c) + 1 if c in class_order else 0 for c in range(target.n_classes)]
    full = graph.columns(graph.beside(absent, known), places)
    if method == "decision_function" and target.n_classes == 2:
        return graph.Gemm(full, [[-0.5], [0.5]])
    return full
