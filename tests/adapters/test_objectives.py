"""Members know which loss they were trained for, and a stack takes the one that they share."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stacklite as sl
from stacklite.estimators import StackEstimator, StackingRegressor

X = np.random.default_rng(0).normal(size=(60, 2))
Y = 2 + np.exp(X[:, 0])
ABSOLUTE, POISSON, HIGH = "mean_absolute_error", "mean_poisson_deviance", "mean_pinball_loss(alpha=0.9)"


def light(**options):
    return LGBMRegressor(n_estimators=2, verbose=-1, **options)


def logged(model, func=np.log1p, inverse_func=np.expm1):
    return TransformedTargetRegressor(model, func=func, inverse_func=inverse_func)


def fit(*estimators, y=Y, **options):
    members = [sl.ModelSpec(f"m{place}", own) for place, own in enumerate(estimators)]
    return sl.fit_stack(sl.StackSpec(members, cv=2, **options), X, y, n_jobs=1)


@pytest.mark.parametrize(
    ("estimator", "loss"),
    [
        (light(), None),
        (light(objective="mae"), ABSOLUTE),
        (light(objective="quantile"), HIGH),
        (light(objective="quantile", alpha=0.5), ABSOLUTE),
        (light(objective="tweedie"), "mean_tweedie_deviance(power=1.5)"),
        (light(objective="mape"), "mean_absolute_percentage_error"),
        (ensemble.GradientBoostingRegressor(loss="quantile", n_estimators=2), HIGH),
        (ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=2), HIGH),
        (ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=2), "mean_gamma_deviance"),
        (ensemble.RandomForestRegressor(2, criterion="poisson"), POISSON),
        (ensemble.BaggingRegressor(DecisionTreeRegressor(criterion="absolute_error"), 2), ABSOLUTE),
        (linear_model.TweedieRegressor(), None),
        (linear_model.TweedieRegressor(power=3), "mean_gamma_deviance"),
        (ensemble.StackingRegressor([("a", light(objective="l1"))], cv=2), None),
        (ensemble.StackingRegressor([("a", light())], light(objective="quantile"), cv=2), HIGH),
        (StackingRegressor([("a", light(objective="l1"))], cv=2), None),
        (StackingRegressor([("a", light())], light(objective="quantile"), cv=2), HIGH),
        (StackEstimator(sl.StackSpec([sl.ModelSpec("inner", light())], cv=2, metric=HIGH)), HIGH),
        (sl.StackSpec([sl.ModelSpec("inner", light())], light(objective="quantile"), cv=2), HIGH),
        (make_pipeline(StandardScaler(), linear_model.PoissonRegressor()), POISSON),
        (GridSearchCV(linear_model.QuantileRegressor(), {"quantile": [0.9]}, cv=2), HIGH),
        (logged(linear_model.Ridge()), "root_mean_squared_log_error"),
        (logged(linear_model.Ridge(), np.log10, lambda t: 10**t), "shifted_log_error(offset=0.0)"),
        (
            logged(linear_model.Ridge(), lambda y: np.log(y + 200), lambda t: np.exp(t) - 200),
            "shifted_log_error(offset=200.0)",
        ),
        (logged(linear_model.Ridge(), np.sqrt, np.square), None),
        (logged(light(objective="l1")), ABSOLUTE),
        (TransformedTargetRegressor(light(objective="quantile"), transformer=StandardScaler()), HIGH),
        (sl.StackSpec([sl.ModelSpec("inner", light(objective="l1"))], cv=2), ABSOLUTE),
        (sl.StackSpec([sl.ModelSpec("inner", light())], cv=2, metric=HIGH), HIGH),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_members_loss_is_its_stacks_metric(estimator, loss):
    stack = fit(estimator)
    assert stack.members["m0"].loss == stack.metric == loss
    assert sl.leaderboard(stack).attrs["metric"] == (loss or "root_mean_squared_error")


@pytest.mark.parametrize(
    ("library", "options", "loss"),
    [
        ("xgboost", {}, None),
        ("xgboost", {"objective": "reg:absoluteerror"}, ABSOLUTE),
        ("xgboost", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}, HIGH),
        ("xgboost", {"objective": "count:poisson"}, POISSON),
        ("xgboost", {"objective": "reg:squaredlogerror"}, "root_mean_squared_log_error"),
        ("catboost", {}, None),
        ("catboost", {"loss_function": "MAE"}, ABSOLUTE),
        ("catboost", {"loss_function": "Quantile:alpha=0.9"}, HIGH),
        ("catboost", {"objective": "Tweedie:variance_power=1.2"}, "mean_tweedie_deviance(power=1.2)"),
    ],
)
def test_the_other_boosters_objectives(library, options, loss):
    module = pytest.importorskip(library)
    kind = module.XGBRegressor if library == "xgboost" else module.CatBoostRegressor
    assert (
        fit(kind(n_estimators=2, **options, **({"verbose": 0} if library == "catboost" else {}))).metric
        == loss
    )


def test_members_must_all_agree_but_tweedie_powers_may_differ():
    assert (
        fit(light(objective="poisson"), light(objective="gamma"), light(objective="tweedie")).metric
        == POISSON
    )
    assert fit(light(objective="l1"), light()).metric is None
    assert fit(light(objective="l1"), light(objective="quantile")).metric is None
    assert fit(light(objective="l1"), metric="r2").metric == "r2"


def test_log_targets_agree_whatever_they_add_to_y():
    stack = fit(logged(linear_model.Ridge()), logged(linear_model.Ridge(), np.log, np.exp))
    assert stack.metric == "shifted_log_error(offset=0.0)"
    assert sl.predict(stack, 10 * X).min() > 0


def test_a_tiny_offset_lets_a_log_target_be_zero():
    member = logged(linear_model.Ridge(), lambda y: np.log(y + 1e-8), lambda t: np.exp(t) - 1e-8)
    y = np.maximum(X[:, 0], 0)
    stack = fit(member, y=y)
    assert stack.metric == "shifted_log_error(offset=1e-08)"
    scores = sl.leaderboard(stack, X + 1e-9, y)["test_score"]
    assert scores["stack"] < 1.02 * scores["m0"]


def test_quantiles_agree_despite_rounding():
    levels = (0.9, 0.3 * 3, np.float32(0.9))
    assert fit(*(light(objective="quantile", alpha=level) for level in levels)).metric == HIGH


def test_a_tweedie_power_above_two_gives_positive_answers():
    stack = fit(linear_model.Ridge(), metric="mean_tweedie_deviance(power=3)")
    assert np.min(sl.transform(stack, 10 * X)) < 0 < sl.predict(stack, 10 * X).min()


@pytest.mark.parametrize("wrapper", [MultiOutputRegressor, RegressorChain])
def test_several_targets_of_counts(wrapper):
    y, weights = np.column_stack([Y, np.exp(X[:, 1])]), np.linspace(1, 2, len(X))
    stack = fit(wrapper(linear_model.PoissonRegressor()), y=y)
    said = sl.predict(stack, X)
    each = [mean_poisson_deviance(y[:, k], said[:, k], sample_weight=weights) for k in (0, 1)]
    assert stack.metric == POISSON
    board = sl.leaderboard(stack, X + 1e-9, y, sample_weight=weights)
    assert board.loc["stack", "test_score"] == pytest.approx(np.mean(each))


def test_a_meta_model_that_may_answer_below_zero_is_not_scored_by_a_deviance():
    members, y = [light(objective="poisson"), linear_model.PoissonRegressor()], np.maximum(X[:, 0], 0)
    stack = fit(*members, y=y, meta=linear_model.LinearRegression())
    assert sl.predict(stack, X).min() < 0
    assert stack.metric is None
    assert sl.contributions(stack)["gain"].notna().all()
    assert len(sl.prune(stack, max_members=1).members) == 1
    assert fit(*members, y=y, meta=linear_model.PoissonRegressor()).metric == POISSON


def test_a_misspelled_option_of_a_metric_is_named():
    with pytest.raises(sl.InputError, match=r'mean_pinball_loss.*"alpha".*"alfa"'):
        fit(light(), metric="mean_pinball_loss(alfa=0.9)")


def test_targets_that_a_booster_takes_and_its_metric_does_not():
    y = np.maximum(X[:, 0], 0)
    assert fit(light(objective="gamma", metric="l2"), y=y).metric == POISSON
    assert fit(light(objective="mape"), y=y).metric == ABSOLUTE


def test_the_loss_travels_through_the_steps_and_the_file(tmp_path):
    stack = fit(light(objective="quantile"))
    sl.save(stack, tmp_path / "s.stack", oof=True, pickles=False)
    members = sl.load(tmp_path / "s.stack").members
    assert sl.leaderboard(members).attrs["metric"] == HIGH
    for matrix in (sl.build_meta_matrix(members), sl.oof_matrix(stack)):
        assert list(sl.fit_meta(None, matrix, Y).metrics) == [HIGH]
    assert list(sl.fit_meta(None, sl.transform(stack, X), Y, unseen=True).metrics) == [HIGH]
