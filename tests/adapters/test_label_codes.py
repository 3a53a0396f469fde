"""Labels where the model alone is no guide: it would fail, or scikit-learn's stack decides."""

import io
import pickle
import sys
import types
from functools import partial

import numpy as np
import pytest
from catboost import CatBoostClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_sampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, make_scorer, recall_score
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import stacklite as sl
from stacklite.estimators import StackEstimator
from tests.support import Recorder, RecordingClassifier, booster, fit, spec_of, table

X, CODES = table()
CODES = np.where(np.arange(120) % 4, CODES, 1 - CODES)
WORDS = np.array(["churn", "stay"])[CODES]
PRIORS = {"priors": [(0.5, 0.5), (0.02, 0.98), (0.98, 0.02)]}


def missed(truth, said, label):
    return -np.mean(said[truth == label] != label) - 0.1 * np.mean(said != truth)


@pytest.mark.parametrize("y", [CODES + 1, WORDS])
@pytest.mark.parametrize(
    "scoring", ["recall", make_scorer(recall_score), make_scorer(partial(fbeta_score, beta=9))]
)
def test_a_scorers_default_positive_class_is_that_of_scikit_learns_stack(scoring, y):
    search = GridSearchCV(GaussianNB(), PRIORS, scoring=scoring, cv=2)
    theirs = StackingClassifier([("m", search)], cv=2).fit(X, y).estimators_[0]
    assert fit(X, y, search).members["m0"].estimators[0].best_params_ == theirs.best_params_
    assert theirs.best_params_ == {"priors": (0.02, 0.98)}


def test_a_model_of_ones_own_gets_codes_behind_a_sampler_that_names_a_label(fits):
    fit(X, WORDS, with_sampler(SMOTE(sampling_strategy={"stay": 200}), RecordingClassifier()))
    assert [np.bincount(one.y_)[1] for one in fits] == [200] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda label: TunedThresholdClassifierCV(
            XGBClassifier(n_estimators=3), scoring=make_scorer(missed, label=label), cv=2, thresholds=9
        ),
        lambda label: VotingClassifier([("m", LogisticRegression(class_weight={label: 9}))]),
        lambda label: make_pipeline(
            StackEstimator(spec_of(GaussianNB(), meta=LogisticRegression(class_weight={label: 9})))
        ),
    ],
)
def test_labels_can_be_named_around_a_model_that_takes_only_codes(make):
    by_word, by_code = (
        fit(X, WORDS, make("churn"), method="predict"),
        fit(X, CODES, make(0), method="predict"),
    )
    assert_array_equal(sl.oof_matrix(by_word), sl.oof_matrix(by_code))
    assert sl.oof_matrix(by_word)["m0"].mean() < 0.3


def test_a_meta_model_with_a_cost_survives_pickling_and_saving():
    meta = TunedThresholdClassifierCV(LogisticRegression(), scoring=make_scorer(missed, label="churn"), cv=2)
    stack, file = fit(X, WORDS, meta=meta.set_params(thresholds=9)), io.BytesIO()
    expected = meta.fit(sl.oof_matrix(stack), WORDS).predict(sl.transform(stack, X))
    sl.save(stack, file)
    file.seek(0)
    for copy in (stack, pickle.loads(pickle.dumps(stack)), sl.load(file, allow_pickle=True)):
        assert_array_equal(sl.predict(copy, X), expected)


@pytest.mark.parametrize("spell", [lambda codes: codes + 1, lambda codes: np.array(["a", "b"])[codes]])
def test_a_frozen_classifier_inside_a_member_keeps_its_labels(spell):
    elsewhere, y = table(seed=1), spell(CODES)
    model = CalibratedClassifierCV(FrozenEstimator(GaussianNB().fit(elsewhere[0], spell(elsewhere[1]))))
    member = sl.oof_predict(sl.ModelSpec("m", model, unseen=True), X, y, 2)["m"]
    assert_allclose(sl.blend_predict(member, X).values[:, 0], model.fit(X, y).predict_proba(X)[:, 1])
    with pytest.raises(sl.StackliteError, match="frozen classifier has the classes"):
        sl.oof_predict(sl.ModelSpec("m", model, unseen=True), X, WORDS, 2)


class Favouring(RecordingClassifier):
    """Predicts the class that its tag names."""

    def predict(self, X):
        (label,) = self.tag if isinstance(self.tag, dict) else [self.tag]
        return np.full(len(X), label)


class Thinning(Recorder):
    """Drops half the rows of the class that its tag names."""

    def fit_resample(self, X, y):
        kept = (y != self.tag) | (np.arange(len(y)) % 2 == 0)
        return X[kept], y[kept]


@pytest.fixture
def installed(monkeypatch):
    library = types.SimpleNamespace(__file__="/site-packages/elsewhere.py", __version__="1")
    monkeypatch.setitem(sys.modules, "elsewhere", library)
    for kind in (Favouring, Thinning):
        monkeypatch.setattr(kind, "__module__", "elsewhere")


def test_a_booster_stops_behind_the_sampler_of_a_library_without_an_adapter(installed):
    stopping = booster(n_estimators=200, learning_rate=0.5, early_stopping_rounds=2, class_weight="balanced")
    by_word = fit(X, WORDS, with_sampler(Thinning("stay"), stopping))
    assert_allclose(sl.oof_matrix(by_word), sl.oof_matrix(fit(X, CODES, with_sampler(Thinning(1), stopping))))


@pytest.mark.parametrize(("y", "tag"), [(WORDS, "churn"), (CODES + 1, {1: 5.0})])
def test_a_library_without_an_adapter_sees_the_labels_that_it_was_told_of(y, tag, installed, fits):
    fit(X, y, RecordingClassifier(tag))
    fit(X, y, Favouring(2))
    assert {tuple(one.classes_) for one in fits} == {(0, 1)}
    assert (sl.oof_matrix(fit(X, y, Favouring(tag), method="predict"))["m0"] == 0).all()
    assert_array_equal(fits[-1].classes_, np.unique(y))


def test_catboosts_border_lies_between_the_users_labels():
    model = CatBoostClassifier(5, target_border=15, verbose=0, thread_count=1, allow_writing_files=False)
    found = sl.transform(fit(X, y := 10 * CODES + 10, model), X)
    assert_allclose(found.iloc[:, 0], model.fit(X, y).predict_proba(X)[:, 1])
