"""The converter for CatBoost, which reads the model's JSON export."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from stacklite.adapters.catboost.adapter import LEVELS, MISSING
from stacklite.adapters.catboost.counters import Splits, levels_by_text
from stacklite.adapters.flow import CannotConvert, Flow, entries, unknown_option
from stacklite.adapters.tree_forms import Tree, ensemble
from stacklite.forms import Form, Link, SymmetricTrees, chain, columnwise
from stacklite.forms.builders import both_classes, floats

_PROBABILITIES = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll"], "sigmoid"),
    **dict.fromkeys(["MultiLogloss", "MultiCrossEntropy"], "sigmoid"),
    "MultiClass": "softmax",
}


def booster(estimator: Any, method: str, flow: Flow) -> Form:
    """The export says all about a prediction, so the parameters that steer fitting need no check."""
    if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
        raise CannotConvert("it has text or embedding features")
    recorded = json.loads(estimator.get_metadata().get(LEVELS, "{}"))
    levels = {
        place: levels_by_text(flow, place, recorded.get(str(place), []))
        for place in estimator.get_cat_feature_indices()
    }
    model = _export(estimator, {text for own in levels.values() for text in (*own, MISSING)}, len(flow))
    splits = Splits(model, levels, flow)
    trees = _symmetric(model["oblivious_trees"], splits) if "trees" not in model else _free(model, splits)
    scale, bias = model["scale_and_bias"]
    scores = chain(splits.form, trees, columnwise("multiply", scale), columnwise("add", bias))
    loss = model["model_info"]["params"]["loss_function"]["type"]
    if type(estimator).__name__ == "CatBoostRegressor":
        if loss == "RMSEWithUncertainty":
            raise unknown_option(estimator, "loss_function", loss)
        return chain(scores, Link("exp") if loss in ("Poisson", "Tweedie") else chain())
    if loss not in _PROBABILITIES:
        raise unknown_option(estimator, "loss_function", loss)
    if method == "predict_proba":
        return chain(scores, Link(_PROBABILITIES[loss]), both_classes() if len(bias) == 1 else chain())
    if loss.startswith("MultiClass"):
        return chain(scores, Link("argmax"))
    return chain(scores, Link("sigmoid"), columnwise("greater", estimator.get_probability_threshold()))


def _export(estimator: Any, words: set[str], width: int) -> dict[str, Any]:
    """Export the model as JSON. The export has the hash of each word in the pool that it is given."""
    from catboost import Pool  # here, as CatBoost is no dependency

    rows, places = np.zeros((len(words), width), object), estimator.get_cat_feature_indices()
    rows[:, places] = np.array(sorted(words), object)[:, None]
    pool = Pool(rows, cat_features=places, feature_names=estimator.feature_names_) if words else None
    with tempfile.TemporaryDirectory() as folder:
        estimator.save_model(path := str(Path(folder, "model.json")), format="json", pool=pool)
        return json.loads(Path(path).read_bytes())


def _symmetric(trees: list[dict[str, Any]], splits: Splits) -> Form:
    levels = [tree["splits"] or [] for tree in trees]
    numbers = [split["split_index"] for own in levels for split in own]
    depths = np.array(list(map(len, levels)), np.int32)
    leaves = np.concatenate([floats(tree["leaf_values"]) for tree in trees]).reshape((1 << depths).sum(), -1)
    return SymmetricTrees(depths, splits.feature[numbers], splits.threshold[numbers], leaves)


def _free(model: dict[str, Any], splits: Splits) -> Form:
    """Convert trees that were grown by depth or by loss, in which each split makes its own test."""

    def flattened(root: dict[str, Any]) -> Tree:
        inner, leaves, children = [root] * ("split" in root), [root] * ("split" not in root), []
        for node in inner:  # it grows as we go
            for child in (node["left"], node["right"]):
                children.append(len(inner) if "split" in child else ~len(leaves))
                (inner if "split" in child else leaves).append(child)
        numbers = [node["split"]["split_index"] for node in inner]
        values = floats([leaf["value"] for leaf in leaves]).reshape(len(leaves), -1)
        tests = splits.feature[numbers], splits.threshold[numbers], np.ones(len(inner), bool)
        return Tree(np.array(children, int).reshape(-1, 2), *tests, values)

    return ensemble(
        list(map(flattened, model["trees"])), np.zeros(len(model["scale_and_bias"][1])), splits.out
    )


PREDICTORS = entries("catboost", "CatBoostClassifier CatBoostRegressor", booster, None)
