"""Decision rules for metrics of labels, and pools for metrics of ranks."""

import io
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from stacklite import LogPool


@cache
def rare(n_classes=2, n_rows=1500, seed=0):
    """Return X, labels that grow rarer from "c0" on, and their true probabilities."""
    rng, slopes = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, n_classes))
    X = rng.normal(size=(n_rows, 3))
    slopes = slopes if n_classes > 2 else np.array([[0, 1.0], [0, 0.5], [0, 0]])
    shares = softmax(X @ slopes - np.linspace(0, 3.3, n_classes), axis=1)
    codes = (shares.cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1)
    return X, np.array([f"c{code:02}" for code in codes]), shares


def fit(metric, n_classes=2, meta=None, **options):
    spec = sl.StackSpec([sl.ModelSpec("line", LogisticRegression())], meta, cv=2, metric=metric)
    return sl.fit_stack(spec, *rare(n_classes)[:2], **options)


def reopened(stack):
    file = io.BytesIO()
    sl.save(stack, file, pickles=False)
    return sl.load(io.BytesIO(file.getvalue()))


def cost(truth, guess):
    return np.mean(9 * ((truth == "c01") & (guess != "c01")) + ((truth != "c01") & (guess != truth)))


F1 = partial(metrics.f1_score, pos_label="c01")


@pytest.mark.parametrize(
    "meta",
    [
        None,
        sl.Average(),
        LogisticRegression(class_weight="balanced"),
        RidgeClassifier(),
        make_pipeline(RandomUnderSampler(sampling_strategy={"c00": 200}), LogisticRegression()),
        LGBMClassifier(num_leaves=3, early_stopping_rounds=5, verbose=-1),
        DecisionTreeClassifier(max_depth=3),
        sl.StackSpec([sl.ModelSpec("inner", LogisticRegression())], cv=2),
    ],
    ids=lambda meta: type(meta).__name__,
)
def test_f1_is_near_the_best_for_any_meta_model_and_the_scores_stay(meta):
    stack, plain, (X, y, shares) = fit("f1", meta=meta), fit(None, meta=meta), rare(2, 20_000, 1)
    best = metrics.f1_score(y == "c01", shares[:, 1] > 0.14)
    assert F1(y, sl.predict(stack, X)) > 0.88 * best
    np.testing.assert_array_equal(sl.predict(reopened(stack), X), sl.predict(stack, X))
    scores = sl.predict_proba if "predict_proba" in stack.meta.methods else sl.decision_function
    np.testing.assert_allclose(scores(reopened(stack), X), scores(plain, X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_cost_in_the_users_labels_gives_the_bayes_rule(n_classes):
    stack, (X, y, shares) = fit(cost, n_classes), rare(n_classes, 20_000, 1)
    bayes = stack.classes[(shares * np.where(stack.classes == "c01", 9, 1)).argmax(axis=1)]
    assert cost(y, sl.predict(reopened(stack), X)) < 1.04 * cost(y, bayes)


@pytest.mark.parametrize("n_classes", [2, 4, 14])
def test_balanced_accuracy_divides_by_the_classes_rates(n_classes):
    stack, (X, y, _) = fit("balanced_accuracy", n_classes), rare(n_classes)
    expected = (sl.predict_proba(stack, X) / np.unique(y, return_counts=True)[1]).argmax(axis=1)
    assert np.mean(sl.predict(stack, X) == stack.classes[expected]) > 0.93
    np.testing.assert_array_equal(
        stack.classes[stack.meta.estimator.predict(sl.transform(stack, X).to_numpy())],
        sl.predict(reopened(stack), X),
    )


@pytest.mark.parametrize(("n_classes", "meta"), [(5, None), (14, None), (5, LogisticRegression())])
def test_macro_f1_rises(n_classes, meta):
    X, y, _ = rare(n_classes, 20_000, 1)
    ours, plain = (
        metrics.f1_score(y, sl.predict(fit(m, n_classes, meta), X), average="macro")
        for m in ("f1_macro", None)
    )
    assert ours > 1.03 * plain


def test_a_metric_that_jumps_is_searched():
    def precision_at_recall(truth, guess):
        hits = np.sum((truth == "c01") & (guess == "c01"))
        return hits / np.sum(guess == "c01") if hits >= 0.6 * np.sum(truth == "c01") else 0.0

    X, y, _ = rare(2, 20_000, 1)
    assert 0.5 < metrics.recall_score(y, sl.predict(fit(precision_at_recall), X), pos_label="c01") < 0.75


def test_the_rule_follows_the_weights_of_the_rows():
    X, y, _ = rare()
    light, heavy = (fit("f1", sample_weight=np.where(y == "c01", weight, 1.0)) for weight in (1, 10))
    assert np.mean(sl.predict(heavy, X) == "c01") > 2 * np.mean(sl.predict(light, X) == "c01")


@pytest.mark.parametrize("meta", [None, MultiOutputClassifier(LogisticRegression())])
@pytest.mark.parametrize("average", ["macro", "micro"])
def test_each_of_several_labels_gets_a_threshold(average, meta):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = pd.DataFrame(rng.random(X.shape) < expit(X - [3, 1.5]), columns=["u", "v"]).astype(int)
    members = [sl.ModelSpec("line", MultiOutputClassifier(LogisticRegression()))]
    ours, plain = (
        sl.fit_stack(sl.StackSpec(members, meta, cv=2, metric=m), X[:800], y[:800])
        for m in (f"f1_{average}", None)
    )
    f1 = partial(metrics.f1_score, y[800:], average=average)
    assert f1(sl.predict(ours, X[800:])) > 1.3 * f1(sl.predict(plain, X[800:]))
    np.testing.assert_array_equal(
        sl.predict(reopened(ours), X), ours.meta.estimator.predict(sl.transform(ours, X).to_numpy())
    )


def test_a_meta_model_that_memorises_gets_its_rule_from_rows_that_it_has_not_seen():
    X, y, _ = rare(2, 5000, 1)
    stack = fit("balanced_accuracy", meta=KNeighborsClassifier(25, weights="distance"))
    assert metrics.balanced_accuracy_score(y, sl.predict(stack, X)) > 0.62


def test_the_users_own_threshold_and_accuracy_need_no_rule():
    fixed = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    assert type(fit("f1", meta=fixed).meta.estimator) is FixedThresholdClassifier
    assert fit("accuracy").meta.estimator.rule_ is None


def test_the_leaderboard_chooses_the_rule_again_in_each_fold():
    stack, y = fit("f1"), rare()[1]
    matrix, scores, labels = sl.oof_matrix(stack).to_numpy(), [], np.empty(len(y), dtype=object)
    for train, test in stack.folds:
        labels[test] = LogPool().fit(matrix[train], y[train], metric="f1").predict(matrix[test])
        scores.append(F1(y[test], labels[test].astype(str)))
    assert sl.leaderboard(stack).loc["stack", "score"] == pytest.approx(np.mean(scores))
    assert sl.oof_stack_predict(stack).tolist() == labels.tolist()


@pytest.mark.parametrize(
    "metric", ["roc_auc", lambda y_true, y_score: metrics.roc_auc_score(y_true, y_score)]
)
def test_a_timid_member_that_ranks_best_decides_the_ranking(metric):
    rng = np.random.default_rng(0)
    signal = 2 * rng.normal(size=4400)
    y = rng.random(4400) < expit(signal)
    X = expit(np.column_stack([signal / 500, (signal + 3 * rng.normal(size=4400)) / 3]))
    shares = LogPool().fit(X[:400], y[:400], metric=metric).predict_proba(X[400:])[:, 1]
    assert metrics.roc_auc_score(y[400:], shares) > metrics.roc_auc_score(y[400:], signal[400:]) - 0.01
