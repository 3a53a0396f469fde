"""One fitted model at work: through its forms where it has them and they are faster, else its estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stacklite.arrays import ArrayModel, OneHot, Refusal
from stacklite.arrays.compose import descend
from stacklite.artifact import FittedModel, StackArtifact
from stacklite.data.casting import read
from stacklite.data.tables import Table
from stacklite.errors import InputError, blaming, quote
from stacklite.serving.encoding import Encoder, Unusual
from stacklite.serving.forms import Built, Declined, built_forms
from stacklite.serving.responses import align, respond

# How a nested stack answers: (stack, method, X).
Nested = Callable[[StackArtifact, str, Any], np.ndarray]


def most_rows(built: Built) -> float:
    """The largest batch for which the form is faster than the estimator. Fixed by the model, never timed.

    A form spells out every one-hot column, at about a hundredth of what an encoder takes per input column.
    An estimator in float32 is never swapped in, since an answer would then depend on the size of its batch.
    """
    if not isinstance(built.form, ArrayModel):
        return 0
    spelled = sum(int(form.sizes.sum()) for form in descend(built.form.form) if isinstance(form, OneHot))
    excess = spelled - 100 * built.form.width
    return np.inf if excess <= 0 or built.estimator is None or built.float32 else 2**20 // excess


class Server:
    """One method of one model. Without `forms`, estimators that are present serve and nothing is built."""

    def __init__(self, model: FittedModel, method: str, nested: Nested, forms: bool = True) -> None:
        self.model, self.method, self.nested, self.forms = model, method, nested, forms
        unbuilt = tuple(Built(estimator, Declined("")) for estimator in model.estimators)
        self.parts = unbuilt if unbuilt and not forms else built_forms(model, method)
        for part in self.parts:
            if isinstance(part.form, Declined) and part.estimator is None:
                raise InputError(
                    f"{model.title} has no array form ({part.form.reason}), and its estimator is absent; "
                    "load the stack with allow_pickle=True"
                )
        self.stacks = [part.estimator for part in self.parts if isinstance(part.estimator, StackArtifact)]
        self.most_rows = min(map(most_rows, self.parts), default=0)
        # Fold models mostly know the same words, and then share one matrix.
        encoders: dict[Any, Encoder] = {}
        self.encoders: list[Any] = []
        for form in (part.form for part in self.parts):
            if isinstance(form, ArrayModel):
                key = (form.by_value, *((entry.column, entry.words) for entry in form.vocabularies))
                encoders[key] = encoders.get(key) or Encoder(model.inputs, form)
            self.encoders.append(encoders[key] if isinstance(form, ArrayModel) else None)

    def short_path(self, sources: Any, first: int = 0) -> Callable[..., list[np.ndarray]]:
        """`from_table` for bare values in columns of the types `sources`, after `first` columns of numbers.

        The function takes those values and those numbers, and raises Unusual where it cannot serve.
        """
        encode = {
            shared: Encoder(self.model.inputs, part.form, first).for_values(sources)
            for shared, part in dict(zip(self.encoders, self.parts)).items()
            if isinstance(part.form, ArrayModel)
        }

        def answer(values: Any, leading: np.ndarray | None = None) -> list[np.ndarray]:
            if len(leading if values is None else values) > self.most_rows:
                if len(self.stacks) < len(self.parts) or (values is not None and leading is not None):
                    raise Unusual
                with blaming(self.model.title):
                    return [
                        self.nested(s, self.method, leading if values is None else values)
                        for s in self.stacks
                    ]
            if values is None:
                return self._from_matrices(dict.fromkeys(encode, leading))
            matrices = {shared: function(values) for shared, function in encode.items()}
            if leading is not None:
                matrices = {shared: np.concatenate([leading.T, x.T]).T for shared, x in matrices.items()}
            return self._from_matrices(matrices)

        return answer

    def from_table(self, table: Table) -> list[np.ndarray]:
        """Each serving estimator's answer, as `align` gives it, for the whole table that it was fitted on."""
        model = self.model
        table = read(model.inputs, table, model.title)
        matrices: dict[Encoder, Any] = {}
        outputs = []
        with blaming(model.title):
            for part, seen, encoder in zip(self.parts, model.seen, self.encoders):
                if isinstance(part.estimator, StackArtifact):
                    outputs.append(self.nested(part.estimator, self.method, table))
                    continue
                raw = None
                if table.shape[0] > most_rows(part) if self.most_rows < np.inf else False:
                    try:
                        own = table.copy() if model.inputs.may_write else table
                        raw = respond(part.estimator, self.method, own, seen)
                    except ValueError:
                        if encoder is None:  # else the form refuses too, in the words that it always has
                            raise
                if raw is None:
                    try:
                        if encoder not in matrices:
                            matrices[encoder] = encoder.from_table(table)
                        raw = part.form.apply(matrices[encoder])
                    except Refusal as refusal:
                        raise self._worded(refusal) from None
                outputs.append(align(raw, self.method, seen, model.target))
        return outputs

    def _from_matrices(self, matrices: dict[Encoder, Any]) -> list[np.ndarray]:
        model = self.model
        try:
            return [
                align(part.form.apply(matrices[encoder]), self.method, seen, model.target)
                for part, seen, encoder in zip(self.parts, model.seen, self.encoders)
            ]
        except Exception as error:
            with blaming(model.title):
                raise self._worded(error) if isinstance(error, Refusal) else error from None

    def _worded(self, refusal: Refusal) -> InputError:
        if refusal.column is None:
            return InputError(f"a row leads to {refusal}, which it cannot take")
        return InputError(
            f"column {quote(self.model.columns[refusal.column])} has {refusal}, which it cannot take"
        )
