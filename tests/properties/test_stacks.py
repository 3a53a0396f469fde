"""Properties of every stack. The numbers are those of specs/invariants.md."""

from dataclasses import replace

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from stacklite.fitting import lanes
from stacklite.testing import (
    answers,
    assert_same,
    check_purity,
    check_round_trip,
    check_shapes,
    datasets,
    folds,
    stack_specs,
)
from tests.properties.drawing import any_datasets, cases, quiet

pytestmark = quiet


def assert_same_stack(actual, expected, data):
    assert_same(sl.oof_matrix(actual), sl.oof_matrix(expected), "the out-of-fold matrices")
    assert_same(answers(actual, data.X_new), answers(expected, data.X_new), "the answers")


@given(cases())
def test_shapes(case):
    """Invariant 1."""
    check_shapes(*case)


@given(datasets(containers=["array"], weighted=None), st.data())
def test_a_member_is_the_mean_of_models_fitted_by_hand(data, draw):
    """Invariants 6 and 7."""
    splits = draw.draw(folds(data))
    choices = [(Ridge(), "predict"), (DecisionTreeRegressor(random_state=0), "predict")]
    if data.task == "classification":
        choices = [(DecisionTreeClassifier(random_state=0), "predict"), (GaussianNB(), "predict_proba")]
    estimator, method = draw.draw(st.sampled_from(choices))
    models = [sl.ModelSpec(serve, estimator, method=method, serve=serve) for serve in ("blend", "refit")]
    members = sl.oof_predict(models, data.X, data.y, splits, sample_weight=data.sample_weight)

    classes, codes = np.unique(data.y, return_inverse=True)
    y = data.y if data.task == "regression" else codes
    votes = data.task == "classification" and method == "predict" and len(classes) > 2

    def fit(rows):
        weights = None if data.sample_weight is None else data.sample_weight[rows]
        return clone(estimator).fit(data.X[rows], y[rows], sample_weight=weights)

    def mean(fitted, X):
        if method == "predict_proba":
            full = [model.predict_proba(X) @ np.eye(len(classes))[model.classes_] for model in fitted]
            return np.mean(full, axis=0)[:, int(len(classes) == 2) :]
        each = np.column_stack([model.predict(X) for model in fitted])
        return np.c_[[np.bincount(row).argmax() for row in each] if votes else each.mean(axis=1)]

    by_fold = [fit(train) for train, _ in splits]
    assert_same(sl.blend_predict(members["blend"], data.X_new), mean(by_fold, data.X_new))
    assert_same(sl.blend_predict(members["refit"], data.X_new), mean([fit(slice(None))], data.X_new))
    for row in range(0, len(y), 5):
        own = [model for model, (_, test) in zip(by_fold, splits) if row in test]
        for member in members.values():
            actual = member.oof.values[[row]]
            assert_same(actual, mean(own, data.X[[row]]) if own else np.full(actual.shape, np.nan))


@given(cases())
def test_the_steps_by_hand_equal_fit_stack(case):
    """Invariant 8."""
    spec, data = case
    X, y, shared = data.X, data.y, {"task": spec.task, "seed": spec.seed}
    splits = sl.make_folds(spec.cv, X, y, groups=data.groups, shuffle=spec.shuffle, **shared)
    members = sl.oof_predict(spec.models, X, y, splits, sample_weight=data.sample_weight, **shared)
    matrix = sl.build_meta_matrix(members, sl.select_features(X, spec.passthrough))
    meta = sl.fit_meta(spec.meta, matrix, y, sample_weight=data.sample_weight, **shared)
    stack = data.fit(spec)
    assert_same_stack(sl.assemble_stack(members, meta, passthrough=spec.passthrough), stack, data)

    served = [sl.blend_predict(member, data.X_new) for member in members.values()]
    new = sl.build_meta_matrix(served, sl.select_features(data.X_new, spec.passthrough))
    assert_same(new.to_frame(), sl.transform(stack, data.X_new))


@given(cases())
def test_purity(case):
    """Invariant 9."""
    check_purity(*case)


@given(datasets(task="regression"), st.data())
def test_purity_with_estimators_that_would_draw_or_overwrite(data, draw):
    """Invariant 9: unseeded estimators and splitters, and those that are told to work in place."""
    careless = [
        SGDRegressor(max_iter=3, tol=None),
        make_pipeline(StandardScaler(), RandomForestRegressor(2)),
        make_pipeline(StandardScaler(copy=False), Ridge()),
        make_pipeline(
            StandardScaler(copy=False), GaussianProcessRegressor()
        ),  # which has no faster path to hide behind
        Ridge(copy_X=False),
    ]
    spec = draw.draw(stack_specs(data, max_models=1, estimators=careless, metas=careless))
    spec = replace(
        spec, models=[*spec.models, sl.ModelSpec("all columns", draw.draw(st.sampled_from(careless)))]
    )
    splitter = KFold(2, shuffle=True)
    check_purity(replace(spec, cv=splitter), data)
    assert splitter.random_state is None


@given(cases(any_datasets(containers=["frame"])), st.data())
def test_column_order_does_not_matter(case, draw):
    """Invariant 10."""
    spec, data = case
    stack = data.fit(spec)
    order = draw.draw(st.permutations([*data.X.columns, "unrelated"]))
    shuffled = replace(
        data, X=data.X.assign(unrelated="?")[order], X_new=data.X_new.assign(unrelated=1)[order]
    )
    assert_same(answers(stack, shuffled.X_new), answers(stack, data.X_new))

    named = replace(
        spec,
        models=[replace(model, features=stack.members[model.name].columns) for model in spec.models],
        passthrough=stack.passthrough.columns if stack.passthrough else (),
    )
    assert_same_stack(shuffled.fit(named), stack, shuffled)


@settings(max_examples=15)
@given(cases(), st.sampled_from([2, 3, -1]))
def test_the_same_for_any_n_jobs(case, n_jobs):
    """Invariant 11."""
    spec, data = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "_THREAD_SECONDS", 0)  # or jobs this small would never run side by side
        assert_same_stack(data.fit(spec, n_jobs), data.fit(spec, 1), data)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=5)
@given(datasets(task="regression", weighted=None), st.sampled_from(["threading", "loky"]))
def test_the_same_on_any_backend(data, backend):
    """Invariant 11, with liblinear's process-wide generator in play."""
    models = [sl.ModelSpec("svr", LinearSVR(max_iter=20)), sl.ModelSpec("forest", RandomForestRegressor(3))]
    spec = sl.StackSpec(models, cv=3)
    with joblib.parallel_config(backend):
        parallel = data.fit(spec, 2)
    assert_same_stack(parallel, data.fit(spec, 1), data)


@given(cases(), st.booleans())
def test_round_trip(case, allow_pickle):
    """Invariant 15."""
    check_round_trip(*case, allow_pickle=allow_pickle)
