"""Invariant 16 of specs/invariants.md: a member behaves in a stack as it does alone."""

import copy
from functools import partial

import category_encoders
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from hypothesis import Phase, example, given, seed, settings
from hypothesis import strategies as st
from imblearn import FunctionSampler
from imblearn.ensemble import BalancedBaggingClassifier, BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from imblearn.under_sampling import EditedNearestNeighbours, RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import stacklite as sl
from tests.properties.drawing import quiet

pytestmark = quiet

# Each model has a seed of its own, so that two examples for each cover all labels and dtypes between them.
FEW = settings(max_examples=2, phases=[Phase.explicit, Phase.generate])
N_ROWS = 120
TEST, TRAIN = np.split(np.arange(N_ROWS), [30])
CAT = {"iterations": 5, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
LIGHT = {"n_estimators": 4, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
# In each pair the rare class comes first. It is mostly not the second in sorted order, which has the code 1.
LABELS = [(1, 2), ("churn", "stay"), (False, True), ("yes", "no"), (-1, 1), (0, 1), (1.0, 5.0), (7, 3)]
NUMBERS = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "whole": lambda X: (X * 9).astype(int),
    "nullable": lambda X: X.astype("Float64"),
    "array": lambda X: X.to_numpy(),
}
CODES = {
    "objects": lambda codes: pd.Series(10_000 + codes, dtype=object),
    "text": lambda codes: pd.Series(np.array(list("pqrstu"))[codes]),
    "categories": lambda codes: pd.Categorical(10 * codes, [50, 40, 30, 20, 10, 0]),
    "whole": lambda codes: codes,
    "large": lambda codes: pd.Series(2**53 + codes, dtype=object),
}


def make_table(number):
    """Three columns of numbers, six codes, and a value that depends on both."""
    random = np.random.default_rng(number)
    X, codes = (
        pd.DataFrame(random.normal(size=(N_ROWS, 3)), columns=["a", "b", "c: d"]),
        np.arange(N_ROWS) % 6,
    )
    return X, codes, (X["a"] - X["b"] + 2 * np.sin(7 * codes) + random.normal(size=N_ROWS)).to_numpy()


def assert_as_alone(model, X, y, method):
    """The refit and a fold give what the model gives alone on the same rows."""
    member = sl.oof_predict(sl.ModelSpec("m", model, method=method), X, y, [(TRAIN, TEST)], n_jobs=1)["m"]
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    for ours, train, test in [
        (sl.blend_predict(member, X).values[:, 0], slice(None), slice(None)),
        (member.oof.values[TEST, 0], TRAIN, TEST),
    ]:
        alone = copy.deepcopy(model).fit(rows[train], y[train])
        expected = getattr(alone, method)(rows[test])
        if member.kind == "label":
            assert_array_equal(np.unique(y)[ours.astype(int)], expected)
        else:
            column = list(alone.classes_).index(np.unique(y)[1]) if method == "predict_proba" else ...
            assert_allclose(ours, expected[:, column], atol=1e-5)


def cost_of_missing(label):
    return lambda truth, said: -np.where(truth == label, 6, 1) @ (truth != said)


def gain(truth, said, neg_label, pos_label):
    return 6 * np.sum((truth == pos_label) & (said == pos_label)) - np.sum(
        (truth == neg_label) & (said != truth)
    )


def twice(X, y, label):
    rows = np.r_[np.arange(len(y)), np.flatnonzero(y == label)]
    return X[rows], y[rows]


def priors_search(**options):
    return GridSearchCV(GaussianNB(), {"priors": [(0.5, 0.5), (0.05, 0.95), (0.95, 0.05)]}, cv=2, **options)


class HalfOf:
    """A splitter that holds out half of one class."""

    def __init__(self, label):
        self.label = label

    def split(self, X, y, groups=None):
        test = np.flatnonzero(y == self.label)[::2]
        yield np.setdiff1d(np.arange(len(y)), test), test

    def get_n_splits(self, X, y, groups=None):
        return 1


LINEAR = LogisticRegression()
# Each takes the rare label and the common one.
NAMING_LABELS = {
    "class_weight": lambda r, c: LogisticRegression(class_weight={r: 5}),
    "class_weight, with a label that y lacks": lambda r, c: DecisionTreeClassifier(
        max_depth=2,
        class_weight={r: 5, c: 1} | ({} if isinstance(r, bool) else {r * 9 or 9: 2}),
        random_state=0,
    ),
    "LightGBM": lambda r, c: LGBMClassifier(class_weight={r: 5, c: 1}, **LIGHT),
    "CatBoost's weights": lambda r, c: CatBoostClassifier(class_weights={r: 5, c: 1}, **CAT),
    "CatBoost's order": lambda r, c: CatBoostClassifier(class_names=[c, r], class_weights=[1, 5], **CAT),
    "constant": lambda r, c: DummyClassifier(strategy="constant", constant=np.array([r])),
    "outlier_label": lambda r, c: RadiusNeighborsClassifier(0.3, outlier_label=r),
    "calibrated": lambda r, c: CalibratedClassifierCV(LogisticRegression(class_weight={r: 9}), cv=2),
    "threshold": lambda r, c: FixedThresholdClassifier(LINEAR, threshold=0.2, pos_label=r),
    "cost": lambda r, c: TunedThresholdClassifierCV(
        LINEAR, scoring=make_scorer(cost_of_missing(r)), cv=2, thresholds=8
    ),
    "cost with options": lambda r, c: TunedThresholdClassifierCV(
        LINEAR, scoring=make_scorer(gain, neg_label=c, pos_label=r), cv=2, thresholds=8
    ),
    "scorer's pos_label": lambda r, c: priors_search(scoring=make_scorer(recall_score, pos_label=r)),
    "scorer's labels": lambda r, c: priors_search(
        scoring=make_scorer(recall_score, labels=[r], average="macro", pos_label=None)
    ),
    "partial metric": lambda r, c: priors_search(scoring=make_scorer(partial(f1_score, pos_label=r))),
    "several scorers": lambda r, c: priors_search(
        scoring={"own": make_scorer(cost_of_missing(r)), "plain": "accuracy"}, refit="own"
    ),
    "own scorer": lambda r, c: priors_search(
        scoring=lambda e, X, y: np.mean(e.predict(X)[y == r] == r) + 0.1 * e.score(X, y)
    ),
    "own scorer of probabilities": lambda r, c: priors_search(
        scoring=lambda e, X, y: e.predict_proba(X)[:, list(e.classes_).index(r)].mean()
    ),
    "own splitter": lambda r, c: priors_search().set_params(cv=HalfOf(r)),
    "own score_func": lambda r, c: make_pipeline(
        SelectKBest(lambda X, y: X[y == r].mean(axis=0), k=1), LINEAR
    ),
    "sampler": lambda r, c: with_sampler(SMOTE(sampling_strategy={r: 150}, random_state=0), GaussianNB()),
    "sampler's function": lambda r, c: with_sampler(
        RandomUnderSampler(sampling_strategy=lambda y: {c: int(np.sum(y == r))}, random_state=0), GaussianNB()
    ),
    "sampler's list": lambda r, c: with_sampler(EditedNearestNeighbours(sampling_strategy=[c]), GaussianNB()),
    "shrinkage": lambda r, c: with_sampler(RandomOverSampler(shrinkage={r: 2}, random_state=0), GaussianNB()),
    "own sampler": lambda r, c: with_sampler(FunctionSampler(func=twice, kw_args={"label": r}), GaussianNB()),
    "sampler in a grid": lambda r, c: GridSearchCV(
        with_sampler(RandomOverSampler(random_state=0), GaussianNB()),
        [{"randomoversampler__sampling_strategy": [{r: 100}, {r: 300}]}],
        cv=2,
    ),
    "balanced forest": lambda r, c: BalancedRandomForestClassifier(
        3, sampling_strategy={r: 15, c: 5}, replacement=True, bootstrap=False, random_state=0
    ),
    "balanced bagging": lambda r, c: BalancedBaggingClassifier(
        GaussianNB(), 2, sampling_strategy={r: 9, c: 4}, random_state=0
    ),
    "a committee that encodes": lambda r, c: ensemble.VotingClassifier(
        [("m", LogisticRegression(class_weight={1: 9}))], voting="soft"
    ),
}
# These fail alone on some labels or dtypes, which are therefore not drawn for them.
NOT_WITH = {
    "outlier_label": {(1.0, 5.0)},
    "CatBoost's weights": {(1.0, 5.0), (False, True)},
    "CatBoost's order": {(1.0, 5.0), (False, True)},
    "partial metric": {("churn", "stay"), ("yes", "no"), (7, 3)},
}


@pytest.mark.parametrize("name", NAMING_LABELS)
def test_a_classifier_that_names_labels(name):
    """Invariant 16."""

    @seed(name)
    @FEW
    @given(
        st.sampled_from([pair for pair in LABELS if pair not in NOT_WITH.get(name, ())]),
        st.sampled_from(list(NUMBERS)),
        st.integers(0, 99),
    )
    def check(labels, dtype, number):
        X, _, value = make_table(number)
        y, model = np.where(value > np.quantile(value, 0.7), *labels), NAMING_LABELS[name](*labels)
        method = "predict" if "Threshold" in type(model).__name__ else "predict_proba"
        assert_as_alone(model, NUMBERS[dtype](X.set_axis(list("abc"), axis=1)), y, method)

    check()


ONE_HOT = OneHotEncoder(sparse_output=False)
BY_DTYPE = make_column_selector(dtype_exclude="float")
# Each comes with the spellings of the codes that it takes alone.
READING_COLUMNS = {
    "target encoder": (make_pipeline(category_encoders.TargetEncoder(), Ridge()), CODES),
    "binary encoder": (make_pipeline(category_encoders.BinaryEncoder(), SVR()), CODES.keys() - {"whole"}),
    "leave one out": (
        make_pipeline(category_encoders.LeaveOneOutEncoder(), LGBMRegressor(**LIGHT)),
        ["objects"],
    ),
    "own function": (make_pipeline(FunctionTransformer(lambda X: pd.get_dummies(X)), Ridge()), CODES),
    "one-hot by name": (make_pipeline(make_column_transformer((ONE_HOT, ["code"])), Ridge()), CODES),
    "one-hot by dtype": (make_pipeline(make_column_transformer((ONE_HOT, BY_DTYPE)), Ridge()), CODES),
    "histograms": (ensemble.HistGradientBoostingRegressor(max_iter=3), ["categories", "whole", "objects"]),
    "LightGBM": (LGBMRegressor(colsample_bytree=0.6, min_data_per_group=5, **LIGHT), ["categories", "whole"]),
    "CatBoost": (CatBoostRegressor(cat_features=["code"], **CAT), CODES),
    "CatBoost in a search": (
        GridSearchCV(CatBoostRegressor(cat_features=(3,), **CAT), {"depth": [2]}, cv=2),
        ["text", "objects"],
    ),
    "CatBoost behind a step": (
        make_pipeline(FunctionTransformer(), CatBoostRegressor(cat_features=("code",), **CAT)),
        ["text", "objects"],
    ),
    "XGBoost": (
        XGBRegressor(n_estimators=4, enable_categorical=True, subsample=0.7, eval_metric=["mae", "rmse"]),
        ["categories", "whole"],
    ),
    "XGBoost's constraints": (
        XGBRegressor(n_estimators=4, monotone_constraints={"c: d": 1}, interaction_constraints=[["a", "b"]]),
        ["whole"],
    ),
}


@pytest.mark.parametrize("name", READING_COLUMNS)
def test_a_regressor_that_reads_codes(name):
    """Invariant 16."""
    model, spellings = READING_COLUMNS[name]

    @seed(name)
    @FEW
    @example("objects" if "objects" in spellings else "whole", 0)
    @given(st.sampled_from(sorted(spellings, key=lambda name: name != "large")), st.integers(0, 99))
    def check(spelling, number):
        X, codes, value = make_table(number)
        X = X.set_axis(list("abc"), axis=1) if "LGBM" in str(model) else X
        assert_as_alone(model, X.assign(code=CODES[spelling](codes)), value, "predict")

    check()


@settings(max_examples=4)
@given(st.sampled_from([{"eval_metric": ["auc", "logloss"]}, {"nthread": 2}, {"n_jobs": 2, "max_bin": 9}]))
def test_xgboost_as_a_classifier(options):
    """Invariant 16. Alone, it takes no other labels than these."""
    X, _, value = make_table(0)
    assert_as_alone(XGBClassifier(n_estimators=3, **options), X, (value > 0).astype(int), "predict_proba")
