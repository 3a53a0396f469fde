"""For every converter, a strategy of estimators with drawn options."""

from importlib import import_module
from importlib.util import find_spec

import lightgbm
import numpy as np
from hypothesis import strategies as st
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators

_OTHERS = {
    "lightgbm": "LGBMClassifier LGBMRegressor",
    "xgboost": "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
    "catboost": "CatBoostClassifier CatBoostRegressor",
    "imblearn.ensemble": "BalancedBaggingClassifier BalancedRandomForestClassifier EasyEnsembleClassifier "
    "RUSBoostClassifier",
}
# The classes of the libraries that are not installed, whose cases are skipped.
ABSENT = {
    name for module, names in _OTHERS.items() if not find_spec(module.split(".")[0]) for name in names.split()
}
CLASSES = dict(all_estimators()) | {
    name: None if name in ABSENT else getattr(import_module(module), name)
    for module, names in _OTHERS.items()
    for name in names.split()
}
BOOL = [False, True]


def drawn(name, *variants, **options):
    """Instances of a class. An option is a list to choose from or a strategy; each variant adds its own."""

    def of(options):
        choices = {key: st.sampled_from(v) if isinstance(v, list) else v for key, v in options.items()}
        return st.builds(CLASSES[name], **choices)

    return (
        st.nothing() if name in ABSENT else st.one_of([of(options | variant) for variant in variants or [{}]])
    )


def alike(names, *variants, **options):
    return {name: drawn(name, *variants, **options) for name in names.split()}


def frozen(estimator):
    X = np.random.default_rng(0).normal(size=(20, 5))
    return FrozenEstimator(estimator.fit(X, X[:, 0] ** 3))


def of_counts(estimator):
    return make_pipeline(CLASSES["FunctionTransformer"](np.abs), estimator)


SCALERS = {
    **alike("StandardScaler", with_mean=BOOL, with_std=BOOL),
    **alike("MinMaxScaler", feature_range=[(0, 1), (-2, 0.3)], clip=BOOL),
    **alike("RobustScaler", with_centering=BOOL, with_scaling=BOOL, unit_variance=BOOL),
    **alike("MaxAbsScaler"),
}
FUNCTIONS = drawn(
    "FunctionTransformer",
    {"func": [None, np.abs, np.arcsinh, np.square, np.tanh]},
    {"func": [np.clip], "kw_args": [{"a_min": -0.7, "a_max": 1.3}, {"a_min": None, "a_max": 0.1}]},
    {"func": [np.asarray], "kw_args": [{"dtype": np.float32}, {"dtype": "float64"}]},
    validate=BOOL,
)
NUMERIC_STEPS = {
    **SCALERS,
    "FunctionTransformer": FUNCTIONS,
    **alike("PCA", n_components=[1, 3], whiten=BOOL),
    **alike("TruncatedSVD", random_state=[0]),
    **alike("SelectKBest", score_func=[f_regression], k=[2]),
    **alike("SelectPercentile", score_func=[f_regression], percentile=[60]),
    **alike("RFE SelectFromModel", estimator=[Ridge(), DecisionTreeRegressor(random_state=0)]),
    **alike("VarianceThreshold", threshold=[0.0, 0.5]),
    **alike(
        "SimpleImputer",
        {"strategy": ["mean", "median", "most_frequent"]},
        {"strategy": ["constant"], "fill_value": [None, -3]},
        add_indicator=BOOL,
        keep_empty_features=BOOL,
    ),
}
_QUANTILES = {"n_quantiles": [7, 90], "output_distribution": ["uniform", "normal"]}
RESHAPING = {
    **alike("PowerTransformer", standardize=BOOL),
    **alike("QuantileTransformer", **_QUANTILES),
    **alike("PolynomialFeatures", degree=[2, 3, (2, 2)], interaction_only=BOOL, include_bias=BOOL),
    **alike("Normalizer", norm=["l1", "l2", "max"]),
}
GROUPING = {"min_frequency": [None, 12], "max_categories": [None, 3]}
ENCODERS = {
    **alike("TargetEncoder", smooth=["auto", 2.0], target_type=["continuous"]),
    **alike(
        "OneHotEncoder",
        handle_unknown=["ignore", "infrequent_if_exist", "error"],
        drop=[None, "first", "if_binary"],
        sparse_output=BOOL,
        dtype=[np.float64, np.float32],
        **GROUPING,
    ),
    **alike(
        "OrdinalEncoder",
        {"handle_unknown": ["use_encoded_value"], "unknown_value": [-1, np.nan]},
        {},
        encoded_missing_value=[np.nan, -2],
        **GROUPING,
    ),
}
_numeric_step = st.one_of(*NUMERIC_STEPS.values())
_word_imputer = drawn("SimpleImputer", strategy=["constant", "most_frequent"], add_indicator=BOOL)
_encoder = st.one_of(*ENCODERS.values())
JOINS = {
    "FrozenEstimator": SCALERS["StandardScaler"].map(frozen),
    "Pipeline": st.builds(make_pipeline, NUMERIC_STEPS["SimpleImputer"], st.just("passthrough"), FUNCTIONS),
    "FeatureUnion": st.builds(
        lambda a, b, weights: FeatureUnion([("a", a), ("b", b)], transformer_weights=weights),
        _numeric_step,
        _numeric_step | st.just("passthrough") | st.just("drop"),
        st.sampled_from([None, {"a": 0.3}]),
    ),
    "ColumnTransformer": st.builds(
        lambda numbers, words, codes, rest, threshold: ColumnTransformer(
            [("n", numbers, [3, 0, 1]), ("w", words, ["text", "category"]), ("c", codes, ["grade"])],
            remainder=rest,
            sparse_threshold=threshold,
        ),
        _numeric_step | st.just("passthrough"),
        _encoder | st.builds(make_pipeline, _word_imputer, _encoder) | st.just("drop"),
        _encoder | SCALERS["StandardScaler"] | st.builds(make_pipeline, _word_imputer, _encoder),
        st.sampled_from(["drop", "passthrough"]),
        st.sampled_from([0.0, 1.0]),
    ),
}
_counting = {
    "analyzer": ["word", "word", "char"],
    "lowercase": BOOL,
    "strip_accents": [None, "ascii", "unicode"],
    "stop_words": [None, "english", ["fine", "cafe"]],
    "ngram_range": [(1, 1), (1, 2), (2, 3)],
    "binary": BOOL,
    "min_df": [1, 3],
    "max_features": [None, 8],
    "vocabulary": [None, None, None, ["the", "fine wine", "café", "wine"]],
}
_weighting = {"norm": ["l2", "l1", None], "use_idf": BOOL, "smooth_idf": [True], "sublinear_tf": BOOL}
_vectorizers = {
    **alike("CountVectorizer", dtype=[np.float32, np.float64], **_counting),
    **alike("TfidfVectorizer", dtype=[np.float64, np.float32], **_counting, **_weighting),
    "TfidfTransformer": st.builds(
        make_pipeline, drawn("CountVectorizer"), drawn("TfidfTransformer", **_weighting)
    ),
}
TEXT = {
    name: drawn_step.map(lambda step: ColumnTransformer([("text", step, "note")], remainder="passthrough"))
    for name, drawn_step in _vectorizers.items()
}
TRANSFORMERS = NUMERIC_STEPS | RESHAPING | ENCODERS | TEXT | JOINS

_boosting = {
    "n_estimators": [1, 7],
    "num_leaves": [2, 9],
    "min_child_samples": [2],
    "verbose": [-1],
    "n_jobs": [1],
}
_boosting |= {"min_data_per_group": [2], "cat_smooth": [1], "max_cat_to_onehot": [1, 8]}
_boosters = [
    {"zero_as_missing": BOOL, "use_missing": [True, False]},
    {"boosting_type": ["rf", "dart"], "subsample": [0.7], "subsample_freq": [1]},
]
_trees = {"max_depth": [None, 2], "min_samples_leaf": [1, 4, 200], "random_state": [0]}
_network = {"hidden_layer_sizes": [(), (5,), (4, 3)], "max_iter": [5], "random_state": [0]}
_network["activation"] = ["relu", "tanh", "logistic", "identity"]
_histograms = {"max_iter": [1, 6], "min_samples_leaf": [2], "max_bins": [12, 255]}
_objectives = "regression regression_l1 huber fair quantile mape poisson gamma tweedie "
_objectives += "cross_entropy cross_entropy_lambda"
_xgboost = {"n_estimators": [1, 5], "max_depth": [1, 4], "n_jobs": [1], "missing": [np.nan, np.nan, 0]}
_xgboosts = [
    {"num_parallel_tree": [1, 2]},
    {"tree_method": ["exact"], "gamma": [0.05]},
    {"booster": ["dart"], "rate_drop": [0.3]},
    {"multi_strategy": ["multi_output_tree"]},
]
_xgboost_losses = (
    "reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:logistic count:poisson reg:tweedie"
)
_catboost = {"iterations": [1, 6], "depth": [2, 5], "nan_mode": ["Min", "Max"], "border_count": [16]}
_catboost |= {"grow_policy": ["SymmetricTree", "Lossguide"], "thread_count": [1], "verbose": [0]}
_catboost["allow_writing_files"] = [False]
_kernels = {"kernel": ["rbf", "linear", "poly", "sigmoid"], "gamma": ["scale", 0.02], "coef0": [0.0, 0.5]}
_kernels |= {"degree": [3, 2], "max_iter": [200]}
# A later scikit-learn drops this option.
PROBABILITY = [{}, {"probability": [True]}][: 1 + ("probability" in SVC().get_params())]
_tree, _stump = DecisionTreeClassifier(random_state=0), DecisionTreeClassifier(max_depth=1, random_state=0)
_binary = [LogisticRegression(max_iter=20), _tree, LinearSVC(max_iter=20, random_state=0), GaussianNB()]
_values = [Ridge(), DecisionTreeRegressor(random_state=0)]
_bags = {"n_estimators": [1, 4], "max_features": [1.0, 0.5], "bootstrap_features": BOOL, "random_state": [0]}
_rounds = {"n_estimators": [1, 6], "learning_rate": [1.0, 0.3], "random_state": [0]}
_methods = ["sigmoid", "isotonic"] + ["temperature"] * (
    "temperature" in CLASSES["CalibratedClassifierCV"].__doc__
)

PREDICTORS = {
    **alike(
        "VotingClassifier",
        estimators=[
            [("a", _binary[0]), ("b", "drop"), ("c", _tree), ("d", GaussianNB())],
            [("a", _tree), ("b", _stump), ("c", _stump), ("d", "drop")],
        ],
        voting=["hard", "soft"],
        weights=[None, [0.3, 2, 0.1, 0.2]],
    ),
    **alike("VotingRegressor", estimators=[list(zip("ab", _values))], weights=[None, [0.3, 2]]),
    **alike("BaggingClassifier", estimator=[None, *_binary], max_samples=[1.0, 0.3], **_bags),
    **alike("BaggingRegressor", estimator=[None, Ridge()], **_bags),
    **alike("BalancedBaggingClassifier", estimator=[None, GaussianNB()], **_bags),
    **alike("BalancedRandomForestClassifier", n_estimators=[3], **_trees),
    **alike(
        "EasyEnsembleClassifier",
        n_estimators=[2],
        estimator=drawn("AdaBoostClassifier", **_rounds),
        random_state=[0],
    ),
    **alike("AdaBoostClassifier RUSBoostClassifier", estimator=[_stump, _tree, GaussianNB()], **_rounds),
    **alike("AdaBoostRegressor", estimator=[None, Ridge()], loss=["linear", "square"], **_rounds),
    **alike("OneVsRestClassifier", estimator=[*_binary, _stump, Ridge()]),
    **alike("CalibratedClassifierCV", estimator=[SVC(), *_binary], method=_methods, ensemble=BOOL, cv=[2]),
    **alike(
        "FixedThresholdClassifier",
        {"estimator": _binary, "threshold": ["auto", 0.3, 1.0]},
        {"estimator": _binary[:1], "response_method": ["decision_function"]},
        pos_label=[None, 1, 3],
    ),
    **alike(
        "TunedThresholdClassifierCV",
        estimator=_binary,
        scoring=["balanced_accuracy", "f1"],
        thresholds=[5],
        cv=[2],
    ),
    **alike("XGBClassifier", *_xgboosts, **_xgboost),
    **alike(
        "XGBRegressor",
        *_xgboosts,
        {"objective": [*_xgboost_losses.split(), "reg:absoluteerror", "reg:gamma"]},
        {"booster": ["gblinear"]},
        **_xgboost,
    ),
    **alike("XGBRFClassifier XGBRFRegressor", **_xgboost),
    **alike("CatBoostClassifier", {}, {"loss_function": ["MultiClass", "MultiClassOneVsAll"]}, **_catboost),
    **alike("CatBoostRegressor", loss_function=["RMSE", "MAE", "Poisson", "Quantile:alpha=0.9"], **_catboost),
    "FrozenEstimator": drawn("Ridge", fit_intercept=BOOL).map(frozen),
    **alike(
        "ARDRegression BayesianRidge HuberRegressor Lars LinearRegression OrthogonalMatchingPursuit "
        "Ridge RidgeCV GammaRegressor PoissonRegressor RidgeClassifier RidgeClassifierCV",
        fit_intercept=BOOL,
    ),
    **alike("ElasticNet Lasso LassoLars MultiTaskElasticNet MultiTaskLasso QuantileRegressor", alpha=[0.001]),
    **alike("ElasticNetCV LarsCV LassoCV LassoLarsCV", cv=[2]),
    **alike("LassoLarsIC"),
    **alike(
        "LinearSVR LinearSVC Perceptron SGDRegressor", fit_intercept=BOOL, max_iter=[20], random_state=[0]
    ),
    **alike("TweedieRegressor", power=[0, 1.5], link=["auto", "log"]),
    **alike("LogisticRegression", solver=["lbfgs", "liblinear"], fit_intercept=BOOL, max_iter=[20]),
    **alike("LogisticRegressionCV", Cs=[2], cv=[2], max_iter=[20]),
    **alike("SGDClassifier", loss=["log_loss", "modified_huber", "hinge"], average=BOOL, random_state=[0]),
    **alike("LinearDiscriminantAnalysis", solver=["svd", "lsqr"]),
    **alike("SVC", *PROBABILITY, break_ties=BOOL, class_weight=[None, "balanced"], **_kernels),
    **alike("NuSVC", *PROBABILITY, nu=[0.9], **_kernels),
    **alike("SVR NuSVR", **_kernels),
    **alike(
        "KernelRidge",
        kernel=["linear", "poly", "polynomial", "rbf", "laplacian", "sigmoid", "cosine"],
        gamma=[None, 0.02],
        degree=[2, 3],
        alpha=[30.0],
    ),
    **alike(
        "KNeighborsClassifier KNeighborsRegressor",
        {"p": [2, 1, 3], "algorithm": ["auto", "brute", "ball_tree"]},
        {"metric": ["cosine", "chebyshev", "cityblock", "euclidean"]},
        n_neighbors=[1, 4],
        weights=["uniform", "distance"],
    ),
    **alike("MLPClassifier MLPRegressor", **_network),
    **alike("GaussianNB", var_smoothing=[1e-9, 0.1]),
    **alike("BernoulliNB", binarize=[0.0, 0.3], fit_prior=BOOL),
    "ComplementNB": drawn("ComplementNB", norm=BOOL).map(of_counts),
    "MultinomialNB": drawn("MultinomialNB", fit_prior=BOOL).map(of_counts),
    **alike("DummyClassifier", {"strategy": ["prior", "most_frequent"]}),
    **alike("DummyRegressor", strategy=["mean", "median", "quantile"], quantile=[0.2]),
    **alike("DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor", **_trees),
    **alike(
        "ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor",
        n_estimators=[1, 9],
        bootstrap=BOOL,
        **_trees,
    ),
    **alike(
        "GradientBoostingClassifier", loss=["log_loss", "exponential"], init=[None, "zero"], n_estimators=[4]
    ),
    **alike(
        "GradientBoostingRegressor", loss=["squared_error", "huber", "quantile"], n_estimators=[4], **_trees
    ),
    **alike("HistGradientBoostingClassifier", **_histograms),
    **alike(
        "HistGradientBoostingRegressor",
        loss=["squared_error", "absolute_error", "poisson", "gamma"],
        **_histograms,
    ),
    **alike(
        "LGBMClassifier",
        *_boosters,
        objective=[None, None, "multiclassova"],
        sigmoid=[1, 0.123456789],
        **_boosting,
    ),
    **alike("LGBMRegressor", *_boosters, objective=_objectives.split(), reg_sqrt=BOOL, **_boosting),
    **alike(
        "MultiOutputClassifier",
        estimator=[LogisticRegression(), lightgbm.LGBMClassifier(n_estimators=3, verbose=-1)],
    ),
    **alike("MultiOutputRegressor", estimator=[Ridge(), DecisionTreeRegressor(random_state=0)]),
    **alike("GridSearchCV", estimator=[Ridge()], param_grid=[{"alpha": [0.1, 100]}], cv=[2]),
    **alike(
        "RandomizedSearchCV",
        estimator=[LogisticRegression()],
        param_distributions=[{"C": [0.1, 9]}],
        cv=[2],
        n_iter=[2],
    ),
    "TransformedTargetRegressor": st.one_of(
        st.builds(TransformedTargetRegressor, st.just(Ridge()), transformer=st.one_of(*SCALERS.values())),
        st.builds(
            TransformedTargetRegressor,
            st.sampled_from(_values),
            transformer=drawn("QuantileTransformer", **_QUANTILES)
            | drawn("PowerTransformer", method=["box-cox", "yeo-johnson"], standardize=BOOL),
        ),
        st.just(TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1)),
        st.just(
            TransformedTargetRegressor(
                DecisionTreeRegressor(random_state=0), func=np.log, inverse_func=np.exp
            )
        ),
    ),
    "Pipeline": st.builds(
        lambda step, last: Pipeline([("step", step), ("last", last)]),
        st.one_of(*SCALERS.values()),
        st.sampled_from([LogisticRegression(), DecisionTreeRegressor(random_state=0)]),
    ),
}

# The estimators that take categories themselves.
CATEGORICAL = [
    "LGBMClassifier",
    "LGBMRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
]
# Since scikit-learn 1.10, trees and forests take them too.
CATEGORICAL_TREES = [
    name
    for kind in ("DecisionTree", "ExtraTree", "ExtraTrees", "RandomForest")
    for name in (f"{kind}Classifier", f"{kind}Regressor")
    if "categorical_features" in CLASSES[name]().get_params()
]
