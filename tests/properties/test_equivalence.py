"""scikit-learn's numbers, under the conditions of specs/equivalence.md."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from stacklite.testing import check_sklearn_equivalence, datasets, folds
from tests.properties.drawing import any_datasets, cases, quiet

pytestmark = quiet


def comparable(task, passthrough):
    sets = any_datasets(task=task, max_outputs=1)
    return cases(sets, serves=["refit"], fold_kinds=["partition"], passthrough=passthrough)


@settings(max_examples=40)
@given(comparable("classification", passthrough=False))
def test_stacking_classifier(case):
    """Invariant 12."""
    check_sklearn_equivalence(*case)


@given(comparable("classification", passthrough=True))
def test_stacking_classifier_with_passthrough(case):
    """Invariant 13."""
    check_sklearn_equivalence(*case)


@given(comparable("regression", passthrough=None))
def test_stacking_regressor(case):
    """Invariant 14."""
    check_sklearn_equivalence(*case)


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@settings(max_examples=10)
@given(datasets(task="classification", containers=["array"]), st.integers(0, 2), st.data())
def test_a_class_that_a_fold_lacks_has_probability_zero(data, place, draw):
    """Invariant 12, with a class of one row that sorts first, between the others, or last."""
    y = 2 * np.unique(data.y, return_inverse=True)[1]
    y[0] = (-1, 1, 99)[place]
    data = replace(data, y=y)
    models = [sl.ModelSpec("bayes", GaussianNB()), sl.ModelSpec("tree", DecisionTreeClassifier())]
    check_sklearn_equivalence(sl.StackSpec(models, cv=draw.draw(folds(data, kinds=["partition"]))), data)
