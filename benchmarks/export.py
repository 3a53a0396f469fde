"""The ONNX export under ONNX Runtime, beside scikit-learn's stack and the usual converter's graph of it.

python -m benchmarks.export
"""

import warnings

import numpy as np
import onnxruntime

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.predict import fit_both, make_data, new_rows, onnx_runner


def runner(stack):
    """`predict_proba` through our own graph, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sl.to_onnx(stack).SerializeToString(), options)
    return lambda inputs: session.run(["probabilities"], inputs)[0]


def as_inputs(rows):
    """A table as the graph takes it: an array whole, and a frame column by column."""
    if isinstance(rows, np.ndarray):
        return {"X": rows}
    return {name: column.to_numpy()[:, None] for name, column in rows.items()}


def in_turn(function, batches):
    return lambda: [function(batch) for batch in batches]


def race(kinds, X, y, rows):
    stack, theirs = fit_both(kinds, X, y, threads=1)
    ours, usual = runner(stack), onnx_runner(theirs, X.shape[1], threads=1)
    expected = theirs.predict_proba(rows)
    gaps = [f"{np.abs(answer - expected).max():.0e}" for answer in (ours(as_inputs(rows)), usual(rows))]
    for batches in ([rows[i : i + 1] for i in range(100)], [rows]):
        contenders = {
            "ours": in_turn(ours, list(map(as_inputs, batches))),
            "scikit-learn": in_turn(theirs.predict_proba, batches),
            "usual": in_turn(usual, [np.array(batch) for batch in batches]),
        }
        seconds = side_by_side(contenders, repeats=3 if len(batches) == 1 else 5)
        ratios = (f"{seconds[peer] / seconds['ours']:.3g}x" for peer in ("scikit-learn", "usual"))
        shown = f"{len(batches[0]):,}", duration(seconds["ours"] / len(batches))
        print_row(kinds, type(X).__name__, *shown, *ratios, *gaps)


def main():
    warnings.simplefilter("ignore")
    X, y = make_data()
    rows = new_rows(X, 10_000)
    peers = "scikit-learn", "the usual graph"
    print_header("members", "fitted on", "rows", "our graph", *peers, "ours is off by", "the usual by")
    for kinds in ("linear boosted forest", "linear boosted"):
        race(kinds, X.to_numpy(), y, rows.to_numpy())
        race(kinds, X, y, rows)


if __name__ == "__main__":
    main()
