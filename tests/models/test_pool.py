import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.ensemble import StackingClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from stacklite import LogPool, StackliteError
from tests.models.simulated import Classes, layout

classes = pytest.mark.parametrize("n_classes", [2, 4])


def pooled(world, blocks, kinds="probability", **arguments):
    """The fitted pool, and its test loss."""
    X = np.hstack(blocks)
    pool = LogPool(layout(blocks, kinds), world.n_classes)
    pool.fit(X[: world.rows], world.y[: world.rows], **arguments)
    return pool, world.loss(pool.predict_proba(X))


@classes
def test_noise_gets_a_weight_near_zero(n_classes):
    world = Classes(3000, n_classes)
    pool, _ = pooled(world, [world.noise(), world.member(noise=0.3), world.noise()])
    assert list(pool.weights_) == ["m0", "m1", "m2"]
    assert pool.weights_["m1"] > 0.95
    assert sum(pool.weights_.values()) == pytest.approx(1)


@classes
def test_a_duplicate_changes_little(n_classes):
    world = Classes(1000, n_classes)
    a, b = world.member(noise=0.5), world.member(noise=0.7)
    (once, loss), (twice, again) = pooled(world, [a, b]), pooled(world, [a, b, a])
    assert again == pytest.approx(loss, rel=0.002)
    assert twice.weights_["m0"] == pytest.approx(twice.weights_["m2"])
    assert 2 * twice.weights_["m0"] == pytest.approx(once.weights_["m0"], abs=0.02)


@classes
def test_members_with_independent_errors_beat_each_alone(n_classes):
    world = Classes(1000, n_classes)
    blocks = [world.member(noise=0.8) for _ in range(4)]
    assert pooled(world, blocks)[1] < 0.92 * min(map(world.loss, blocks))


@pytest.mark.parametrize(
    ("rows", "n_classes", "rarity", "others", "allowed"),
    [
        (40, 2, 0, "noise", 1.2),
        (60, 3, 0, "weaker", 1.1),
        (300, 2, 0, "overconfident", 1.03),
        (300, 3, 0, "noise", 1.03),
        (600, 20, 0, "weaker", 1.02),
        (3000, 2, 9, "weaker", 1.05),
    ],
)
def test_never_markedly_worse_than_a_perfect_member(rows, n_classes, rarity, others, allowed):
    ratios = []
    for seed in range(8):
        world = Classes(rows, n_classes, seed, rarity)
        rest = {
            "noise": [world.noise() for _ in range(6)],
            "weaker": [world.member(noise=0.5), world.member(noise=1.5)],
            "overconfident": [world.member(noise=0.5, sharpness=50), world.member(noise=1, sharpness=50)],
        }
        ratios.append(pooled(world, [world.member(), *rest[others]])[1] / world.loss(world.member()))
    assert np.mean(ratios) < allowed


@classes
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 3e8)])
def test_scores_of_any_scale_are_as_good_as_probabilities(n_classes, scale, shift):
    world = Classes(1500, n_classes)
    _, loss = pooled(world, [scale * world.member("score") + shift], "score")
    assert loss < 1.02 * world.loss(world.member())


@classes
@pytest.mark.parametrize("kind", ["label", "value"])
def test_labels_and_values_add_to_a_weak_member(n_classes, kind):
    world = Classes(1500, n_classes)
    weak = world.member(noise=2)
    pool, loss = pooled(world, [weak, world.member(kind)], ["probability", kind])
    assert loss < 0.85 * world.loss(weak)
    assert pool.weights_["m1"] > pool.weights_["m0"]


def test_one_against_one_scores_are_read():
    world = Classes(1500, 4)
    first, second = np.triu_indices(4, 1)
    _, loss = pooled(world, [world.signal[:, first] - world.signal[:, second]], "score")
    assert loss < 1.05 * world.loss(world.member())


def test_a_member_with_other_class_rates_is_corrected():
    world = Classes(3000, 2, rarity=5)
    balanced = 1 / (1 + np.exp(-np.diff(world.signal)))
    assert pooled(world, [balanced])[1] < 1.02 * world.loss(world.member())


@pytest.mark.parametrize(
    ("n_classes", "kind"), [(2, "probability"), (2, "score"), (2, "value"), (3, "value")]
)
def test_the_artefact_of_leaving_one_out_is_not_learned(n_classes, kind):
    y = np.arange(60) % n_classes
    mean_of_the_others = ((y.sum() - y) / 59)[:, None]
    pool = LogPool([("mean", kind, 1)]).fit(mean_of_the_others, y)
    assert pool.weights_ == {"mean": 0}
    assert pool.predict_proba(mean_of_the_others) == pytest.approx(1 / n_classes)


def test_an_absent_class_keeps_its_column():
    world = Classes(400, 3)
    X = np.insert(world.member(), 1, 0, axis=1)
    y = np.array([0, 2, 3])[world.y]
    probabilities = LogPool([("m", "probability", 4)], 4).fit(X[:400], y[:400]).predict_proba(X)
    assert 0 < probabilities[:, 1].max() < 0.01
    assert world.loss(probabilities[:, [0, 2, 3]]) < 1.03 * world.loss(world.member())
    assert LogPool([("m", "score", 1)], 2).fit(X[:20, :1], np.ones(20)).predict(X[:5, :1]).tolist() == [1] * 5


def test_weights_decide_whom_to_believe_and_their_unit_does_not_matter():
    world = Classes(1000, 2)
    first = np.arange(len(world.y))[:, None] % 2 == 0
    blocks = [np.where(first, world.member(), world.noise()), np.where(first, world.noise(), world.member())]
    weights = np.where(first[:1000, 0], 1, 0.01)
    pool, loss = pooled(world, blocks, sample_weight=weights)
    assert pool.weights_["m0"] > 0.9
    assert pooled(world, blocks, sample_weight=1e-9 * weights)[1] == pytest.approx(loss)
    rows = np.flatnonzero(first[:1000])
    dropped = LogPool(layout(blocks)).fit(np.hstack(blocks)[rows], world.y[rows])
    assert pooled(world, blocks, sample_weight=first[:1000, 0])[0].weights_ == pytest.approx(dropped.weights_)


def test_each_label_has_its_own_pool():
    worlds = [Classes(800, 2, seed) for seed in range(2)]
    y = np.column_stack([world.y for world in worlds])
    blocks = [
        np.hstack([worlds[0].member(), worlds[1].noise()]),
        np.hstack([worlds[0].member("score")[::-1], worlds[1].member("score")]),
    ]
    X = np.hstack(blocks)
    pool = LogPool(layout(blocks, ["probability", "score"])).fit(X[:800], y[:800])
    present = pool.predict_proba(X)
    for label, world in enumerate(worlds):
        assert world.loss(present[:, [label]]) < 1.03 * world.loss(world.member())
    assert np.array_equal(pool.predict(X), present > 0.5)
    assert pool.weights_ == pytest.approx({"m0": 0.5, "m1": 0.5}, abs=0.05)


def test_it_serves_in_a_scikit_learn_stack():
    X, y = load_wine(return_X_y=True)
    members = [("bayes", GaussianNB()), ("stump", DecisionTreeClassifier(max_depth=1, random_state=0))]
    stack = StackingClassifier(members, LogPool(), passthrough=True).fit(X, np.array(list("cab"))[y])
    assert [kind for _, kind, _ in stack.final_estimator_.members_[:2]] == ["probability"] * 2
    assert stack.score(X, np.array(list("cab"))[y]) > 0.97


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"members": [("a", "probabilty", 1)]}, 'did you mean "probability"'),
        ({"members": [("a", "score", 1), ("a", "score", 1)]}, "different names"),
        ({"members": [("a", "score", 5)]}, "members have 5 columns, but X has 3"),
        ({"members": [("a", "score", 0)]}, "at least one column"),
        ({"members": ["a"]}, "triples"),
        ({"members": [("a", "probability", 2)]}, '"a" needs 1 columns, not 2'),
        ({"members": [("a", "score", 1), ("b", "probability", 1)]}, '"b" run from 0 to 9'),
        ({"members": [("a", "score", 2), ("b", "score", 1)]}, '"b" hold NaN'),
        ({"n_classes": 1}, "must be 2 or more"),
        ({"n_classes": 2.5}, "must be 2 or more"),
        ({"members": [([], "score", 1)]}, "triples"),
        ({"penalty": -1}, "penalty must be"),
    ],
)
def test_bad_input(parameters, message):
    X = np.column_stack([np.linspace(0, 1, 10), np.arange(10), np.full(10, np.nan)])
    with pytest.raises(StackliteError, match=message):
        LogPool(**parameters).fit(X, np.arange(10) % 2)
