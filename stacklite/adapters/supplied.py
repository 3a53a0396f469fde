"""The converter for estimators that supply their own array form."""

from collections.abc import Iterable
from typing import Any

from stacklite.adapters.flow import (
    FORM_METHOD,
    CannotConvert,
    Converter,
    Flow,
    class_name,
    predictor_form,
    transformer_form,
)
from stacklite.forms import FORMS, Form, FormError
from stacklite.forms.compose import descend
from stacklite.forms.neighbors import AssistedNeighbors


class _FlowInputs:
    """The `FormInputs` of one call. `unread` has the columns that the estimator has said nothing about."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self.width, self.unread = flow, len(flow), set(range(len(flow)))

    def codes(self, column: int, values: Iterable[Any]) -> list[float]:
        self.unread.discard(column)
        return self._flow.keys(column, values)

    def form_of(self, estimator: Any, method: str, width: int | None = None) -> Form:
        if width is None:
            self.unread.clear()
        flow = self._flow if width is None else self._flow.numbers(width)
        if method == "transform":
            return transformer_form(estimator, flow)[0]
        return predictor_form(estimator, method, flow)


def supplied(estimator: Any, method: str, flow: Flow) -> Form:
    inputs, who = _FlowInputs(flow), f"{class_name(estimator)}.{FORM_METHOD}"
    form = getattr(estimator, FORM_METHOD)(method, inputs)
    if form is None:
        raise CannotConvert(f"{who} gives no form of {method}")
    # The columns whose codes it did not ask for must hold numbers.
    flow.take(sorted(inputs.unread)).as_floats()
    try:
        if not isinstance(form, Form):
            raise FormError(f"a {type(form).__name__} is not a form")
        form.check(len(flow))
    except FormError as error:
        raise CannotConvert(f"{who} gives an unusable form of {method} ({error})") from error
    if foreign := {type(part) for part in descend(form)} - {*FORMS.values(), AssistedNeighbors}:
        raise CannotConvert(f"{who} uses {foreign.pop().__name__}, which is not one of stacklite's forms")
    return form


def supplied_transformer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    form = supplied(estimator, "transform", flow)
    return form, flow.numbers(form.outputs(len(flow)))


PREDICTORS = {FORM_METHOD: Converter(supplied, None)}
TRANSFORMERS = {FORM_METHOD: Converter(supplied_transformer, None)}
