"""One test for each kind of fault that other stacking libraries have: tables, labels, folds and leaks."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, LinearSVC

import stacklite as sl
from tests.support import RecordingClassifier, booster, fit, spec_of, table


def test_columns_are_read_by_name():
    X, y = table()
    stack = fit(X, y, passthrough=["c"])
    shuffled = X[["d", "c", "a", "b"]].assign(extra="text")
    assert_array_equal(sl.predict_proba(stack, shuffled), sl.predict_proba(stack, X))


def test_a_missing_column_is_named_with_its_likely_slip():
    X, y = table()
    X = X.rename(columns={"a": "citric acid"})
    with pytest.raises(
        sl.StackliteError, match='"m0" needs column "citric acid", which X lacks; X has "citric_acid"'
    ):
        sl.predict(fit(X, y), X.rename(columns={"citric acid": "citric_acid"}))


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups"])
def test_another_index_than_that_of_x_is_refused(argument):
    X, y = table()
    given = {
        "y": pd.Series(y),
        "sample_weight": pd.Series(np.ones(120)),
        "groups": pd.Series(np.arange(120) % 9),
    }
    given[argument] = given[argument].sample(frac=1, random_state=0)
    with pytest.raises(
        sl.StackliteError, match=rf"{argument} is indexed differently.*\.loc\[X.index\].*to_numpy"
    ):
        fit(X, **given)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: LogisticRegression(class_weight=weights),
        lambda weights: make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights)),
        lambda weights: booster(class_weight=weights),
        lambda weights: GridSearchCV(LogisticRegression(), {"class_weight": [weights]}, cv=2),
    ],
)
def test_class_weights_follow_the_encoding(make):
    X, y = table()
    model, y = make({1: 100}), y + 1
    stack = fit(X, y, model, meta=LogisticRegression(class_weight={2: 3}))
    expected = cross_val_predict(model, X, y, cv=list(stack.folds))
    assert_array_equal(sl.oof_matrix(stack)["m0_2"] > 0.5, expected == 2)
    assert stack.meta.estimator.class_weight == {1: 3}


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label=1),
        GridSearchCV(
            LogisticRegression(),
            {"class_weight": [{2: 50}, {1: 50}]},
            scoring=make_scorer(recall_score, pos_label=1),
            cv=2,
        ),
    ],
)
def test_a_positive_label_follows_the_encoding(model):
    X, y = table()
    stack = fit(X, y + 1, model, method="predict")
    assert_array_equal(sl.transform(stack, X)["m0"] + 1, clone(model).fit(X, y + 1).predict(X))


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: np.array(["z", "a"])[y],
        lambda y: pd.Series(["z", "a"]).iloc[y].reset_index(drop=True),
        lambda y: y == 0,
        lambda y: pd.array(y == 0, dtype="boolean"),
        lambda y: pd.Categorical.from_codes(y, ["low", "high", "unused"]),
        lambda y: pd.Categorical.from_codes(y, [7, 3]),
        lambda y: (5.0 - y).tolist(),
        lambda y: (5 - y).astype(np.int8)[:, None],
        lambda y: pd.array(5 - y, dtype="Int64"),
    ],
)
def test_the_users_labels_come_back_with_their_type(spell):
    X, y = table()
    labels = np.asarray(spell(y)).ravel()
    stack = fit(X, spell(y))
    predicted = sl.predict(stack, X)
    assert_array_equal(stack.classes, np.unique(labels))
    assert type(predicted.tolist()[0]) is type(labels.tolist()[0])
    assert (predicted == labels).mean() > 0.9
    assert_array_equal(stack.classes[sl.predict_proba(stack, X).argmax(axis=1)], predicted)


@pytest.mark.parametrize("rare_rows", [1, 2])
@pytest.mark.parametrize("serve", ["refit", "blend"])
def test_a_rare_class_is_aligned_with_one_warning(rare_rows, serve):
    X, y = table()
    y = 2 * y
    y[:rare_rows] = 1
    with pytest.warns(sl.StackliteWarning, match="class 1") as caught:
        stack = fit(X, y, LogisticRegression(), booster(), serve=serve)
    assert len(caught) == 1
    matrix = sl.oof_matrix(stack)
    assert matrix.shape == (120, 6)
    assert_allclose(matrix.iloc[:, :3].sum(axis=1), 1)
    assert (matrix.loc[0, ["m0_1", "m1_1"]] == 0).all() == (rare_rows == 1)
    assert (sl.predict(stack, X) == y).mean() > 0.9


@pytest.mark.parametrize("method", ["predict_proba", "decision_function", "predict"])
def test_a_fold_with_a_single_class_still_fits(method):
    X, _ = table()
    with pytest.warns(sl.StackliteWarning):
        stack = fit(X, np.arange(120) == 0, method=method, serve="blend")
    assert sl.oof_matrix(stack).iloc[0, 0] == (-0.5 if method == "decision_function" else 0)
    assert not sl.predict(stack, X).any()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_of_an_unseen_class_are_finite_and_low(n_classes):
    X, y = table(200, n_classes)
    y[0] = n_classes
    with pytest.warns(sl.StackliteWarning):
        stack = fit(X, y, LinearSVC(), serve="blend")
    scores = sl.oof_matrix(stack).to_numpy()
    assert np.abs(scores).max() < 50
    assert scores[0].argmin() == n_classes
    assert (sl.predict(stack, X) == y).mean() > 0.75


def test_class_weight_keys_that_are_no_labels_are_positions():
    X, y = table()
    by_position, by_label = (
        sl.oof_matrix(fit(X, 2 * y - 1, LogisticRegression(class_weight=weights)))
        for weights in ({0: 9, 1: 1}, {-1: 9, 1: 1})
    )
    assert_array_equal(by_position, by_label)


def test_a_binary_task_keeps_every_raw_column():
    X, y = table()
    matrix = sl.oof_matrix(fit(X, y, passthrough=["a", "b"]))
    assert list(matrix) == ["m0_1", "a", "b"]
    assert_array_equal(matrix[["a", "b"]], X[["a", "b"]])


def with_words(X, y):
    return X.assign(word=np.array(["no", "yes"])[y], level=pd.Categorical.from_codes(y, ["z", "a"]), count=y)


def test_raw_columns_keep_their_dtypes_up_to_the_meta_model():
    X, y = table()
    X, raw = with_words(X, y), ["word", "level", "count"]
    stack = fit(X, y, features=["c"], passthrough=raw, meta=RecordingClassifier())
    pd.testing.assert_frame_equal(stack.meta.estimator.X_[raw], X[raw])
    pd.testing.assert_frame_equal(sl.transform(stack, X)[raw], X[raw])
    for meta in (booster(), HistGradientBoostingClassifier(max_iter=5), None):
        assert_array_equal(sl.predict(fit(X, y, features=["c"], passthrough=raw, meta=meta), X), y)


@pytest.mark.parametrize(
    "model",
    [booster(), make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())],
    ids=["lightgbm", "one-hot"],
)
def test_category_levels_are_matched_by_value(model):
    X, y = table()
    X = with_words(X, y)
    stack = fit(X, y, model, features=["level", "word"])
    expected = sl.predict_proba(stack, X)
    for level in (
        X["level"].cat.reorder_categories(["a", "z"]),
        X["level"].cat.set_categories(["new", "a", "z"]),
        X["level"].astype(str),
        X["level"].astype("string"),
    ):
        arrived = X.assign(level=level, word=X["word"].astype("category"))
        assert_array_equal(sl.predict_proba(stack, arrived), expected)
    new = X.assign(level=["never seen", *X["level"][1:]])
    assert_array_equal(sl.predict_proba(stack, new)[1:], expected[1:])


def test_a_new_level_is_not_taken_for_a_missing_one():
    X, y = table()
    X = pd.DataFrame({"level": pd.Categorical.from_codes(y - 1, ["a"])})
    stack = fit(X, y, make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()))
    missing, new = sl.transform(stack, pd.DataFrame({"level": [None, "b"]}))["m0_1"]
    assert missing < 0.1 < 0.4 < new


def test_the_model_decides_about_nan():
    X, y = table()
    X.iloc[::7, 0] = np.nan
    assert np.isfinite(sl.predict_proba(fit(X, y, booster(), RandomForestClassifier(5)), X)).all()
    with pytest.raises(ValueError, match='"m0".*column "a" has NaN'):
        fit(X, y)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda p: p * np.nan, "NaN"),
        (lambda p: p[1:], r"shape \(39, 2\) for 40 rows"),
        (lambda p: np.hstack([p, p]), r"shape \(40, 4\)"),
        (lambda p: None, "shape"),
    ],
)
def test_a_bad_answer_names_the_model_and_the_fold(answer, message):
    class Faulty(LogisticRegression):
        def predict_proba(self, X):
            return answer(super().predict_proba(X))

    with pytest.raises(sl.StackliteError, match=f'model "m1", fold 1 of 3: .*{message}'):
        fit(*table(), LogisticRegression(), Faulty())


@pytest.mark.parametrize(
    "names",
    [
        ["a b", "a_b", "x:y", "[z]"],
        ["größe", "温度", '"q"', "a,b"],
        [3, 2, 1, 0],
        [0, "0", "b", ""],
        ["m0_<=50K", *"bcd"],
    ],
)
def test_any_column_names_work(names):
    X, y = table()
    labels = np.array(["<=50K", "<=20K"])[1 - y]
    models = [booster(), LogisticRegression(), CalibratedClassifierCV(booster(), cv=2)]
    clean = fit(X, labels, *models, passthrough=True, meta=booster())
    odd = X.set_axis(names, axis=1)
    stack = fit(odd, labels, *models, passthrough=True, meta=booster())
    assert_array_equal(sl.predict_proba(stack, odd.iloc[:, ::-1]), sl.predict_proba(clean, X))
    assert sl.oof_matrix(stack).columns.is_unique
    assert stack.members["m0"].columns == tuple(names)


def test_a_pipeline_that_picks_odd_names_still_finds_them():
    X, y = table()
    X = X.set_axis(["x:y", *"bcd"], axis=1)
    stack = fit(X, y, make_pipeline(make_column_transformer((StandardScaler(), ["x:y"])), booster()))
    assert (sl.predict(stack, X) == y).mean() > 0.75


def test_lightgbms_categorical_columns_keep_their_names():
    X, y = table()
    X = X.assign(**{"x:y": y, "city": y})
    model = sl.ModelSpec("m", booster(), fit_params={"categorical_feature": ["x:y", "city"]})
    (fitted,) = sl.oof_predict(model, X, y, 2)["m"].estimators
    assert fitted.booster_.params["categorical_column"] == [4, 5]


def test_duplicate_column_names_are_refused():
    X, y = table()
    with pytest.raises(sl.StackliteError, match='duplicate column names: "a"'):
        fit(X.set_axis(list("aabc"), axis=1), y)


def test_overlapping_folds_are_refused():
    with pytest.raises(sl.StackliteError, match="fold 2: .*overlap"):
        fit(*table(), cv=[(range(60), range(60, 120)), (range(59, 120), range(60))])


def test_an_unseeded_splitter_is_left_alone_and_all_models_share_its_folds(fits):
    X, y = table()
    splitter = KFold(3, shuffle=True)
    stack = fit(X, y, RecordingClassifier(), RecordingClassifier(), cv=splitter, serve="blend")
    assert splitter.random_state is None
    assert len({tuple(one.X_.index) for one in fits}) == 3
    assert stack.folds == fit(X, y, cv=splitter).folds


def test_exported_training_features_are_out_of_fold_and_in_sample_ones_are_refused():
    X, _ = table()
    y = np.random.default_rng(1).integers(2, size=120)
    stack = fit(X, y, KNeighborsClassifier(1))
    assert (sl.oof_matrix(stack)["m0_1"] == y).mean() < 0.7
    assert (sl.transform(stack, X)["m0_1"] == y).all()
    by_hand = sl.build_meta_matrix([sl.blend_predict(stack.members["m0"], X)])
    for in_sample in (by_hand, sl.transform(stack, X), sl.transform(stack, X)[["m0_1"]].copy()):
        with pytest.raises(sl.StackliteError, match="not out of fold"):
            sl.fit_meta(LogisticRegression(), in_sample, y)
    again = sl.fit_meta(LogisticRegression(), sl.oof_matrix(stack), y)
    assert_allclose(again.estimator.coef_, stack.meta.estimator.coef_)
    assert sl.fit_meta(LogisticRegression(), by_hand, y, unseen=True).estimator.coef_[0, 0] > 1


def test_a_fitted_estimator_is_refitted_from_its_parameters():
    X, y = table()
    forest = RandomForestClassifier(5, random_state=0, warm_start=True)
    expected = sl.oof_matrix(fit(X, y, forest))
    assert_array_equal(sl.oof_matrix(fit(X, y, forest.fit(X, y))), expected)


def test_estimators_inside_a_plain_object_are_refitted_and_seeded_too():
    class Wrapper:
        def __init__(self):
            self.forest = RandomForestClassifier(5, warm_start=True)

        def fit(self, X, y):
            self.forest.fit(X, y)
            return self

        def predict_proba(self, X):
            return self.forest.predict_proba(X)

    X, y = table()
    assert_array_equal(
        sl.oof_matrix(fit(X, y, Wrapper().fit(X, y))), sl.oof_matrix(fit(X, y, RandomForestClassifier(5)))
    )


def test_a_frozen_model_gets_its_columns_in_its_own_order():
    X, y = table()
    X = X.rename(columns={"a": "a name"})
    earlier = booster().fit(X, y)
    (member,) = sl.oof_predict(
        sl.ModelSpec("m", FrozenEstimator(earlier), unseen=True), X.iloc[:, ::-1], y, 2
    ).values()
    assert_allclose(member.oof.values[:, 0], earlier.predict_proba(X)[:, 1])


def test_the_global_generator_stays_where_it_was():
    before = np.random.get_state()
    fit(*table(n_classes=0), SVR())
    assert_equal(np.random.get_state(), before)


def test_a_frozen_estimator_needs_the_users_word():
    X, y = table(n_classes=3)
    labels = np.array(["c", "a", "b"])[y]
    earlier = RidgeClassifier().fit(X[:60], labels[:60])
    for model in (
        FrozenEstimator(earlier),
        make_pipeline(FrozenEstimator(StandardScaler().fit(X)), RidgeClassifier()),
    ):
        with pytest.raises(sl.StackliteError, match="FrozenEstimator.*unseen=True"):
            fit(X, labels, model)
    models = [
        sl.ModelSpec(m, FrozenEstimator(earlier), method=m, unseen=True)
        for m in ("decision_function", "predict")
    ]
    with warnings.catch_warnings(action="error", category=sl.StackliteWarning):
        stack = sl.fit_stack(sl.StackSpec(models, LogisticRegression()), X[60:], labels[60:])
    for matrix in (sl.oof_matrix(stack), sl.transform(stack, X[60:])):
        assert_allclose(matrix.iloc[:, :3], earlier.decision_function(X[60:]))
        assert_array_equal(stack.classes[matrix["predict"].astype(int)], earlier.predict(X[60:]))


def test_an_estimator_that_works_in_place_changes_neither_x_nor_its_siblings_input():
    X, y = table()
    X = X.to_numpy() * 5 + 3
    before = X.copy()
    for serve in ("refit", "blend"):
        in_place, copying = (
            sl.fit_stack(
                spec_of(make_pipeline(StandardScaler(copy=c), KNeighborsClassifier()), serve=serve), X, y
            )
            for c in (False, True)
        )
        assert_array_equal(sl.predict_proba(in_place, X), sl.predict_proba(copying, X))
    assert_array_equal(X, before)
