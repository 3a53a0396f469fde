"""How scikit-learn's composite estimators are opened. Classes go by name, so nothing is imported."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple


class Branch(NamedTuple):
    """An estimator inside a composite, with the positions of the columns that it gets (None for all).

    `width` is the number of columns that it makes, if the composite records that. `output` is set if it
    predicts only one class or one column of y.
    """

    estimator: Any
    name: str = ""
    columns: Sequence[int] | None = None
    width: int | None = None
    output: int | None = None


class Composite(NamedTuple):
    """Steps that run in turn, transformers whose outputs stand side by side, or models that each answer."""

    arrangement: Literal["in turn", "side by side", "models"]
    branches: Sequence[Branch]


def is_identity(step: Any) -> bool:
    """Tell whether a step hands its table on unchanged."""
    if step is None or isinstance(step, str):
        return step != "drop"
    return type(step).__name__ == "FunctionTransformer" and step.func is None


def _pipeline(pipeline: Any) -> Composite:
    # A step that only resamples rows does nothing at prediction.
    steps = [Branch(step, name) for name, step in pipeline.steps if not hasattr(step, "fit_resample")]
    return Composite("in turn", steps)


def _column_transformer(transformer: Any) -> Composite:
    columns, made = transformer._transformer_to_input_indices, transformer.output_indices_
    branches = [
        Branch(step, name, columns[name], made[name].stop - made[name].start)
        for name, step, _ in transformer.transformers_
    ]
    return Composite("side by side", [branch for branch in branches if branch.width])


def _union(union: Any) -> Composite:
    return Composite("side by side", [Branch(e, name) for name, e in union.transformer_list if e != "drop"])


def _bagging(bag: Any) -> Composite:
    pairs = zip(bag.estimators_, bag.estimators_features_)
    return Composite("models", [Branch(inner, columns=columns) for inner, columns in pairs])


def _one_per_output(model: Any) -> Composite:
    several = len(model.estimators_) > 1
    return Composite(
        "models", [Branch(e, output=k if several else None) for k, e in enumerate(model.estimators_)]
    )


def _models(inside: Callable[[Any], Sequence[Any]]) -> Callable[[Any], Composite]:
    return lambda composite: Composite("models", [Branch(inner) for inner in inside(composite)])


def _wrapper(attribute: str) -> Callable[[Any], Composite]:
    return lambda wrapper: Composite("in turn", [Branch(getattr(wrapper, attribute))])


_BY_NAMES = {
    "Pipeline": _pipeline,
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _union,
    "BaggingClassifier BaggingRegressor": _bagging,
    "OneVsRestClassifier MultiOutputClassifier MultiOutputRegressor": _one_per_output,
    "StackingClassifier StackingRegressor VotingClassifier VotingRegressor": _models(lambda e: e.estimators_),
    "CalibratedClassifierCV": _models(lambda e: [pair.estimator for pair in e.calibrated_classifiers_]),
    "RFE": lambda rfe: Composite("models", [Branch(rfe.estimator_, columns=rfe.support_.nonzero()[0])]),
    "FrozenEstimator": _wrapper("estimator"),
    "BaseSearchCV": _wrapper("best_estimator_"),
    "TransformedTargetRegressor": _wrapper("regressor_"),
    "FixedThresholdClassifier TunedThresholdClassifierCV": _wrapper("estimator_"),
    "RANSACRegressor SelfTrainingClassifier": _wrapper("estimator_"),
}
OPENERS = {f"sklearn.{name}": opener for names, opener in _BY_NAMES.items() for name in names.split()}
