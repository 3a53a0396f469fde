"""Converters for the ensembles of arbitrary estimators: voting, bagging, AdaBoost and one-vs-rest."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from stacklite.adapters.flow import Flow, entries, predictor_form
from stacklite.adapters.sklearn.composites import branches_of
from stacklite.adapters.sklearn.forests import plain_tree, several_trees
from stacklite.adapters.sklearn.parts import Branch
from stacklite.forms import Finite, Form, Link, Median, chain, concat
from stacklite.forms.builders import (
    affine,
    both_classes,
    classify,
    columnwise,
    combined,
    constant,
    divided_by,
    floats,
    label_if_asked,
    one_hot,
    select,
)


def _joined_answers(
    branches: Sequence[Branch], method: str, endings: Sequence[Form], flow: Flow, add: bool = True
) -> Form:
    """Pass each estimator's answer through its ending. Add the results in order, or put them side by side."""
    trees = [plain_tree(branch.estimator) for branch in branches]
    if all(tree is not None for tree in trees):  # One form for all the trees is many times faster.
        return several_trees(trees, [branch.columns for branch in branches], method, endings, flow, add)
    forms = []
    for (inner, _, columns, *_), ending in zip(branches, endings):
        picked, own = (chain(), flow) if columns is None else (select(columns), flow.take(columns))
        forms.append(chain(picked, predictor_form(inner, method, own), ending))
    return combined("add", *forms) if add else concat(*forms)


def _by_class(inner: Any, method: str, classes: np.ndarray, own: float = 1.0, others: float = 0.0) -> Form:
    """Give a classifier's probabilities, or its vote, a column for each of the ensemble's classes.

    The class that it votes for gets `own`, and the other classes get `others`.
    """
    places = np.asarray(inner.classes_)[:, None] == classes
    spread = affine(np.where(places, own, others))
    if method == "predict":
        return chain(one_hot(len(places)), spread)
    return columnwise("multiply", own) if np.array_equal(places, np.eye(len(classes))) else spread


def voting(estimator: Any, method: str, flow: Flow) -> Form:
    branches, given = branches_of(estimator), estimator.weights
    kept = [inner != "drop" for _, inner in estimator.estimators]
    weights = floats(np.ones(len(kept)) if given is None else given)[kept]
    if not hasattr(estimator, "classes_"):
        total = _joined_answers(
            branches, method, [columnwise("multiply", weight) for weight in weights], flow
        )
        return chain(total, columnwise("divide", weights.sum()))
    asked = "predict_proba" if estimator.voting == "soft" else "predict"
    codes = np.arange(len(estimator.classes_))  # It fits its estimators on these.
    endings = [_by_class(branch.estimator, asked, codes, weight) for branch, weight in zip(branches, weights)]
    mean = columnwise("divide", weights.sum()) if asked == "predict_proba" else chain()
    return chain(_joined_answers(branches, asked, endings, flow), mean, label_if_asked(method))


def bagging(estimator: Any, method: str, flow: Flow) -> Form:
    branches, flow = branches_of(estimator), flow.in_one_array()
    mean = columnwise("divide", len(branches))
    if method == "decision_function" or not hasattr(estimator, "classes_"):
        return chain(_joined_answers(branches, method, [chain()] * len(branches), flow), mean)
    asked = "predict_proba" if hasattr(branches[0].estimator, "predict_proba") else "predict"
    endings = [_by_class(branch.estimator, asked, np.arange(estimator.n_classes_)) for branch in branches]
    return chain(_joined_answers(branches, asked, endings, flow), mean, label_if_asked(method))


def ada_boost(estimator: Any, method: str, flow: Flow) -> Form:
    branches, flow = [Branch(inner) for inner in estimator.estimators_], flow.in_one_array()
    weights = estimator.estimator_weights_[: len(branches)]
    if not hasattr(estimator, "classes_"):
        values = _joined_answers(branches, method, [chain()] * len(branches), flow, add=False)
        return chain(Finite(False), values, Median(floats(weights)))
    rivals = len(estimator.classes_) - 1
    endings = [
        _by_class(branch.estimator, "predict", estimator.classes_, weight, -1 / rivals * weight)
        for branch, weight in zip(branches, weights)
    ]
    votes = _joined_answers(branches, "predict", endings, flow)
    scores = chain(Finite(False), votes, columnwise("divide", estimator.estimator_weights_.sum()))
    if method == "predict_proba":
        return chain(scores, columnwise("divide", rivals), Link("softmax"))
    if rivals == 1:
        return chain(scores, affine([[-1], [1]]), classify(method, 1))
    return chain(scores, label_if_asked(method))


def one_vs_rest(estimator: Any, method: str, flow: Flow) -> Form:
    inners = estimator.estimators_
    if method != "predict":
        scores = concat(*(_score_against_rest(inner, method, flow) for inner in inners))
        if method == "decision_function" or estimator.multilabel_:
            return scores
        width = max(2, len(inners))
        shares = divided_by(affine(np.ones((width, 1))), width)
        return chain(scores, both_classes() if len(inners) == 1 else chain(), shares)
    methods = ("decision_function", "predict_proba", "predict")
    asked = [next(name for name in methods if hasattr(inner, name)) for inner in inners]
    scores = concat(*(_score_against_rest(inner, name, flow) for inner, name in zip(inners, asked)))
    if estimator.label_binarizer_.y_type_ != "multiclass":
        by_sign = asked[0] == "decision_function" and hasattr(inners[0], "classes_")
        return chain(scores, columnwise("greater", 0 if by_sign else 0.5))
    if _first_class_wins_ties():
        return chain(scores, Link("argmax"))
    return chain(scores, select(range(len(inners))[::-1]), Link("argmax"), affine([[-1]], len(inners) - 1))


def _score_against_rest(inner: Any, method: str, flow: Flow) -> Form:
    if type(inner).__name__ == "_ConstantPredictor":  # It stands in for a label that never varies.
        return constant(inner.y_)
    return chain(predictor_form(inner, method, flow), select([1]) if method == "predict_proba" else chain())


@cache
def _first_class_wins_ties() -> bool:
    """Tell whether OneVsRestClassifier gives a tie to the first class. Older versions take the last."""
    from sklearn.dummy import DummyClassifier
    from sklearn.multiclass import OneVsRestClassifier

    return bool(OneVsRestClassifier(DummyClassifier()).fit(np.eye(3), [0, 1, 2]).predict(np.eye(3))[0] == 0)


BAGGING_OPTIONS = (
    "bootstrap bootstrap_features estimator max_features max_samples n_estimators n_jobs oob_score "
    "random_state verbose warm_start "
)
BOOSTING_OPTIONS = "algorithm estimator learning_rate loss n_estimators random_state "

PREDICTORS = {
    **entries("sklearn", "AdaBoostClassifier AdaBoostRegressor", ada_boost, BOOSTING_OPTIONS),
    **entries("sklearn", "BaggingClassifier BaggingRegressor", bagging, BAGGING_OPTIONS),
    **entries("sklearn", "OneVsRestClassifier", one_vs_rest, "estimator n_jobs verbose"),
    **entries(
        "sklearn",
        "VotingClassifier VotingRegressor",
        voting,
        "estimators flatten_transform n_jobs verbose voting weights",
    ),
}
