"""Converters for scikit-learn's trees, forests and gradient boostings."""

from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Flow, entries, private, transformer_form, unknown_option
from stacklite.adapters.tree_forms import Tree, ensemble, from_nodes, set_bits
from stacklite.forms import Finite, Form, Link, chain, concat
from stacklite.forms.builders import affine, classify, columnwise, logistic, not_negative, select


def forest(estimator: Any, method: str, flow: Flow) -> Form:
    """Convert a forest or a single tree."""
    fitted = getattr(estimator, "estimators_", [estimator])
    classes, n_outputs = getattr(estimator, "classes_", None), estimator.n_outputs_
    finish: Form = chain()
    values = [tree.tree_.value.reshape(tree.tree_.node_count, -1) for tree in fitted]
    if classes is not None and n_outputs > 1:
        stride = fitted[0].tree_.value.shape[2]
        present = np.zeros((n_outputs * stride, n_outputs))
        for output, own in enumerate(classes):
            if not set(own) <= {0, 1}:
                raise CannotConvert("it has several outputs with classes other than 0 and 1")
            present[output * stride + np.arange(len(own)), output] = (
                own if method != "predict" else 2 * own - 1
            )
        finish = chain(affine(present), columnwise("greater", 0) if method == "predict" else chain())
    elif classes is not None and method == "predict":
        finish = Link("argmax")
    allow_nan = flow.container != "sparse" and private(fitted[0], "_support_missing_values")(np.empty((1, 1)))
    reading = _tree_input(estimator, flow, bool(allow_nan))
    total = ensemble(
        [_decision_tree(tree, own) for tree, own in zip(fitted, values)], np.zeros(values[0].shape[1]), flow
    )
    return chain(reading, total, columnwise("divide", len(fitted)), finish)


def gradient_boosting(estimator: Any, method: str, flow: Flow) -> Form:
    if estimator.init not in (None, "zero"):
        raise unknown_option(estimator, "init", type(estimator.init))
    reading = _tree_input(estimator, flow, allow_nan=False)
    start = private(estimator, "_raw_predict_init")(np.zeros((1, len(flow)), np.float32))
    trees = [
        _decision_tree(tree, estimator.learning_rate * tree.tree_.value[:, 0])
        for tree in estimator.estimators_.flat
    ]
    scores = chain(reading, ensemble(trees, start, flow))
    if not hasattr(estimator, "classes_"):
        return scores
    if method == "predict" and start.size == 1:
        return chain(scores, not_negative())
    doubling = columnwise("multiply", 2) if estimator.loss == "exponential" else chain()
    return chain(scores, classify(method, start.size, doubling, logistic(start.size)))


def _tree_input(estimator: Any, flow: Flow, allow_nan: bool) -> Form:
    """Round the input to float32 and check it, as these trees do."""
    if getattr(estimator, "is_categorical_", None) is not None:
        raise unknown_option(estimator, "categorical_features", estimator.categorical_features)
    flow.as_numbers()
    return chain(Link("float32"), Finite(allow_nan))


def _decision_tree(estimator: Any, values: np.ndarray) -> Tree:
    nodes = estimator.tree_
    tests = nodes.feature, nodes.threshold, nodes.missing_go_to_left
    return from_nodes(nodes.children_left < 0, (nodes.children_left, nodes.children_right), tests, values, {})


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
    scores = chain(reading, ensemble(trees, start, flow))
    if hasattr(estimator, "classes_"):
        return chain(scores, classify(method, start.size, logistic(start.size)))
    return chain(scores, Link("exp") if estimator.loss in ("gamma", "poisson") else chain())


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

PREDICTORS = {
    **entries(
        "sklearn",
        "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor "
        "ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor",
        forest,
        _GROWING + "bootstrap max_samples n_jobs oob_score splitter",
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
