"""Every converter against its estimator, on drawn options and hard rows."""

import re
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from lightgbm.basic import LightGBMError
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import get_tags

from stacklite.adapters import convert as table
from stacklite.data.casting import cast, describe
from stacklite.data.schema import Inputs
from stacklite.data.tables import take_rows
from stacklite.errors import InputError
from stacklite.forms import RejectedValue, Trees
from stacklite.forms.compose import descend
from stacklite.serving.encoding import Encoder
from stacklite.serving.probing import accepted_rows
from stacklite.serving.responses import respond
from tests.adapters import cases

pytestmark = pytest.mark.filterwarnings("ignore")
N = 90
WORDS = ["text", "category", "grade"]
VOCABULARY = ["fine", "Fine", "wine", "the", "not", "café", "cafe\u0301", "it's", "a", "x_2", "東京"]


def make_table(random, layout, holes, n=N, new=False):
    """Five columns of numbers, with ties and zeros; then text, categories and numbered categories."""
    X = random.standard_normal((n, 5)) * [1, 3, 1, 0.2, 2] + [0, 5, 0, 0, 0]
    X[:, 2] = X[:, 2].round()
    X[random.random(n) < 0.4, 4] = 0
    if holes:
        X[:, :4][random.random((n, 4)) < 0.1] = np.nan
    if layout in ("float64", "float32"):
        return X.astype(layout)
    if layout == "sparse":
        return sparse.csr_matrix(X)
    if layout == "texts":
        words = [*VOCABULARY, *["Zoë", "ﬁne", "\u2167", "İİ"] * new]
        notes = [
            "".join(w + random.choice(list("  ,-\n")) for w in random.choice(words, k % 9)) for k in range(n)
        ]
        return pd.DataFrame({"note": np.where(np.isnan(X[:, 0]), None, notes), "e": X[:, 4]})
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"b": "float32"})
    if layout == "frame":
        return frame.assign(e=(frame["e"] * 3).astype(np.int64))
    for name, values in zip(WORDS, (list("pqrstu"), list("zyxwvk"), [30, 10, 20, 7, 5, 8])):
        codes = random.choice(
            6, n, p=[0.3, 0.25, 0.2, 0.1, 0.05, 0.1] if new else [0.4, 0.3, 0.2, 0.05, 0.05, 0]
        )
        column = pd.Categorical.from_codes(
            np.where(holes & (random.random(n) < 0.1), -1, codes), values[: 5 + new]
        )
        frame[name] = np.asarray(column, dtype=object) if name == "text" else column
    frame["category"] = frame["category"].cat.as_ordered() if layout == "ordered" else frame["category"]
    return frame[WORDS] if layout == "words" else frame


def make_target(random, X, kind):
    frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    ranks = frame.apply(lambda c: pd.Series(pd.factorize(c, sort=True)[0]).rank(pct=True))
    signal = np.sin(ranks.to_numpy() * 4) @ random.standard_normal((ranks.shape[1], 2)) + random.random(
        (N, 2)
    )
    share = pd.DataFrame(signal).rank(pct=True).to_numpy() * 0.98
    targets = {"value": share[:, 0], "values": share, "labels": (share > 0.5).astype(int)}
    return targets[kind] if kind in targets else (share[:, 0] * kind).astype(int) * 2 + 1


def hard_rows(random, layout, model):
    """New rows: plain, with holes and new categories, on and beside thresholds, and with extreme values."""
    parts = [make_table(random, layout, holes, 40, new) for holes, new in [(False, False), (True, True)]]
    if layout in ("words", "texts"):
        return pd.concat(parts, ignore_index=True)
    rows = pd.concat(
        [pd.DataFrame(p.toarray() if layout == "sparse" else p) for p in parts], ignore_index=True
    )
    numbers = rows.iloc[:, :5].to_numpy(np.float64, copy=True)
    for trees in (form for form in descend(model.form) if isinstance(form, Trees) and len(form.feature)):
        for row, split in enumerate(random.integers(len(trees.feature), size=(30, 4))):
            on = trees.threshold[split].clip(-1e9, 1e9)
            numbers[row, trees.feature[split] % 5] = np.nextafter(on, on + row % 3 - 1)
    numbers[30:36, 4] = [0.0, -0.0, 1e-36, -float(np.float32(1e-35)), 2e-35, -2e-35]
    numbers[36, 0], numbers[37, 3] = np.inf, -np.inf
    rows[rows.columns[:5]] = numbers
    return rows


def conforms(estimator, random, layout, holes, kind):
    """Assert that each method's form answers as the estimator does. Return False if it cannot be fitted."""
    X = make_table(random, layout, holes)
    if layout == "categories" or layout == "ordered":
        X["text"] = X["text"].astype("category")
    schema, y = describe(X), make_target(random, X, kind)
    if type(estimator).__name__.startswith("XGB") and isinstance(kind, int):
        y //= 2  # XGBoost takes only the labels 0, 1, 2.
    X = cast(X, schema, schema.names)
    try:
        estimator = clone(estimator).fit(X, y)
    except (ValueError, TypeError, RuntimeError, LightGBMError):
        return False  # These options do not go with this table.
    seen = tuple(range(kind)) if isinstance(kind, int) else ()
    for method in ("predict", "predict_proba", "decision_function"):
        if not hasattr(estimator, method):
            continue
        model, float32 = table.convert(estimator, method, schema)
        rows = cast(hard_rows(random, layout, model), schema, schema.names)
        x = Encoder(Inputs(schema, range(len(schema)), schema), model).from_table(rows)
        accepted = accepted_rows(model, x)
        assert accepted[:30].any()
        for row in random.permutation(np.flatnonzero(~accepted))[:4, None]:
            assert_both_refuse(estimator, method, seen, take_rows(rows, row), model, x[row])
        kept = np.flatnonzero(accepted)
        expected = respond(estimator, method, take_rows(rows, kept), seen)
        tolerance = 2e-5 if float32 else 1e-9
        scale = max(1, np.abs(expected).max()) if float32 else 1
        # One row, a few and many take different kernels.
        for some in (
            np.arange(1),
            np.arange(len(kept))[-1:],
            np.arange(len(kept))[::3],
            np.tile(np.arange(len(kept)), 3),
        ):
            np.testing.assert_allclose(
                model.apply(x[kept[some]]), expected[some], rtol=tolerance, atol=tolerance * scale
            )
        if (exported := exported_outputs(model, x[kept])) is not None:
            np.testing.assert_allclose(exported, expected, rtol=tolerance, atol=tolerance * scale)
    return True


def exported_outputs(model, x):
    """The outputs of the ONNX graph, or None without ONNX and for the forms that it refuses by name."""
    if not find_spec("onnxruntime"):
        return None
    from tests.export.support import run_form

    try:
        return run_form(model, x if isinstance(x, np.ndarray) else x.toarray())
    except InputError as error:
        if not re.search("neighbor|counters|vectorizers|more than two classes", str(error)):
            raise
        return None


def assert_both_refuse(estimator, method, seen, row, model, x):
    with pytest.raises(ValueError):  # noqa: PT011
        np.asarray_chkfinite(respond(estimator, method, row, seen))
    with pytest.raises((RejectedValue, ValueError)):
        np.asarray_chkfinite(model.apply(x))


def kinds_of(name, estimator):
    if name.startswith(("MultiTask", "MultiOutput")):
        return ["labels" if is_classifier(estimator) else "values"]
    several = get_tags(estimator).target_tags.multi_output or name in (
        "MLPClassifier",
        "RidgeClassifier",
        "OneVsRestClassifier",
    )
    if not is_classifier(estimator):
        return ["value", "values"] if several else ["value"]
    if "Threshold" in name or getattr(estimator, "loss", "") == "exponential":
        return [2]
    if getattr(estimator, "objective", None) == "multiclassova":
        return [3]
    return [2, 3, "labels"] if several else [2, 3]


def check_examples(estimators, share, layouts=("float64", "float32", "frame", "sparse"), kinds=None):
    """Try a share of the usual number of examples. Fail unless most of them could be fitted and compared."""
    compared = []

    @settings(max_examples=int(share * settings().max_examples))
    @given(st.data(), estimators, st.integers(0, 2**16).map(np.random.default_rng), st.booleans())
    def check(data, estimator, random, holes):
        first = estimator[0] if isinstance(estimator, Pipeline) else estimator
        takes = get_tags(first).input_tags
        layout = data.draw(st.sampled_from([own for own in layouts if own != "sparse" or takes.sparse]))
        holes = holes and (takes.allow_nan or layout in ("mixed", "words"))
        kind = data.draw(st.sampled_from(kinds or kinds_of(type(estimator).__name__, estimator)))
        compared.append(conforms(estimator, random, layout, holes, kind))

    check()
    assert np.mean(compared) > 0.5, f"only {sum(compared)} of {len(compared)} examples could be fitted"


def test_the_suite_fails_if_it_discards_most_of_its_examples():
    with pytest.raises(AssertionError, match="examples could be fitted"):
        check_examples(st.sampled_from([Ridge(), *(Ridge(alpha=-n) for n in range(1, 9))]), 0.5)


def test_every_converter_has_cases():
    for ours, drawn in ((table.PREDICTORS, cases.PREDICTORS), (table.TRANSFORMERS, cases.TRANSFORMERS)):
        # Our own estimators are held against their forms beside their other tests.
        assert {key.partition(".")[2] for key in ours if "stacklite" not in key} == set(drawn)


@pytest.mark.parametrize("name", cases.PREDICTORS)
def test_predictors(name):
    if name in cases.ABSENT:
        pytest.skip("its library is not installed")
    has_many_options = name.startswith(("LGBM", "Calibrated", "Transformed", "SVC", "KNeighbors"))
    check_examples(cases.PREDICTORS[name], 1 if has_many_options else 1 / 4)


@pytest.mark.parametrize("name", cases.CATEGORICAL_TREES)
def test_trees_of_categories(name):
    trees = cases.PREDICTORS[name].map(lambda tree: tree.set_params(categorical_features="from_dtype"))
    check_examples(trees, 1 / 4, ["categories", "ordered"], [2] if name.endswith("Classifier") else ["value"])


@pytest.mark.parametrize("name", cases.CATEGORICAL)
def test_predictors_of_categories(name):
    check_examples(cases.PREDICTORS[name], 1 / 2, ["categories", "ordered"])


@pytest.mark.parametrize("name", cases.TRANSFORMERS)
def test_transformers(name):
    """A linear model shows any difference in value, and a tree one in the last bit or in what is missing."""
    booster = LGBMRegressor(n_estimators=4, min_child_samples=2, verbose=-1, n_jobs=1)
    last = st.sampled_from([Ridge(), ExtraTreeRegressor(random_state=0), booster])
    pipelines = st.builds(make_pipeline, cases.TRANSFORMERS[name], last)
    if name == "ColumnTransformer" or name in cases.ENCODERS:
        check_examples(pipelines, 1, ["words" if name in cases.ENCODERS else "mixed"], ["value"])
    elif name in cases.TEXT:
        check_examples(pipelines, 1, ["texts"], ["value"])
    elif name in ("QuantileTransformer", "Normalizer"):
        check_examples(
            pipelines, 1 / 2, ["float64", "float32", "frame", *["sparse"] * (name == "Normalizer")], ["value"]
        )
    else:
        check_examples(pipelines, 1 / 3, kinds=["value"])
