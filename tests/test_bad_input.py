"""Bad input is refused with its cause, before any fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from tests.support import RecordingClassifier, booster, fit, table

X, y = table()
ROWS = np.arange(120)


def attempt(
    X=X, y=y, model=None, member=None, groups=None, sample_weight=None, n_jobs=1, reuse=(), **options
):
    bad = sl.ModelSpec(
        **{"name": "bad", "estimator": LogisticRegression() if model is None else model} | (member or {})
    )
    spec = sl.StackSpec([sl.ModelSpec("first", RecordingClassifier()), bad], **options)
    sl.fit_stack(spec, X, y, groups=groups, sample_weight=sample_weight, n_jobs=n_jobs, reuse=reuse)


CASES = [
    ({"X": X[:0], "y": y[:0]}, "X has no rows"),
    ({"X": X[[]]}, "X has no columns"),
    ({"X": None}, "expected a table"),
    ({"X": "train.csv"}, "expected a table"),
    ({"X": X["a"].to_numpy()}, r"reshape\(-1, 1\)"),
    ({"X": np.zeros((120, 2, 2))}, "rows by columns"),
    ({"X": [[1, 2], [3]] * 60}, "X: .*inhomogeneous"),
    ({"X": X.assign(a="text")}, '"bad": column "a" holds text'),
    ({"X": X.astype(complex)}, "complex"),
    ({"y": None}, "y must have one entry per row"),
    ({"y": "target"}, "y must have one entry per row"),
    ({"y": y * 0}, "only one class"),
    ({"y": np.where(ROWS == 5, np.nan, y)}, "y has missing values.*row 5"),
    ({"y": [None, *"a" * 60, *"b" * 59]}, "y has missing values"),
    ({"y": np.where(ROWS == 5, np.inf, y)}, "continuous.*inf"),
    ({"y": y[1:]}, "y has 119 rows, but X has 120"),
    ({"y": X["a"]}, "continuous"),
    ({"y": [1, "a"] * 60}, "mixes text"),
    ({"y": np.c_[y, y + 1]}, "only 0 and 1"),
    ({"y": ["a", "b"] * 60, "task": "regression"}, "must be numbers"),
    ({"member": {"features": ["A"]}}, '"bad" needs column "A", which X lacks; X has "a"'),
    ({"member": {"features": [4]}}, "column 4, but X has only 4"),
    ({"member": {"features": ["a"]}, "X": X.to_numpy()}, "no column names"),
    ({"member": {"features": [True, False]}}, "mask of 2 columns"),
    ({"member": {"features": []}}, "no columns"),
    ({"member": {"features": ["a", 0]}}, '"a" more than once'),
    ({"member": {"features": [1.0]}}, "names or positions"),
    ({"member": {"features": {"a"}}}, "no order"),
    ({"member": {"name": "first"}}, 'duplicate: "first"'),
    ({"member": {"name": ""}}, "non-empty string"),
    ({"member": {"serve": "blended"}}, 'did you mean "blend"'),
    ({"member": {"method": "proba"}}, "method must be one of"),
    ({"member": {"stop_fraction": 1}}, "between 0 and 1"),
    ({"member": {"fit_params": {"sample_weight": [1, 2]}}}, "has 2 rows, but X has 120"),
    ({"model": LogisticRegression}, r'"bad": got the class.*LogisticRegression\(\)'),
    ({"model": "forest"}, "no fit method"),
    ({"model": StandardScaler()}, "none of the methods"),
    (
        {"model": RidgeClassifier(), "member": {"method": "predict_proba"}},
        '"bad": RidgeClassifier has no predict_proba',
    ),
    ({"model": LogisticRegression(class_weight={"x": 2})}, 'class_weight has "x"'),
    ({"meta": LogisticRegression}, "meta model: got the class"),
    (
        {"meta": LinearRegression()},
        '"first": RecordingClassifier is a classifier, but the task is regression',
    ),
    ({"meta": LinearRegression(), "task": "classification"}, "meta model is a regressor"),
    ({"meta": LogisticRegression(class_weight={7: 2})}, "meta model: class_weight has 7"),
    (
        {"meta": LogisticRegression(), "passthrough": "t", "X": X.assign(t="x"), "model": booster()},
        'meta model: column "t" holds text',
    ),
    (
        {"meta": LogisticRegression(), "passthrough": "t", "X": X.assign(t=np.nan), "model": booster()},
        'meta model: column "t" has NaN',
    ),
    ({"meta": sl.StackSpec([sl.ModelSpec("inner", booster(), ["frist_1"])])}, 'X has "first_1"'),
    ({"passthrough": ["e"]}, 'passthrough needs column "e"'),
    ({"task": "clasification"}, 'did you mean "classification"'),
    ({"seed": None}, "seed must be an integer"),
    ({"n_jobs": 0}, "n_jobs"),
    ({"cv": 1}, "at least 2"),
    ({"cv": 500}, "500 folds from 120 rows"),
    ({"cv": "prefit"}, "cv must be"),
    ({"cv": 2.5}, "cv must be"),
    ({"cv": KFold}, "pass an instance"),
    ({"cv": []}, "no folds"),
    ({"cv": [(ROWS, [])]}, "no held-out rows"),
    ({"cv": [(ROWS[:9], [120])]}, "X has 120 rows"),
    ({"cv": [(ROWS[:9], [10, 10])]}, "twice"),
    ({"cv": sl.make_folds(2, X[:50], y[:50])}, "made for 50 rows"),
    ({"groups": ROWS[1:]}, "groups has 119 rows"),
    ({"groups": ROWS % 3}, "5 folds from 3 groups"),
    ({"groups": np.where(ROWS == 0, None, ROWS)}, "groups has missing values"),
    ({"groups": ROWS % 7, "cv": [(ROWS[60:], ROWS[:60])]}, "splits the group"),
    ({"sample_weight": ROWS[1:]}, "sample_weight has 119 rows"),
    ({"sample_weight": ROWS - 1}, "negative"),
    ({"sample_weight": ROWS * 0}, "all zero"),
    (
        {"sample_weight": ROWS, "model": KNeighborsClassifier()},
        '"bad": KNeighborsClassifier.fit cannot take sample_weight',
    ),
    (
        {"sample_weight": ROWS, "meta": KNeighborsClassifier()},
        "meta model: KNeighborsClassifier.fit cannot take",
    ),
    ({"model": sl.Outside(np.zeros(119))}, '"bad": the outside prediction has 119 rows'),
    ({"model": sl.Outside(np.zeros((120, 3)))}, r"shape \(120, 3\)"),
    ({"model": sl.Outside(np.where(ROWS == 3, np.nan, 0.5))}, "missing for 1 rows.*row 3"),
    ({"model": sl.Outside(pd.Series(0.5, index=ROWS + 1))}, "rows that X lacks: 120"),
    ({"model": sl.Outside(pd.DataFrame({"p": y, "q": y}))}, 'columns "p", "q", but needs 0, 1'),
    ({"model": sl.Outside(y + 1), "member": {"method": "predict"}}, "labels that y lacks: 2"),
    ({"model": sl.OutOfBag(LogisticRegression())}, "needs a scikit-learn forest"),
    ({"model": sl.StackSpec([sl.ModelSpec("inner", booster(), ["e"])])}, '"bad" > "inner" needs column "e"'),
    (
        {"model": sl.StackSpec([sl.ModelSpec("inner", booster())], cv=KFold(2)), "cv": TimeSeriesSplit(2)},
        "own cv is not",
    ),
    ({"model": sl.Outside(y + 1)}, "2.0, which is no probability"),
    (
        {"model": VotingClassifier([("p", make_pipeline(LogisticRegression()))]), "sample_weight": ROWS},
        "cannot take sample_weight",
    ),
    ({"model": BaggingClassifier(booster(early_stopping_rounds=2))}, "not in a wrapper"),
    ({"model": RandomForestClassifier(), "X": X.assign(t="x")}, 'column "t" holds text'),
    ({"model": booster(), "X": X.assign(t=pd.Timestamp(0))}, 'column "t" holds dates'),
    ({"model": booster(), "y": np.c_[y, y]}, "takes one target"),
    ({"member": {"features": slice(0.5, 2)}}, "neither of names nor of positions"),
    ({"y": [{1}, {2}] * 60}, "one label per row"),
    ({"y": ROWS.astype(str)}, "every class of y has fewer than 5 rows"),
    ({"cv": TimeSeriesSplit(2), "X": X.set_axis(pd.date_range("2020", periods=120)[::-1])}, "do not rise"),
    ({"cv": [(ROWS[:9], ROWS[9:])], "sample_weight": ROWS > 9}, "zero for all the training rows"),
    ({"model": make_pipeline(sl.OutOfBag(RandomForestClassifier()))}, "whole pipeline inside"),
    ({"reuse": ["earlier.stack"]}, "reuse takes fitted stacks"),
]


@pytest.mark.parametrize(("arguments", "message"), CASES, ids=[message for _, message in CASES])
def test_refused_before_any_fit(arguments, message, fits):
    with pytest.raises(sl.StackliteError, match=message) as caught:
        attempt(**arguments)
    assert isinstance(caught.value, ValueError | TypeError)
    assert not fits


@pytest.mark.parametrize(
    "meta",
    [
        LogisticRegression(C=-1),
        make_pipeline(make_column_transformer(("passthrough", ["typo"])), LogisticRegression()),
    ],
)
def test_before_long_work_the_meta_model_is_tried_out(meta, fits):
    with pytest.raises(sl.StackliteError, match="the meta model"):
        attempt(*table(30_000), meta=meta)
    assert not fits


def test_a_meta_model_that_only_fails_on_few_rows_is_let_through():
    stack = fit(
        *table(70_000), meta=GridSearchCV(DummyClassifier(), {}, cv=[(np.arange(500), np.arange(500, 600))])
    )
    assert stack.meta.estimator.n_splits_ == 1


def test_the_attempt_itself_is_sound(fits):
    attempt()
    assert len(fits) == 6


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (X.to_numpy()[:, :3], "X has 3 columns.*table of 4"),
        (X.assign(b="many"), 'column "b".*many'),
        (X.assign(b=pd.Timestamp(2020, 1, 1)), 'column "b"'),
        (X.assign(b=np.nan), '"m0".*NaN'),
        (X.assign(b=np.inf), '"m0".*inf'),
    ],
)
def test_refused_at_predict_time(new, message):
    with pytest.raises(sl.StackliteError, match=message) as caught:
        sl.predict(fit(X, y), new)
    assert isinstance(caught.value, ValueError)


def test_a_method_that_the_meta_model_lacks():
    with pytest.raises(sl.StackliteError, match="no predict_proba"):
        sl.predict_proba(fit(X, y, meta=RidgeClassifier()), X)
