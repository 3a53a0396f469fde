"""scikit-learn's stacks and votes as ours: an unfitted one as a spec, a fitted one as an artifact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import FeatureUnion
from sklearn.utils.validation import check_is_fitted

from stacklite.adapters.contract import NUMBER
from stacklite.adapters.inputs import takes_known_levels_only
from stacklite.adapters.level_records import record_levels
from stacklite.adapters.traits import methods_of
from stacklite.adapters.walk import is_frozen, pieces_of
from stacklite.data.casting import read
from stacklite.data.labels import Target
from stacklite.data.schema import ColumnType, Container, Inputs, Schema
from stacklite.errors import InputError, InputTypeError, blaming, listing, quote
from stacklite.estimators.column_types import (
    FLOAT32,
    check_missing_values,
    computes_before_its_models,
    inputs_of,
    transforms_to_float32,
)
from stacklite.estimators.drop_ins import DROP_INS, STACKS, spec_of
from stacklite.estimators.layers import Layers, peeled, with_parts
from stacklite.estimators.wrapper import StackEstimator, StackMixin
from stacklite.fitting.recipe import output_kind
from stacklite.models import Average
from stacklite.models.reader import ColumnReader
from stacklite.types import Estimator, Method, TableLike, Task
from stacklite.values.artifact import StackArtifact, assemble_stack
from stacklite.values.fitted import Member, Meta
from stacklite.values.predictions import meta_names
from stacklite.values.snapshots import whole_copy
from stacklite.values.specs import ModelSpec, StackSpec, summary

_VOTES = (ensemble.VotingClassifier, ensemble.VotingRegressor)


def from_sklearn(stack: Estimator, X: TableLike | None = None) -> Any:
    """Take over one of scikit-learn's stacks or votes, with all that is around it. Nothing is trained.

    Parameters
    ----------
    stack : estimator
        A `StackingClassifier` or `StackingRegressor`, scikit-learn's or ours, or a `VotingClassifier` or
        `VotingRegressor`. A fitted one may be inside pipelines, a search, a `TransformedTargetRegressor`,
        a `CalibratedClassifierCV` or a threshold classifier.
    X : table of shape (n_rows, n_columns), optional
        Some rows of the training table, for a fitted stack's column types. Without them the types are
        read off the estimators, or an error asks for rows. Pass them if it was sparse or float32. A CatBoost
        model with categories gets an array form only if these rows have all its levels.

    Returns
    -------
    StackSpec or StackArtifact
        A spec for an unfitted stack. For a fitted one, an artifact with copies of its estimators, which has
        no folds or out-of-fold results.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import StackingRegressor
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> theirs = StackingRegressor([("ridge", Ridge())])
    >>> sl.from_sklearn(theirs)
    StackSpec(models=['ridge'], meta=RidgeCV(), shuffle=False, task='regression')
    >>> np.allclose(sl.predict(sl.from_sklearn(theirs.fit(X, y)), X), theirs.predict(X))
    True
    """
    if isinstance(stack, StackMixin) and hasattr(stack, "stack_"):
        return stack.stack_
    core, layers = peeled(stack, Layers())
    if not _is_ensemble(core):
        return _unfitted(stack, core)
    if isinstance(core, StackMixin) and not layers.steps:
        inputs = Inputs(core.stack_.schema, (), core.stack_.schema)  # its members know their own columns
    else:
        reader = Layers(layers.steps).around(core)
        check_missing_values(reader)
        inputs = inputs_of(reader, X)
    own = whole_copy(stack)
    if X is not None and len(inputs.positions):
        record_levels(own, read(inputs, X, "X"))
    return _imported(own, inputs, Layers(), _target(core))


def _is_ensemble(core: Any) -> bool:
    """Whether it is fitted, and has members and a way to combine them."""
    if type(core) is CalibratedClassifierCV:  # it averages a calibrated copy from each fold
        pairs: Sequence[Any] = getattr(core, "calibrated_classifiers_", ())
        return bool(pairs) and _is_ensemble(peeled(pairs[0].estimator, Layers())[0])
    is_theirs = type(core) in (*STACKS, *_VOTES) and hasattr(core, "estimators_")
    return is_theirs or (isinstance(core, StackMixin) and hasattr(core, "stack_"))


def _unfitted(model: Any, core: Any) -> StackSpec:
    if isinstance(model, StackEstimator):
        return model.spec
    if type(model) in STACKS or isinstance(model, DROP_INS):
        return spec_of(model, (*STACKS, *DROP_INS))
    if type(model) in _VOTES:
        kept = [
            ModelSpec(name, e, method=_voting_method(model)) for name, e in model.estimators if e != "drop"
        ]
        task: Task = "classification" if is_classifier(model) else "regression"
        return StackSpec(kept, Average(_voting_weights(model)), task=task)
    if any(isinstance(piece, (*STACKS, *_VOTES, StackMixin)) for piece in pieces_of(core)):
        try:
            check_is_fitted(core)
        except NotFittedError:
            raise InputError(f"a stack inside a {type(model).__name__} must be fitted") from None
    raise InputTypeError(f"expected one of scikit-learn's stacks or votes, not {type(core).__name__}")


def _imported(model: Any, inputs: Inputs, layers: Layers, target: Target) -> StackArtifact:
    """The artifact that answers like the model inside these layers, for a table as `inputs` describes it."""
    core, layers = peeled(model, layers)
    if isinstance(core, StackMixin):
        return _layered(core.stack_, inputs, layers)
    is_stack, front, in_float32 = type(core) in STACKS, Layers(layers.steps), False
    if is_stack and computes_before_its_models(
        core.final_estimator_, getattr(core.final_estimator_, "n_features_in_", 0)
    ):
        # If all of the meta matrix is float32, as XGBoost's answers are, that transformer rounds in float32.
        in_float32 = transforms_to_float32(front.around(core), inputs)
        if not in_float32 and transforms_to_float32(front.around(core), inputs, from_float32=True):
            inputs = replace(inputs, refuses_float32=True)
    members = [_member(*named, inputs, front, target) for named in _members_of(core)]
    final = core.final_estimator_ if is_stack else _average(_voting_weights(core), members, target)
    passthrough = is_stack and core.passthrough
    if passthrough and layers.steps:
        reads, steps = _raw_behind(layers.steps, members, inputs, FLOAT32 if in_float32 else NUMBER)
    else:
        reads, steps = _meta_inputs(members, inputs.source if passthrough else inputs.source.select(())), ()
        if in_float32:
            reads = replace(reads, schema=replace(reads.schema, types=(FLOAT32,) * len(reads.schema)))
        # A copy of a CatBoost model says 0.
        if (width := getattr(final, "n_features_in_", 0)) not in (0, len(reads.source)):
            raise InputError(f"its final estimator reads {width} columns, not {listing(reads.columns)}")
    meta = Meta(
        name="meta",
        description=summary(final),
        inputs=reads,
        target=target,
        estimators=(final,),
        class_order=(tuple(range(target.n_classes)),),
        methods=(),
        weights=None if is_stack else final.weights_,
    )
    return assemble_stack(members, _layered_meta(meta, Layers(steps, layers.wrappers)), passthrough=True)


def _members_of(core: Any) -> Iterator[tuple[str, Any, str]]:
    """The name, the fitted estimator and the method of each member."""
    if type(core) is CalibratedClassifierCV:
        for number, pair in enumerate(core.calibrated_classifiers_, 1):
            yield f"fold {number}", with_parts(core, calibrated_classifiers_=[pair]), "predict_proba"
        return
    names = [name for name, fitted in core.named_estimators_.items() if not isinstance(fitted, str)]
    methods = core.stack_method_ if type(core) in STACKS else [_voting_method(core)] * len(names)
    yield from zip(names, core.estimators_, methods)


def _voting_method(vote: Any) -> Method:
    return "predict_proba" if getattr(vote, "voting", None) == "soft" else "predict"


def _voting_weights(vote: Any) -> dict[str, float] | None:
    if getattr(vote, "weights", None) is None:
        return None
    return {name: weight for (name, e), weight in zip(vote.estimators, vote.weights) if e != "drop"}


def _average(weights: dict[str, float] | None, members: Sequence[Member], target: Target) -> Average:
    """The meta model of a vote. It learns nothing, so one row of zeros is enough to set it up."""
    layout = [(member.name, member.kind, len(member.outputs)) for member in members]
    row = np.zeros((1, sum(width for _, _, width in layout)))
    return Average(weights, layout, target.n_classes or None).fit(row, [0])


def _member(name: str, estimator: Any, method: str, inputs: Inputs, layers: Layers, target: Target) -> Member:
    estimator = estimator.estimator if is_frozen(estimator) else estimator
    with blaming(f"model {quote(name)}"):
        kind, class_order = _meaning(estimator, method, target)
        inputs = replace(inputs, known_levels_only=takes_known_levels_only(layers.around(estimator)))
        return Member(
            name=name,
            description=summary(estimator),
            inputs=inputs,
            target=target,
            estimators=(_serving(estimator, class_order, inputs, layers, target),),
            class_order=(class_order,),
            method=method,
            kind=kind,
            serve="refit",
        )


def _serving(
    estimator: Any, class_order: tuple[int, ...], inputs: Inputs, layers: Layers, target: Target
) -> Any:
    """The estimator inside these layers. One that holds a stack becomes a nested stack, which has forms."""
    inputs = replace(inputs, source=inputs.schema, positions=range(len(inputs.schema)))
    if isinstance(estimator, StackArtifact):
        return _layered(estimator, inputs, layers)
    core = peeled(estimator, layers)[0]
    holds_stack = any(isinstance(piece, (*STACKS, StackMixin)) for piece in pieces_of(core))
    if holds_stack and _is_ensemble(core) and class_order == tuple(range(target.n_classes)):
        own = _target(core)
        if own.task == target.task and own.n_classes == target.n_classes and own.outputs == target.outputs:
            return _imported(estimator, inputs, layers, target)
    return layers.around(estimator)


def _layered(stack: StackArtifact, inputs: Inputs, layers: Layers) -> StackArtifact:
    """One of our own stacks inside these layers."""
    if not layers.steps:
        meta = _layered_meta(stack.meta, layers) if layers.wrappers else stack.meta
        return replace(stack, meta=meta, spec=None, stored_spec=None)
    members = []
    for member in stack.members.values():
        if not member.estimators:
            raise InputError(f"{member.title} is without its estimators, so no steps can go in front of it")
        front = Layers((*layers.steps, ColumnReader(member.inputs)))
        pairs = zip(member.estimators, member.class_order)
        served = tuple(_serving(e, class_order, inputs, front, stack.target) for e, class_order in pairs)
        members.append(replace(member, inputs=inputs, estimators=served, key=None, origin=None))
    meta, layers = replace(stack.meta, members={}, origin=None), Layers(wrappers=layers.wrappers)
    if stack.passthrough:
        reads, steps = _raw_behind((*front.steps[:-1], ColumnReader(stack.passthrough)), members, inputs)
        meta, layers = replace(meta, inputs=reads), layers.then(*steps, ColumnReader(meta.inputs))
    return assemble_stack(members, _layered_meta(meta, layers), passthrough=True)


def _layered_meta(meta: Meta, layers: Layers) -> Meta:
    served = _serving(meta.estimator, meta.class_order[0], meta.inputs, layers, meta.target)
    methods = (
        served.meta.methods if isinstance(served, StackArtifact) else methods_of(served, meta.target.task)
    )
    return replace(meta, estimators=(served,), methods=methods, spec=None, default=False)


def _meta_inputs(members: Sequence[Member], raw: Schema, dense: Container = "array") -> Inputs:
    """How a meta model reads the members' columns, and these raw ones after them."""
    columns = meta_names((member.outputs for member in members), raw.names)
    types, positions = (NUMBER,) * (len(columns) - len(raw)) + raw.types, range(len(columns))
    container = "sparse" if len(raw) and raw.container == "sparse" else dense
    schema = Schema(container, columns if container == "frame" else positions, types)
    return Inputs(Schema("frame", columns, types), positions, schema, may_write=True)


def _raw_behind(
    steps: Sequence[Any], members: Sequence[Member], inputs: Inputs, number: ColumnType = NUMBER
) -> tuple[Inputs, tuple[Any, ...]]:
    """The inputs and first step of a meta model whose raw columns are what these steps make of X."""
    reads = _meta_inputs(members, inputs.source, "frame")  # in a frame each column keeps its dtype
    given, first = reads.schema, len(reads.schema) - len(inputs.schema)
    given = replace(given, types=(number,) * first + given.types[first:])
    predictions = Inputs(given, range(first), Schema("array", range(first), (number,) * first))
    raw = replace(inputs, source=given, positions=range(first, len(given)))
    *before, last = ColumnReader(raw), *steps
    sides = [("members", ColumnReader(predictions)), ("raw", Layers(tuple(before)).around(last))]
    return replace(reads, schema=given), (FeatureUnion(sides),)


def _target(stack: Any) -> Target:
    if not is_classifier(stack):
        return Target()
    if not isinstance(stack.classes_, list):
        return Target(stack.classes_)
    if any(len(own) != 2 for own in stack.classes_):
        raise InputError("one of its labels was always present or always absent in training")
    return Target(stack.classes_[0], tuple(range(len(stack.classes_))))


def _meaning(estimator: Any, method: str, target: Target) -> tuple[Any, tuple[int, ...]]:
    """The kind of a member's columns, and its classes among ours. scikit-learn matches those by position."""
    kind, codes = output_kind(estimator, method, target.task), tuple(range(target.n_classes))
    own = np.asarray(getattr(estimator, "classes_", codes)).tolist() if codes else []
    if method == "predict":
        # The final estimator of a prefit member was trained on the labels themselves, as numbers.
        return ("label", codes) if kind == "label" and own == list(codes) else ("value", ())
    if len(own) != len(codes):
        raise InputError(f"it knows {len(own)} classes, but the stack has {len(codes)}")
    return kind, codes
