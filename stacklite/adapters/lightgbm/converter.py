"""The converter for LightGBM, which reads the booster's text."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Flow, entries, private, unknown_option
from stacklite.adapters.tree_forms import Tree, ensemble, set_bits
from stacklite.forms import Form, Link, chain
from stacklite.forms.base import starts_of
from stacklite.forms.builders import both_classes, columnwise, label_if_asked, lookup, on_columns

# LightGBM reads any value of at most this size as zero, unless a sparse matrix holds it.
_ZERO = float(np.float32(1e-35))
# The bits of a split's decision type.
_BY_SET, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8

_LINKS = {
    **dict.fromkeys(["custom", "fair", "huber", "mape", "quantile", "regression", "regression_l1"], ()),
    **dict.fromkeys(["gamma", "poisson", "tweedie"], ("exp",)),
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], ("sigmoid",)),
    "cross_entropy_lambda": ("exp", "log1p"),
    "multiclass": ("softmax",),
}

# The options that affect only training, without their aliases. One that affects predicting, such as
# pred_early_stop, is not listed, so a model that sets it is declined.
_TRAINING_OPTIONS = """
    alpha auc_mu_weights bagging_by_query bagging_fraction bagging_freq bagging_seed
    bin_construct_sample_cnt boost_from_average boosting cat_l2 cat_smooth categorical_feature
    cegb_penalty_feature_coupled cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff class_weight
    data_random_seed data_sample_strategy deterministic device_type drop_rate drop_seed
    early_stopping_min_delta early_stopping_round enable_bundle extra_seed extra_trees fair_c feature_contri
    feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter first_metric_only
    force_col_wise force_row_wise forcedbins_filename forcedsplits_filename gpu_device_id gpu_platform_id
    gpu_use_dp histogram_pool_size importance_type interaction_constraints is_enable_sparse
    is_provide_training_metric is_unbalance lambda_l1 lambda_l2 learning_rate linear_lambda linear_tree
    max_bin max_bin_by_feature max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_drop metric
    metric_freq min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split
    min_sum_hessian_in_leaf monotone_constraints monotone_constraints_method monotone_penalty
    multi_error_top_k neg_bagging_fraction num_class num_grad_quant_bins num_iterations num_leaves
    num_threads objective objective_seed other_rate path_smooth poisson_max_delta_step pos_bagging_fraction
    quant_train_renew_leaf reg_sqrt scale_pos_weight seed sigmoid skip_drop stochastic_rounding top_k
    top_rate tree_learner tweedie_variance_power uniform_drop use_missing use_quantized_grad verbosity
    xgboost_dart_mode zero_as_missing
"""
# These are often copied from XGBoost or from old versions, and have no effect.
_IGNORED_OPTIONS = ("callbacks", "eval_metric", "silent")


def booster(estimator: Any, method: str, flow: Flow) -> Form:
    _check_options(estimator)
    # The text ends at the best iteration, as predictions do.
    text = estimator.booster_.model_to_string().partition("\nend of trees")[0]
    header = dict(re.findall(r"(?m)^(\w+)=?(.*)", text.partition("\nTree=")[0]))
    if "\nis_linear=1" in text:
        raise unknown_option(estimator, "linear_tree", True)
    if "\nTree=" not in text:
        raise CannotConvert("its booster has no trees")
    feature, kind = (_numbers_under(text, key, int) for key in ("split_feature", "decision_type"))
    trees = _parsed_trees(text, feature, kind, flow.container != "sparse")
    n_scores = int(header["num_tree_per_iteration"])
    scores = chain(
        _booster_input(estimator, flow, set(feature[kind & _BY_SET == 0].tolist())),
        _zeros_as_missing(feature[kind & _BY_SET == 0], kind[kind & _BY_SET == 0], len(flow)),
        ensemble(trees, np.zeros(n_scores), flow),
    )
    if method == "decision_function":
        return scores
    mean = columnwise("divide", len(trees) // n_scores) if "average_output" in header else chain()
    output = chain(scores, mean, _objective_link(estimator, *header.get("objective", "custom").split()))
    regresses = type(estimator).__name__ == "LGBMRegressor"
    if n_scores > 1 if regresses else callable(estimator.objective):
        raise unknown_option(estimator, "objective", estimator.objective)
    if regresses:
        return output
    return chain(output, both_classes() if n_scores == 1 else chain(), label_if_asked(method))


def _check_options(estimator: Any) -> None:
    from lightgbm import basic  # here, so that a stack without LightGBM does not import it

    understood = private(basic, "_ConfigAliases").get_by_alias(*_TRAINING_OPTIONS.split())
    for option, value in estimator.get_params().items():
        if option not in understood and option not in _IGNORED_OPTIONS:
            raise unknown_option(estimator, option, value)


def _numbers_under(text: str, key: str, dtype: type) -> np.ndarray:
    """Parse what all the trees have under a key at once, since going tree by tree would be slow."""
    return np.fromstring(" ".join(re.findall(f"\n{key}=(.+)", text)), dtype, sep=" ")


def _parsed_trees(text: str, feature: np.ndarray, kind: np.ndarray, dense: bool) -> list[Tree]:
    threshold, n_leaves = _numbers_under(text, "threshold", float), _numbers_under(text, "num_leaves", int)
    # Without a rule for missing values, NaN is read as zero.
    missing_left = np.where(
        kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING), kind & _DEFAULT_LEFT > 0, threshold >= 0
    )
    # A threshold among the tiny values that count as zero is moved, so that they all go where zero goes.
    among_zeros = dense & (threshold >= -_ZERO) & (threshold < _ZERO)
    missing_left = missing_left & (kind & _BY_SET == 0)
    threshold = np.where(among_zeros, np.where(threshold < 0, np.nextafter(-_ZERO, -1), _ZERO), threshold)
    children = np.column_stack(
        [_numbers_under(text, "left_child", int), _numbers_under(text, "right_child", int)]
    )
    leaves, sets, trees = _numbers_under(text, "leaf_value", float)[:, None], _parsed_sets(text), []
    for number, (first, count) in enumerate(zip(starts_of(n_leaves).tolist(), n_leaves.tolist())):
        own = slice(first - number, first - number + count - 1)  # a tree has one split fewer than leaves
        by_set = {split: next(sets) for split in (kind[own] & _BY_SET).nonzero()[0].tolist()}
        tests = feature[own], threshold[own], missing_left[own]
        trees.append(Tree(children[own], *tests, leaves[first : first + count], by_set))
    return trees


def _parsed_sets(text: str) -> Iterator[np.ndarray]:
    """Yield the set of each categorical split, in the order of the trees and their splits."""
    members = cache(lambda words: set_bits(np.array(words, int)))  # few sets are distinct
    for bounds, bits in re.findall(r"\ncat_boundaries=(.*)\ncat_threshold=(.*)", text):
        words = tuple(bits.split())
        yield from (members(words[start:stop]) for start, stop in pairwise(map(int, bounds.split())))


def _booster_input(estimator: Any, flow: Flow, compared: set[int]) -> Form:
    """Translate our category codes to LightGBM's. `compared` holds the columns that a threshold tests."""
    if flow.container != "frame":
        if estimator.booster_.pandas_categorical:
            raise CannotConvert(
                "it got categories from a transformer whose output was not set with set_output"
            )
        flow.as_numbers()
        return Link("float32") if np.dtype(flow.dtype).kind in "iu" else chain()
    categories = [p for p, column in enumerate(flow.columns) if column.kind == "category"]
    flow.without(categories).as_numbers()
    tables = {}
    for position, levels in zip(categories, estimator.booster_.pandas_categorical or [], strict=True):
        keys = flow.keys(position, levels)
        # Our code for a new level is in no set, just as LightGBM's NaN is.
        if keys != list(range(len(keys))) or position in compared or flow.columns[position].coded is None:
            tables[position] = (keys, range(len(keys)), np.nan, np.nan)
    return on_columns(lookup(list(tables.values())), list(tables), len(flow))


def _zeros_as_missing(feature: np.ndarray, kind: np.ndarray, width: int) -> Form:
    by_zero = kind & _ZERO_IS_MISSING > 0
    if np.intersect1d(feature[by_zero], feature[~by_zero]).size:
        raise CannotConvert("its trees disagree on whether zero is missing")
    reach = np.where(np.isin(np.arange(width), feature[by_zero]), _ZERO, -1)
    return columnwise("blank", reach) if by_zero.any() else chain()


def _objective_link(estimator: Any, objective: str, *settings: str) -> Form:
    if objective not in _LINKS:
        raise unknown_option(estimator, "objective", objective)
    given = {key: value for key, _, value in (setting.partition(":") for setting in settings)}
    steps: list[Form] = [Link(name) for name in _LINKS[objective]]
    if "sigmoid" in given:
        steps.insert(0, columnwise("multiply", float(given["sigmoid"])))
    return chain(*steps, Link("signed_square") if "sqrt" in given else chain())


PREDICTORS = entries("lightgbm", "LGBMClassifier LGBMRegressor", booster, None)
