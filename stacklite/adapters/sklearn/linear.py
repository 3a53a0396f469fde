"""Converters for scikit-learn's linear models, MLPs, naive Bayes and dummies."""

from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Flow, entries, private
from stacklite.data.tables import to_dense
from stacklite.forms import Finite, Form, Link, chain, concat
from stacklite.forms.builders import affine, both_classes, classify, clipped, columnwise, constant, rounded


def linear(estimator: Any, method: str, flow: Flow) -> Form:
    coef = to_dense(estimator.coef_)
    scores = affine(np.atleast_2d(coef).T, estimator.intercept_)
    return chain(Finite(False), rounded(_precision(flow, coef, estimator.intercept_), scores))


def _precision(flow: Flow, *fitted: Any) -> str:
    """Return the dtype of scores that are computed from the flow and these fitted numbers."""
    return np.result_type(flow.as_floats(), *fitted).name


def _link_in(link: str, dtype: str) -> Form:
    return Link(link + "32" * (dtype == "float32"))


def generalized_linear(estimator: Any, method: str, flow: Flow) -> Form:
    link = getattr(estimator, "link", "log")
    is_log = link == "log" or (link == "auto" and estimator.power > 0)
    return chain(linear(estimator, method, flow), Link("exp") if is_log else chain())


def linear_classifier(estimator: Any, method: str, flow: Flow) -> Form:
    scores = linear(estimator, method, flow)
    n_scores = scores.outputs(len(flow))
    if method == "predict" and _is_multilabel(estimator):
        return chain(scores, columnwise("greater", 0))
    dtype = _precision(flow, estimator.coef_.dtype, estimator.intercept_)
    return chain(scores, classify(method, n_scores, _probability(estimator, n_scores, dtype)))


def _probability(estimator: Any, n_scores: int, dtype: str) -> Form:
    sigmoid = _link_in("sigmoid", dtype)
    share = rounded(dtype, Link("normalize")) if n_scores > 1 else chain()
    loss, scheme = getattr(estimator, "loss", None), getattr(estimator, "multi_class", None)
    if loss == "modified_huber":
        return chain(clipped(-1, 1), columnwise("add", 1), columnwise("divide", 2), share)
    if loss == "log_loss" or scheme == "ovr" or getattr(estimator, "solver", None) == "liblinear":
        return chain(sigmoid, share)
    if scheme == "multinomial" and n_scores == 1:  # a softmax of (-score, score)
        return chain(columnwise("multiply", 2), sigmoid)
    return sigmoid if n_scores == 1 else _link_in("softmax", dtype)


def _is_multilabel(estimator: Any) -> bool:
    is_ridge = type(estimator).__name__.startswith("Ridge")
    return is_ridge and private(estimator, "_label_binarizer").y_type_.startswith("multilabel")


_ACTIVATIONS = {
    "identity": chain(),
    "relu": columnwise("maximum", 0),
    "logistic": Link("sigmoid"),
    "tanh": Link("tanh"),
    "exp": Link("exp"),
}


def perceptron(estimator: Any, method: str, flow: Flow) -> Form:
    dtype, ending = _precision(flow, estimator.coefs_[0]), estimator.out_activation_
    *hidden, last = map(affine, estimator.coefs_, estimator.intercepts_)
    link = {"logistic": "sigmoid", "softmax": "softmax"}.get(ending)
    network = chain(
        Finite(False),
        *(chain(layer, _ACTIVATIONS[estimator.activation]) for layer in hidden),
        rounded(dtype, last),
        _link_in(link, dtype) if link else _ACTIVATIONS[ending],
    )
    if not hasattr(estimator, "classes_"):
        return network
    if method == "predict_proba":
        return chain(network, both_classes() if estimator.n_outputs_ == 1 else chain())
    return chain(network, Link("argmax") if ending == "softmax" else columnwise("greater", 0.5))


def gaussian_bayes(estimator: Any, method: str, flow: Flow) -> Form:
    # A class of prior 0 gets a score that no other can reach, since a form's numbers are finite.
    priors = np.log(
        estimator.class_prior_, where=estimator.class_prior_ > 0, out=np.full(len(estimator.var_), -1e300)
    )
    # One affine map of x and x ** 2 would be shorter, but it loses digits far from zero.
    scores = [
        chain(
            columnwise("add", -mean),
            Link("square"),
            affine(-0.5 / variance[:, None], prior - 0.5 * np.log(2 * np.pi * variance).sum()),
        )
        for mean, variance, prior in zip(estimator.theta_, estimator.var_.astype(np.float64), priors)
    ]
    return _bayes(concat(*scores), method, _precision(flow, estimator.var_))


def _bayes(scores: Form, method: str, dtype: str) -> Form:
    finish = Link("argmax") if method == "predict" else _link_in("posterior", dtype)
    return chain(Finite(False), rounded(dtype, scores), finish)


def counting_bayes(estimator: Any, method: str, flow: Flow) -> Form:
    weights, bias, counts = estimator.feature_log_prob_, estimator.class_log_prior_, chain()
    if type(estimator).__name__ == "ComplementNB":
        bias = 0
    elif type(estimator).__name__ == "BernoulliNB":
        absent = np.log(1 - np.exp(weights))
        weights, bias = weights - absent, bias + absent.sum(axis=1)
        if estimator.binarize is not None:
            counts = columnwise("greater", np.array(estimator.binarize, flow.as_floats()))
    return _bayes(chain(counts, affine(weights.T, bias)), method, _precision(flow, weights))


def dummy(estimator: Any, method: str, flow: Flow) -> Form:
    if estimator.strategy == "stratified" or (estimator.strategy, method) == ("uniform", "predict"):
        raise CannotConvert(f'DummyClassifier(strategy="{estimator.strategy}") answers at random')
    answer = getattr(estimator, method)(np.zeros((1, len(flow))))
    if isinstance(answer, list):
        answer = [p @ (own == 1) for p, own in zip(answer, estimator.classes_)]
    elif method == "predict" and isinstance(getattr(estimator, "classes_", None), np.ndarray):
        answer = np.searchsorted(estimator.classes_, answer)
    return constant(np.ravel(answer))


_SOLVING = "copy_X fit_intercept max_iter n_jobs positive random_state solver tol verbose warm_start "
_PENALTIES = "C Cs alpha alphas class_weight dual intercept_scaling l1_ratio l1_ratios penalty "
_SEARCH = "alpha_per_target cv eps gcv_mode max_n_alphas n_alphas refit scoring store_cv_results "
_PATHS = "criterion fit_path jitter n_nonzero_coefs noise_variance precompute selection "
_PRIORS = "alpha_1 alpha_2 alpha_init compute_score lambda_1 lambda_2 lambda_init threshold_lambda "
_DESCENT = "average early_stopping epsilon eta0 learning_rate loss n_iter_no_change power_t shuffle "
_DESCENT += "validation_fraction "
_LINEAR = _SOLVING + _PENALTIES + _SEARCH + _PATHS + _PRIORS + _DESCENT

PREDICTORS = {
    **entries(
        "sklearn",
        "ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso LassoCV "
        "LassoLars LassoLarsCV LassoLarsIC "
        "LinearRegression LinearSVR MultiTaskElasticNet MultiTaskLasso OrthogonalMatchingPursuit "
        "QuantileRegressor Ridge RidgeCV SGDRegressor",
        linear,
        _LINEAR + "quantile solver_options",
    ),
    **entries(
        "sklearn",
        "GammaRegressor PoissonRegressor TweedieRegressor",
        generalized_linear,
        _LINEAR + "link power",
    ),
    **entries(
        "sklearn",
        "LinearDiscriminantAnalysis LinearSVC LogisticRegression LogisticRegressionCV Perceptron "
        "RidgeClassifier RidgeClassifierCV SGDClassifier",
        linear_classifier,
        _LINEAR + "multi_class n_components priors shrinkage store_covariance use_legacy_attributes",
    ),
    **entries(
        "sklearn",
        "MLPClassifier MLPRegressor",
        perceptron,
        _SOLVING
        + _DESCENT
        + "activation alpha batch_size beta_1 beta_2 hidden_layer_sizes learning_rate_init "
        "max_fun momentum nesterovs_momentum",
    ),
    **entries("sklearn", "GaussianNB", gaussian_bayes, "priors var_smoothing"),
    **entries(
        "sklearn",
        "BernoulliNB ComplementNB MultinomialNB",
        counting_bayes,
        "alpha binarize class_prior fit_prior force_alpha norm",
    ),
    **entries("sklearn", "DummyClassifier DummyRegressor", dummy, "constant quantile random_state strategy"),
}
