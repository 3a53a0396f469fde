"""The steps compose, and parts that do not belong together are refused however they are put together."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import stacklite as sl
from stacklite.estimators import as_estimator
from tests.support import booster, table

X, y = table(n_classes=0)
X_NEW, y_new = table(90, n_classes=0, seed=1)
A, B = sl.ModelSpec("A", Ridge(), ["a"]), sl.ModelSpec("B", Ridge(), ["b"])


def finish(members, raw=None, target=y, **options):
    meta = sl.fit_meta(LinearRegression(), sl.build_meta_matrix(members, raw), target)
    return sl.assemble_stack(members, meta, **options)


def fitted(models=(A, B), X=X, y=y, **options):
    return sl.fit_stack(sl.StackSpec(models, LinearRegression(), cv=3, **options), X, y)


def reopened(stack, **options):
    sl.save(stack, file := io.BytesIO(), **options)
    return sl.load(file)


@pytest.fixture(params=["fitted", "loaded", "pickled"])
def kept(request):
    return {
        "fitted": lambda stack: stack,
        "loaded": lambda stack: reopened(stack, oof=True),
        "pickled": lambda stack: pickle.loads(pickle.dumps(stack)),
    }[request.param]


def test_members_on_selected_columns_join_and_assemble():
    one, two = (
        sl.oof_predict(sl.ModelSpec(n.upper(), Ridge()), sl.select_features(X, [n]), y, 3) for n in "ab"
    )
    stack = finish(one | two, sl.select_features(X, ["d"]))
    expected = sl.predict(fitted(passthrough=["d"]), X_NEW)
    for served in (stack, reopened(stack)):
        assert_allclose(sl.predict(served, X_NEW), expected)
        assert_allclose(sl.predict(served, X_NEW.iloc[0].to_dict()), expected[:1])
    assert list(dict(one) | two) == ["A", "B"]


def test_a_joined_table_has_no_order_to_read_an_array_by(kept):
    two, one = (sl.oof_predict(sl.ModelSpec(name, Ridge()), X[[name]], y, 3) for name in "ba")
    for rows in (X[["a", "b"]].to_numpy(), [0.5, 1.0]):
        with pytest.raises(sl.InputError, match="needs column names"):
            sl.predict(kept(finish(two | one)), rows)


def test_a_joined_table_still_knows_how_its_levels_are_spelled():
    text = X.assign(side=np.where(X.a > 0, "up", "down"))
    trees = sl.oof_predict(sl.ModelSpec("trees", booster("regression")), text[["side"]], y, 3)
    stack = finish(sl.oof_predict(B, text[["b", "c"]], y, 3) | trees)
    assert_allclose(sl.predict(stack, text.assign(side=text.side + " ")), sl.predict(stack, text))


def test_raw_columns_need_their_names_which_may_be_numbers():
    numbered = pd.DataFrame(X.to_numpy())
    members = sl.oof_predict(sl.ModelSpec("A", Ridge()), numbered[[0]], y, 3)
    assert_allclose(
        sl.predict(finish(members, numbered[[2]]), numbered), sl.predict(fitted([A], passthrough=["c"]), X)
    )
    with pytest.raises(sl.InputError, match="then X's columns"):
        finish(sl.oof_predict(A, X, y, 3), X[["c"]].to_numpy())


def test_a_kept_meta_model_remembers_that_its_raw_columns_were_changed():
    meta = sl.fit_meta(Ridge(), sl.build_meta_matrix(sl.oof_predict(A, X, y, 3), X[["c"]] ** 2), y)
    with pytest.raises(sl.InputError, match='other values in column "c"'):
        sl.assemble_stack(sl.oof_predict(A, X_NEW, y_new, 3), meta)


def test_a_table_that_was_given_whole_keeps_its_order():
    part = sl.oof_predict(sl.ModelSpec("B", Ridge()), X[["b"]], y, 3)
    stack = finish(part | sl.oof_predict(A, X, y, 3))
    assert_allclose(sl.predict(stack, X_NEW.to_numpy()), sl.predict(fitted(), X_NEW))


def test_members_of_a_loaded_stack_join_new_ones():
    old = reopened(fitted([A]), oof=True).members
    assert_allclose(sl.predict(finish(old | sl.oof_predict(B, X[["b"]], y, 3)), X), sl.predict(fitted(), X))


@pytest.mark.parametrize("old_first", [True, False])
def test_a_loaded_member_whose_rare_levels_were_left_out_joins_new_ones(old_first):
    towns = X.assign(town=pd.Categorical(["Pune", *np.where(X.a[1:] > 0, "Oslo", "Lima")]))
    common = sl.ModelSpec("A", make_pipeline(sl.CommonLevels(), Ridge()), ["town"])
    trees = sl.ModelSpec("B", booster("regression"))
    old, new = reopened(fitted([common], towns), oof=True).members, sl.oof_predict(trees, towns, y, 3)
    stack = finish(old | new if old_first else new | old)
    assert_allclose(sl.predict(reopened(stack), towns), sl.predict(fitted([common, trees], towns), towns))


def test_a_joined_stack_knows_its_gaps_and_serves_inside_another():
    two, one = (sl.oof_predict(sl.ModelSpec(name, Ridge()), X[[name]], y, 3) for name in "ba")
    inner = finish(two | one)
    assert sl.input_schema(inner)["properties"] == {"a": {"type": "number"}, "b": {"type": "number"}}
    outer = fitted([sl.ModelSpec("inner", FrozenEstimator(as_estimator(inner)), unseen=True)], X_NEW, y_new)
    assert_allclose(sl.transform(outer, X[:2])["inner"], sl.predict(inner, X[:2]))


def test_blend_predict_takes_all_members():
    stack = fitted(passthrough=["c"])
    matrix = sl.build_meta_matrix(sl.blend_predict(stack.members, X_NEW), X_NEW[["c"]])
    pd.testing.assert_frame_equal(matrix.to_frame(), sl.transform(stack, X_NEW))


@pytest.mark.parametrize("columns", [[1], [1, 2]])
def test_different_parts_of_an_array_cannot_be_one_stack(columns):
    one = sl.oof_predict(sl.ModelSpec("A", Ridge()), X.to_numpy()[:, [0]], y, 3)
    two = sl.oof_predict(sl.ModelSpec("B", Ridge()), X.to_numpy()[:, columns], y, 3)
    with pytest.raises(sl.InputError, match="`features`"):
        finish(one | two)


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: raw**2,
        lambda raw: -raw,
        lambda raw: raw[::-1].set_axis(raw.index),
        lambda raw: raw.clip(-2),
    ],
)
def test_changed_raw_columns_are_refused(change, kept):
    members = kept(fitted()).members
    finish(members, X[["c"]])
    with pytest.raises(sl.InputError, match='other values in column "c"'):
        finish(members, change(X[["c"]]))


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_raw_columns_of_an_array_must_be_those_named(container):
    array = container(X.to_numpy())
    members = sl.oof_predict(sl.ModelSpec("A", Ridge(), [0]), array, y, 3)
    finish(members, array[:, [2, 3]], passthrough=[2, 3])
    with pytest.raises(sl.InputError, match="other values in column"):
        finish(members, array[:, [2, 3]], passthrough=[3, 2])


def test_raw_columns_of_any_type_are_recognised_and_a_changed_level_is_not():
    mixed = X.assign(
        text=np.where(X.c > 0, "up", None),
        level=pd.Categorical(np.where(X.d > 0, "p", "q")),
        count=pd.array([1, None, 3] * 40, "Int64"),
    )
    members, raw = sl.oof_predict(A, mixed, y, 3), mixed[["text", "level", "count"]]

    def assemble(raw):
        return sl.assemble_stack(members, sl.fit_meta(None, sl.build_meta_matrix(members, raw), y))

    assemble(raw)
    with pytest.raises(sl.InputError, match='column "text"'):
        assemble(raw.fillna({"text": "down"}))


def test_members_from_other_rows_or_another_y_are_refused(kept):
    stack = kept(fitted())
    for other in (fitted(X=X[::-1].reset_index(drop=True), y=y[::-1]), fitted(y=np.exp(y))):
        mixed = {"A": stack.members["A"], "B": kept(other).members["B"]}
        for join in (
            sl.build_meta_matrix,
            lambda m: sl.assemble_stack(m, stack.meta),
            lambda m: replace(stack, members=m),
        ):
            with pytest.raises(sl.InputError, match="do not belong together"):
                join(mixed)


def test_a_member_that_saw_other_values_is_refused_also_without_out_of_fold_results():
    stack, scaled = reopened(fitted()), reopened(fitted(X=X.assign(b=X.b * 100)))
    with pytest.raises(sl.InputError, match='other values in column "b"'):
        replace(stack, members=stack.members | {"B": scaled.members["B"]})


def test_the_meta_model_needs_the_members_y(kept):
    stack = kept(fitted())
    frame = sl.oof_matrix(stack)
    for matrix in (stack.meta.matrix, frame):
        with pytest.raises(sl.InputError, match="do not belong together"):
            sl.fit_meta(None, matrix, y[::-1])
    sl.assemble_stack(stack.members, sl.fit_meta(None, frame[::-1].reset_index(drop=True), y[::-1]))


def test_a_meta_model_on_changed_predictions_cannot_serve():
    stack = fitted()
    frame = sl.oof_matrix(stack)
    meta = sl.fit_meta(LinearRegression(), frame.assign(A=frame.A * 2), y)
    with pytest.raises(sl.InputError, match='column "A" was changed'):
        sl.assemble_stack(stack.members, meta)


def test_a_meta_model_is_kept_while_the_members_get_new_rows(kept):
    old, members = fitted(passthrough=["c"]), sl.oof_predict([A, B], X_NEW, y_new, 3)
    matrix = sl.build_meta_matrix(sl.blend_predict(members, X), X[["c"]])
    for stack in (sl.assemble_stack(members, kept(old).meta), replace(kept(old), members=members)):
        for served in (stack, reopened(stack)):
            assert_allclose(sl.predict(served, X), old.meta.estimator.predict(np.asarray(matrix)))
        for report in (sl.oof_matrix, sl.leaderboard):
            with pytest.raises(sl.InputError, match="out-of-fold"):
                report(stack)


def test_a_kept_meta_model_reads_raw_levels_by_value():
    def rows(X, levels):
        return X.assign(level=pd.Categorical(np.where(X.c > 0, "p", "q"), levels))

    spec = sl.StackSpec([A], booster("regression"), ["level"], cv=3)
    old = sl.fit_stack(spec, rows(X, ["p", "q"]), y + 9 * (X.c > 0))
    stack = replace(old, members=sl.oof_predict(A, rows(X_NEW, ["o", "q", "p"]), y_new, 3))
    features = sl.transform(stack, new := rows(X, ["q", "p"]))
    assert_allclose(sl.predict(stack, new), old.meta.estimator.predict(features))


def test_the_scores_go_with_the_members_that_they_were_made_by(kept):
    old = kept(fitted())
    assert_array_equal(sl.oof_matrix(sl.assemble_stack(fitted().members, old.meta)), sl.oof_matrix(old))
    retuned = old.members | sl.oof_predict(replace(B, estimator=Ridge(1000)), X, y, 3)
    assert sl.assemble_stack(retuned, old.meta).meta.matrix is None


def test_a_meta_model_on_held_out_rows_keeps_its_matrix():
    members = sl.oof_predict([A, B], X, y, 3)
    meta = sl.fit_meta(None, sl.build_meta_matrix(sl.blend_predict(members, X_NEW)), y_new, unseen=True)
    assert len(sl.oof_matrix(sl.assemble_stack(members, meta))) == len(X_NEW)
    assert sl.assemble_stack(sl.oof_predict([A, B], X, y, 4), meta).meta.matrix is None


@pytest.mark.parametrize(
    ("models", "target", "message"),
    [
        ([B, A], y, "meta model reads"),
        ([A], y, "meta model reads"),
        ([replace(A, features=["b"]), replace(B, features=["a"])], y, 'model "A" reads "b"'),
        ([A, B], y * 1000, "another y"),
    ],
)
def test_a_meta_model_refuses_members_that_mean_something_else(models, target, message, kept):
    stack, other = kept(fitted()), kept(fitted(models, y=target))
    for join in (
        lambda: replace(other, meta=stack.meta),
        lambda: sl.assemble_stack(other.members, stack.meta),
    ):
        with pytest.raises(sl.InputError, match=message):
            join()


def test_a_missing_member_is_not_taken_for_a_raw_column_of_its_name():
    stack = fitted([A, replace(B, name="b")])
    with pytest.raises(sl.InputError, match="meta model reads"):
        sl.assemble_stack([stack.members["A"]], stack.meta)


def test_scores_cannot_stand_in_for_probabilities():
    model = sl.ModelSpec("m", LogisticRegression())
    stack = sl.fit_stack(sl.StackSpec([model], cv=3), X, y > 0)
    scores = sl.oof_predict(replace(model, method="decision_function"), X, y > 0, 3)
    with pytest.raises(sl.InputError, match="gives a score"):
        replace(stack, members=scores)


def test_in_sample_predictions_are_refused_at_every_door():
    stack, model = fitted(), sl.ModelSpec("top", Ridge())
    frame, block = sl.transform(stack, X), sl.blend_predict(stack.members["A"], X)
    doors = [
        lambda: fitted([model], frame),
        lambda: fitted([model], block),
        lambda: sl.oof_predict(model, sl.select_features(frame, ["A"]), y, 3),
        lambda: sl.cross_validate_stack(sl.StackSpec([model]), frame, y),
        lambda: fitted([A, sl.ModelSpec("given", sl.Outside(frame["A"]))]),
        lambda: finish(sl.oof_predict(B, X, y, 3), frame[["A"]]),
    ]
    for door in doors:
        with pytest.raises(sl.InputError, match="not out of fold"):
            door()
    fitted([model], sl.oof_matrix(stack))
    fitted([replace(model, unseen=True)], sl.transform(stack, X_NEW), y_new, passthrough=["A"])


@pytest.mark.parametrize("shape", [pd.DataFrame, np.asarray, sparse.csr_matrix])
def test_a_meta_model_on_held_out_rows_must_have_their_own_raw_columns(shape):
    members, rows = sl.oof_predict(sl.ModelSpec("A", Ridge(), [0]), shape(X), y, 3), shape(X_NEW)

    def assembled(raw):
        matrix = sl.build_meta_matrix(sl.blend_predict(members, rows), sl.select_features(raw, [1]))
        meta = sl.fit_meta(LinearRegression(), matrix, y_new, unseen=True)
        return sl.assemble_stack(members, meta, passthrough=[1]), meta.estimator.predict(np.asarray(matrix))

    stack, by_hand = assembled(rows)
    assert_allclose(sl.predict(stack, rows), by_hand)
    with pytest.raises(sl.InputError, match="other values in column"):
        assembled(rows * 2)


def test_members_must_have_predicted_the_same_held_out_rows():
    members = sl.oof_predict([A, B], X, y, 3)
    blocks = map(sl.blend_predict, members.values(), [X_NEW, X_NEW[::-1].reset_index(drop=True)])
    meta = sl.fit_meta(LinearRegression(), sl.build_meta_matrix(blocks), y_new, unseen=True)
    with pytest.raises(sl.InputError, match="other values in column"):
        sl.assemble_stack(members, meta)


def test_the_spec_follows_a_swapped_model():
    stack, strong = fitted(), replace(A, estimator=Ridge(100))
    sl.save(stack, file := io.BytesIO())
    new = sl.oof_predict(strong, X, y, 3)
    for old in (stack, pickle.loads(pickle.dumps(stack)), sl.load(file, allow_pickle=True)):
        assert replace(old, members=dict(old.members)).spec == stack.spec
        assert replace(old, members=old.members | new).spec == replace(stack.spec, models=[strong, B])
    meta = sl.fit_meta(Ridge(), sl.build_meta_matrix(stack.members), y)
    assert replace(stack, meta=meta).spec == replace(stack.spec, meta=Ridge())
    assert replace(stack, members=reopened(fitted([strong, B])).members).spec is None
    sl.save(replace(sl.load(file), members=stack.members | new), swapped := io.BytesIO())
    assert sl.load(swapped, allow_pickle=True).spec is None
