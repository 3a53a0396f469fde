"""The metrics that we compute ourselves give scikit-learn's numbers."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from stacklite.data.labels import read_target
from stacklite.metrics.scoring import read_metric


@pytest.mark.parametrize("n_classes", [2, 3, 12])
@pytest.mark.parametrize("weighted", [False, True])
def test_macro_f1_counts_the_classes_that_occur_or_are_predicted(n_classes, weighted):
    target, codes = read_target([f"c{k:02}" for k in range(n_classes)], "classification", n_classes, None)
    metric, random = read_metric("f1_macro", target, codes), np.random.default_rng(0)
    for _ in range(20):
        y, labels = random.integers(n_classes, size=(2, 8))
        weights = np.append(random.integers(3, size=7), 0.5) if weighted else None
        expected = f1_score(y, labels, average="macro", sample_weight=weights, zero_division=0)
        answers = {"predict": lambda labels=labels: labels[:, None].astype(float)}
        assert metric(answers, y, weights) == pytest.approx(expected)
