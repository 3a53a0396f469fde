"""Groups that are a column of X."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_selector
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict

import stacklite as sl
from stacklite.estimators import StackEstimator, StackingRegressor
from tests.support import spec_of, table

PLAIN, y = table(n_classes=0)
GROUPS = np.arange(120) % 12
X = PLAIN.assign(site=GROUPS)[["a", "site", "b", "c", "d"]]
SPEC = spec_of(Ridge(), passthrough=True, groups="site")


def expected(spec=SPEC):
    return sl.fit_stack(replace(spec, groups=None), PLAIN, y, groups=GROUPS)


def assert_same(stack, other, rows=PLAIN):
    assert stack.folds == other.folds
    assert_allclose(sl.oof_matrix(stack), sl.oof_matrix(other))
    assert_allclose(sl.predict(stack, rows), sl.predict(other, PLAIN))


@pytest.mark.parametrize("features", [None, slice(0, 9), make_column_selector(), [True] * 5])
def test_the_column_gives_the_groups_and_is_no_feature(features):
    spec = spec_of(Ridge(), features=features, passthrough=True, groups="site")
    stack = sl.fit_stack(spec, X, y)
    assert_same(stack, expected())
    assert stack.spec is spec


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_a_position_in_an_array(container):
    stack = sl.fit_stack(replace(SPEC, groups=1), container(X.to_numpy()), y)
    assert stack.folds == expected().folds
    assert stack.members["m0"].columns == stack.passthrough.columns == (0, 2, 3, 4)


def test_a_saved_stack_needs_no_such_column_and_holds_none_of_its_values():
    named = X.assign(site=pd.Categorical([f"patient {group:02}" for group in GROUPS]))
    sl.save(sl.fit_stack(SPEC, named, y), file := io.BytesIO())
    assert "patient" not in str(sl.read_manifest(file))
    row = PLAIN.iloc[0].to_dict()
    assert_allclose(sl.predict(sl.load(file), row), sl.predict(expected(), row))


@pytest.mark.parametrize(("outer", "inner"), [("site", None), (None, "site"), ("site", 1)])
def test_nested_stacks_share_the_column_and_keep_their_positions(outer, inner):
    def nested(features, outer, inner):
        member = sl.ModelSpec("inner", spec_of(Ridge(), features=features, passthrough=True, groups=inner))
        return sl.StackSpec([member, sl.ModelSpec("all", Ridge())], cv=2, groups=outer)

    assert_same(sl.fit_stack(nested([0, 2], outer, inner), X, y), expected(nested([0, 1], None, None)))


def test_by_hand_from_configuration_and_with_reuse():
    spec = sl.spec_from_config({"m0": {"estimators": Ridge}}, Ridge(), cv=3, groups="site")
    stack, members = sl.fit_stack(spec, X, y), sl.oof_predict(spec.models, X, y, 3, groups="site")
    assert_same(sl.assemble_stack(members, sl.fit_meta(Ridge(), sl.build_meta_matrix(members), y)), stack)
    assert sl.fit_stack(spec, X, y, reuse=stack).members["m0"].estimators == stack.members["m0"].estimators
    regrouped = sl.fit_stack(spec, X.assign(site=GROUPS % 6), y, reuse=stack)
    assert regrouped.members["m0"].estimators != stack.members["m0"].estimators


def test_cross_validation():
    ours = sl.cross_validate_stack(SPEC, X, y, cv=2)
    theirs = sl.cross_validate_stack(replace(SPEC, groups=None), PLAIN, y, groups=GROUPS, cv=2)
    assert_allclose(ours["score"], theirs["score"])


def test_the_groups_travel_through_scikit_learns_tools():
    train, test = next(GroupKFold(2).split(X, groups=GROUPS))
    alone = sl.fit_stack(replace(SPEC, groups=None), PLAIN.iloc[train], y[train], groups=GROUPS[train])
    predicted = cross_val_predict(StackEstimator(SPEC), X, y, groups=GROUPS, cv=GroupKFold(2))
    assert_allclose(predicted[test], sl.predict(alone, PLAIN.iloc[test]))
    search = GridSearchCV(StackEstimator(SPEC), {"m0__alpha": [1.0]}, cv=2).fit(X, y)
    assert_allclose(search.predict(PLAIN), sl.predict(expected(), PLAIN))


def test_the_same_groups_may_also_be_passed():
    assert_same(sl.fit_stack(SPEC, X, y, groups=GROUPS * 2), expected())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sl.fit_stack(SPEC, X, y, groups=GROUPS % 3), "groups= gives others"),
        (
            lambda: sl.fit_stack(replace(SPEC, groups="sit"), X, y),
            'column "sit", which X lacks; X has "site"',
        ),
        (lambda: sl.fit_stack(replace(SPEC, passthrough=["site"]), X, y), "holds the groups"),
        (lambda: sl.fit_stack(SPEC, X.assign(site=X.site.where(X.a > 0)), y), "groups has missing values"),
        (lambda: sl.fit_stack(sl.StackSpec([sl.ModelSpec("s", SPEC)], groups="a"), X, y), "the same groups"),
        (lambda: replace(SPEC, groups=GROUPS), "must name one column"),
    ],
)
def test_slips(call, message):
    with pytest.raises(sl.StackliteError, match=message):
        call()


@pytest.mark.parametrize("column", ["site", 1, np.int64(1)])
def test_the_argument_can_name_the_column_too(column):
    spec, wanted = replace(SPEC, groups=None), expected()
    assert_same(sl.fit_stack(spec, X, y, groups=column), wanted)
    (member,) = sl.oof_predict(spec.models, X, y, spec.cv, groups=column).values()
    assert member.columns == tuple(PLAIN)
    assert member.oof.folds == wanted.folds
    with pytest.raises(sl.InputError, match="same groups"):
        sl.fit_stack(replace(SPEC, groups="a"), X, y, groups=column)


def test_a_drop_in_does_not_pass_the_column_through():
    model = StackingRegressor([("ridge", Ridge())], passthrough=True).fit(X, y, groups="site")
    assert model.get_feature_names_out()[1:].tolist() == list(PLAIN)
    assert model.transform(X).shape == (120, 5)


def test_a_meta_stack_that_names_the_column_can_be_fitted_again_after_loading():
    stack = sl.fit_stack(replace(SPEC, meta=spec_of(Ridge(), groups="site"), cv=3), X, y)
    sl.save(stack, file := io.BytesIO(), oof=True)
    loaded = sl.load(io.BytesIO(file.getvalue()), allow_pickle=True)
    assert_allclose(sl.oof_stack_predict(loaded), sl.oof_stack_predict(stack))


def test_copies_in_two_groups_stay_in_one_fold():
    twice = pd.concat([X, X[:1].assign(site=12)], ignore_index=True)
    for seed in range(4):
        folds = sl.fit_stack(replace(SPEC, seed=seed), twice, np.append(y, y[0])).folds
        assert all((0 in test) == (120 in test) for _, test in folds)
    assert folds == sl.make_folds(SPEC.cv, twice, np.append(y, y[0]), groups="site", seed=seed)


def test_a_starter_that_was_told_of_groups_is_not_fitted_without_them():
    starter = replace(sl.starter_spec(PLAIN, y, groups=GROUPS), models=SPEC.models, passthrough=True)
    as_member = sl.StackSpec([sl.ModelSpec("starter", starter)], cv=2)
    as_meta = sl.StackSpec(SPEC.models, replace(starter, passthrough=False), cv=2)
    for spec in (starter, as_member, as_meta):
        for fit in (sl.fit_stack, sl.cross_validate_stack):
            with pytest.raises(sl.StackliteError, match="made for rows in groups"):
                fit(spec, PLAIN, y)
        assert_same(sl.fit_stack(spec, PLAIN, y, groups=GROUPS), sl.fit_stack(spec, X, y, groups="site"))
    folds = sl.make_folds(5, PLAIN, y, groups=GROUPS)
    assert_same(sl.fit_stack(replace(starter, cv=folds), PLAIN, y), expected(starter))
