"""Pickles and check rows: what is opened, what is used, and what the user is told."""

import gzip
import importlib
import pickle
import pickletools
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import stacklite as sl
from stacklite import estimators, storage
from stacklite.storage.errors import PickleError, UnusableModelError
from stacklite.storage.names import MOVED
from tests.storage.samples import sample, shop
from tests.storage.support import array_in, form_in, loaded, manifest_of, sample_file, saved, unzipped, zipped
from tests.support import RecordingRegressor, fit, table


@pytest.fixture
def no_unpickling(monkeypatch):
    monkeypatch.setattr(gzip, "decompress", lambda data: pytest.fail("a pickle was opened"))


def member_in(entries, number=0):
    return entries["manifest.json"]["stack"]["members"][number]["estimator"]


def drifted(data, change):
    """The file as if a new release of scikit-learn had done `change` to its first estimator."""
    entries = unzipped(data)
    content = pickle.loads(gzip.decompress(entries["models/0.pickle.gz"]))
    change(content["estimators"][0])
    entries["models/0.pickle.gz"] = gzip.compress(pickle.dumps(content))
    member_in(entries)["pickle"]["environment"]["packages"]["sklearn"] = "0.9"
    return zipped(entries)


def test_by_default_nothing_is_unpickled(no_unpickling):
    stack = loaded(sample_file("mixed"))
    assert stack.members["linear"].estimators == stack.meta.estimators == ()
    assert len(sl.predict(stack, sample("mixed").rows)) == 8


def test_models_without_a_form_are_named_and_the_remedy_explained(no_unpickling):
    with pytest.raises(UnusableModelError) as error:
        loaded(sample_file("neighbours"))
    near, kernel = str(error.value).splitlines()
    assert near.startswith(
        'model "near" has no array form (the converter for sklearn.KNeighborsClassifier does not cover'
    )
    assert "allow_pickle=True" in kernel
    assert "runs whatever code the file holds" in kernel
    assert (
        manifest_of(sample_file("neighbours"))["stack"]["members"][0]["estimator"]["parameters"]["weights"]
        == "distance"
    )


def test_a_nested_model_is_named_with_its_path():
    X, y = table(60)
    stack = fit(X, y, sl.StackSpec([sl.ModelSpec("kernel", GaussianProcessClassifier(optimizer=None))], cv=2))
    with pytest.raises(UnusableModelError, match='^model "m0" > model "kernel" has no array form'):
        loaded(saved(stack))
    np.testing.assert_array_equal(
        sl.predict(loaded(saved(stack), allow_pickle=True), X), sl.predict(stack, X)
    )


@pytest.mark.parametrize("name", ["mixed", "layered", "neighbours", "scripted"])
def test_estimators_come_back(name):
    own, stack = sample(name), loaded(sample_file(name), allow_pickle=True)
    for ours, theirs in zip(stack.members.values(), own.stack.members.values()):
        assert list(map(type, ours.estimators)) == list(map(type, theirs.estimators))
    assert type(stack.meta.estimator) is type(own.stack.meta.estimator)
    pd.testing.assert_frame_equal(
        *(sl.transform(s, own.rows, outside=own.outside) for s in (stack, own.stack))
    )


def our_paths_in(data):
    """Every dotted name in a file's pickles that begins with "stacklite"."""
    pickles = (gzip.decompress(entry) for name, entry in unzipped(data).items() if name.endswith(".gz"))
    texts = (text for own in pickles for _, text, _ in pickletools.genops(own) if isinstance(text, str))
    return {text for text in texts if text.startswith("stacklite.")}


@pytest.mark.parametrize(
    ("name", "held"),
    [("pooled", "LogPool"), ("blended", "DateNumbers"), ("wrapped", "StackSpec"), ("starter", "LogPool")],
)
def test_pickles_name_only_public_paths(name, held):
    """If this fails for a private class that a fitted estimator holds, give it a row in `MOVED`."""
    if name == "starter":
        X, value = shop()
        X = X.assign(sold=X["sold"].sample(frac=1, random_state=0).to_numpy())
        data = saved(sl.fit_stack(replace(sl.starter_spec(X, value > 2), cv=2), X, value > 2))
    else:
        data = sample_file(name)
    public = {f"{m.__name__}.{own}" for m in (sl, estimators, storage) for own in m.__all__}
    assert f"stacklite.{held}" in our_paths_in(data) <= public
    assert loaded(data, allow_pickle=True).meta.estimators


def test_the_table_of_moved_names_is_current():
    for name, place in MOVED.items():
        part = storage.pickled_part(name)
        assert f"{part.__module__}.{part.__qualname__}" == f"stacklite.{place}"


def test_a_neighbour_tree_gives_the_same_file_after_it_has_been_used():
    X, y = table(60)
    stack = fit(X, y, KNeighborsClassifier(algorithm="kd_tree", leaf_size=2))
    first = saved(stack)
    stack.members["m0"].estimators[0].predict(X)
    assert saved(stack) == first


def test_bytecode_of_another_python_is_never_opened(no_unpickling):
    entries = unzipped(sample_file("scripted"))
    assert member_in(entries)["pickle"]["bytecode"] == sys.implementation.cache_tag
    assert member_in(unzipped(sample_file("neighbours")))["pickle"]["bytecode"] is None
    member_in(entries)["pickle"]["bytecode"] = "cpython-39"
    member_in(entries)["pickle"]["environment"]["python"] = "3.9.1"
    del entries[entries["manifest.json"]["stack"]["meta"]["estimator"]["pickle"]["entry"]]
    entries["manifest.json"]["stack"]["meta"]["estimator"]["pickle"] = None
    with pytest.raises(UnusableModelError, match=r'"cubed".*not opened: it holds bytecode of Python 3.9.1'):
        loaded(zipped(entries), allow_pickle=True)


def test_a_missing_package_is_named_before_its_pickle_is_opened(tmp_path, monkeypatch):
    (tmp_path / "house_features.py").write_text("def double(x):\n    return 2 * x\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        model = make_pipeline(FunctionTransformer(importlib.import_module("house_features").double), Ridge())
        data = saved(fit(*table(30, 0), model, meta=Ridge()))
    del sys.modules["house_features"]
    with pytest.raises(UnusableModelError, match='"m0".*not opened: it needs "house_features"'):
        loaded(data, allow_pickle=True)


def test_a_pickle_that_fails_costs_only_its_own_estimators():
    entries = unzipped(sample_file("mixed"))
    entries["models/0.pickle.gz"] = gzip.compress(b"csklearn.base\nGone\n.")
    with pytest.warns(sl.StackliteWarning, match='"linear" serves from its array form.*failed to open.*Gone'):
        stack = loaded(zipped(entries), allow_pickle=True)
    assert [len(member.estimators) for member in stack.members.values()] == [0, 1, 2, 1]
    rows = sample("mixed").rows
    np.testing.assert_array_equal(
        sl.predict_proba(stack, rows), sl.predict_proba(sample("mixed").stack, rows)
    )
    assert unzipped(saved(stack))["models/0.pickle.gz"] == entries["models/0.pickle.gz"]


@pytest.mark.parametrize("method", ["predict_proba", "predict"])
def test_a_drift_that_changes_no_label_is_caught(method):
    def sharpen(model):
        model.coef_, model.intercept_ = model.coef_ * 1.01, model.intercept_ * 1.01

    data = drifted(saved(fit(*table(60), method=method)), sharpen)
    with pytest.warns(
        sl.StackliteWarning, match=r"its pickle is off by .*\(predict_proba\).*scikit-learn 0.9 ->"
    ):
        assert loaded(data, allow_pickle=True).members["m0"].estimators == ()


def test_a_drift_without_a_form_names_the_model_and_the_libraries():
    data = drifted(sample_file("neighbours"), lambda model: model.set_params(weights="uniform"))
    with pytest.raises(UnusableModelError, match=r'"near".*its pickle is off by.*scikit-learn 0.9 -> \d'):
        loaded(data, allow_pickle=True)


def test_a_form_that_differs_is_never_used():
    X, y = table(60)
    stack = fit(X, y)
    entries = unzipped(saved(stack))
    array_in(entries, "models/0", form_in(entries, "models/0", "Affine")["weights"])[:] *= 1.001
    entries["manifest.json"]["environment"]["packages"]["numpy"] = "1.0"
    with pytest.raises(UnusableModelError, match=r'"m0" has an array form that is off by.*numpy 1.0 -> 2'):
        loaded(zipped(entries))
    with pytest.warns(sl.StackliteWarning, match="it serves from its pickle"):
        again = loaded(zipped(entries), allow_pickle=True)
    np.testing.assert_allclose(sl.predict_proba(again, X), sl.predict_proba(stack, X), rtol=1e-12)
    assert unzipped(saved(again))["models.bin"] == entries["models.bin"]
    with pytest.raises(sl.InputError, match="is off by.*without pickles could not serve"):
        saved(again, pickles=False)


@pytest.mark.parametrize("column", range(6))
def test_sparse_check_rows_reach_columns_that_no_tree_splits_on(column):
    entries = unzipped(sample_file("sparse"))
    array_in(entries, "models/0", form_in(entries, "models/0", "Affine")["weights"])[column] += 1
    with pytest.raises(UnusableModelError, match="is off by"):
        loaded(zipped(entries))


def test_small_targets_are_checked_on_their_own_scale():
    X, y = table(30, 0)
    entries = unzipped(saved(fit(X, y * 1e-15, Ridge())))
    array_in(entries, "models/0", form_in(entries, "models/0", "Affine")["weights"])[:] *= 2
    with pytest.raises(UnusableModelError, match="is off by"):
        loaded(zipped(entries))


def last_digits(texts):
    return np.array([[int(text[-2:])] for text in texts.iloc[:, 0]])


def coded():
    X = pd.DataFrame({"code": [f"id-{n:02}" for n in range(30)], "secret": "not read"})
    model = make_pipeline(FunctionTransformer(last_digits), Ridge())
    return X, fit(X, np.arange(30.0), model, features=["code"], meta=Ridge())


def test_a_model_that_takes_no_synthetic_rows_saves_and_says_so():
    X, stack = coded()
    entries = unzipped(saved(stack))
    check = member_in(entries)["pickle"]["check"]
    assert check["rows"] == "none"
    assert "invalid literal" in check["reason"]
    assert entries["manifest.json"]["stack"]["meta"]["estimator"]["form"]["check"]["rows"] == "synthetic"
    np.testing.assert_array_equal(
        sl.predict(loaded(zipped(entries), allow_pickle=True), X), sl.predict(stack, X)
    )
    with pytest.warns(sl.StackliteWarning, match='"m0" has no check rows.*scikit-learn 0.9 ->'):
        loaded(drifted(saved(stack), lambda model: None), allow_pickle=True)


def test_the_users_own_check_rows():
    X, stack = coded()
    data = saved(stack, check_rows=X[:3])
    assert member_in(unzipped(data))["pickle"]["check"] == {
        "rows": "user",
        "count": 3,
        "methods": ["predict"],
    }
    assert "not read" not in str(unzipped(data))
    with pytest.raises(UnusableModelError, match="its pickle is off by"):
        loaded(drifted(data, lambda model: setattr(model[-1], "intercept_", 7.0)), allow_pickle=True)
    for rows, message in [
        (X[["secret"]], 'needs column "code"'),
        (X[:0], "1 to 1,000 rows"),
        (X.assign(code="x"), "m0"),
    ]:
        with pytest.raises(sl.StackliteError, match=message):
            saved(stack, check_rows=rows)


@pytest.mark.parametrize("name", ["mixed", "layered", "sparse"])
def test_new_check_rows_for_a_loaded_stack_leave_its_pickles_alone(name):
    before = unzipped(sample_file(name))
    data = saved(loaded(sample_file(name)), check_rows=sample(name).rows)
    after = member_in(unzipped(data))
    assert (after["form"]["check"]["rows"], after["pickle"]) == ("user", member_in(before)["pickle"])
    assert loaded(data, allow_pickle=True).meta.estimators


def test_check_rows_use_the_words_of_a_model_without_a_form():
    X, y = table(60)
    X = X.assign(
        a=X["a"] + 5000, town=np.where(y, "Oslo", "Lima"), note=np.where(y, "fine wine", "sour grapes")
    )
    columns = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["a"]))

    def swap_towns(model):
        model[0].transformers_[0][1].categories_[0][:] = ["Oslo", "Lima"]

    def swap_words(model):
        model[0].vocabulary_ = {word: place ^ 1 for word, place in model[0].vocabulary_.items()}

    for model, features, change in [
        (make_pipeline(columns, GaussianProcessClassifier(optimizer=None)), None, swap_towns),
        (make_pipeline(TfidfVectorizer(token_pattern=r"\w+"), LogisticRegression()), "note", swap_words),
    ]:
        with pytest.raises(UnusableModelError, match="its pickle is off by"):
            loaded(drifted(saved(fit(X, y, model, features=features)), change), allow_pickle=True)


class Noisy(RecordingRegressor):
    def predict(self, X):
        self.calls_ = getattr(self, "calls_", 0) + 1
        return super().predict(X) + self.calls_


def test_a_model_that_never_repeats_itself_still_opens():
    data = saved(fit(*table(30, 0), Noisy()))
    assert "other answers each time" in member_in(unzipped(data))["pickle"]["check"]["reason"]
    assert type(loaded(data, allow_pickle=True).members["m0"].estimators[0]) is Noisy


def test_a_model_that_will_not_pickle_leaves_the_previous_file(tmp_path):
    X, y = table(30)
    stack = fit(X, y)
    stack.members["m0"].estimators[0].lock = threading.Lock()
    (path := tmp_path / "a.stack").write_bytes(b"previous")
    with pytest.raises(PickleError, match='model "m0": it cannot be pickled.*lock.*pickles=False'):
        sl.save(stack, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"previous"]
    sl.save(stack, path, pickles=False)
    assert sl.load(path, allow_pickle=True).members["m0"].estimators == ()


def test_a_serving_file_needs_every_form():
    with pytest.raises(sl.StackliteError, match='"near" has no array form.*without pickles could not serve'):
        saved(sample("neighbours").stack, pickles=False)


def test_other_estimators_put_into_a_loaded_model_are_the_ones_saved():
    X, y = table(30, 0)
    stack, other = loaded(saved(fit(X, y, Ridge()))), Ridge(alpha=50).fit(X, y)
    edited = replace(stack, members={"m0": replace(stack.members["m0"], estimators=(other,))})
    again = loaded(saved(edited), allow_pickle=True)
    assert again.members["m0"].estimators[0].alpha == 50
    np.testing.assert_allclose(sl.transform(again, X)["m0"], other.predict(X))


@pytest.mark.parametrize(
    ("package", "name", "options"),
    [
        ("xgboost", "XGBClassifier", {"n_estimators": 3}),
        ("catboost", "CatBoostClassifier", {"iterations": 3, "verbose": 0, "allow_writing_files": False}),
    ],
)
def test_other_boosters(package, name, options):
    X, y = table(60)
    stack = fit(X, y, getattr(pytest.importorskip(package), name)(**options), cv=2)
    data = saved(stack)
    assert saved(stack) == data
    assert package in member_in(unzipped(data))["pickle"]["environment"]["packages"]
    np.testing.assert_array_equal(
        sl.predict_proba(loaded(data, allow_pickle=True), X), sl.predict_proba(stack, X)
    )
