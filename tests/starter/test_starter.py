import gzip
import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import make_scorer, mean_pinball_loss, r2_score

import stacklite as sl

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore:.*never held out",
)


def raw_table(rows=400):
    """A table in which the target needs the text, the missing values and the dates."""
    rng = np.random.default_rng(0)
    sold = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D"))
    X = pd.DataFrame(
        {
            "size: m²": rng.normal(size=rows),
            "age": pd.array(np.where(rng.random(rows) < 0.3, None, rng.integers(0, 9, rows)), "Int64"),
            "city [name]": rng.choice(np.array(["Oslo", "Lima", "Pune", None]), rows),
            "grade": pd.Categorical(rng.integers(0, 3, rows)),
            "new": rng.random(rows) < 0.5,
            "sold": sold.dt.strftime("%Y-%m-%d").where(np.arange(rows) > 2),
            "listed": (sold - pd.Timedelta(days=9)).dt.tz_localize("UTC"),
            "currency": "EUR",
            "empty": np.nan,
        }
    )
    effects = [X["size: m²"] / 2, X.age.isna(), X["city [name]"] == "Lima", sold.dt.day_of_week > 4]
    return X, 2 * np.sum(effects, axis=0) + 0.1 * rng.normal(size=rows)


BOOSTER, NETWORK = {"n_estimators": 30, "learning_rate": 0.3}, {"steps": 25, "n_networks": 1}
SHORT = {
    "linear": {},
    "trees": {"n_estimators": 8},
    "boosted": BOOSTER,
    "randomized": BOOSTER,
    "network": NETWORK,
    "piecewise": NETWORK,
}


def fitted(X, y, groups=None, sample_weight=None, **options):
    """The starter stack on two folds, with short fits."""
    spec = sl.starter_spec(X, y, groups=groups, **options)

    def short(model):
        last = estimator = model.estimator
        while not SHORT[model.name].keys() <= last.get_params(deep=False).keys():
            parts = last.get_params(deep=False)
            last = last[-1] if "steps" in parts else parts.get("regressor", parts.get("estimator"))
        last.set_params(**SHORT[model.name])
        return replace(model, estimator=estimator)

    spec = replace(spec, models=list(map(short, spec.models)), cv=2 if spec.cv == 5 else spec.cv)
    return sl.fit_stack(spec, X, y, groups=groups, sample_weight=sample_weight, n_jobs=1)


def served(X, y, tmp_path, groups=None, **options):
    """That stack, saved and loaded without pickles."""
    sl.save(fitted(X, y, groups, **options), tmp_path / "starter.stack", pickles=False)
    return sl.load(tmp_path / "starter.stack")


def columns_of(X, y=None):
    y = np.linspace(0, 1, len(X)) if y is None else y
    return sl.starter_spec(X, y).models[0].features


@pytest.mark.parametrize("dates", [True, False])
def test_regression_on_a_raw_table(dates, tmp_path):
    X, y = raw_table(600)
    X = X if dates else X.drop(columns=["sold", "listed"])
    stack = served(X[:400], y[:400], tmp_path)
    assert r2_score(y[400:], sl.predict(stack, X[400:])) > (0.9 if dates else 0.65)
    strange = X[:1].assign(**{"size: m²": np.nan, "city [name]": "Bern", "grade": 9})
    assert np.isfinite(sl.predict(stack, strange.drop(columns=["currency", "empty"]))).all()


@pytest.mark.parametrize("labels", [["low", "high"], ["low", "middle", "high"]])
def test_classes_on_a_raw_table(labels, tmp_path):
    X, y = raw_table(600)
    y = np.asarray(pd.qcut(y, len(labels), labels))
    assert np.mean(sl.predict(served(X[:400], y[:400], tmp_path), X[400:]) == y[400:]) > 0.75


@pytest.mark.parametrize(
    "reshape",
    [
        lambda X: X.select_dtypes("float").to_numpy(),
        lambda X: X.iloc[:, [7, 0, 2]].to_numpy(),
        lambda X: X.set_axis(range(9, 0, -1), axis=1),
        lambda X: X.convert_dtypes(),
        lambda X: sparse.csr_matrix(X.iloc[:, [0, 4]].astype(float)),
        lambda X: X.iloc[:, [0]].astype("float32"),
        lambda X: X.iloc[:, [0, 4]].astype("float16"),
    ],
    ids=["array", "objects", "numbered", "nullable", "sparse", "float32", "float16"],
)
def test_other_kinds_of_table(reshape, tmp_path):
    X, _ = raw_table(120)
    y, X = (X["size: m²"] > 0).to_numpy(), reshape(X)
    assert np.mean(sl.predict(served(X, y, tmp_path), X) == y) > 0.9


@pytest.mark.parametrize("column", ["city [name]", "sold", "new"])
def test_a_single_column_that_is_not_a_number(column, tmp_path):
    X = raw_table(80)[0][[column]]
    y = X[column].astype(str).fillna("") > X[column].dropna().astype(str).sort_values().iloc[25]
    y = y.rename("later")
    assert np.mean(sl.predict(served(X, y, tmp_path), X) == y) > 0.9


def test_ten_rows_and_a_class_of_one(tmp_path):
    X, y = np.arange(20.0).reshape(10, 2) / 3, list("aaaabbbbbc")
    with pytest.warns(sl.StackliteWarning):
        assert sl.predict(served(X, y, tmp_path), X[[0, 7]]).tolist() == ["a", "b"]


def test_several_outputs(tmp_path):
    X, y = raw_table(100)
    y = np.column_stack([y, -y])
    assert r2_score(y, sl.predict(served(X.iloc[:, :3], y, tmp_path), X)) > 0.6
    X, y = make_multilabel_classification(150, n_classes=3, random_state=0)
    assert np.mean(sl.predict(served(X, y, tmp_path), X) == y) > 0.9


def test_groups_by_the_name_of_their_column():
    X, y = raw_table(120)
    spec = sl.starter_spec(grouped := X.assign(site=np.arange(120) % 2), y, groups="site")
    assert (spec.groups, spec.cv) == ("site", 2)
    assert len(sl.predict(sl.fit_stack(replace(spec, models=spec.models[:1]), grouped, y), X)) == 120


def test_out_of_bag_only_where_it_is_safe():
    X, y = raw_table(5000)

    def out_of_bag(rows=5000, **options):
        spec = sl.starter_spec(X[:rows], y[:rows], **options)
        return any(isinstance(model.estimator, sl.OutOfBag) for model in spec.models)

    assert out_of_bag()
    assert not out_of_bag(500)
    twice = sl.starter_spec(pd.concat([X, X], ignore_index=True), np.tile(y, 2))
    assert not any(isinstance(model.estimator, sl.OutOfBag) for model in twice.models)
    assert not out_of_bag(groups=np.arange(5000) // 9)
    assert not out_of_bag(time_ordered=True)


def test_groups_and_time_order(tmp_path):
    X, y = raw_table(150)
    X, y = X.iloc[:, :3], y > 2
    assert sl.starter_spec(X, y, groups=np.arange(150) % 3).cv == 3
    assert np.mean(sl.predict(served(X, y, tmp_path, np.arange(150) % 2), X) == y) > 0.75
    stack = fitted(X, y, time_ordered=True)
    assert stack.folds.time_ordered
    assert {member.serve for member in stack.members.values()} == {"refit"}


ROWS = np.arange(400)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", ROWS[::-1]),
        ("customer", 1000 + ROWS * 4 // 3),
        ("orderId", ROWS**3),
        ("id", np.where(ROWS == 7, np.nan, ROWS)),
        ("number", np.where(ROWS == 7, 6, ROWS)),
        ("user_id", ROWS // 2 * 977),
        ("name", [f"{['Ann', 'Bo', 'Cy', 'Di'][row % 4]} Berg{row}" for row in ROWS]),
        ("mail", [f"user{row // 2}@example.com" for row in ROWS]),
        ("token", [f"{row:x}-u" for row in ROWS]),
        ("notes", [[row] for row in ROWS]),
    ],
)
def test_identifiers_are_left_out_with_a_warning(name, values):
    with pytest.warns(sl.StackliteWarning, match=f'leaves out "{name}"'):
        assert columns_of(pd.DataFrame({name: values, "x": np.sin(ROWS)})) == ("x",)


@pytest.mark.parametrize(
    "values",
    [
        ROWS**2,
        1_600_000_000 + 3600 * ROWS,
        pd.date_range("2020", periods=400).strftime("%Y%m%d").astype(int),
        np.roll(pd.date_range("2020", periods=400).astype(str), 9),
        np.arange(1950, 2020),
        np.where(ROWS % 2, 1, np.nan),
        [f"{row % 150:05}" for row in ROWS],
        pd.to_timedelta(ROWS % 7, "D").total_seconds(),
    ],
)
def test_measurements_that_look_like_identifiers_stay(values):
    assert columns_of(pd.DataFrame({"paid": values, "x": np.sin(np.arange(len(values)))})) is None


def test_a_lone_counter_is_all_there_is_to_learn_from():
    assert columns_of(ROWS[:, None]) is None


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (ROWS % 2 == 0, "classification"),
        (ROWS % 7 + 3.0, "classification"),
        (ROWS % 26, "classification"),
        (pd.Categorical(ROWS % 40 * 3), "classification"),
        (np.random.default_rng(0).geometric(0.1, 400), "regression"),
        (ROWS % 4 / 2, "regression"),
    ],
)
def test_the_task_follows_from_y(y, task):
    assert sl.starter_spec(np.sin(ROWS)[:, None], y).task == task


def test_it_is_an_ordinary_spec():
    X, y = raw_table()
    before = X.copy()
    assert sl.starter_spec(X, y) == sl.starter_spec(X, y) != sl.starter_spec(X, y, seed=1)
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((400, 2))}, "nothing to learn from"),
        ({"X": np.ones((5, 2))}, "at least 10 rows"),
        ({"X": pd.DataFrame({"a": [np.inf, *ROWS[1:]]})}, '"a" holds infinity'),
        (
            {"X": pd.DataFrame({"a": ["?", *map(str, ROWS[1:] / 2)]})},
            r'"a" holds numbers as text, beside "\?"',
        ),
        ({"X": pd.DataFrame({"a": [1e39, *ROWS[1:]]})}, '"a" holds infinity or a number beyond'),
        ({"X": sparse.csr_matrix([[np.inf]] * 400)}, "X holds infinity"),
        ({"X": pd.DataFrame({"a": (ROWS % 50 / 4).astype(str)})}, '"a" holds numbers as text, such as'),
        (
            {"X": pd.DataFrame({"a": ["", *pd.date_range("2020", periods=57).astype(str).repeat(7)]})},
            '"a" holds dates as text, beside ""',
        ),
        (
            {"X": pd.DataFrame({"a": np.sin(ROWS), "sold": ROWS % 2}), "y": pd.Series(ROWS % 2, name="sold")},
            'X holds the target, as column "sold"',
        ),
        ({"y": ["?", *map(str, ROWS[1:] / 2)]}, r'y holds numbers as text, beside "\?"'),
        ({"y": ["?", *map(str, ROWS[1:] % 5)]}, r'y holds numbers as text, beside "\?"'),
        ({"y": pd.Series(["n/a", *(ROWS[1:] / 2)], dtype=object)}, 'y holds numbers as text, beside "n/a"'),
        ({"y": [f"${row % 30}" for row in ROWS]}, "y holds numbers as text, such as"),
        ({"y": ROWS[:9]}, "y has 9 rows"),
        ({"y": ROWS.astype(str)}, "no class with two rows"),
        ({"groups": 0 * ROWS}, "only one group"),
        ({"task": "binary"}, "task must be one of"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(sl.StackliteError, match=message):
        sl.starter_spec(**{"X": np.sin(ROWS)[:, None], "y": ROWS % 2, **change})


def test_levels_of_a_few_rows_each_are_learned(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 70, 700)
    X, y = pd.DataFrame({"shop": [f"s{code}" for code in shop]}), rng.normal(size=100)[shop]
    assert r2_score(y[550:], sl.predict(served(X[:550], y[:550], tmp_path), X[550:])) > 0.9


def test_a_plain_y_beside_a_shuffled_frame():
    X, y = raw_table(50)
    assert sl.starter_spec(X[::-1], y[::-1]) == sl.starter_spec(X, y)


def test_single_precision_beside_text_saves_without_pickles(tmp_path):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(160, 2)), columns=["a", "b"], dtype="float32")
    X = X.assign(twin=1e30 * X.a, city=rng.choice(["Lima", "Oslo"], 160))
    assert r2_score(X.a + X.b, sl.predict(served(X, X.a + X.b, tmp_path), X)) > 0.99


@pytest.mark.parametrize("when_fitting", [True, False])
def test_missing_values_in_a_sparse_matrix(when_fitting, tmp_path):
    X = sparse.random(150, 8, 0.5, format="csr", random_state=0)
    y, holed = X @ np.arange(8), X.copy()
    holed.data[:2] = np.nan
    assert r2_score(y, sl.predict(served(holed if when_fitting else X, y, tmp_path), holed)) > 0.9


def test_a_label_that_a_fold_lacks(tmp_path):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = np.column_stack([X > 0, np.arange(80) == 4])
    assert np.mean(sl.predict(served(X, y, tmp_path), X) == y) > 0.95


def test_numbers_are_not_dates():
    with pytest.raises(sl.StackliteError, match='"day": it holds numbers'):
        sl.DateNumbers().fit_transform(pd.DataFrame({"day": [20200101]}))


@pytest.mark.parametrize("count", [5, 25])
@pytest.mark.parametrize(
    "pattern",
    [
        *("{},5", "{},000", "${}", "{}%", "-{}.000,50 €", "($1,{:03})", "{} 000"),
        *("01/{:02}/2024", "{}.1.2024", "{}-Jan-24", "March {}, 2024", "2024/1/{} 10:30"),
    ],
)
def test_formatted_numbers_and_dates_are_no_categories(pattern, count):
    X = pd.DataFrame({"a": [pattern.format(1 + row % count) for row in ROWS]})
    with pytest.raises(sl.StackliteError, match='"a" holds (numbers|dates) as text, such as'):
        columns_of(X)
    assert columns_of(X.astype("category")) is None


def test_numbers_with_a_unit_are_neither_identifiers_nor_free_text():
    with pytest.raises(sl.StackliteError, match='"a" holds numbers as text, such as "0.5 kg"'):
        columns_of(pd.DataFrame({"a": [f"{row}.5 kg" for row in ROWS]}))


@pytest.mark.parametrize(
    "levels", ["1|2|3+", "36 months|60 months", "10-19|20-29|30-39", "<5%|>5%", "may|june", "1.2.3|1.10.0"]
)
def test_levels_with_digits_stay_categories(levels):
    assert columns_of(pd.DataFrame({"a": np.resize(levels.split("|"), 60)})) is None


def test_the_declared_order_is_held_against_the_dates():
    days, y = pd.date_range("2024", periods=400), np.sin(ROWS)
    for X in (pd.DataFrame({"day": days, "x": y**2}), pd.DataFrame({"x": y**2}, days)):
        sl.starter_spec(X, y, time_ordered=True)
        with pytest.raises(sl.StackliteError, match='("day"|the index) is sorted newest first'):
            sl.starter_spec(X[::-1], y, time_ordered=True)
        with pytest.warns(sl.StackliteWarning, match="sorted by the dates.*time_ordered=True"):
            sl.starter_spec(X, y)
    sl.starter_spec(pd.DataFrame({"day": days.astype(str), "due": days[::-1]}), y, time_ordered=True)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_one_wild_cell_upsets_nothing(container):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y, wild = 2 * X[:, 0] + X[:, 1], 1e8 * np.vstack([np.eye(3), -np.eye(3)])
    assert np.abs(sl.predict(fitted(container(X), y), container(wild))).max() < np.ptp(y)
    spoiled = np.vstack([wild[:1], X[1:]])
    assert r2_score(y, sl.predict(fitted(container(spoiled), y), container(X))) > 0.9


def test_the_members_are_trained_for_the_metric(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (900, 1))
    y = X[:, 0] * rng.exponential(size=900)
    high = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    stack = served(X[:500], y[:500], tmp_path, metric=high)
    answers = sl.transform(stack, X[500:]).assign(stack=sl.predict(stack, X[500:]))
    for name in ("boosted", "network", "stack"):
        assert 0.8 < np.mean(y[500:] <= answers[name]) < 0.97
    for metric in ("neg_mean_poisson_deviance", "neg_root_mean_squared_log_error"):
        assert sl.predict(served(X[:90], y[:90].round(), tmp_path, metric=metric), X).min() >= 0
    assert sl.starter_spec(X, y.round() % 4, metric="neg_mean_absolute_error").task == "regression"


def reviews(rows=600):
    rng = np.random.default_rng(0)
    liked = rng.random(rows) < 0.5
    verdicts = np.where(liked, rng.choice(["good", "fine"], rows), rng.choice(["bad", "awful"], rows))
    fillers = rng.choice(["it", "was", "tea", "and", "very", "the", "box"], (rows, 5))
    texts = [
        " ".join([*words, verdict, f"secret{row}"])
        for row, (words, verdict) in enumerate(zip(fillers, verdicts))
    ]
    return pd.DataFrame({"review": pd.Series(texts).mask(np.arange(rows) == 3)}), liked


def test_free_text_is_used(tmp_path):
    X, y = reviews()
    assert np.mean(sl.predict(served(X[:300], y[:300], tmp_path), X[300:]) == y[300:]) > 0.97
    stack = fitted(X[:300], y[:300])
    assert len(sl.feature_importances(stack))
    pytest.importorskip("onnx")
    with pytest.raises(sl.InputError, match=r'text vectorizers are not exported .* "review"'):
        sl.to_onnx(stack)


@pytest.mark.parametrize("gap", ["", None])
def test_text_that_few_rows_have_is_used(gap):
    X = pd.DataFrame({"review": reviews(100)[0]["review"].tolist() + [gap] * 30_000})
    steps = sl.starter_spec(X, np.arange(len(X)) % 2).models[0].estimator[0]
    assert any(name.endswith("__awful") for name in steps.fit(X[:100]).get_feature_names_out())


def test_free_text_beside_nothing_but_numbers(tmp_path):
    X, liked = reviews(150)
    X["x"] = np.sin(np.arange(150))
    y = X["x"] + liked
    assert r2_score(y, sl.predict(served(X, y, tmp_path), X)) > 0.9


def test_text_that_one_group_has_is_left_out():
    X, groups = reviews(100)[0].assign(x=np.sin(np.arange(100))), np.arange(100) % 2
    X["review"] = X["review"].where(groups == 1)
    with pytest.warns(UserWarning, match='leaves out "review"'):
        assert fitted(X, X["x"] * 2, groups).members["linear"].inputs.columns == ("x",)


@pytest.mark.parametrize(
    ("space", "words"),
    [("", "很好 质量 服务 价格 便宜 太贵 快递"), (" ", "बुरा सेवा कीमत सस्ता महंगा किताब पानी")],
)
def test_text_that_cannot_be_cut_into_words_is_used_and_names_are_not(space, words, tmp_path):
    words, rng = words.split(), np.random.default_rng(0)
    texts = [space.join(own) for own in rng.choice(words, (200, 5))]
    names = ["".join(own) for own in rng.choice(list("王李张刘陈杨黄赵伟芳娜敏静丽强磊"), (200, 3))]
    X, y = pd.DataFrame({"text": texts, "name": names}), np.array([words[0] in text for text in texts])
    with pytest.warns(UserWarning, match='leaves out "name":'):
        stack = served(X[:150], y[:150], tmp_path)
    assert np.mean(sl.predict(stack, X[150:]) == y[150:]) > 0.95


@pytest.mark.parametrize(
    "spell", [lambda codes: codes * 7, lambda codes: np.char.add("c", codes.astype(str))]
)
def test_codes_with_a_thousand_levels_are_learned(spell, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, 10_000)
    X, y = pd.DataFrame({"code": spell(codes)}), rng.normal(size=1000)[codes]
    spec = sl.starter_spec(X[:9000], y[:9000])
    for model in (model for model in spec.models if model.name in ("linear", "boosted")):
        assert r2_score(y[9000:], model.estimator.fit(X[:9000], y[:9000]).predict(X[9000:])) > 0.8


@pytest.mark.parametrize("classifies", [True, False])
def test_the_file_holds_no_rare_level_or_word_and_no_leaf_of_one_row(classifies):
    X, liked = reviews(300)
    levels = [f"secret{row // 2}@example.com" if row < 150 else f"shop{row % 40}" for row in range(300)]
    levels[:30] = ["shop7"] * 30
    noise = np.random.default_rng(0).normal(size=300)
    X = X.assign(mail=levels, level=pd.Categorical(levels), x=np.sin(np.arange(300)))
    X.loc[299, "mail"] = "SHOP7"
    X["level"] = pd.Categorical(X["mail"])
    with pytest.warns(UserWarning, match='rarely, "SHOP7"'):
        stack = fitted(X, liked ^ (noise > 1.5) if classifies else liked + noise)
    sl.save(stack, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        entries = [(name, archive.read(name)) for name in archive.namelist()]
    content = b"".join(gzip.decompress(data) if name.endswith(".gz") else data for name, data in entries)
    assert b"shop7" in content
    assert b"secret" not in content
    assert b"SHOP7" not in content
    file.seek(0)
    np.testing.assert_allclose(sl.transform(sl.load(file), X), sl.transform(stack, X), atol=1e-9)
    forest, booster = (stack.members[name].estimators[0][-1] for name in ("trees", "boosted"))
    assert min(tree.tree_.n_node_samples.min() for tree in forest) > 1
    assert booster.booster_.trees_to_dataframe()["count"].min() > 1


def test_rows_without_weight_teach_nothing():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y, weights = X[:, 0], np.arange(300) % 3 == 0
    stack = fitted(X, np.where(weights, y, -y), sample_weight=weights)
    assert (sl.transform(stack, X).corrwith(pd.Series(y)) > 0.9).all()
