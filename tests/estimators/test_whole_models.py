"""`from_sklearn` takes over what people wrap around a stack, and the result opens without pickles."""

import io

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBRegressor

import stacklite as sl
from stacklite import estimators
from stacklite.testing import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*remainder", "ignore:X does not have valid feature")

generator = np.random.default_rng(0)
X = generator.normal(size=(120, 3))
VALUES = np.exp(X[:, 0] + generator.normal(size=120) / 2)
LABELS = np.where(VALUES > 1.5, "dear", "cheap")
# The last column has the name of a member, so the meta matrix spells it differently.
TABLE = pd.DataFrame({"size": X[:, 0], "town": generator.choice(["Oslo", "Bonn"], 120), "tree": X[:, 1]})
CLASSIFIERS = [
    ("linear", LogisticRegression()),
    ("tree", DecisionTreeClassifier(max_depth=3, random_state=0)),
]
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]
BOTH = pytest.mark.parametrize("library", [ensemble, estimators], ids=["theirs", "ours"])


def encoder(**options):
    return make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler(), **options)


def reopened(stack, pickles=False):
    sl.save(stack, file := io.BytesIO(), pickles=pickles)
    file.seek(0)
    return sl.load(file, allow_pickle=pickles)


def assert_taken_over(model, table, sample=None):
    """The artifact, and its file without pickles, answer many rows and one like the model."""
    stack = sl.from_sklearn(model, sample)
    methods = [m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m)]
    for ours in (stack, reopened(stack)):
        for method in methods:
            for rows in (table, table[:1]):
                assert_same(getattr(sl, method)(ours, rows), getattr(model, method)(rows), method)
    return stack


@BOTH
@pytest.mark.parametrize(("passthrough", "output"), [(False, "array"), (True, "sparse"), (True, "frame")])
def test_a_stack_behind_preprocessing(library, passthrough, output):
    first = encoder(sparse_threshold=float(output == "sparse"))
    if output == "frame":
        first = encoder().set_params(onehotencoder__sparse_output=False).set_output(transform="pandas")
    stack = library.StackingClassifier(CLASSIFIERS, cv=2, passthrough=passthrough)
    imported = assert_taken_over(
        make_pipeline(first, "passthrough", stack).fit(TABLE, LABELS), TABLE, TABLE[:9]
    )
    assert list(imported.members) == ["linear", "tree"]


@pytest.mark.parametrize("table", [X, X.astype("float32"), csr_matrix(X)], ids=["array", "float32", "sparse"])
def test_passthrough_behind_steps_keeps_the_kind_of_table(table):
    stack = ensemble.StackingRegressor(REGRESSORS[1:], REGRESSORS[1][1], cv=2, passthrough=True)
    assert_taken_over(make_pipeline(MaxAbsScaler(), stack).fit(table, VALUES), table, table[:2])


@BOTH
def test_stacks_in_stacks_behind_steps(library):
    layer = library.StackingClassifier(CLASSIFIERS, LogisticRegression(), cv=2, passthrough=True)
    members = [("plain", layer), ("scaled", make_pipeline(MaxAbsScaler(), layer))][
        : 1 + (library is ensemble)
    ]
    outer = library.StackingClassifier(members, layer, cv=2, passthrough=True)
    assert_taken_over(make_pipeline(encoder(), outer).fit(TABLE, LABELS), TABLE)


def test_steps_before_our_members_that_pick_and_convert_columns():
    booster = LGBMClassifier(n_estimators=3, min_child_samples=5, verbose=-1)
    models = [
        sl.ModelSpec("boosted", booster, serve="blend"),
        sl.ModelSpec("linear", LogisticRegression(), [2]),
    ]
    first = make_column_transformer(("passthrough", ["town"]), remainder=StandardScaler())
    stack = estimators.StackEstimator(sl.StackSpec(models, passthrough=[1], cv=2))
    model = make_pipeline(first.set_output(transform="pandas"), stack).fit(TABLE, LABELS)
    assert_taken_over(model, TABLE, TABLE[:9])


@BOTH
@pytest.mark.parametrize("outside", [False, True])
def test_a_stack_under_a_target_transform(library, outside):
    stack = library.StackingRegressor(REGRESSORS, Ridge(), cv=2, passthrough=True)
    logged = TransformedTargetRegressor(func=np.log, inverse_func=np.exp)
    scaled = TransformedTargetRegressor(stack, transformer=StandardScaler())
    if outside:
        model = logged.set_params(regressor=make_pipeline(encoder(), scaled))
    else:
        model = make_pipeline(encoder(), logged.set_params(regressor=stack))
    assert_taken_over(model.fit(TABLE, VALUES), TABLE)


def test_a_search_hands_over_its_best_stack_and_keeps_its_own():
    stack = estimators.StackingRegressor(REGRESSORS, cv=2)
    search = GridSearchCV(stack, {"linear__alpha": [1, 1000]}, cv=2).fit(X, VALUES)
    assert_taken_over(search, X)
    assert len(sl.oof_matrix(search.best_estimator_.stack_)) == len(X)


@pytest.mark.filterwarnings("ignore:this file will open only with allow_pickle")
def test_a_part_without_a_form_is_served_from_its_pickle():
    stack = ensemble.StackingRegressor(REGRESSORS, cv=2, passthrough=True)
    model = make_pipeline(FunctionTransformer(lambda table: table[:, :2] ** 3), stack).fit(X, VALUES)
    imported = sl.from_sklearn(model, X[:2])
    assert_same(sl.predict(reopened(imported, pickles=True), X), model.predict(X))


@pytest.mark.parametrize("passthrough", [False, True])
def test_a_stack_behind_a_sampler(passthrough):
    pipeline, samplers = (
        pytest.importorskip("imblearn.pipeline"),
        pytest.importorskip("imblearn.over_sampling"),
    )
    stack = ensemble.StackingClassifier(CLASSIFIERS, cv=2, passthrough=passthrough)
    steps = [encoder()] * passthrough + [samplers.SMOTE(random_state=0), stack]
    table = TABLE if passthrough else X
    assert_taken_over(pipeline.make_pipeline(*steps).fit(table, LABELS), table)


@BOTH
@pytest.mark.parametrize(
    ("wrapper", "labels"),
    [
        (FixedThresholdClassifier(None, threshold=0.2), LABELS),
        (
            FixedThresholdClassifier(
                None, threshold=1, pos_label="cheap", response_method="decision_function"
            ),
            LABELS,
        ),
        # The scorer's positive class is 1, which is the first class here.
        (
            TunedThresholdClassifierCV(None, scoring="f1", thresholds=[0.1, 0.15], cv=0.3, random_state=0),
            1 + (LABELS == "cheap"),
        ),
    ],
    ids=["fixed", "first class", "tuned"],
)
def test_a_stack_under_a_threshold(library, wrapper, labels):
    inner = make_pipeline(encoder(), library.StackingClassifier(CLASSIFIERS, LogisticRegression(), cv=2))
    model = clone(wrapper).set_params(estimator=inner).fit(TABLE, labels)
    assert (model.predict(TABLE) != model.estimator_.predict(TABLE)).any()
    assert_taken_over(model, TABLE)


@pytest.mark.parametrize("kind", ["frozen", "each fold"])
def test_a_calibrated_stack_under_a_threshold(kind):
    stack = ensemble.StackingClassifier(CLASSIFIERS, LogisticRegression(), cv=2)
    inner = FrozenEstimator(stack.fit(X[:60], LABELS[:60])) if kind == "frozen" else stack
    calibrated = CalibratedClassifierCV(inner, cv=2).fit(X[60:], LABELS[60:])
    assert_taken_over(FixedThresholdClassifier(calibrated, threshold=0.3), X)


@pytest.mark.parametrize("weights", [None, [2, 9, 0.5]])
@pytest.mark.parametrize("kind", ["regression", "soft", "hard", "hard with three classes"])
def test_a_vote_becomes_an_average(kind, weights):
    if kind == "regression":
        vote, y = ensemble.VotingRegressor([REGRESSORS[0], ("gone", "drop"), REGRESSORS[1]]), VALUES
    else:
        vote = ensemble.VotingClassifier([CLASSIFIERS[0], ("gone", "drop"), CLASSIFIERS[1]], voting=kind[:4])
        y = np.where(VALUES < 0.7, "free", LABELS) if "three" in kind else LABELS
    refitted = sl.fit_stack(sl.from_sklearn(vote.set_params(weights=weights)), X, y)
    stack = assert_taken_over(vote.fit(X, y), X)
    assert_same(sl.predict(refitted, X), vote.predict(X))
    assert list(sl.member_weights(stack)) == ([0.8, 0.2] if weights else [0.5, 0.5])


def test_a_vote_behind_steps_and_under_a_threshold():
    vote = make_pipeline(encoder(), ensemble.VotingClassifier(CLASSIFIERS, voting="soft"))
    assert_taken_over(FixedThresholdClassifier(vote, threshold=0.3).fit(TABLE, LABELS), TABLE)


def test_documents_pass_through_behind_a_vectorizer():
    texts = [f"{words} number{n}" for n in range(10) for words in ("good fine", "bad awful")]
    stack = ensemble.StackingClassifier(CLASSIFIERS[:1], cv=2, passthrough=True)
    assert_taken_over(make_pipeline(TfidfVectorizer(), stack).fit(texts, ["+", "-"] * 10), texts)


def test_a_column_that_the_steps_drop_is_no_input_of_the_onnx_graph():
    runtime = pytest.importorskip("onnxruntime")
    first = make_column_transformer((StandardScaler(), ["tree", "size"]))
    model = make_pipeline(first, ensemble.StackingRegressor(REGRESSORS, cv=2, passthrough=True)).fit(
        TABLE, VALUES
    )
    session = runtime.InferenceSession(sl.to_onnx(sl.from_sklearn(model)).SerializeToString())
    feed = {own.name: TABLE[own.name].to_numpy().reshape(-1, *own.shape[1:]) for own in session.get_inputs()}
    assert sorted(feed) == ["size", "tree"]
    assert_same(session.run(["prediction"], feed)[0].ravel(), model.predict(TABLE))


@pytest.mark.parametrize("front", [None, MaxAbsScaler()])
def test_a_final_estimator_that_scales_a_meta_matrix_of_float32(front):
    # The tree splits midway between whole numbers, so that the last bit decides for the numbers between.
    rows = np.random.default_rng(1).integers(200, size=(300, 2)).astype(np.float32)
    final = make_pipeline(StandardScaler(), DecisionTreeRegressor(random_state=0))
    members = [("m", XGBRegressor(n_estimators=3, n_jobs=1))]
    stack = ensemble.StackingRegressor(members, final, cv=2, passthrough=True)
    model = make_pipeline(front, stack).fit(2 * rows, np.sin(rows).sum(axis=1))
    assert_taken_over(model, 2 * rows + 1, rows)


def test_float32_is_refused_without_rows_if_the_final_estimator_would_scale_it():
    table, final = TABLE[["size", "tree"]].astype(np.float32), make_pipeline(StandardScaler(), Ridge())
    model = ensemble.StackingRegressor(REGRESSORS[:1], final, cv=2, passthrough=True).fit(table, VALUES)
    with pytest.raises(sl.InputError, match="float32"):
        sl.predict(sl.from_sklearn(model), table)


def test_a_threshold_around_a_stack_with_a_decision_rule():
    spec = sl.StackSpec([sl.ModelSpec(*CLASSIFIERS[0])], LogisticRegression(), cv=3, metric="f1")
    model = FixedThresholdClassifier(estimators.StackEstimator(spec), threshold=0.2).fit(X, LABELS)
    sl.save(sl.from_sklearn(model), file := io.BytesIO())
    assert sl.predict(sl.load(io.BytesIO(file.getvalue())), X).tolist() == model.predict(X).tolist()
