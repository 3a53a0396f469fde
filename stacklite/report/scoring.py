"""Scores over folds."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np

from stacklite.data.labels import Target
from stacklite.errors import InputError
from stacklite.report.answers import Answers, sure_answers
from stacklite.report.metrics import Metric
from stacklite.report.samples import weights_of


class FoldScorer:
    """Scores every model on the same held-out rows: fold by fold, or all together if one is too thin."""

    def __init__(
        self,
        metric: Metric,
        target: Target,
        y: np.ndarray,
        weights: np.ndarray | None,
        tests: Sequence[np.ndarray],
    ) -> None:
        self.metric = metric
        self.pooled = not all(_can_score(metric, target, y[rows]) for rows in tests)
        parts = [np.concatenate(tests)] if self.pooled else tests
        self.truths = [(y[rows], weights_of(weights, rows)) for rows in parts]

    def __call__(self, answers: Sequence[Answers]) -> np.ndarray:
        """A score for each fold's answers, or a single one for all."""
        if self.pooled:
            answers = [joined(answers)]
        return np.array([self.metric(own, *truth) for own, truth in zip(answers, self.truths, strict=True)])


def joined(answers: Sequence[Answers]) -> Answers:
    """Several folds' answers, one below the other."""

    def answer(method: str) -> np.ndarray:
        return np.concatenate([own[method]() for own in answers])

    return {method: partial(answer, method) for method in answers[0]}


def mean_and_std(scores: np.ndarray) -> tuple[float, float]:
    """NaN for what there are too few scores to tell."""
    return scores.mean() if len(scores) else np.nan, scores.std() if len(scores) > 1 else np.nan


def _can_score(metric: Metric, target: Target, y: np.ndarray) -> bool:
    if len(y) < 2:
        return False
    if target.classes is None:
        return True
    if (y.min(axis=0) < y.max(axis=0)).all() and (target.outputs or len(np.unique(y)) == target.n_classes):
        return True
    with warnings.catch_warnings(action="ignore"):
        try:
            return not np.isnan(metric(sure_answers(y, target), y, None))
        except InputError:
            return False
