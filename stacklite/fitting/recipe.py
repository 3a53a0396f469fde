"""A recipe: one model's spec, resolved against the training set and checked before anything is fitted."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.finished import needed_names
from stacklite.adapters.inputs import shape_inputs
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.selectors import selector_as_given, with_selectors_as_given
from stacklite.adapters.sklearn.adapter import ignores_column_names, weight_keywords
from stacklite.adapters.traits import declared_task, methods_of, tags
from stacklite.adapters.walk import first_step, is_frozen, last_step, pieces_of
from stacklite.data.casting import read
from stacklite.data.schema import Inputs
from stacklite.data.selection import resolve
from stacklite.data.tables import Table, copy_rows, is_sparse, take_columns
from stacklite.data.vectors import check_aligned
from stacklite.errors import InputError, InputTypeError, blaming, listing, quote
from stacklite.fitting.refusals import check_arguments, check_columns, check_labels
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.fingerprints import fingerprint
from stacklite.values.predictions import OutputKind
from stacklite.values.specs import ModelSpec, OutOfBag, Outside, StackSpec

_KINDS: dict[str, OutputKind] = {"predict_proba": "probability", "decision_function": "score"}


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a learner needs to know of one model.

    Attributes
    ----------
    title
        What messages call the model.
    given
        The estimator as the spec has it.
    estimator
        The same estimator, taken out of its `OutOfBag`. Each fit takes a copy.
    kind
        What its columns mean. None if only its output can tell whether it predicts labels or values.
    fit_params
        The arguments of `fit` that are passed whole.
    row_params
        The arguments of `fit` that are cut to the rows of each fit, such as the weights.
    on_labels
        It is fitted on the labels themselves, and not on their codes.
    """

    spec: ModelSpec
    title: str
    given: Any
    estimator: Any
    inputs: Inputs
    method: str
    kind: OutputKind | None
    seed: int
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    row_params: Mapping[str, Any] = field(default_factory=dict)
    on_labels: bool = False

    @cached_property
    def uncast(self) -> bool:
        """Whether the estimator takes its columns just as the training set has them."""
        inputs = self.inputs
        return not inputs.flat and inputs.schema == inputs.source.select(inputs.positions)

    @cached_property
    def opaque(self) -> bool:
        """Whether it holds code of the user's own, or a fitted model. Such a fit stays in this process."""
        frozen = any(map(is_frozen, pieces_of(self.estimator)))
        return frozen or fingerprint([self.estimator, dict(self.fit_params)], lasting=True) is None

    @cached_property
    def pairwise(self) -> bool:
        """Whether X is a precomputed kernel or distance, with a column for each training row."""
        return (known := tags(self.estimator)) is not None and known.input_tags.pairwise

    @cached_property
    def may_borrow(self) -> bool:
        """Whether a fit on all rows needs no copy of X. A sparse one does, as scipy tidies it in place."""
        is_safe = not self.inputs.may_write and self.inputs.schema.container != "sparse"
        return is_safe and all(adapter_of(piece).forgets_rows(piece) for piece in pieces_of(self.estimator))

    @cached_property
    def needs_no_frame(self) -> bool:
        """Whether an array in place of its frame gives the same fit."""
        schema = self.inputs.schema
        are_numbers = all(column.dtype in ("float64", "int64") for column in schema.distinct)
        is_plain = schema.container == "frame" and are_numbers and not self.fit_params
        return is_plain and ignores_column_names(self.estimator)

    @property
    def classifies(self) -> bool:
        return self.kind not in ("value", None)

    def table(
        self, data: TrainingSet, rows: np.ndarray | None, trained_on: np.ndarray | None = None
    ) -> Table:
        """These rows, or all for None, as the estimator reads them.

        A precomputed kernel keeps only the columns for the rows that the estimator is `trained_on`.
        """
        table = take_columns(data.X, self.inputs.positions) if self.uncast else read(self.inputs, data.X, "X")
        table = table if rows is None and self.may_borrow else copy_rows(table, rows)
        if self.pairwise and trained_on is not None:
            return take_columns(table, trained_on.tolist())
        return adapter_of(first_step(self.estimator)).ready_table(table)

    def arguments(self, data: TrainingSet, rows: np.ndarray | None) -> dict[str, Any]:
        """The keyword arguments of a fit on these rows."""
        by_row = {key: copy_rows(values, rows) for key, values in self.row_params.items()}
        # Callbacks keep state, and fits run side by side.
        return {
            k: copy.deepcopy(v) if k.endswith("callbacks") else v for k, v in self.fit_params.items()
        } | by_row


def make_recipe(
    spec: ModelSpec, data: TrainingSet, seed: int, title: str, names: Sequence[Hashable] = ()
) -> Recipe:
    """Resolve and check a model. Messages call the columns by `names`, if `data` has lost its own."""
    given = with_selectors_as_given(spec.estimator, data.recast)
    features = selector_as_given(spec.features, data.recast)
    positions = () if isinstance(given, Outside) else resolve(features, data.X, title)
    with blaming(title):
        method = resolve_method(given, spec.method, data.target.task)
        kind = output_kind(given, method, data.target.task)
        if isinstance(given, Outside):
            no_columns = Inputs(data.schema, (), data.schema.select(()))
            return Recipe(spec, title, given, given, no_columns, method, kind, seed)
        if not positions:
            raise InputError("its features select no columns")
        estimator = given.estimator if isinstance(given, OutOfBag) else given
        if is_frozen(estimator) and data.schema.container == "frame":
            positions = _as_it_was_fitted(estimator, data.schema.names, positions)
        whole, by_row = _split_by_row(spec.fit_params or {}, data)
        inputs = shape_inputs(
            estimator, data.X, data.schema, positions, isinstance(features, str | int), whole
        )
        if isinstance(estimator, StackSpec):
            if spec.fit_params:
                raise InputError("a nested stack takes no fit_params; give them to its own models")
            return Recipe(spec, title, given, estimator, inputs, method, kind, seed)
        check_columns(estimator, data, positions, names or data.schema.names)
        on_labels = check_labels(estimator, data, spec.unseen)
        check_arguments(estimator, whole | by_row)
        keywords = weight_keywords(estimator) if data.weights is not None and not is_frozen(estimator) else ()
        # The model's own weights come on top of the stack's.
        by_row |= {
            key: np.asarray(by_row[key]) * data.weights if key in by_row else data.weights for key in keywords
        }
        reader = first_step(estimator)
        if any(piece is reader for piece in pieces_of(estimator)):  # a frozen model's steps must not change
            whole = adapter_of(reader).for_inputs(reader, inputs, whole)
        whole = with_last_step(
            estimator, whole, lambda last, own: adapter_of(last).with_stopping_settled(last, own)
        )
        recipe = Recipe(spec, title, given, estimator, inputs, method, kind, seed, whole, by_row, on_labels)
        if recipe.pairwise and (spec.serve == "blend" or len(positions) != data.n_rows):
            raise InputError('a precomputed kernel needs one column per row of X, and serve="refit"')
        return recipe


def arguments_of(prefix: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Of a pipeline's arguments to `fit`, those for the step with this prefix, as that step gets them."""
    return {key.removeprefix(prefix): value for key, value in arguments.items() if key.startswith(prefix)}


def with_last_step(
    estimator: Any, arguments: Mapping[str, Any], change: Callable[[Any, dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """The arguments of `fit`, after `change` has been given the last step and its share of them."""
    prefix, last = last_step(estimator)
    own = change(last, arguments_of(prefix, arguments))
    others = {key: value for key, value in arguments.items() if not key.startswith(prefix)}
    return others | {prefix + key: value for key, value in own.items()}


def resolve_method(estimator: Any, method: str, task: str) -> str:
    """The method that the estimator will answer with. An estimator that does not suit the task is refused."""
    if task == "regression" and declared_task(estimator) == "classification":
        raise InputTypeError(f"{type(estimator).__name__} is a classifier, but the task is regression")
    methods = methods_of(estimator, task)
    if not methods or method not in ("auto", *methods):
        wanted = "predict" if method == "auto" else method
        raise InputError(
            f"{type(estimator).__name__} has no {wanted} for {task}; it has {listing(methods) or 'none'}"
        )
    return methods[0] if method == "auto" else method


def output_kind(estimator: Any, method: str, task: str) -> OutputKind | None:
    """Return what the method's numbers mean, or None if only the numbers themselves can tell."""
    if method in _KINDS:
        return _KINDS[method]
    if task == "regression" or declared_task(estimator) == "regression":
        return "value"
    return "label" if declared_task(estimator) or len(methods_of(estimator, task)) > 1 else None


def _as_it_was_fitted(frozen: Any, names: Sequence[Hashable], positions: Sequence[int]) -> Sequence[int]:
    """Put the columns in a frozen model's own order, which not every library checks."""
    model, chosen = frozen.estimator, [str(names[p]) for p in positions]
    own = list(map(str, needed_names(model))) or adapter_of(first_step(model)).fitted_names(model, chosen)
    if not own:
        return positions
    places = {str(names[p]): p for p in positions}
    if missing := [name for name in own if name not in places]:
        raise InputError(f"it was fitted on column {listing(missing)}, which is not among its features in X")
    return tuple(places[name] for name in own)


def _split_by_row(fit_params: Mapping[str, Any], data: TrainingSet) -> tuple[dict[str, Any], dict[str, Any]]:
    whole, by_row = {}, {}
    for key, value in fit_params.items():
        name = key.rpartition("__")[2]
        has_rows = isinstance(value, list | tuple) or (np.ndim(value) > 0 and not is_sparse(value))
        if has_rows and (name in ("sample_weight", "groups") or len(value) == data.n_rows):
            check_aligned(f"fit parameter {quote(key)}", value, data.n_rows, data.index)
            by_row[key] = value if isinstance(value, pd.Series | pd.DataFrame) else np.asarray(value)
        else:
            whole[key] = value
    return whole, by_row
