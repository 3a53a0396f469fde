"""Early stopping, and real XGBoost and CatBoost models."""

import os
from functools import partial

import lightgbm
import numpy as np
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from tests.storage.support import loaded, saved
from tests.support import booster, fit, table

ROWS = np.arange(200)
QUIET = {"verbose": 0, "allow_writing_files": False, "depth": 3}
LIBRARIES = ["lightgbm", "xgboost", "catboost"]
STOPPING = {"n_estimators": 300, "learning_rate": 0.5, "early_stopping_rounds": 3}


def stopping(library, task="classification"):
    if library == "lightgbm":
        return booster(task, **STOPPING)
    if library == "catboost":
        return (CatBoostClassifier if task == "classification" else CatBoostRegressor)(**STOPPING, **QUIET)
    return (xgboost.XGBClassifier if task == "classification" else xgboost.XGBRegressor)(**STOPPING)


def rounds(model):
    if hasattr(model, "tree_count_"):
        return model.tree_count_
    return model.best_iteration_ if isinstance(model, lightgbm.LGBMModel) else model.best_iteration + 1


@pytest.mark.parametrize("library", LIBRARIES)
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
    assert (final[-1] if piped else final).get_params()["n_estimators"] == round(np.mean(found))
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


def columns_of(X, y, *models, **options):
    """Each model's out-of-fold and refitted predictions, one above the other."""
    specs = [sl.ModelSpec(f"m{n}", model, fit_params=own) for n, (model, own) in enumerate(models)]
    members = sl.oof_predict(specs, X, y, sl.make_folds(2, X, y), n_jobs=1, **options).values()
    return [np.vstack([member.oof.values, sl.blend_predict(member, X).values]) for member in members]


def refit_of(model, X, y, **fit_params):
    spec = sl.ModelSpec("m", model, fit_params=fit_params)
    return sl.oof_predict(spec, X, y, 2, n_jobs=1)["m"].estimators[0]


def test_a_stopping_callback_in_the_constructor_stops_lightgbm():
    own = STOPPING | {"early_stopping_rounds": None, "callbacks": [lightgbm.early_stopping(3, verbose=False)]}
    assert_array_equal(*columns_of(*table(200), (booster(**own), None), (stopping("lightgbm"), None)))


@pytest.mark.parametrize(
    ("options", "off", "fit_params"),
    [
        ({}, {"early_stopping_rounds": -1}, None),
        ({}, {}, {"callbacks": [lightgbm.early_stopping(0)]}),
        ({"boosting_type": "dart"}, {"early_stopping_rounds": 3}, None),
    ],
)
def test_stopping_that_is_off_costs_no_rows(options, off, fit_params):
    assert_array_equal(
        *columns_of(*table(), (booster(**options, **off), fit_params), (booster(**options), None))
    )


def test_a_refit_keeps_its_other_callbacks():
    X, y = table(200, 0)
    slowly = xgboost.callback.LearningRateScheduler(lambda _: 0.02)
    model = xgboost.XGBRegressor(
        n_estimators=20, callbacks=[xgboost.callback.EarlyStopping(rounds=5), slowly]
    )
    refit = refit_of(model, X, y)
    model.set_params(n_estimators=refit.n_estimators, callbacks=[slowly])
    assert_allclose(refit.predict(X), model.fit(X, y).predict(X), atol=1e-6)

    rates = [0.9] + [0.7] * 299
    refit = refit_of(
        stopping("lightgbm", "regression"), X, y, callbacks=[lightgbm.reset_parameter(learning_rate=rates)]
    )
    schedule = lightgbm.reset_parameter(learning_rate=rates[: refit.n_estimators])
    expected = booster("regression", n_estimators=refit.n_estimators).fit(X, y, callbacks=[schedule])
    assert refit.n_estimators < 300
    assert_allclose(refit.predict(X), expected.predict(X))


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_initial_models_rounds_count_once(library):
    X, y = table(200, 0)
    plain = {key: STOPPING[key] for key in ("n_estimators", "learning_rate")} | {"learning_rate": 0.001}
    start = type(stopping(library, "regression"))(
        **plain, **QUIET if library == "catboost" else {"verbosity": 0}
    )
    start = {"xgb_model" if library == "xgboost" else "init_model": start.fit(*table(50, 0, seed=1))}
    assert refit_of(stopping(library, "regression"), X, y, **start).get_params()["n_estimators"] < 150


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_booster_stops_behind_a_sampler(library):
    X, y = table(200)
    steps = with_sampler(StandardScaler(), RandomOverSampler(sampling_strategy={"b": 400}), stopping(library))
    refit = refit_of(steps, X, np.where(y, "b", "a"))
    assert refit[-1].get_params()["n_estimators"] < 300
    assert (refit.predict(X) == y).mean() > 0.8


def test_catboosts_refit_keeps_the_learning_rate_that_its_folds_chose():
    X, y = table(200, 0)
    model = CatBoostRegressor(iterations=150, od_wait=2, **QUIET)
    folds = fit(X, y + 5 * np.sin(ROWS**2), model, serve="blend", meta=None).members["m0"].estimators
    (refit,) = fit(X, y + 5 * np.sin(ROWS**2), model, meta=None).members["m0"].estimators
    assert refit.tree_count_ < 100
    assert refit.learning_rate_ == pytest.approx(np.mean([fold.learning_rate_ for fold in folds]))


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_a_model_that_makes_its_own_cut_is_left_to_it():
    class OwnCut(lightgbm.LGBMRegressor):
        def fit(self, X, y):
            return super().fit(X[20:], y[20:], eval_set=[(X[:20], y[:20])])

    assert refit_of(OwnCut(**STOPPING, verbose=-1), *table(200, 0)).best_iteration_ < 300
    calibrated = CalibratedClassifierCV(CatBoostClassifier(3, early_stopping_rounds=1, **QUIET), cv=2)
    assert refit_of(calibrated, *table()).calibrated_classifiers_[0].estimator.tree_count_ == 3


@pytest.mark.parametrize(("library", "name"), list(zip(LIBRARIES, ["init_score", "base_margin", "baseline"])))
def test_an_offset_is_refused(library, name):
    with pytest.raises(sl.StackliteError, match=f"{name} is an offset"):
        refit_of(stopping(library), *table(200), **{name: np.zeros(200)})


@pytest.mark.parametrize(
    "make",
    [
        lambda **seed: booster("regression", colsample_bytree=0.5, **seed),
        lambda **seed: xgboost.XGBRegressor(n_estimators=3, subsample=0.5, **seed),
        lambda **seed: CatBoostRegressor(3, **QUIET, **seed),
    ],
    ids=LIBRARIES,
)
def test_a_seed_other_than_the_default_reaches_a_booster_that_has_none(make):
    X, y = table(n_classes=0)
    unseeded, seeded, own = columns_of(X, y, *((make(random_state=s), None) for s in (None, 5, 6)), seed=5)
    assert_array_equal(unseeded, seeded)
    assert not np.allclose(unseeded, own)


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
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True)
    stack = fit(X, y, model, serve="blend")
    assert (sl.predict(stack, X) == y).mean() > 0.95
    new, missing = (sl.predict_proba(stack, X.assign(**{"word[0]": word})) for word in ("new", None))
    assert_array_equal(new, missing)


@pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")
def test_parameters_that_count_the_classes_survive_a_fold_that_lacks_one():
    X, y = table()
    y[0] = 2
    models = [
        GaussianNB(priors=[0.4, 0.4, 0.2]),
        booster(objective="multiclass", num_class=3),
        booster(metric="multi_logloss"),
        booster(metric=["multi_error"], **STOPPING),
        xgboost.XGBClassifier(n_estimators=3, objective="multi:softprob"),
        xgboost.XGBClassifier(eval_metric="mlogloss", **STOPPING),
        xgboost.XGBClassifier(callbacks=[xgboost.callback.EarlyStopping(rounds=1, metric_name="mlogloss")]),
        CatBoostClassifier(3, eval_metric="MultiClass", class_weights=[1, 2, 3], **QUIET),
        with_sampler(RandomOverSampler(sampling_strategy={0: 90, 2: 9}), GaussianNB()),
    ]
    first_row = sl.oof_matrix(fit(X, y, *models)).loc[0]
    assert first_row.filter(like="_2").tolist() == [0] * len(models)


@pytest.mark.parametrize("wrap", [lambda model: model, partial(with_sampler, RandomOverSampler())])
@pytest.mark.parametrize("listed", [None, ["code"]])
def test_catboost_takes_text_and_codes_with_gaps_as_categories(wrap, listed):
    X, y = table(200)
    X = X[["c"]].assign(word=np.where(y, "p", None), code=np.where(ROWS % 3, ROWS % 3, np.nan))
    stack = fit(X, y, wrap(CatBoostClassifier(9, learning_rate=0.5, cat_features=listed, **QUIET)))
    new = X.assign(word=np.where(ROWS % 5, X["word"], "new"), code=np.where(ROWS % 7, X["code"], 9.0))
    (model,) = stack.members["m0"].estimators
    assert (sl.predict(stack, X) == y).all()
    by_hand = new.assign(word=new["word"].fillna("<missing>"))
    if listed:
        by_hand["code"] = [int(code) if code == code else "<missing>" for code in new["code"]]
    for served in (stack, loaded(saved(stack, pickles=False))):
        assert_allclose(sl.transform(served, new).iloc[:, 0], model.predict_proba(by_hand)[:, 1], atol=1e-9)


def test_a_frozen_catboost_model_is_not_fitted_again():
    (X, y), elsewhere = table(n_classes=0), table(n_classes=0, seed=1)
    model = CatBoostRegressor(3, **QUIET).fit(*elsewhere)
    for frozen in (FrozenEstimator(model), make_pipeline(FrozenEstimator(model))):
        member = sl.oof_predict(sl.ModelSpec("m", frozen, unseen=True), X, y, 2)["m"]
        assert_array_equal(member.oof.values[:, 0], model.predict(X))


def test_catboost_with_categories_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = with_words(3)
    model = CatBoostClassifier(iterations=5, cat_features=["word[0]"], verbose=0)
    for method in ("predict_proba", "predict"):
        stack = fit(X, np.array(list("xyz"))[y], model, method=method, meta=LogisticRegression())
        assert (sl.predict(stack, X) == np.array(list("xyz"))[y]).mean() > 0.9
    assert not os.listdir()


@pytest.mark.parametrize("library", LIBRARIES)
def test_boosters_stay_inside_the_budget(library, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module, granted = pytest.importorskip(library), []
    model, key = {
        "lightgbm": lambda: (booster("regression", num_threads=8), "num_threads"),
        "xgboost": lambda: (module.XGBRegressor(n_estimators=5, n_jobs=-1), "n_jobs"),
        "catboost": lambda: (module.CatBoostRegressor(iterations=5, verbose=0), "thread_count"),
    }[library]()
    real = type(model).fit

    def counting(self, X, y, **arguments):
        granted.append(self.get_params()[key])
        return real(self, X, y, **arguments)

    X, y = table(n_classes=0)
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "fit", counting)
        members = sl.oof_predict(sl.ModelSpec("m", model), X, y, 3, n_jobs=2)
    assert granted == [1] * 4
    expected = cross_val_predict(model.set_params(**{key: 1}), X, y, cv=list(members["m"].oof.folds))
    assert_allclose(members["m"].oof.values[:, 0], expected, atol=1e-6)
