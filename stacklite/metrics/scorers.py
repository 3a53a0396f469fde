"""Measures that call scikit-learn's scorers on stored answers."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from stacklite.data.labels import Target
from stacklite.errors import InputError, warn
from stacklite.metrics.answers import RANKING, Answers


class ByScorer:
    """A measure that calls a scikit-learn scorer, with the labels of `target`."""

    def __init__(self, scorer: Any, target: Target) -> None:
        self.scorer, self.target, self.warned = scorer, target, False

    def __call__(self, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
        scorer, target, model = self.scorer, self.target, _Replay(answers, self.target)
        truth = y if target.classes is None else target.classes[y]
        weighted = {} if weights is None else {"sample_weight": weights}
        try:
            return scorer(model, np.arange(len(y))[:, None], truth, **weighted)
        except AttributeError as error:
            if not any(method in str(error) and method not in answers for method in RANKING):
                raise
            if target.classes is None:
                raise InputError("it needs probabilities or scores, but the task is regression") from None
            return np.nan
        except TypeError as error:
            if weights is None or "sample_weight" not in str(error):
                raise
            if not self.warned:
                warn("the metric takes no sample_weight, so it is not weighted")
            self.warned = True
            return self(answers, y, None)
        except ValueError:
            absent = np.setdiff1d(np.arange(target.n_classes), y)
            if target.classes is None or not absent.size:
                raise
        # Metrics of probabilities find the classes in y, so each absent one gets a row that weighs nothing.
        rows = np.concatenate([np.arange(len(y)), 0 * absent])
        weights = np.concatenate([np.ones(len(y)) if weights is None else weights, 0 * absent])
        return scorer(
            model, rows[:, None], np.concatenate([truth, target.classes[absent]]), sample_weight=weights
        )


class _Replay(BaseEstimator):
    """A stand-in for a fitted model, which gives a scorer stored answers. Its X holds row numbers."""

    def __init__(self, answers: Answers, target: Target) -> None:
        self.answers, self.target = answers, target

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.target.classes is None else "classifier"
        return tags

    @property
    def classes_(self) -> Any:
        classes, outputs = np.asarray(self.target.classes), self.target.outputs
        return np.tile(classes, (len(outputs), 1)) if outputs else classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        output = self._answer("predict", X)
        return output if self.target.classes is None else self.target.classes[output.astype(np.intp)]

    @available_if(lambda self: "predict_proba" in self.answers)
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self._answer("predict_proba", X)

    @available_if(lambda self: "decision_function" in self.answers)
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return self._answer("decision_function", X)

    def _answer(self, method: str, X: np.ndarray) -> np.ndarray:
        output = self.answers[method]()[X[:, 0]]
        return output[:, 0] if output.shape[1] == 1 else output
