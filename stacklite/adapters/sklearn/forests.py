"""Converters for scikit-learn's trees, forests and gradient boostings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.adapters.flow import (
    Flow,
    class_name,
    demand_indicators,
    entries,
    private,
    transformer_form,
    unknown_option,
)
from stacklite.adapters.tree_forms import Tree, ensemble, from_nodes, set_bits
from stacklite.adapters.walk import opened
from stacklite.forms import Finite, Form, Link, chain, concat
from stacklite.forms.builders import affine, at_least, classify, columnwise, logistic, on_columns, select
from stacklite.forms.trees.nodes import float32_below

_SPLIT_BY_HASH = 2


def forest(estimator: Any, method: str, flow: Flow) -> Form:
    """Convert a forest or a single tree."""
    fitted = getattr(estimator, "estimators_", [estimator])
    classes, n_outputs = getattr(estimator, "classes_", None), estimator.n_outputs_
    finish: Form = chain()
    values = [tree.tree_.value.reshape(tree.tree_.node_count, -1) for tree in fitted]
    if classes is not None and n_outputs > 1:
        demand_indicators(classes)
        stride = fitted[0].tree_.value.shape[2]
        present = np.zeros((n_outputs * stride, n_outputs))
        for output, own in enumerate(classes):
            present[output * stride + np.arange(len(own)), output] = (
                own if method != "predict" else 2 * own - 1
            )
        finish = chain(affine(present), columnwise("greater", 0) if method == "predict" else chain())
    elif classes is not None and method == "predict":
        finish = Link("argmax")
    reading, levels = _tree_input(estimator, flow, _takes_nan(fitted[0], flow))
    trees = [_decision_tree(tree, own, levels) for tree, own in zip(fitted, values)]
    total = ensemble(trees, np.zeros(values[0].shape[1]), flow)
    return chain(reading, total, columnwise("divide", len(fitted)), finish)


def plain_tree(estimator: Any) -> Any:
    """Return the decision tree on numbers that an estimator is, or that it wraps with samplers alone."""
    if class_name(estimator) == "imblearn.Pipeline" and (inside := opened(estimator)):
        return plain_tree(inside.branches[0].estimator) if len(inside.branches) == 1 else None
    converter = _SINGLE_TREES.get(class_name(estimator))
    if converter is None or getattr(estimator, "is_categorical_", None) is not None:
        return None
    converter.check(estimator)
    return estimator


def several_trees(
    fitted: Sequence[Any], columns: Sequence[Any], method: str, endings: Sequence[Form], flow: Flow, add: bool
) -> Form:
    """Convert trees that each read their own columns (None for all), and have their own form after them.

    That form is applied to the leaves once. The results are added up, or else put side by side.
    """
    columns = [np.arange(len(flow)) if own is None else own for own in columns]
    used, trees = np.unique(np.concatenate(columns)), []
    for tree, own, ending in zip(fitted, columns, endings):
        values = tree.tree_.value[:, 0]
        if method == "predict" and hasattr(tree, "classes_"):
            values = Link("argmax").apply(values)
        converted = _decision_tree(tree, ending.apply(values))
        trees.append(replace(converted, feature=used.searchsorted(own[converted.feature])))
    picked, flow = select(used) if len(used) < len(flow) else chain(), flow.take(used)
    reading, _ = _tree_input(fitted[0], flow, _takes_nan(fitted[0], flow))
    bias = np.zeros((1 if add else len(trees), trees[0].leaves.shape[1]))
    return chain(picked, reading, ensemble(trees, bias, flow))


def gradient_boosting(estimator: Any, method: str, flow: Flow) -> Form:
    if estimator.init not in (None, "zero"):
        raise unknown_option(estimator, "init", type(estimator.init))
    reading, levels = _tree_input(estimator, flow, allow_nan=False)
    start = private(estimator, "_raw_predict_init")(np.zeros((1, len(flow)), np.float32))
    trees = [
        _decision_tree(tree, estimator.learning_rate * tree.tree_.value[:, 0], levels)
        for tree in estimator.estimators_.flat
    ]
    scores = chain(reading, ensemble(trees, start, flow))
    if not hasattr(estimator, "classes_"):
        return scores
    if method == "predict" and start.size == 1:
        return chain(scores, at_least(0))
    doubling = columnwise("multiply", 2) if estimator.loss == "exponential" else chain()
    return chain(scores, classify(method, start.size, doubling, logistic(start.size)))


def _takes_nan(tree: Any, flow: Flow) -> bool:
    return flow.container != "sparse" and bool(private(tree, "_support_missing_values")(np.empty((1, 1))))


def _tree_input(estimator: Any, flow: Flow, allow_nan: bool) -> tuple[Form, dict[int, int]]:
    """Encode, round and check the input as these trees do. Also count each categorical column's levels."""
    is_categorical = getattr(estimator, "is_categorical_", None)
    rounding = chain(Link("float32"), Finite(allow_nan))
    if is_categorical is None:
        flow.as_numbers()
        return rounding, {}
    categories, encoder = np.flatnonzero(is_categorical).tolist(), private(estimator, "_categorical_encoder")
    flow.without(categories).as_numbers()
    encoding = on_columns(transformer_form(encoder, flow.take(categories))[0], categories, len(flow))
    return chain(encoding, rounding), dict(zip(categories, map(len, encoder.categories_)))


def _decision_tree(estimator: Any, values: np.ndarray, levels: dict[int, int] | None = None) -> Tree:
    nodes, sets = estimator.tree_, {}
    if levels:
        kinds, bitsets, feature = nodes.split_kind, private(nodes, "_left_cat_bitset"), nodes.feature
        for node in np.flatnonzero(kinds > 0).tolist():
            by_hash = kinds[node] == _SPLIT_BY_HASH
            sets[node] = (
                _hashed_left(bitsets[node, 0], levels[feature[node]]) if by_hash else set_bits(bitsets[node])
            )
    # A split by a set may have NaN for its threshold, which a form does not allow.
    exact = np.where(np.isnan(nodes.threshold), 0, nodes.threshold)
    # The inputs are float32, so rounding a threshold down to that changes no answer, and halves its bytes.
    tests = nodes.feature, float32_below(exact), nodes.missing_go_to_left
    return from_nodes(
        nodes.children_left < 0, (nodes.children_left, nodes.children_right), tests, values, sets
    )


def _hashed_left(seed: np.uint32, n_levels: int) -> np.ndarray:
    """Return the levels that an extra tree sends left: those whose "lowbias32" hash with the seed is odd."""
    mixed = np.arange(n_levels, dtype=np.uint32) ^ seed
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint32(factor)
    return np.flatnonzero(mixed & 1)


def histogram_boosting(estimator: Any, method: str, flow: Flow) -> Form:
    if not isinstance(estimator.loss, str):
        raise unknown_option(estimator, "loss", type(estimator.loss))
    reading: Form = chain()
    if estimator.is_categorical_ is None:
        flow.as_numbers()
    else:  # The estimator encodes its categorical columns and moves them to the front.
        categories = np.flatnonzero(estimator.is_categorical_)
        numbers = np.flatnonzero(~estimator.is_categorical_)
        flow.take(numbers).as_numbers()
        encoder = private(estimator, "_preprocessor").named_transformers_["encoder"]
        reading = concat(
            chain(select(categories), transformer_form(encoder, flow.take(categories))[0]), select(numbers)
        )
    start = private(estimator, "_baseline_prediction")
    trees = [_histogram_tree(tree) for turn in private(estimator, "_predictors") for tree in turn]
    if flow.survey.inexact:
        trees = _with_leeway(trees, len(flow), 5e-7 if flow.dtype == "float32" else 1e-11)
    scores = chain(reading, ensemble(trees, start, flow))
    if hasattr(estimator, "classes_"):
        return chain(scores, classify(method, start.size, logistic(start.size)))
    return chain(scores, Link("exp") if estimator.loss in ("gamma", "poisson") else chain())


def _with_leeway(trees: list[Tree], width: int, share: float) -> list[Tree]:
    """Raise the thresholds by a share of their column's largest one.

    Many are values of training rows. A row with such a value must go left even if its last bits are off.
    """
    sizes = np.zeros(width)
    for tree in trees:
        np.maximum.at(sizes, tree.feature, np.abs(np.nan_to_num(tree.threshold, posinf=0, neginf=0)))
    return [replace(tree, threshold=tree.threshold + share * sizes[tree.feature]) for tree in trees]


def _histogram_tree(predictor: Any) -> Tree:
    nodes, bitsets = private(predictor, "nodes"), private(predictor, "raw_left_cat_bitsets")
    is_leaf = nodes["is_leaf"].astype(bool)
    by_set = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
    sets = {int(node): set_bits(bitsets[nodes["bitset_idx"][node]]) for node in by_set}
    tests = nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"]
    return from_nodes(is_leaf, (nodes["left"], nodes["right"]), tests, nodes["value"][:, None], sets)


_GROWING = (
    "categorical_features ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes "
    "min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf monotonic_cst "
    "n_estimators random_state verbose warm_start "
)
_BOOSTING = _GROWING + "learning_rate loss n_iter_no_change tol validation_fraction "
FOREST_OPTIONS = _GROWING + "bootstrap max_samples n_jobs oob_score splitter"

_SINGLE_TREES = entries(
    "sklearn",
    "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor",
    forest,
    FOREST_OPTIONS,
)
PREDICTORS = {
    **_SINGLE_TREES,
    **entries(
        "sklearn",
        "ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor",
        forest,
        FOREST_OPTIONS,
    ),
    **entries(
        "sklearn",
        "GradientBoostingClassifier GradientBoostingRegressor",
        gradient_boosting,
        _BOOSTING + "alpha init subsample",
    ),
    **entries(
        "sklearn",
        "HistGradientBoostingClassifier HistGradientBoostingRegressor",
        histogram_boosting,
        _BOOSTING + "early_stopping interaction_cst l2_regularization max_bins max_iter quantile scoring",
    ),
}
