"""Made-up rows on which a whole stack can be checked."""

import numpy as np

from stacklite.data.casting import read
from stacklite.data.tables import Table, take_rows
from stacklite.forms import ArrayModel
from stacklite.serving.encoding import Encoder
from stacklite.serving.probing import accepted_rows, array_forms, served_methods
from stacklite.serving.synthetic import Reader, synthetic_rows
from stacklite.values.artifact import FittedModel, StackArtifact


def check_rows(fitted: StackArtifact | FittedModel, n: int = 32) -> Table:
    """At most `n` synthetic rows of the table that was fitted on, which every array form takes.

    They are the same at every call, and come from the schema and the forms alone.
    """
    schema = fitted.schema if isinstance(fitted, StackArtifact) else fitted.inputs.source
    table = synthetic_rows(schema, 2 * n, _readers(fitted))
    return take_rows(table, np.flatnonzero(_accepted(fitted, table))[:n])


def _parts(fitted: StackArtifact | FittedModel) -> list[tuple[FittedModel, ArrayModel | StackArtifact]]:
    """The forms and the nested stacks that read its table, each with its model."""
    models = fitted.members.values() if isinstance(fitted, StackArtifact) else [fitted]
    parts = [(m, form) for m in models for method in served_methods(m) for form in array_forms(m, method)]
    parts += [(model, estimator) for model in models for estimator in model.estimators]
    return [(model, part) for model, part in parts if isinstance(part, ArrayModel | StackArtifact)]


def _readers(fitted: StackArtifact | FittedModel) -> list[Reader]:
    readers: list[Reader] = []
    for model, part in _parts(fitted):
        inputs = model.inputs
        if isinstance(part, ArrayModel):
            readers.append((part, inputs.schema, inputs.positions))
        else:
            readers += [
                (form, own, [inputs.positions[p] for p in places]) for form, own, places in _readers(part)
            ]
    return readers


def _accepted(fitted: StackArtifact | FittedModel, table: Table) -> np.ndarray:
    accepted = np.ones(table.shape[0], bool)
    for model, part in _parts(fitted):
        own = read(model.inputs, table, model.title)
        if isinstance(part, ArrayModel):
            accepted &= accepted_rows(part, Encoder(model.inputs, part).from_table(own))
        else:
            accepted &= _accepted(part, own)
    return accepted
