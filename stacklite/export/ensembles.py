"""The forms of tree ensembles, as ONNX nodes."""

import numpy as np

from stacklite import forms
from stacklite.export.graph import Graph, Tensor
from stacklite.forms.base import starts_of

_LESS_OR_EQUAL, _MEMBER = 0, 6  # the modes of a `TreeEnsemble`'s splits


def trees(form: forms.Trees, graph: Graph, x: Tensor, width: int) -> Tensor:
    (groups, values), n_trees = form.bias.shape, len(form.roots)
    leaves, bias = form.addends
    x = x if width else graph.Pad(x, [0, 0, 0, 1])  # trees that are only leaves need a column all the same
    if values == 1 and leaves.dtype == np.float64:
        sums = _tree_ensemble(form, graph, x, groups, leaves[:, 0])
        return graph.Add(sums, bias.ravel()) if bias.any() else sums
    # A `TreeEnsemble` adds one number for each leaf, in any order. So here it only finds each tree's leaf.
    found = graph.cast(
        _tree_ensemble(form, graph, x, n_trees, np.arange(len(leaves), dtype=np.float64)), np.int64
    )
    rounds = graph.Reshape(graph.Gather(leaves, found), [0, n_trees // groups, bias.size])
    if leaves.dtype == np.float64:
        sums = graph.ReduceSum(rounds, [1], keepdims=0)
        return graph.Add(sums, bias.ravel()) if bias.any() else sums
    first = np.zeros((n_trees // groups, bias.size), np.float32)
    first[0] = bias.ravel()
    return graph.cast(graph.Gather(graph.CumSum(graph.Add(rounds, first), 1), -1, axis=1))


def _tree_ensemble(form: forms.Trees, graph: Graph, x: Tensor, n_outputs: int, weights: np.ndarray) -> Tensor:
    """Let tree t add the weight of its leaf to output `t % n_outputs`."""
    owners = form.owners()
    # A tree that is only a leaf gets a split that leads to that leaf either way.
    bare, roots = np.flatnonzero(form.roots < 0), form.roots.copy()
    children = np.vstack([form.children, roots[bare, None].repeat(2, axis=1)])
    roots[bare], owners = len(owners) + np.arange(len(bare)), np.append(owners, bare)
    feature, threshold, missing_left = (
        np.pad(field, (0, len(bare))) for field in (form.feature, form.threshold, form.missing_left)
    )
    # In ONNX a leaf belongs to one output, so leaves that trees share are written out for each.
    is_leaf = children < 0
    numbers = np.where(is_leaf, is_leaf.cumsum().reshape(-1, 2) - 1, children)
    modes, sets = np.full(len(children), _LESS_OR_EQUAL, np.uint8), {}
    # ONNX has no empty sets, so such a split becomes a comparison that no code passes.
    is_empty = form.set_sizes == 0
    threshold[form.set_splits[is_empty]], modes[form.set_splits[~is_empty]] = -np.inf, _MEMBER
    if len(ends := np.cumsum(form.set_sizes[~is_empty])):
        sets = {"membership_values": np.insert(form.set_members.astype(np.float64), ends, np.nan)}
    return graph.TreeEnsemble(
        x,
        n_targets=n_outputs,
        tree_roots=roots.tolist(),
        nodes_featureids=feature.tolist(),
        nodes_modes=modes,
        nodes_splits=threshold,
        nodes_missing_value_tracks_true=missing_left.astype(int).tolist(),
        nodes_truenodeids=numbers[:, 0].tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falsenodeids=numbers[:, 1].tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=(owners[is_leaf.nonzero()[0]] % n_outputs).tolist(),
        leaf_weights=weights[~children[is_leaf]],
        **sets,
    )


def symmetric_trees(form: forms.SymmetricTrees, graph: Graph, x: Tensor, width: int) -> Tensor:
    columns, thresholds, tests = form.distinct_tests
    results = graph.cast(graph.Greater(graph.columns(x, columns), thresholds), np.int32)
    bits = graph.Mul(graph.columns(results, tests), (1 << np.arange(len(tests), dtype=np.int32))[:, None])
    places = graph.Add(graph.ReduceSum(bits, [1], keepdims=0), starts_of(1 << form.depths).astype(np.int32))
    return graph.ReduceSum(graph.Gather(form.leaves, places), [1], keepdims=0)
