"""scikit-learn's stacks as ours: an unfitted one as a spec, a fitted one as an artifact."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from stacklite.adapters.traits import methods_of
from stacklite.adapters.walk import is_frozen
from stacklite.data.casting import describe
from stacklite.data.labels import Target
from stacklite.data.schema import Container, Inputs, Schema
from stacklite.data.selection import resolve
from stacklite.data.tables import as_table, take_columns
from stacklite.errors import InputError, InputTypeError, blaming, listing, quote
from stacklite.estimators.column_types import NUMBER, check_missing_values, infer_schema
from stacklite.estimators.drop_ins import DROP_INS, STACKS, spec_of
from stacklite.estimators.wrapper import StackEstimator, StackMixin, for_serving, is_vector
from stacklite.fitting.recipe import output_kind
from stacklite.types import Estimator, TableLike
from stacklite.values.artifact import Member, Meta, StackArtifact, assemble_stack
from stacklite.values.predictions import meta_names
from stacklite.values.specs import summary


def from_sklearn(stack: Estimator, X: TableLike | None = None) -> Any:
    """Take over a `StackingClassifier` or `StackingRegressor`. Nothing is trained.

    Parameters
    ----------
    stack
        scikit-learn's or ours. A fitted one without passthrough may also end a `Pipeline`.
    X : table of shape (n_rows, n_columns), optional
        Some rows of the training table, for a fitted stack's column types. Without them the types are
        read off the estimators, or an error asks for rows. Pass them if it was sparse or float32.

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
    if isinstance(stack, StackEstimator):
        return stack.spec
    model: Any = stack
    head, last = (model.steps[:-1], model[-1]) if type(model) is Pipeline else ([], model)
    if type(last) not in STACKS and not isinstance(last, StackMixin):
        hint = "; pass its best_estimator_" * hasattr(last, "best_estimator_")
        raise InputTypeError(
            f"expected a StackingClassifier or StackingRegressor, not {type(last).__name__}{hint}"
        )
    if not hasattr(last, "estimators_") and not hasattr(last, "stack_"):
        if head:
            raise InputError("a stack that ends a pipeline must be fitted")
        return spec_of(last, (*STACKS, *DROP_INS))
    check_missing_values(stack)
    schema, flat = infer_schema(stack) if X is None else (_describe(stack, X), is_vector(X))
    inputs = Inputs(schema, range(len(schema)), schema, flat, may_write=True)
    if isinstance(last, StackMixin):
        artifact = for_serving(last.stack_)
    else:
        artifact = _artifact(copy.deepcopy(last), inputs, _target(last), nest=not head)
    return _behind(copy.deepcopy(head), artifact, inputs) if head else artifact


def _behind(head: list[Any], stack: StackArtifact, inputs: Inputs) -> StackArtifact:
    """The stack, with the earlier steps of its pipeline in front of each member."""
    if stack.passthrough:
        raise InputError("a stack that ends a pipeline must be without passthrough")
    members = []
    for member in stack.members.values():
        is_nested = any(isinstance(estimator, StackArtifact) for estimator in member.estimators)
        own = member.inputs
        if is_nested or own.schema != own.source or list(own.positions) != list(range(len(own.source))):
            raise InputError(f"{member.title} picks or converts its columns, so no steps can go in front")
        pipelines = tuple(Pipeline([*head, ("the member", estimator)]) for estimator in member.estimators)
        members.append(replace(member, inputs=inputs, estimators=pipelines, key=None))
    return assemble_stack(members, stack.meta)


def _describe(stack: Any, X: Any) -> Schema:
    table = as_table(X)
    if hasattr(stack, "feature_names_in_"):
        table = take_columns(table, resolve(stack.feature_names_in_, table, "the stack"))
    elif table.shape[1] != (width := getattr(stack, "n_features_in_", table.shape[1])):
        raise InputError(f"X has {table.shape[1]} columns, but the stack was fitted on {width}")
    if table.shape[0] == 0:
        raise InputError("X has no rows")
    schema = describe(table)
    types = list(schema.types)
    if (
        schema.container != "sparse"
        and (blank := np.flatnonzero(np.asarray(pd.isna(table)).all(axis=0))).size
    ):
        with blaming(f"column {quote(schema.names[blank[0]])} is missing in all rows of X"):
            inferred = infer_schema(stack)[0].types
        for position in blank:  # an empty column of text looks like one of numbers
            if types[position].kind == "number" and inferred[position].kind != "number":
                types[position] = inferred[position]
    return replace(schema, types=tuple(types))


def _artifact(stack: Any, inputs: Inputs, target: Target, nest: bool = True) -> StackArtifact:
    names = [name for name, fitted in stack.named_estimators_.items() if not isinstance(fitted, str)]
    members = []
    for name, estimator, method in zip(names, stack.estimators_, stack.stack_method_):
        estimator = estimator.estimator if is_frozen(estimator) else estimator
        with blaming(f"model {quote(name)}"):
            kind, class_order = _meaning(estimator, method, target)
            serving = _serving(estimator, inputs, target) if nest else estimator
        member = Member(
            name=name,
            description=summary(estimator),
            inputs=inputs,
            target=target,
            estimators=(serving,),
            class_order=(class_order,),
            method=method,
            kind=kind,
            serve="refit",
        )
        members.append(member)

    schema = inputs.source
    raw = schema if stack.passthrough else schema.select(())
    columns, final = meta_names((m.outputs for m in members), raw.names), stack.final_estimator_
    if getattr(final, "n_features_in_", len(columns)) != len(columns):
        raise InputError(f"its final estimator reads {final.n_features_in_} columns, not {listing(columns)}")
    types = (NUMBER,) * (len(columns) - len(raw)) + raw.types
    container: Container = "sparse" if stack.passthrough and schema.container == "sparse" else "array"
    positions = range(len(columns))
    reads = Inputs(
        Schema("frame", columns, types), positions, Schema(container, positions, types), may_write=True
    )
    meta = Meta(
        name="meta",
        description=summary(final),
        inputs=reads,
        target=target,
        estimators=(_serving(final, reads, target),),
        class_order=(tuple(range(target.n_classes)),),
        methods=methods_of(final, target.task),
    )
    return assemble_stack(members, meta, passthrough=True)


def _serving(estimator: Any, inputs: Inputs, target: Target) -> Any:
    """A stack inside a stack becomes ours too, if it answers in the outer one's encoded labels."""
    codes = None if target.classes is None else np.arange(len(target.classes))
    if type(estimator) not in STACKS or _target(estimator) != replace(target, classes=codes):
        return estimator
    return _artifact(estimator, replace(inputs, source=inputs.schema), target)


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
