"""A nearest-centroid classifier with probabilities, and a stack that is built around it."""

import numpy as np
import stacklite as sl
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import RidgeClassifier
from stacklite import forms


class ShrunkenCentroids(ClassifierMixin, BaseEstimator):
    """Each class is its mean, pulled toward the overall mean as if by `strength` more rows."""

    def __init__(self, strength=1.0):
        self.strength = strength

    def fit(self, X, y, sample_weight=None):
        X = np.asarray(X, dtype=float)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight)
        shares = np.eye(len(self.classes_))[codes].T * weights
        prior = self.strength * np.average(X, axis=0, weights=weights)
        self.centroids_ = (shares @ X + prior) / (shares.sum(axis=1, keepdims=True) + self.strength)
        return self

    def predict_proba(self, X):
        offsets = np.asarray(X, dtype=float)[:, None] - self.centroids_
        return softmax(-(offsets**2).sum(axis=2) / 2, axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def __stacklite_form__(self, method, inputs):
        """Give stacklite this model as arrays, so that its stacks are fast and open without this package."""
        # A row's own squared length is the same for every class, which leaves a linear score.
        scores = forms.affine(self.centroids_.T, -(self.centroids_**2).sum(axis=1) / 2)
        return forms.chain(scores, forms.Link("argmax" if method == "predict" else "softmax"))


def centroid_stack(strengths=(0.1, 10.0)):
    """A spec with one member per strength, beside a ridge."""
    members = [sl.ModelSpec(f"centroids {strength}", ShrunkenCentroids(strength)) for strength in strengths]
    return sl.StackSpec([*members, sl.ModelSpec("ridge", RidgeClassifier())], cv=3)
