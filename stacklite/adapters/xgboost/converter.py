"""The converter for XGBoost, which reads the booster's JSON."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Flow, entries, unknown_option
from stacklite.adapters.tree_forms import Tree, ensemble, from_nodes
from stacklite.forms import Form, Link, Trees32, affine, chain, columnwise, lookup
from stacklite.forms.builders import both_classes, on_columns, rounded
from stacklite.forms.compose import steps_of

_PLAIN = "reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:quantileerror"
_SIGMOID, _EXP = Link("sigmoid32"), rounded("float32", Link("exp"))
_LINKS = {
    **dict.fromkeys([*_PLAIN.split(), "reg:expectileerror", "binary:logitraw"], chain()),
    **dict.fromkeys(["reg:logistic", "binary:logistic"], _SIGMOID),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"], _EXP),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Link("softmax32")),
    "binary:hinge": columnwise("greater", 0),
}


def booster(estimator: Any, method: str, flow: Flow) -> Form:
    """The saved model says all about a prediction, so only `missing` is read from the parameters."""
    learner = json.loads(estimator.get_booster().save_raw("json"))["learner"]
    if (objective := learner["objective"]["name"]) not in _LINKS:
        raise unknown_option(estimator, "objective", objective)
    flow.survey.float32 = True
    start = _start(learner["learner_model_param"], _LINKS[objective])
    model = learner["gradient_booster"]
    if model["name"] == "gblinear":
        flow.as_numbers()
        *weights, bias = _singles(model["model"]["weights"]).reshape(-1, len(start))
        linear = chain(columnwise("fill", 0), affine(weights, bias + start[0]))
        scores = chain(_float32_input(estimator), linear, Link("float32"))
    else:
        inner = model.get("gbtree", model)["model"]
        shrinking = model.get("weight_drop") or inner.get("weight_drop")
        coding = _categories(inner.get("cats", {}).get("enc"), flow)
        trees = _in_turns(inner, shrinking, learner["attributes"].get("best_iteration"))
        *narrowing, summing = steps_of(ensemble(trees, start, flow, Trees32))
        # An absent entry of a sparse matrix is missing, but a stored zero is zero.
        absent = [Link("mark_zeros"), columnwise("mask", 0)] * (flow.container == "sparse")
        scores = chain(coding, *narrowing, *absent, _float32_input(estimator), summing)
    output = chain(scores, _LINKS[objective])
    if not hasattr(estimator, "classes_"):
        return output
    if method == "predict_proba":
        return chain(output, rounded("float32", both_classes()) if len(start) == 1 else chain())
    return chain(output, Link("argmax") if objective.startswith("multi:") else columnwise("greater", 0.5))


def _singles(numbers: Any) -> np.ndarray:
    return np.array(numbers, np.float32, ndmin=1)


def _start(settings: dict[str, str], link: Form) -> np.ndarray:
    """Return each output's score before the first tree. XGBoost stores it after applying the link."""
    base = _singles(json.loads(settings["base_score"]))
    if link is _SIGMOID:
        base = -np.log(1 / base - 1, dtype=np.float64)
    elif link is _EXP:
        base = np.log(base, dtype=np.float64)
    return np.broadcast_to(_singles(base), max(int(settings["num_class"]), int(settings["num_target"])))


def _float32_input(estimator: Any) -> Form:
    """Read the values in float32, with NaN for the value that the estimator takes for missing."""
    marker = np.float32(np.nan if estimator.missing is None else estimator.missing)
    return chain(Link("float32"), chain() if np.isnan(marker) else columnwise("mask", marker))


def _categories(recorded: list[dict[str, Any]] | None, flow: Flow) -> Form:
    """Turn our codes for the category columns into XGBoost's. Like it, refuse a level that it never saw."""
    places = [p for p, column in enumerate(flow.columns) if column.kind == "category"]
    places = places if flow.container == "frame" else []
    flow.without(places).as_numbers()
    tables = []
    for place in places:
        levels = _levels(recorded[place]) if recorded else None
        if levels is None and (coded := flow.columns[place].coded) is not None:
            levels = flow.survey.schema.types[coded].levels
        if levels is None:
            raise CannotConvert("its booster does not record the levels of its categories")
        tables.append((flow.keys(place, levels), range(len(levels)), np.nan, np.nan))
    return on_columns(lookup(tables, strict=True), places, len(flow))


def _levels(recorded: dict[str, Any]) -> Any:
    """Return a column's levels in the order of their codes, or None if XGBoost has garbled them."""
    values = recorded["values"]
    if "offsets" not in recorded:
        return values
    if not all(0 <= byte < 128 for byte in values):  # It keeps only ASCII intact.
        return None
    return [bytes(values[start:stop]).decode() for start, stop in pairwise(recorded["offsets"])]


def _in_turns(model: dict[str, Any], shrinking: list[float] | None, best: str | None) -> list[Tree]:
    """Return the trees that predict, ordered so that they take turns at the outputs."""
    count = len(model["trees"]) if best is None else model["iteration_indptr"][int(best) + 1]
    if not count:
        raise CannotConvert("its booster has no trees")
    outputs = np.array(model["tree_info"][:count])
    order = np.argsort(outputs, kind="stable").reshape(outputs.max() + 1, -1).T.ravel()
    return [_tree(model["trees"][number], shrinking[number] if shrinking else 1) for number in order]


def _tree(tree: dict[str, Any], factor: float) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    conditions, by_set = _singles(tree["split_conditions"]), np.array(tree["split_type"], bool)
    values = conditions[:, None]
    if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:  # a leaf's right child is its number
        values = _singles(tree["leaf_weights"]).reshape(-1, width).take(right, axis=0, mode="clip")
    runs = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"])
    sets = {node: np.sort(tree["categories"][at : at + size]) for node, at, size in runs if left[node] >= 0}
    # XGBoost sends a value left if it is less than the condition, and sends the members of a set right.
    threshold = np.nextafter(conditions, np.float32(-np.inf))
    children = np.where(by_set, right, left), np.where(by_set, left, right)
    tests = np.array(tree["split_indices"]), threshold, np.array(tree["default_left"], bool) != by_set
    return from_nodes(left < 0, children, tests, values * np.float32(factor), sets)


PREDICTORS = entries("xgboost", "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor", booster, None)
