"""One fitted model at work: through its forms where it has them and they are faster, else its estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stacklite.adapters.walk import pieces_of
from stacklite.data.casting import read
from stacklite.data.schema import Schema
from stacklite.data.tables import Table
from stacklite.errors import InputError, blaming, quote
from stacklite.forms import Affine, ArrayModel, Form, OneHot, RejectedValue, Trees
from stacklite.forms.base import all_finite
from stacklite.forms.compose import descend
from stacklite.serving.encoding import Encoder, NeedsTable
from stacklite.serving.probing import array_forms, estimators_may_serve
from stacklite.serving.responses import align, respond
from stacklite.values.artifact import FittedModel, StackArtifact
from stacklite.values.stored import NoForm

# How a nested stack answers: (stack, method, X).
Nested = Callable[[StackArtifact, str, Any], np.ndarray]
ShortPath = Callable[[Any, Any], list[np.ndarray]]

_MOST_DEEP_ROWS = 4096


def row_limits(model: FittedModel, method: str) -> list[float]:
    """For each estimator, the largest batch that its form serves. It is fixed by the model, never timed."""
    forms = array_forms(model, method)
    if not model.estimators or not estimators_may_serve(model, method):
        return [np.inf if isinstance(form, ArrayModel) else 0 for form in forms]
    return [_row_limit(form, estimator, model) for form, estimator in zip(forms, model.estimators)]


def _row_limit(whole: ArrayModel | NoForm, estimator: Any, model: FittedModel) -> float:
    if isinstance(whole, NoForm):
        return 0
    forms = list(descend(whole.form))
    # A form spells out every one-hot column, each in a hundredth of the time that encoding a column takes.
    excess = sum(int(form.sizes.sum()) for form in forms if isinstance(form, OneHot)) - 100 * whole.width
    limit = np.inf if excess <= 0 else 1 + 2**20 // excess
    for trees in (form for form in forms if isinstance(form, Trees)):
        # Of sparse rows, a form makes every column dense that some tree tests.
        tested = int(trees.feature.max(initial=0)) + 1
        if model.inputs.schema.container == "sparse" and (trees.is_deep or tested > 128 + len(trees.roots)):
            limit = min(limit, 1 + 2**13 // tested)
        # On deep trees numpy only just beats compiled code, and gains less from threads.
        if trees.is_deep and _has_threads(estimator):
            limit = min(limit, _MOST_DEEP_ROWS)
    return limit


def _work(form: Form, dense: bool) -> int:
    if isinstance(form, Trees):
        return len(form.roots) * (16 if form.is_deep else 1)
    return 1 + form.weights.size // 32 if dense and isinstance(form, Affine) else 1


def _has_threads(estimator: Any) -> bool:
    from stacklite.adapters.libraries import adapter_of  # here, since it imports scikit-learn

    return any(adapter_of(piece).predicts_on_threads(piece) for piece in pieces_of(estimator))


class Server:
    """One method of one model. Without `forms`, estimators that are present serve and nothing is built.

    Its answers are a list with an array for each serving estimator, as `align` gives it.
    """

    def __init__(self, model: FittedModel, method: str, nested: Nested, forms: bool = True) -> None:
        self.model, self.method, self.nested, self.forms = model, method, nested, forms
        if model.estimators and not forms:
            self.parts: tuple[ArrayModel | NoForm, ...] = (NoForm("not asked for"),) * len(model.estimators)
            self.limits: list[float] = [0] * len(model.estimators)
        else:
            self.parts, self.limits = array_forms(model, method), row_limits(model, method)
        for form in self.parts:
            if isinstance(form, NoForm) and not model.estimators:
                raise InputError(
                    f"{model.title} has no array form ({form.reason}), and its estimator is absent; "
                    "load the stack with allow_pickle=True"
                )
        self.stacks = [inner for inner in model.estimators if isinstance(inner, StackArtifact)]
        self.most_rows = min(self.limits, default=0)
        self._encoders: dict[Any, Encoder] = {}

    @property
    def work(self) -> int:
        """Roughly what its forms do for one row, in walks of a small tree."""
        models = (form for form in self.parts if isinstance(form, ArrayModel))
        dense = self.model.inputs.schema.container != "sparse"
        return sum(_work(form, dense) for model in models for form in descend(model.form))

    def from_table(self, table: Table) -> list[np.ndarray]:
        """The answers for a table with all the columns that the model was fitted on."""
        model = self.model
        table = read(model.inputs, table, model.title)
        matrices: dict[Any, Any] = {}

        def by_form(form: ArrayModel) -> np.ndarray:
            try:
                if form.coding not in self._encoders:
                    self._encoders[form.coding] = Encoder(model.inputs, form)
                if form.coding not in matrices:
                    matrices[form.coding] = self._encoders[form.coding].from_table(table)
                return form.apply(matrices[form.coding])
            except RejectedValue as refusal:
                raise self._worded(refusal) from None

        def answer(
            estimator: Any, form: ArrayModel | NoForm, class_order: tuple[int, ...], limit: float
        ) -> np.ndarray:
            if isinstance(estimator, StackArtifact):
                return self.nested(estimator, self.method, table)
            if isinstance(form, ArrayModel) and table.shape[0] <= limit:
                return align(by_form(form), self.method, class_order, model.target)
            try:
                raw = respond(
                    estimator,
                    self.method,
                    table.copy() if model.inputs.may_write else table,
                    class_order,
                )
            except ValueError:
                if isinstance(form, ArrayModel):
                    by_form(form)  # it refuses too, in the words that a small batch would get
                raise
            return align(raw, self.method, class_order, model.target)

        with blaming(model.title):
            estimators = model.estimators or (None,) * len(self.parts)
            return list(map(answer, estimators, self.parts, model.class_order, self.limits))

    def short_path(self, sources: Schema, first: int = 0) -> ShortPath:
        """A function that answers for bare values, or raises NeedsTable.

        It takes values in the columns of `sources`, and the matrix of the `first` columns before
        those, which are other models' predictions. Either may be None, where there are no such columns.
        """
        model, method = self.model, self.method
        forms = [form for form in self.parts if isinstance(form, ArrayModel)]
        # Fold models mostly know the same words, and then share one matrix.
        distinct = {form.coding: form for form in forms}
        encoders = [Encoder(model.inputs, form, first).for_values(sources) for form in distinct.values()]
        steps = [
            (self._aligned(form, class_order), list(distinct).index(form.coding))
            for form, class_order in zip(self.parts, model.class_order)
            if isinstance(form, ArrayModel)
        ]

        def by_forms(values: Any, leading: Any) -> list[np.ndarray]:
            if len(leading if values is None else values) > self.most_rows:
                raise NeedsTable
            if values is None:
                xs = [leading] * len(encoders)
            else:
                xs = [encode(values) for encode in encoders]
                if leading is not None:
                    xs = [np.concatenate([leading.T, x.T]).T for x in xs]
            try:
                return [answer(xs[x]) for answer, x in steps]
            except Exception as error:  # `blaming` around every call would take longer than a small model
                with blaming(model.title):
                    raise self._worded(error) if isinstance(error, RejectedValue) else error from None

        def by_stacks(values: Any, leading: Any) -> list[np.ndarray]:
            if len(self.stacks) < len(self.parts) or (values is not None and leading is not None):
                raise NeedsTable
            with blaming(model.title):
                return [
                    self.nested(stack, method, leading if values is None else values) for stack in self.stacks
                ]

        return by_stacks if self.stacks else by_forms

    def _aligned(self, form: ArrayModel, class_order: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        """The form followed by `align`, which mostly has nothing to do but see that the answer is finite."""
        blank = np.zeros((1, form.form.outputs(form.width)))
        idle = align(blank, self.method, class_order, self.model.target) is blank

        def answer(x: np.ndarray) -> np.ndarray:
            raw = form.apply(x)
            return (
                raw if idle and all_finite(raw) else align(raw, self.method, class_order, self.model.target)
            )

        return answer

    def _worded(self, refusal: RejectedValue) -> InputError:
        if refusal.column is None:
            return InputError(f"a row leads to {refusal}, which it cannot take")
        return InputError(
            f"column {quote(self.model.columns[refusal.column])} has {refusal}, which it cannot take"
        )
