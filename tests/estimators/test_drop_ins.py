import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context, ensemble
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from stacklite import estimators
from stacklite.estimators import StackingClassifier, StackingRegressor
from stacklite.testing import assert_same, datasets

IRIS = load_iris(return_X_y=True, as_frame=True)
X, y = load_diabetes(return_X_y=True)
GROUPS = np.arange(len(y)) % 30
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))


def both(name, *arguments, **options):
    return [getattr(library, name)(*arguments, **options) for library in (estimators, ensemble)]


def assert_alike(ours, theirs, rows):
    for method in ("transform", "predict_proba", "decision_function", "predict"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            actual, expected = getattr(ours, method)(rows), getattr(theirs, method)(rows)
            assert type(actual) is type(expected)
            assert_same(actual, expected, method)


@pytest.mark.parametrize("name", ["StackingClassifier", "StackingRegressor"])
def test_the_constructor_and_defaults_are_scikit_learns(name):
    ours, theirs = both(name, [("ridge", Ridge())])
    assert ours.get_params() == theirs.get_params()
    assert "ridge" in ours._repr_html_()


@settings(max_examples=15)
@given(datasets(containers=["frame", "array", "sparse"], weighted=None), st.booleans(), st.data())
def test_one_import_is_the_whole_migration(data, passthrough, draw):
    options = {"cv": draw.draw(st.sampled_from([None, 3])), "passthrough": passthrough}
    if data.task == "regression":
        members = [
            ("tree", DecisionTreeRegressor(random_state=1)),
            ("gone", "drop"),
            ("ridge", Ridge(tol=1e-14)),
        ]
        pair = both("StackingRegressor", members, Ridge(tol=1e-14), **options)
    else:
        final = RidgeClassifier(tol=1e-14)
        members = [("tree", DecisionTreeClassifier(random_state=1)), ("gone", "drop"), ("ridge", final)]
        method = draw.draw(st.sampled_from(["auto", "predict"]))
        pair = both("StackingClassifier", members, final, stack_method=method, **options)
    weights = {} if data.sample_weight is None else {"sample_weight": data.sample_weight}
    ours, theirs = (model.fit(data.X, data.y, **weights) for model in pair)

    assert_same(ours.transform(data.X_new), theirs.transform(data.X_new))
    scores = "predict" if data.task == "regression" else "decision_function"
    assert_same(getattr(ours, scores)(data.X_new), getattr(theirs, scores)(data.X_new))
    for name in ("classes_", "stack_method_", "n_features_in_", "feature_names_in_"):
        assert np.array_equal(getattr(ours, name, None), getattr(theirs, name, None))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert list(ours.named_estimators_) == list(theirs.named_estimators_)
    assert ours.named_estimators_.gone == "drop"
    assert_same(ours.named_estimators_.ridge.coef_, theirs.estimators_[1].coef_)
    assert_same(ours.final_estimator_.coef_, theirs.final_estimator_.coef_)


def test_the_default_final_estimators():
    assert_alike(*(m.fit(X, y) for m in both("StackingRegressor", [("ridge", Ridge())])), X)
    assert_alike(*(m.fit(*IRIS) for m in both("StackingClassifier", [("bayes", GaussianNB())])), IRIS[0])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_set_output():
    pair = both("StackingClassifier", [("bayes", GaussianNB())], GaussianNB(), passthrough=True)
    table = IRIS[0].set_axis(IRIS[0].index + 1000)
    ours, theirs = (
        m.set_output(transform="pandas").fit(table, IRIS[1].to_numpy()).transform(table) for m in pair
    )
    pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_documents_stay_a_vector(container):
    texts = container([f"{word} number{n}" for n in range(10) for word in ("good fine", "bad awful")])
    members = [("words", make_pipeline(TfidfVectorizer(), MultinomialNB()))]
    assert_alike(*(m.fit(texts, ["+", "-"] * 10) for m in both("StackingClassifier", members)), texts[:3])


def test_prefit_members_are_not_refitted():
    table, labels = IRIS[0], IRIS[1].map({0: "c", 1: "a", 2: "b"})
    members = [("bayes", GaussianNB().fit(table[::2], labels[::2]))]
    pair = [m.fit(table[1::2], labels[1::2]) for m in both("StackingClassifier", members, cv="prefit")]
    expected = pair[1].predict_proba(table)
    assert_alike(*pair, table)
    members[0][1].fit(table[:60], labels[:60])
    assert_same(pair[0].predict_proba(table), expected, "predictions after the caller's refit")


def test_prefit_takes_frozen_members_so_that_clone_keeps_them():
    frozen = FrozenEstimator(Ridge().fit(X[:200], y[:200]))
    model = clone(StackingRegressor([("ridge", frozen)], cv="prefit")).fit(X[200:], y[200:])
    assert_same(model.transform(X)[:, 0], frozen.predict(X))
    with pytest.raises(sl.StackliteError, match="FrozenEstimator"):
        model.set_params(cv=3).fit(X, y)


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_are_kept_whole(cv):
    model = StackingRegressor([("ridge", Ridge())], cv=cv).fit(X, y, groups=GROUPS)
    assert all(set(GROUPS[train]).isdisjoint(GROUPS[test]) for train, test in model.stack_.folds)


def test_time_splits_leave_the_first_rows_out():
    with pytest.warns(sl.StackliteWarning, match="never held out"):
        model = StackingRegressor([("ridge", Ridge())], cv=TimeSeriesSplit(3)).fit(X, y)
    assert sl.oof_matrix(model.stack_)["ridge"].isna().tolist() == [True] * 112 + [False] * 330


def test_a_frame_is_read_by_name_and_the_estimator_pickles():
    model = StackingClassifier([("bayes", GaussianNB())]).fit(*IRIS)
    shuffled = IRIS[0].iloc[:, ::-1].assign(extra="x")
    assert_same(pickle.loads(pickle.dumps(model)).predict_proba(shuffled), model.predict_proba(IRIS[0]))


@pytest.mark.parametrize("routing", [False, True])
def test_a_pickle_holds_no_training_rows(routing):
    table = pd.DataFrame(X, index=[f"patient {n}" for n in range(len(X))])
    with config_context(enable_metadata_routing=routing):
        ridge = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        model = StackingRegressor([("ridge", ridge)], Ridge(), passthrough=True)
        pickled = pickle.dumps(model.fit(table, y, sample_weight=WEIGHTS))
    for secret in (b"patient", y[:2].tobytes(), WEIGHTS[:2].tobytes(), X[0, 0].tobytes()):
        assert secret not in pickled
    assert len(sl.oof_matrix(model.stack_)) == len(y)


def test_layers_are_nested_stacks(tmp_path):
    def layered(library):
        exact = RidgeClassifier()
        layer = library.StackingClassifier([("ridge", exact)], exact, cv=2)
        return library.StackingClassifier([("inner", layer), ("ridge", exact)], layer, cv=3)

    table, labels = IRIS[0], IRIS[1].map({0: "c", 1: "a", 2: "b"})
    ours, theirs = (layered(library).fit(table, labels) for library in (estimators, ensemble))
    assert_alike(ours, theirs, table)
    assert_same(ours.final_estimator_.final_estimator_.coef_, theirs.final_estimator_.final_estimator_.coef_)
    assert_same(ours.named_estimators_.inner.transform(table), theirs.estimators_[0].transform(table))
    sl.save(ours.stack_, tmp_path / "layers.stack")
    assert_same(sl.predict(sl.load(tmp_path / "layers.stack"), table), theirs.predict(table))


def test_the_stack_can_be_saved(tmp_path):
    model = StackingClassifier([("linear", LogisticRegression(max_iter=500))]).fit(*IRIS)
    sl.save(model.stack_, tmp_path / "iris.stack")
    assert_same(sl.predict_proba(sl.load(tmp_path / "iris.stack"), IRIS[0]), model.predict_proba(IRIS[0]))


def test_multi_label_probabilities_are_those_of_present():
    labels = np.column_stack([IRIS[1] == 0, IRIS[1] == 1, IRIS[1] > 0]).astype(int)
    model = StackingClassifier([("tree", DecisionTreeClassifier())], KNeighborsClassifier()).fit(
        IRIS[0], labels
    )
    assert_same(model.predict_proba(IRIS[0]) > 0.5, model.predict(IRIS[0]) == 1)


def test_verbose_shows_progress(capsys):
    StackingRegressor([("ridge", Ridge())], verbose=1).fit(X, y)
    assert "fit" in capsys.readouterr().err


@config_context(enable_metadata_routing=True)
def test_routing_follows_each_request_into_pipelines():
    def ridge(request):
        return Ridge(0.01).set_fit_request(sample_weight=request)

    members = [
        ("both", make_pipeline(StandardScaler().set_fit_request(sample_weight=True), ridge(True))),
        ("last", make_pipeline(StandardScaler().set_fit_request(sample_weight=False), ridge(True))),
        ("declines", ridge(False)),
        ("cannot", KNeighborsRegressor()),
    ]
    pair = both("StackingRegressor", members, Ridge(1e4), passthrough=True)
    ours, theirs = (model.fit(X, y, sample_weight=WEIGHTS) for model in pair)
    assert_alike(ours, theirs, X)

    aliased = StackingRegressor([("ridge", ridge("own"))]).fit(X, y, own=WEIGHTS)
    assert_same(aliased.estimators_[0].coef_, Ridge(0.01).fit(X, y, WEIGHTS).coef_)


@config_context(enable_metadata_routing=True)
def test_routed_groups_reach_the_stacks_own_folds():
    model = StackingRegressor([("ridge", Ridge())])
    result = cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": GROUPS}, return_estimator=True)
    assert all(fitted.stack_.folds.groups is not None for fitted in result["estimator"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": []}, "at least one"),
        ({"estimators": [Ridge()]}, r"\(name, estimator\) pair"),
        ({"estimators": [("a", Ridge()), ("a", "drop")]}, '"a" is a duplicate'),
        ({"estimators": [("a__b", Ridge())]}, '"a__b"'),
        ({"estimators": [("cv", Ridge())]}, '"cv"'),
        ({"estimators": [("a", "drop")]}, '"drop"'),
        ({"estimators": [("a", Ridge)]}, "pass an instance"),
        ({"estimators": [("a", GaussianNB())]}, "should be a regressor"),
        ({"final_estimator": GaussianNB()}, "final_estimator. should be a regressor"),
        ({"cv": "prefitted"}, 'did you mean "prefit"'),
        ({"cv": 1}, "at least 2"),
        ({"passthrough": "yes"}, "passthrough must be"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(sl.StackliteError, match=message):
        StackingRegressor(**{"estimators": [("ridge", Ridge())]} | options).fit(X, y)


@pytest.mark.parametrize("passthrough", [False, True])
def test_fit_transform_is_out_of_fold_unless_the_members_are_prefit(passthrough):
    table, noise = np.random.default_rng(0).normal(size=(2, 60, 3))
    tree, target = DecisionTreeRegressor(random_state=0), noise[:, 0]
    model = estimators.StackingRegressor([("tree", tree)], cv=3, passthrough=passthrough)
    expected = np.column_stack([cross_val_predict(tree, table, target, cv=3), table])[
        :, : 1 + 3 * passthrough
    ]
    assert_same(model.fit_transform(table, target), expected)
    assert_same(
        make_pipeline(model, Ridge()).fit(table, target)[-1].coef_, Ridge().fit(expected, target).coef_
    )
    named = model.set_output(transform="pandas").fit_transform(table, target)
    assert list(named) == list(model.get_feature_names_out())

    tree.fit(noise, table[:, 0])
    prefit = estimators.StackingRegressor([("tree", tree)], cv="prefit")
    assert_same(prefit.fit_transform(table, target)[:, 0], tree.predict(table))
