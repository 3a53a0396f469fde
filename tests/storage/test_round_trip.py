"""What goes into a file comes out of it, and nothing else goes in."""

import copy
import datetime as dt
import decimal
import enum
import gzip
import io
import pickle
import subprocess
import sys
import uuid
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stacklite as sl
from stacklite.estimators import StackEstimator, StackingRegressor
from stacklite.storage.arrays import ArrayReader, ArrayWriter
from stacklite.storage.limits import MAX_STACK_DEPTH, Allowance
from stacklite.storage.strict_json import Node
from tests.properties.drawing import cases, quiet
from tests.storage.samples import WITH_FORMS, WITHOUT_FORMS, sample
from tests.storage.support import loaded, manifest_of, round_trip, sample_file, saved, unzipped, validator
from tests.support import booster, fit, spec_of, table


@quiet
@given(cases(), st.booleans(), st.booleans())
def test_drawn_stacks(case, oof, pickles):
    spec, data = case
    round_trip(data.fit(spec), data.X_new, oof=oof, pickles=pickles)


@pytest.mark.parametrize("name", WITH_FORMS)
def test_samples(name):
    own = sample(name)
    round_trip(own.stack, own.rows, own.outside, **own.options | {"oof": True})


@pytest.mark.parametrize("name", WITH_FORMS | WITHOUT_FORMS)
def test_saving_twice_gives_the_same_bytes(name):
    own, first = sample(name), sample_file(name)
    sl.predict(own.stack, own.rows, outside=own.outside)
    assert saved(own.stack, **own.options) == first
    assert saved(loaded(first, allow_pickle=True)) == first
    validator().validate(manifest_of(first))


DAYS = pd.date_range("2021-03-27", periods=3)
LABELS = {
    "text": np.array(["b", "größe", "a"], object),
    "padded text": np.array(["b", "a", "cc"], "U12"),
    "bytes": np.array([b"b", b"\xff", b"a"]),
    "int8": np.array([3, -1, 2], np.int8),
    "uint64": np.array([2**64 - 1, 2**63, 0], np.uint64),
    "big": np.array([10**30, 1, -(10**30)], object),
    "float32": np.array([1, 2, -0.0], np.float32),
    "bool": np.array([True, False]),
    "datetime64": DAYS.to_numpy(),
    "timedelta64": (DAYS - DAYS[0]).to_numpy(),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "dates": DAYS.date,
    "times": np.array([dt.time(1), dt.time(2, 30)]),
    "periods": DAYS.to_period("D"),
    "intervals": pd.cut([1, 2, 3], [-np.inf, 1.5, 2.5, np.inf]),
    "decimals": np.array([decimal.Decimal("1.10"), decimal.Decimal(2)]),
    "uuids": np.array([uuid.UUID(int=1), uuid.UUID(int=2)]),
    "tuples": pd.Series([(1, "a"), (2, "b")]).array,
}


@pytest.mark.parametrize("kind", LABELS)
def test_classes_keep_their_types(kind):
    X, codes = table(30, len(LABELS[kind]))
    y = LABELS[kind][codes]
    round_trip(fit(X, pd.Series(y) if kind == "tuples" else y), X, oof=True)


LEVELS = {
    **LABELS,
    "padded text": [" a", "a", ""],
    "bytes": [b"b", b"\xff"],
    "floats": np.array([np.inf, 0.1, -np.inf]),
    "mixed": np.array([1, "1", 2.5], object),
    "date intervals": pd.interval_range(DAYS[0], periods=2),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_levels_and_indexes_keep_their_types(kind):
    X, y = table(30, 0)
    levels = pd.Index(list(LEVELS[kind]), tupleize_cols=False)
    X["level"] = pd.Categorical.from_codes(np.arange(30) % len(levels), levels)
    X.index = levels[np.arange(30) % len(levels)].rename(("a", 1))
    round_trip(fit(X, y, Ridge(), features=["a"], meta=None, passthrough=["level"]), X, oof=True)


def test_equal_levels_of_other_types_stay_apart():
    X, y = table(30)
    X = X.assign(**{t.__name__: pd.Categorical(y.astype(t)) for t in (int, bool, float)})
    round_trip(fit(X, y, booster()), X)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(90, 0, -3, name="n"),
        pd.MultiIndex.from_product([["a", "b", None], range(10)], names=["letter", None]),
        pd.MultiIndex.from_arrays([range(30)]),
        pd.CategoricalIndex(["b", "a"] * 15, ["b", "a", "c"], ordered=True),
        pd.Index([*range(29), None], "Int32"),
        pd.Index(list("abc") * 10, "string"),
        pd.Index(range(30), object),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_indexes(index):
    X, y = table(30)
    round_trip(fit(X.set_axis(index), y, passthrough=["a"]), X, oof=True)


def test_columns_as_users_have_them():
    X, y = table(30)
    X = X.assign(
        count=pd.array([*range(29), None], "Int64"),
        word=pd.array(["a", None, "b"] * 10, "string"),
        loose=pd.Series([1, 2.5, None] * 10, dtype=object),
        when=pd.date_range("2020-10-20", periods=30, tz="America/New_York"),
        offset=pd.date_range("2020-10-20", periods=30, tz=dt.timezone(dt.timedelta(hours=5.5))),
    )
    round_trip(fit(X, y, booster(), features=slice(0, 7), meta=None, passthrough=True), X, oof=True)


def test_an_array_of_objects():
    X, y = table(30)
    X = X.assign(word=["a", "b", None] * 10).to_numpy()
    model = make_pipeline(make_column_transformer((OneHotEncoder(), [4])), LogisticRegression())
    round_trip(fit(X, y, model, meta=None, passthrough=[4, 0]), X, oof=True)


def test_users_names_stay_text_and_never_become_paths():
    names = ["../../etc/passwd", "manifest.json", "a\x00b\n", '"}]', "😀"]
    X, y = table(30)
    X = X.set_axis([names[3], names[4], 2**70, 0], axis=1)
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec(n, LogisticRegression()) for n in names], cv=2), X, y)
    round_trip(stack, X, oof=True)
    assert all(name.startswith(("models", "manifest.json", "spec.")) for name in unzipped(saved(stack)))


@pytest.mark.filterwarnings("ignore:.*infer_string")
def test_lone_surrogates():
    odd = np.array(["\udc80", "\ud83d\ude00", "😀"], object)  # JSON would read the second as the third
    X, y = table(30, 3)
    with pd.option_context("future.infer_string", False):  # Arrow's strings cannot hold them
        X = X.assign(**{odd[0]: odd[y], odd[1]: pd.Categorical(odd[y])})
        model = sl.ModelSpec(odd[1], make_pipeline(OneHotEncoder(), LogisticRegression()), odd[:2])
        round_trip(sl.fit_stack(sl.StackSpec([model], passthrough=odd[:1], cv=2), X, odd[y]), X, oof=True)


def test_a_label_that_needs_code_is_refused_by_name():
    Colour = enum.Enum("Colour", "RED BLUE")
    X, y = table(30)
    stack = fit(
        X.assign(colour=pd.Categorical.from_codes(y, list(Colour))),
        y,
        features=["a"],
        meta=None,
        passthrough=["colour"],
    )
    with pytest.raises(sl.StackliteError, match='levels of column "colour": a value of type Colour cannot'):
        saved(stack)


def test_a_million_sparse_columns_take_a_few_lines():
    X = csr_matrix((np.arange(1.0, 31), np.arange(30) % 3 * 499_999, np.arange(31)), shape=(30, 10**6))
    stack = fit(
        X, np.arange(30.0), Ridge(), features=slice(499_000, 501_000), cv=2, passthrough=slice(0, 3000)
    )
    data = saved(stack, oof=True)
    assert zipfile.ZipFile(io.BytesIO(data)).getinfo("manifest.json").file_size < 8000
    assert loaded(data).meta.columns == stack.meta.columns
    np.testing.assert_array_equal(sl.predict(loaded(data), X), sl.predict(stack, X))


def test_nesting_up_to_the_limit_and_no_deeper():
    X, y = table(30, 0)
    flat = fit(X, y, Ridge())
    stack = flat
    for _ in range(MAX_STACK_DEPTH + 1):
        deepest, member = stack, replace(flat.members["m0"], estimators=(stack,))
        stack = replace(flat, members={"m0": member})
    round_trip(deepest, X)
    with pytest.raises(sl.StackliteError, match=f"nested more than {MAX_STACK_DEPTH} stacks deep"):
        saved(stack)


def test_by_default_nothing_of_the_training_rows_is_in_the_file():
    X, y = table(200, 0)
    random = np.random.default_rng(1)
    weights, scores, elsewhere = random.uniform(1, 2, (3, 200))
    X.index = [f"patient {n}" for n in range(200)]
    rows = random.permutation(200)
    models = [
        sl.ModelSpec("linear", Ridge(), serve="blend"),
        sl.ModelSpec("boosted", booster("regression"), fit_params={"sample_weight": scores}),
        sl.ModelSpec("net", sl.Outside(elsewhere)),
        sl.ModelSpec("inner", spec_of(Ridge())),
        sl.ModelSpec("drop-in", StackingRegressor([("ridge", Ridge())], cv=2, passthrough=True)),
        sl.ModelSpec("piped", make_pipeline(StandardScaler(), StackEstimator(spec_of(Ridge())))),
    ]
    spec = sl.StackSpec(models, Ridge(), ["d"], [(rows[:100], rows[100:]), (rows[100:], rows[:100])])
    stack = sl.fit_stack(spec, X, y, sample_weight=weights, n_jobs=1)
    secrets = [X.to_numpy(), y, weights, scores, elsewhere, sl.oof_matrix(stack).to_numpy()]

    def found(**options):
        with zipfile.ZipFile(io.BytesIO(saved(stack, **options))) as archive:
            parts = [
                (gzip.decompress if n.endswith(".gz") else bytes)(archive.read(n)) for n in archive.namelist()
            ]
        content = b"".join(parts)
        numbers = [any(value.tobytes() in content for value in secret.ravel()) for secret in secrets]
        return [*numbers, b"patient" in content, rows[:20].tobytes() in content]

    assert not any(found())
    assert found(oof=True) == [True, True, True, False, True, True, True, False]
    again = loaded(saved(stack), allow_pickle=True)
    assert again.folds is None
    assert stack.members["drop-in"].estimators[0].stack_.folds is not None
    assert manifest_of(saved(again))["stack"]["folds"] == stack.folds.fingerprint
    with pytest.raises(sl.StackliteError, match="no out-of-fold results to keep"):
        saved(again, oof=True)


def test_levels_that_no_model_reads_stay_out_of_the_file():
    X, y = table(60)
    X = X.assign(who=pd.Categorical([f"patient {n}" for n in range(60)]), ward=pd.Categorical(y + 7))
    inner = sl.ModelSpec("inner", spec_of(booster(), features=["ward", "b"]))
    spec = sl.StackSpec([sl.ModelSpec("linear", LogisticRegression(), ["a"]), inner], cv=2)
    stack = sl.fit_stack(spec, X, y, n_jobs=1)
    data = saved(stack, oof=True)
    assert "patient" not in str(unzipped(data))
    again = loaded(data)
    assert [column.levels for column in again.schema.types[4:]] == [(), (7, 8)]
    assert saved(again) == data
    for other in (again, sl.fit_stack(spec, X, y, reuse=[again], n_jobs=1)):
        np.testing.assert_allclose(sl.predict_proba(other, X), sl.predict_proba(stack, X), rtol=1e-12)


@pytest.mark.parametrize("step", [1, -1])
def test_a_loaded_member_joins_one_that_reads_the_levels_that_its_file_lacks(step):
    X, y = table(60)
    X = X[["a"]].assign(ward=pd.Categorical(y + 7))
    spec = sl.StackSpec(
        [sl.ModelSpec("old", LogisticRegression(), ["a"]), sl.ModelSpec("new", booster())][::step]
    )
    whole = sl.fit_stack(spec, X, y)
    old = loaded(saved(sl.fit_stack(sl.StackSpec([whole.members["old"].spec]), X, y), oof=True))
    members = [old.members["old"], whole.members["new"]][::step]
    joined = sl.assemble_stack(members, sl.fit_meta(None, sl.build_meta_matrix(members), y))
    assert joined.schema == whole.schema
    np.testing.assert_allclose(sl.predict_proba(loaded(saved(joined)), X), sl.predict_proba(whole, X))


@pytest.mark.parametrize(
    ("zone", "name"),
    [(tz.tzoffset(None, 7200), "UTC+02:00"), (tz.tzutc(), "UTC"), (tz.gettz("Europe/Paris"), "Europe/Paris")],
)
def test_time_zones_of_other_libraries_are_saved_by_name(zone, name):
    X, y = table(60)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=60, freq="101h", tz=zone)})
    model = make_pipeline(sl.DateNumbers(), StandardScaler(), LogisticRegression())
    stack = sl.fit_stack(sl.StackSpec([sl.ModelSpec("dates", model)], cv=2), X, y)
    again = loaded(saved(stack))
    assert again.schema.types[0].dtype == f"datetime64[us, {name}]"
    np.testing.assert_allclose(sl.predict_proba(again, X), sl.predict_proba(stack, X))


def test_a_loaded_stack_keeps_its_results_unless_told_otherwise():
    again = loaded(sample_file("mixed"))
    assert manifest_of(saved(again))["out_of_fold"]
    assert saved(again, oof=False, pickles=False) == saved(sample("mixed").stack, pickles=False)


def pickles_in(data):
    return {bytes(content) for name, content in unzipped(data).items() if name.endswith(".gz")}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda stack: pickle.loads(pickle.dumps(stack))])
@pytest.mark.parametrize("allow_pickle", [False, True])
def test_a_copy_of_a_loaded_stack_loses_nothing(duplicate, allow_pickle):
    data = sample_file("mixed")
    assert saved(duplicate(loaded(data, allow_pickle=allow_pickle))) == data


def test_reuse_prune_and_reports_work_without_pickles():
    X, y = table(90)
    spec = spec_of(LogisticRegression(), booster(), meta=None, passthrough=["d"], serve="blend")
    stack = sl.fit_stack(spec, X, y, groups=np.arange(90) % 9, n_jobs=1)
    data = saved(stack, oof=True)
    again = loaded(data)
    pd.testing.assert_frame_equal(sl.leaderboard(again), sl.leaderboard(stack))

    wider = replace(spec, models=[replace(spec.models[1], name="renamed"), sl.ModelSpec("new", Ridge())])
    X = X.assign(extra=0.0)[["extra", *X]]
    wider = replace(wider, models=[replace(model, features=list("abcd")) for model in wider.models])
    reused, fresh = (
        sl.fit_stack(wider, X, y, groups=np.arange(90) % 9, reuse=r, n_jobs=1) for r in ([again], [])
    )
    assert reused.members["renamed"].estimators == ()
    assert not manifest_of(saved(reused))["out_of_fold"]
    np.testing.assert_allclose(sl.predict_proba(loaded(saved(reused)), X), sl.predict_proba(fresh, X))
    assert len(loaded(saved(reused), allow_pickle=True).members["renamed"].estimators) == 3

    pruned, expected = sl.prune(again, tolerance=0.9), sl.prune(stack, tolerance=0.9)
    np.testing.assert_allclose(sl.predict_proba(loaded(saved(pruned)), X), sl.predict_proba(expected, X))
    assert len(pickles_in(saved(pruned)) & pickles_in(data)) == 1


def test_a_meta_model_of_the_users_can_be_fitted_again_after_unpickling():
    X, y = table(60)
    stack = fit(X, y, LogisticRegression(), booster(), meta=LogisticRegression(tol=0.01))
    again = loaded(saved(stack, oof=True), allow_pickle=True)
    assert again.meta.spec == stack.meta.spec


def test_loading_and_predicting_import_no_model_library(tmp_path):
    (tmp_path / "mixed.stack").write_bytes(sample_file("mixed"))
    script = """if True:
        import sys, stacklite as sl
        row = {"size: cm": 1, "größe": 0.5, "town": "Oslo", "grade": 10, "band": None, "member": True}
        print(*sl.predict(sl.load(sys.argv[1]), row | {"since": "2020-02-02T00:00:00Z"}))
        print(*{"sklearn", "lightgbm", "scipy"} & set(sys.modules))
    """
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "mixed.stack"], capture_output=True, text=True
    )
    assert done.stdout.split() == ["high"], done.stderr


def test_what_models_have_in_common_is_stored_once():
    X, y = table(300, 0)
    X = X.assign(code=[f"code {n % 100}" for n in range(300)])
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(solver="lsqr"))
    one, five = (
        unzipped(saved(fit(X, y, *[model] * n, features=["code"], meta=Ridge(), cv=2), pickles=False))
        for n in (1, 5)
    )
    assert five["models.bin"].count(b'"code 77"') == 1
    assert len(five["models.bin"]) < len(one["models.bin"]) + 2000  # the meta model reads more columns


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([0, 255], "uint8"),
        ([-1, 255], "int16"),
        ([-0.0, 1], "float32"),
        ([np.nan, 0.5], "float32"),
        ([0.1, 1], "float64"),
    ],
)
def test_arrays_are_narrowed_only_where_no_bit_is_lost(values, stored):
    array, writer = np.r_[np.ones(20), values], ArrayWriter()
    reference = writer.add_narrowed(array)
    again = ArrayReader(bytes(writer.data)).get(Node(reference, "an array", Allowance(0)))
    assert (reference["dtype"], again.dtype, again.tobytes()) == (stored, array.dtype, array.tobytes())
