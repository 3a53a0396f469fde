"""The JSON Schema of a row: what it allows, the stack predicts."""

import json

import numpy as np
import pandas as pd
import pytest
from jsonschema import Draft202012Validator
from lightgbm import LGBMRegressor
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stacklite as sl
from tests.storage.read_files import outputs
from tests.storage.samples import WITH_FORMS, sample
from tests.storage.support import loaded, sample_file, saved
from tests.storage.write_files import plain

N = np.arange(40)
X = pd.DataFrame(
    {
        "secret": [f"id {n}" for n in N],
        "size": np.sin(N),
        "rooms": N % 5,
        "new": N % 3 == 0,
        "town": np.where(N % 2, "Oslo", "Lima"),
        "grade": pd.Categorical(N % 2 * 10),
        "band": pd.cut(N, [-1, 10, 50]),
        "sold": pd.date_range("2020-01-01", periods=40).strftime("%Y-%m-%d"),
        "seen": pd.date_range("2020-01-01", periods=40, tz="UTC"),
    }
)
BOOSTER = LGBMRegressor(n_estimators=2, min_child_samples=2, verbose=-1)


def schema_of(*models, table=X, **options):
    stack = sl.fit_stack(sl.StackSpec(models, cv=2, **options), table, np.sin(N), n_jobs=1)
    schema = sl.input_schema(stack)
    Draft202012Validator.check_schema(schema)
    assert json.loads(json.dumps(schema, allow_nan=False)) == schema
    assert sl.input_schema(loaded(saved(stack), allow_pickle=True)) == schema
    return stack, schema


def test_types_nulls_and_examples():
    steps = make_column_transformer(
        (SimpleImputer(), ["size"]),
        ("passthrough", ["rooms"]),
        (OneHotEncoder(), ["town"]),
        (make_pipeline(sl.DateNumbers(), StandardScaler()), ["sold", "seen"]),
    )
    linear = sl.ModelSpec("linear", make_pipeline(steps, Ridge()), ["size", "rooms", "town", "sold", "seen"])
    stack, schema = schema_of(linear, sl.ModelSpec("trees", BOOSTER, ["rooms", "new", "grade", "band"]))
    cells = schema["properties"]
    assert schema["required"] == list(cells) == list(X.columns[1:])
    assert [cell["type"] for cell in cells.values()] == [
        ["number", "null"],
        "integer",
        ["boolean", "null"],
        "string",
        ["integer", "null"],
        ["string", "null"],
        "string",
        "string",
    ]
    assert (set(cells["town"]["examples"]), cells["grade"]["examples"]) == ({"Lima", "Oslo"}, [0, 10])
    assert (cells["seen"]["format"], "ISO 8601" in cells["sold"]["description"]) == ("date-time", True)
    row = {name: cell.get("examples", [1])[0] for name, cell in cells.items()} | {"new": True}
    Draft202012Validator(schema).validate(row)
    assert sl.predict(stack, row) == sl.predict(stack, row | {"band": X["band"][0]})


@pytest.mark.parametrize("dtype", [object, "boolean"])
def test_booleans_with_gaps_are_booleans(dtype, tmp_path):
    X = pd.DataFrame({"paid": pd.Series([True, False, None] * 5, dtype=dtype)})
    member = sl.ModelSpec("ridge", make_pipeline(SimpleImputer(), Ridge()))
    sl.save(stack := sl.fit_stack(sl.StackSpec([member], cv=2), X, np.arange(15) / 2), tmp_path / "a.stack")
    for own in (stack, sl.load(tmp_path / "a.stack")):
        assert sl.input_schema(own)["properties"] == {"paid": {"type": ["boolean", "null"]}}


def test_nulls_follow_estimators_without_a_form_and_the_meta_model():
    process = sl.ModelSpec("process", GaussianProcessRegressor(alpha=1), ["size"])
    trees = sl.ModelSpec("trees", BOOSTER, ["rooms", "new"])
    cells = schema_of(process, trees, meta=Ridge(), passthrough=["rooms"])[1]["properties"]
    assert [name for name, cell in cells.items() if "null" in cell["type"]] == ["new"]


def test_a_row_of_the_required_columns_is_enough_for_a_nested_stack():
    inner = sl.StackSpec([sl.ModelSpec("ridge", Ridge(), ["size"])], cv=2)
    stack, schema = schema_of(sl.ModelSpec("inner", inner), table=X[["secret", "size", "grade"]])
    row = {name: X[name][0] for name in schema["required"]}
    assert sl.predict(stack, row) == pytest.approx(sl.predict(stack, X[:1]))


@pytest.mark.parametrize("container", [np.array, csr_matrix])
def test_a_row_of_an_array_is_a_list(container):
    table = container(np.c_[np.sin(N), N, N])
    assert schema_of(sl.ModelSpec("ridge", Ridge()), table=table)[1]["items"] == {"type": "number"}
    schema = schema_of(sl.ModelSpec("ridge", Ridge(), [0]), sl.ModelSpec("b", BOOSTER, [2]), table=table)[1]
    assert schema["prefixItems"] == [{"type": "number"}, {}, {"type": ["number", "null"]}]
    assert not Draft202012Validator(schema).is_valid([1.0, 2.0])


def test_a_frame_without_text_names_takes_a_list_too():
    stack, schema = schema_of(
        sl.ModelSpec("trees", BOOSTER), table=X[["size", "town"]].set_axis([5, 0], axis=1)
    )
    row = [None, "Oslo"]
    Draft202012Validator(schema).validate(row)
    assert sl.predict(stack, row) == sl.predict(stack, {5: np.nan, 0: "Oslo"})


@pytest.mark.parametrize("name", WITH_FORMS)
def test_rows_that_a_stack_predicts_are_valid(name):
    stack, rows = loaded(sample_file(name)), plain(sample(name).rows)
    assert outputs(stack, rows, sample(name).outside)
    for row in rows:
        Draft202012Validator(sl.input_schema(stack)).validate(row)
