"""Early stopping, and real XGBoost and CatBoost models."""

import os

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from tests.support import booster, fit, table

ROWS = np.arange(200)
STOPPING = {"n_estimators": 300, "learning_rate": 0.5, "early_stopping_rounds": 3}


def stopping(library, task="classification"):
    if library == "lightgbm":
        return booster(task, **STOPPING)
    xgboost = pytest.importorskip("xgboost")
    return (xgboost.XGBClassifier if task == "classification" else xgboost.XGBRegressor)(**STOPPING)


def rounds(model):
    return model.best_iteration_ if isinstance(model, lightgbm.LGBMModel) else model.best_iteration + 1


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("piped", [False, True])
def test_folds_stop_early_and_the_refit_takes_their_rounds(library, n_classes, piped):
    X, y = table(200, n_classes)
    model = stopping(library, "classification" if n_classes else "regression")
    model = make_pipeline(StandardScaler(), model) if piped else model
    options = {"meta": None, "sample_weight": 1 + ROWS % 2}
    blend, refit = (fit(X, y, model, serve=serve, **options) for serve in ("blend", "refit"))
    found = [rounds(fold[-1] if piped else fold) for fold in blend.members["m0"].estimators]
    (final,) = refit.members["m0"].estimators
    assert max(found) < 300
    assert (final[-1] if piped else final).n_estimators == round(np.mean(found))
    assert not piped or final[0].n_samples_seen_ == 200
    assert_array_equal(sl.oof_matrix(blend), sl.oof_matrix(refit))
    assert np.corrcoef(sl.predict(blend, X), y)[0, 1] > 0.8


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
@pytest.mark.parametrize("rule", ["none", "groups", "time"])
def test_it_stops_on_a_cut_of_the_training_fold(rule, monkeypatch):
    cuts, real = [], lightgbm.sklearn.train

    def train(train_set, valid_sets, **rest):
        cuts.extend((train_set.data.index, valid.data.index) for valid in valid_sets)
        return real(train_set=train_set, valid_sets=valid_sets, **rest)

    monkeypatch.setattr(lightgbm.sklearn, "train", train)
    groups = ROWS % 23 if rule == "groups" else None
    stack = fit(
        *table(200),
        stopping("lightgbm"),
        groups=groups,
        cv=TimeSeriesSplit(3, gap=2) if rule == "time" else 3,
    )
    spans = {frozenset(range(max(b) + 1) if rule == "time" else {*a, *b}) for a, b in cuts}
    assert spans == {frozenset(train) for train, _ in stack.folds}
    for trained, stopped in cuts:
        assert 0.05 < len(stopped) / (len(trained) + len(stopped)) < 0.2
        assert not set(trained) & set(stopped)
        assert rule != "time" or max(trained) + 3 == min(stopped)
        assert rule != "groups" or not set(groups[trained]) & set(groups[stopped])


def test_a_stopping_callback_is_the_same_as_the_parameter():
    X, y = table(200)
    stop = {"callbacks": [lightgbm.early_stopping(3, verbose=False)]}
    models = [
        sl.ModelSpec("parameter", stopping("lightgbm")),
        sl.ModelSpec("callback", booster(**STOPPING | {"early_stopping_rounds": None}), fit_params=stop),
    ]
    by_parameter, by_callback = sl.transform(sl.fit_stack(sl.StackSpec(models), X, y), X).to_numpy().T
    assert_array_equal(by_callback, by_parameter)


def test_the_meta_model_can_stop_early():
    X, y = table(200)
    stack = fit(X, y, meta=stopping("lightgbm"))
    assert stack.meta.estimator.n_estimators < 300
    assert (sl.predict(stack, X) == y).mean() > 0.9


def test_an_evaluation_set_of_ones_own_is_refused():
    X, y = table()
    model = sl.ModelSpec("m", stopping("lightgbm"), fit_params={"eval_set": [(X, y)]})
    with pytest.raises(sl.StackliteError, match="drop its own evaluation set"):
        sl.fit_stack(sl.StackSpec([model]), X, y)


def with_words(n_classes):
    X, y = table(120, n_classes)
    return X.assign(**{"word[0]": np.array(list("uvw"))[y]}), y


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_xgboost_with_categories_odd_names_and_a_missing_class():
    X, y = with_words(3)
    y = np.where(np.arange(120) == 0, 0, y + 1)
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, enable_categorical=True)
    stack = fit(X, y, model, serve="blend")
    assert (sl.predict(stack, X) == y).mean() > 0.95
    new, missing = (sl.predict_proba(stack, X.assign(**{"word[0]": word})) for word in ("new", None))
    assert_array_equal(new, missing)


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_parameters_that_count_the_classes_survive_a_fold_that_lacks_one():
    X, y = table()
    y[0] = 2
    xgboost = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, objective="multi:softprob")
    stack = fit(
        X, y, booster(objective="multiclass", num_class=3), xgboost, GaussianNB(priors=[0.4, 0.4, 0.2])
    )
    assert sl.oof_matrix(stack).loc[0, ["m0_2", "m1_2", "m2_2"]].tolist() == [0, 0, 0]


def test_catboost_with_categories_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = with_words(3)
    model = pytest.importorskip("catboost").CatBoostClassifier(
        iterations=5, cat_features=["word[0]"], verbose=0
    )
    for method in ("predict_proba", "predict"):
        stack = fit(X, np.array(list("xyz"))[y], model, method=method, meta=LogisticRegression())
        assert (sl.predict(stack, X) == np.array(list("xyz"))[y]).mean() > 0.9
    assert not os.listdir()


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_boosters_stay_inside_the_budget(library, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module, granted = pytest.importorskip(library), []
    model, key = {
        "lightgbm": lambda: (booster("regression", num_threads=8), "num_threads"),
        "xgboost": lambda: (module.XGBRegressor(n_estimators=5, n_jobs=-1), "n_jobs"),
        "catboost": lambda: (module.CatBoostRegressor(iterations=5, verbose=0), "thread_count"),
    }[library]()
    real = type(model).fit

    def counting(self, X, y):
        granted.append(self.get_params()[key])
        return real(self, X, y)

    X, y = table(n_classes=0)
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "fit", counting)
        members = sl.oof_predict(sl.ModelSpec("m", model), X, y, 3, n_jobs=2)
    assert granted == [1] * 4
    expected = cross_val_predict(model.set_params(**{key: 1}), X, y, cv=list(members["m"].oof.folds))
    assert_allclose(members["m"].oof.values[:, 0], expected, atol=1e-6)
