"""Converters for the wrappers that calibrate a classifier's scores or put a threshold on them."""

from typing import Any

import numpy as np

from stacklite.adapters.flow import Flow, entries, predictor_form, private, unknown_option
from stacklite.forms import Form, Link, affine, chain, columnwise, combined, interpolate, select
from stacklite.forms.builders import at_least, both_classes, clipped, label_if_asked, logit, rounded
from stacklite.forms.compose import descend


def thresholded(estimator: Any, method: str, flow: Flow) -> Form:
    inner = getattr(estimator, "estimator_", estimator.estimator)
    if method != "predict":
        return predictor_form(inner, method, flow)
    asked = estimator.response_method
    if asked == "auto":
        asked = "predict_proba" if hasattr(inner, "predict_proba") else "decision_function"
    if hasattr(estimator, "best_threshold_"):
        threshold = estimator.best_threshold_
        positive = private(private(estimator, "_curve_scorer"), "_get_pos_label")()
    else:
        threshold, positive = estimator.threshold, estimator.pos_label
    if threshold == "auto":
        threshold = 0.5 if asked == "predict_proba" else 0.0
    is_first = positive is not None and positive == inner.classes_[0]
    answer = predictor_form(inner, asked, flow)
    # numpy rounds a Python float to float32 before it compares it with float32 scores.
    threshold = np.array(threshold, np.result_type(_precision_of(answer), threshold))
    if asked == "predict_proba":
        score: Form = select([0 if is_first else 1])
    else:
        score = columnwise("multiply", -1) if is_first else chain()
    return chain(answer, score, at_least(threshold), affine([[-1]], 1) if is_first else chain())


def _precision_of(answer: Form) -> str:
    """Return the dtype of a classifier's probabilities, as its form shows it."""
    links = {form.function for form in descend(answer) if isinstance(form, Link)}
    return "float32" if links & {"sigmoid32", "softmax32", "posterior32"} else "float64"


def calibrated(estimator: Any, method: str, flow: Flow) -> Form:
    if estimator.method not in ("isotonic", "sigmoid", "temperature"):
        raise unknown_option(estimator, "method", estimator.method)
    forms = [_calibrated_classifier(pair, flow) for pair in estimator.calibrated_classifiers_]
    mean = columnwise("divide", len(forms)) if len(forms) > 1 else chain()
    return chain(combined("add", *forms), mean, label_if_asked(method))


def _calibrated_classifier(pair: Any, flow: Flow) -> Form:
    inner, curves, classes = (private(pair, name) for name in ("estimator", "calibrators", "classes"))
    # Since version 1.10, probabilities are preferred, and become log odds before a sigmoid or a temperature.
    methods = ("decision_function", "predict_proba")[:: -1 if _calibrates_log_odds() else 1]
    asked = next(name for name in methods if hasattr(inner, name))
    scores, are_shares = predictor_form(inner, asked, flow), asked == "predict_proba"
    as_log_odds, epsilon = are_shares and _calibrates_log_odds(), np.finfo(_precision_of(scores)).eps
    inside = clipped(epsilon, 1 - epsilon)
    if pair.method == "temperature":
        if are_shares:
            scores = chain(scores, inside if as_log_odds else columnwise("add", 1e-12), Link("log"))
        elif len(inner.classes_) == 2:
            scores = chain(scores, affine([[-1, 1]]))
        return chain(scores, columnwise("multiply", private(curves[0], "beta_")), Link("softmax"))
    if are_shares and len(inner.classes_) == 2:
        scores = chain(scores, select([1]))
    if pair.method == "isotonic":
        knots = [(curve.X_thresholds_, curve.y_thresholds_) for curve in curves]
        shares = chain(scores, rounded(knots[0][0].dtype.name, chain(), interpolate(knots)))
    else:
        slopes, offsets = ([-private(curve, name) for curve in curves] for name in ("a_", "b_"))
        line = chain(columnwise("multiply", slopes), columnwise("add", offsets))
        shares = chain(scores, chain(inside, logit()) if as_log_odds else chain(), line, Link("sigmoid"))
    if len(classes) == 2:
        return chain(shares, both_classes())
    places = np.asarray(inner.classes_)[: len(curves), None] == classes
    return chain(shares, chain() if len(curves) == len(classes) else affine(places), Link("normalize"))


def _calibrates_log_odds() -> bool:
    import sklearn

    return tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


PREDICTORS = {
    **entries("sklearn", "CalibratedClassifierCV", calibrated, "cv ensemble estimator method n_jobs"),
    **entries(
        "sklearn",
        "FixedThresholdClassifier TunedThresholdClassifierCV",
        thresholded,
        "cv estimator n_jobs pos_label random_state refit response_method scoring store_cv_results "
        "threshold thresholds",
    ),
}
