"""Running graphs under ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from stacklite.export.graph import Graph
from stacklite.export.operators import translate


def session_of(model):
    onnx.checker.check_model(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_form(model, x):
    """One array model's outputs, from its graph."""
    graph = Graph("_")
    out = translate(model.form, graph, graph.input("X", np.float64, model.width, ""), model.width)
    graph.output("out", out, np.float64, [model.form.outputs(model.width)])
    return session_of(graph.model()).run(None, {"X": x})[0]
