"""Searches and calibrations inside a model keep the stack's groups and time order."""

import pickle

import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import stacklite as sl
from tests.support import fit, table

pytestmark = pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")

ROWS = np.arange(120)
X, Y, GROUPS = np.c_[ROWS, ROWS].astype(float), ROWS // 3 % 2, ROWS % 20
ASKED = []


class Spy(ClassifierMixin, BaseEstimator):
    """Notes the rows that it trained on beside those that it is asked about."""

    def __init__(self, tag=0):
        self.tag = tag

    def fit(self, X, y):
        self.rows_, self.classes_ = np.asarray(X)[:, 0].astype(int), np.unique(y)
        return self

    def predict_proba(self, X):
        ASKED.append((self.rows_, rows := np.asarray(X)[:, 0].astype(int)))
        return np.c_[0.4 + rows % 2 / 5, 0.6 - rows % 2 / 5]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def search(model, **options):
    return GridSearchCV(model, {}, **options)


SEARCHES = {
    "search": search(Spy()),
    "behind a step": make_pipeline(FunctionTransformer(), search(Spy(), cv=2)),
    "threshold": TunedThresholdClassifierCV(Spy(), cv=2, thresholds=3),
    "selection": make_pipeline(SequentialFeatureSelector(Spy(), n_features_to_select=1, cv=2), Spy()),
    "search in a search": search(search(Spy(), cv=2), cv=2),
}
PARTITIONS = {
    "calibration": CalibratedClassifierCV(Spy(), cv=3),
    "one calibration": CalibratedClassifierCV(Spy(), ensemble=False),
    "stack": StackingClassifier([("spy", Spy())], cv=2),
    "calibration in a search": search(
        make_pipeline(FunctionTransformer(), CalibratedClassifierCV(Spy(), cv=2))
    ),
    "search in a calibration": CalibratedClassifierCV(search(Spy(), cv=2), cv=2),
}


def asked_of(model, cv=2, **options):
    ASKED.clear()
    member = sl.oof_predict(sl.ModelSpec("m", model), X, Y, cv, n_jobs=1, **options)["m"]
    assert len(ASKED) > 4
    return member


@pytest.mark.parametrize("name", SEARCHES | PARTITIONS)
def test_no_model_is_asked_about_a_group_that_it_trained_on(name):
    asked_of((SEARCHES | PARTITIONS)[name], groups=GROUPS)
    assert not any(set(GROUPS[trained]) & set(GROUPS[asked]) for trained, asked in ASKED)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_trains_on_the_past_and_keeps_the_gap(name):
    asked_of(SEARCHES[name], TimeSeriesSplit(2, gap=2))
    assert all(trained.max() + 2 < asked.min() for trained, asked in ASKED)


@pytest.mark.parametrize("name", ["calibration", "one calibration", "stack"])
def test_a_partition_in_time_is_made_of_contiguous_blocks(name):
    asked_of(PARTITIONS[name], TimeSeriesSplit(2))
    assert all((np.diff(asked) == 1).all() and not set(trained) & set(asked) for trained, asked in ASKED)


def test_the_fitted_model_holds_its_own_cv_and_none_of_our_folds():
    (fitted,) = asked_of(PARTITIONS["search in a calibration"], groups=GROUPS).estimators
    assert fitted.cv == fitted.estimator.cv == 2
    assert pickle.loads(pickle.dumps(fitted)).calibrated_classifiers_[0].estimator.cv == 2


def test_near_copies_in_a_group_do_not_make_a_search_choose_the_nearest_neighbour():
    X, y = table(40, 0)
    X, y = X.iloc[ROWS % 40] + 1e-3 * np.sin(ROWS)[:, None], (y + 9 * np.sin(np.arange(40) ** 2))[ROWS % 40]
    model = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 30]})
    stack = fit(X, y, model, meta=model, groups=ROWS % 40, passthrough=True)
    assert stack.members["m0"].estimators[0].best_params_ == {"n_neighbors": 30}
    assert stack.meta.estimator.best_params_ == {"n_neighbors": 30}
    with pytest.raises(sl.StackliteError, match="pass groups="):
        sl.fit_meta(model, sl.oof_matrix(stack), y)


@pytest.mark.parametrize("model", [RidgeCV([0.1, 30, 300]), LassoCV(cv=KFold(2))])
def test_leave_one_out_and_a_splitter_of_the_users_are_left_alone(model):
    X, y = table(n_classes=0)
    stack = fit(X, y, model, meta=Ridge(), groups=GROUPS)
    assert_allclose(sl.transform(stack, X)["m0"], model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("model", "groups"),
    [
        (search(LogisticRegression(), scoring="roc_auc", error_score="raise"), ROWS % 3),
        (search(LogisticRegression()), ROWS % 2),
        (make_pipeline(TargetEncoder(), LogisticRegression()), GROUPS),
        (with_sampler(RandomOverSampler(sampling_strategy={1: 99}), search(LogisticRegression())), GROUPS),
    ],
)
def test_few_groups_and_rows_that_a_sampler_made_still_fit(model, groups):
    X, y = table()
    stack = fit(X.round(), y, model, groups=groups, cv=2)
    assert (sl.predict(stack, X.round()) == y).mean() > 0.8


def test_a_search_in_time_leaves_out_folds_that_lack_a_class():
    X, y = table()
    y[:25] = 0
    model = search(LogisticRegression(), scoring="neg_log_loss", error_score="raise")
    assert fit(X, y, model, cv=TimeSeriesSplit(2)).members["m0"].estimators[0].n_splits_ == 4


def test_a_search_is_not_scored_on_copies_of_its_training_rows():
    X, y = table(100, 0)
    y = y + 4 * np.sin(np.arange(100) ** 2)
    model = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 20]}, cv=3)
    twice, few = np.r_[0:100, 0:100], np.r_[0:100, 0]

    def searched(rows, **options):
        stack = fit(X.to_numpy()[rows], y[rows], model, meta=Ridge(), **options)
        return stack.members["m0"].estimators[0]

    assert searched(twice).best_params_ == {"n_neighbors": 20}
    # Unshuffled folds are scikit-learn's, and one copy is no reason to change a search's folds.
    for rows, shuffle in ((twice, False), (few, True)):
        alone = model.fit(X.to_numpy()[rows], y[rows])
        assert_allclose(searched(rows, shuffle=shuffle).best_score_, alone.best_score_)
