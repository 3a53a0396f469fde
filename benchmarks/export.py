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
    return lambda rows: session.run(["probabilities"], {"X": rows})[0]


def in_turn(function, batches):
    return lambda: [function(batch) for batch in batches]


def main():
    warnings.simplefilter("ignore")
    X, y = make_data()
    rows = new_rows(X, 10_000).to_numpy()
    print_header(
        "members", "rows", "our graph", "scikit-learn", "the usual graph", "ours is off by", "the usual by"
    )
    for kinds in ("linear boosted forest", "linear boosted"):
        # On an array, so that both graphs take one matrix.
        stack, theirs = fit_both(kinds, X.to_numpy(), y, threads=1)
        contenders = {"ours": runner(stack), "scikit-learn": theirs.predict_proba}
        contenders["usual"] = onnx_runner(theirs, X.shape[1], threads=1)
        expected = theirs.predict_proba(rows)
        gaps = [f"{np.abs(contenders[name](rows) - expected).max():.0e}" for name in ("ours", "usual")]
        for batches in (np.split(rows[:100], 100), [rows]):
            seconds = side_by_side({name: in_turn(own, batches) for name, own in contenders.items()})
            ratios = (f"{seconds[peer] / seconds['ours']:.3g}x" for peer in ("scikit-learn", "usual"))
            print_row(kinds, f"{len(batches[0]):,}", duration(seconds["ours"] / len(batches)), *ratios, *gaps)


if __name__ == "__main__":
    main()
