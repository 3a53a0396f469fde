"""Predicting with a member or a whole stack."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stacklite.artifact import FittedModel, Member, StackArtifact
from stacklite.data.casting import read
from stacklite.data.columns import locate
from stacklite.data.outside import read_outside
from stacklite.data.tables import Table, as_table, index_of
from stacklite.errors import InputError, InputTypeError, blaming, listing, quote
from stacklite.predictions import MetaMatrix, Predictions
from stacklite.serving.responses import align, combine, member_columns, respond

OutsideColumns = Mapping[str, Any] | None


def predict(stack: StackArtifact, X: Any, *, outside: OutsideColumns = None) -> np.ndarray:
    """Predict the user's labels, or values.

    Parameters
    ----------
    stack : StackArtifact
    X : table of shape (n_rows, n_columns)
        A frame is read by name, an array by position.
    outside : mapping of model name to predictions, optional
        For each `Outside` member, its predictions on these rows.

    Returns
    -------
    ndarray of shape (n_rows,), or (n_rows, n_outputs)
    """
    output = stack_output(stack, "predict", X, outside)
    if stack.target.classes is not None:
        output = stack.target.classes[output.astype(np.intp)]
    return output if stack.target.outputs else output[:, 0]


def predict_proba(stack: StackArtifact, X: Any, *, outside: OutsideColumns = None) -> np.ndarray:
    """Probabilities of shape (n_rows, n_classes), with columns in the order of `stack.classes`."""
    return stack_output(stack, "predict_proba", X, outside)


def decision_function(stack: StackArtifact, X: Any, *, outside: OutsideColumns = None) -> np.ndarray:
    """The meta model's scores, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
    output = stack_output(stack, "decision_function", X, outside)
    return output[:, 0] if stack.target.n_classes == 2 else output


def transform(stack: StackArtifact, X: Any, *, outside: OutsideColumns = None) -> pd.DataFrame:
    """The meta-features of new rows. For the training rows use `oof_matrix`: these would be in-sample."""
    return _meta_matrix(_checked(stack), X, outside).to_frame()


def oof_matrix(stack: StackArtifact) -> pd.DataFrame:
    """The out-of-fold meta-features of the training rows, in their order. A row never held out is NaN."""
    if (matrix := _checked(stack).meta.matrix) is None:
        raise InputError("this stack has no out-of-fold results: it was loaded or imported without them")
    return matrix.to_frame()


def blend_predict(fitted: Member, X: Any) -> Predictions:
    """One model's columns on new rows: the mean of its serving estimators; a vote for multiclass labels.

    Parameters
    ----------
    fitted : Member
        From `oof_predict` or `stack.members`.
    X : table of shape (n_rows, n_columns)
        The whole table; the member picks its columns.
    """
    if not isinstance(fitted, Member):
        raise InputTypeError(
            f"expected one member, such as stack.members[name], not a {type(fitted).__name__}"
        )
    return _member_predictions(fitted, _rows(as_table(X, like=fitted.inputs.source)), {})


def stack_output(stack: StackArtifact, method: str, X: Any, outside: OutsideColumns = None) -> np.ndarray:
    """The meta model's answer, as `align` gives it."""
    if method not in _checked(stack).meta.methods:
        raise InputError(
            f"this {stack.task} stack has no {method}: its meta model has {listing(stack.meta.methods)}"
        )
    return _outputs(stack.meta, method, _meta_matrix(stack, X, outside).to_table())[0]


def outside_columns(member: Member, given: Any, n_rows: int, index: pd.Index | None) -> np.ndarray:
    """An `Outside` member's predictions as its meta-feature columns; rows that it lacks are NaN."""
    with blaming(member.title):
        raw = read_outside(given, member.method, member.target, n_rows, index)
        known = ~np.isnan(raw).all(axis=1)
        aligned = align(raw[known], member.method, range(member.target.n_classes), member.target)
    return combine(
        [(known, member_columns(aligned, member.kind, member.target))], n_rows, member.kind, member.target
    )


def _checked(stack: StackArtifact) -> StackArtifact:
    if not isinstance(stack, StackArtifact):
        raise InputTypeError(f"expected a fitted stack from fit_stack or load, not a {type(stack).__name__}")
    return stack


def _rows(table: Table) -> Table:
    if table.shape[0] == 0:
        raise InputError("X has no rows")
    return table


def _meta_matrix(stack: StackArtifact, X: Any, outside: OutsideColumns) -> MetaMatrix:
    table = _rows(as_table(X, like=stack.schema))
    expected = [name for name, member in stack.members.items() if member.serve == "outside"]
    if strangers := [name for name in outside or () if name not in expected]:
        raise InputError(f"outside has {listing(strangers)}, which is not an Outside member of this stack")
    for member in stack.members.values():
        locate(member.inputs, table, member.title)
    raw = read(stack.passthrough, table, "passthrough") if stack.passthrough else None
    return MetaMatrix(
        tuple(_member_predictions(m, table, outside or {}) for m in stack.members.values()), raw
    )


def _member_predictions(member: Member, table: Table, outside: Mapping[str, Any]) -> Predictions:
    n_rows, index = table.shape[0], index_of(table)
    if member.serve != "outside":
        outputs = _outputs(member, member.method, table)
        parts = [(slice(None), member_columns(output, member.kind, member.target)) for output in outputs]
        values = combine(parts, n_rows, member.kind, member.target)
    elif member.name not in outside:
        raise InputError(
            f"{member.title} was fitted elsewhere; pass its columns {listing(member.outputs)} "
            f"for these rows as outside={{{quote(member.name)}: ...}}"
        )
    elif np.isnan(values := outside_columns(member, outside[member.name], n_rows, index)).any():
        raise InputError(f"{member.title}: the outside prediction lacks some of the rows of X")
    return Predictions(member.name, member.kind, member.target, values, index)


def _outputs(model: FittedModel, method: str, table: Table) -> list[np.ndarray]:
    table = read(model.inputs, table, model.title)
    with blaming(model.title):
        return [
            estimator_output(e, method, table, seen, model) for e, seen in zip(model.estimators, model.seen)
        ]


def estimator_output(
    estimator: Any, method: str, table: Table, seen: tuple[int, ...], model: Any
) -> np.ndarray:
    if isinstance(estimator, StackArtifact):
        return stack_output(estimator, method, table)
    return align(respond(estimator, method, table, seen), method, seen, model.target)
