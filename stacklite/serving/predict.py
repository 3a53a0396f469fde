"""Predicting with a member or a whole stack, and the summary of how each model is served."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.outside import read_outside
from stacklite.data.rows import Batch
from stacklite.data.tables import Table, index_of, slice_rows
from stacklite.errors import InputError, InputTypeError, StackliteError, blaming, listing, quote
from stacklite.process import muted
from stacklite.serving.engine import Engine, Given, engine_for, member_engine, model_server
from stacklite.serving.probing import array_forms, served_methods
from stacklite.serving.responses import align, combine, labels_at, member_columns
from stacklite.serving.workload import row_limit
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Member
from stacklite.values.predictions import MetaMatrix, Predictions
from stacklite.values.stored import NoForm

OutsideColumns = Mapping[str, ColumnLike] | None


def predict(stack: StackArtifact, X: TableLike, *, outside: OutsideColumns = None) -> np.ndarray:
    """Predict a label or a value for each row.

    Labels are your own. If the stack was fitted for a metric of labels, they follow its decision rule.

    Parameters
    ----------
    stack : StackArtifact
    X : table of shape (n_rows, n_columns)
        A frame is read by name, an array by position. One row may be a dict or a vector, several a list
        of dicts.
    outside : mapping of model name to predictions, optional
        For each `Outside` member, its predictions on these rows.

    Returns
    -------
    ndarray of shape (n_rows,), or (n_rows, n_outputs)
    """
    output = stack_output(stack, "predict", X, outside)
    if stack.target.classes is not None:
        output = labels_at(output, stack.target.classes)
    return output if stack.target.outputs else output[:, 0]


def predict_proba(stack: StackArtifact, X: TableLike, *, outside: OutsideColumns = None) -> np.ndarray:
    """Predict the probability of each class.

    Parameters
    ----------
    stack, X, outside
        As for `predict`.

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        The columns are in the order of `stack.classes`. For a multi-label y, each is the probability that its
        label is present.
    """
    return stack_output(stack, "predict_proba", X, outside)


def decision_function(stack: StackArtifact, X: TableLike, *, outside: OutsideColumns = None) -> np.ndarray:
    """Return the meta model's scores, where higher means likelier.

    Parameters
    ----------
    stack, X, outside
        As for `predict`.

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        For two classes the shape is (n_rows,), and the score is that of the second.
    """
    output = stack_output(stack, "decision_function", X, outside)
    return output[:, 0] if stack.target.n_classes == 2 else output


def transform(stack: StackArtifact, X: TableLike, *, outside: OutsideColumns = None) -> pd.DataFrame:
    """Return the meta matrix of new rows: the members' predictions, and then any passthrough columns.

    For the training rows use `oof_matrix`, since these predictions would come from models that saw them.

    Parameters
    ----------
    stack, X, outside
        As for `predict`.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
    """
    return meta_matrix(stack, X, outside).to_frame()


def oof_matrix(stack: StackArtifact) -> pd.DataFrame:
    """Return the out-of-fold meta matrix of the training rows, on which the meta model was fitted.

    Parameters
    ----------
    stack : StackArtifact
        A loaded stack must have been saved with `oof=True`.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        The rows are in the order of X. A row that no fold held out is NaN.
    """
    if (matrix := checked_stack(stack).meta.matrix) is None:
        raise InputError(
            "this stack has no out-of-fold results: it was loaded or imported without them, "
            "or its meta model was fitted on a plain table or under other members"
        )
    return matrix.to_frame()


def serving_summary(stack: StackArtifact) -> pd.DataFrame:
    """Say how each model of a stack predicts: from array forms, or through its estimator and why.

    This builds every form that is not built yet, so it also takes that cost off the first prediction.

    Parameters
    ----------
    stack : StackArtifact

    Returns
    -------
    DataFrame
        One row for each model and method, indexed by the model's name. The meta model is "meta", and the
        models of a nested stack are "outer/inner". `served_by` is "arrays", "estimator", "mixed" (nested
        stacks whose fold models differ) or "outside"; `reason` is empty where arrays serve every batch.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.cross_decomposition import PLSRegression
    >>> spec = sl.StackSpec([sl.ModelSpec("ridge", Ridge()), sl.ModelSpec("pls", PLSRegression())])
    >>> summary = sl.serving_summary(sl.fit_stack(spec, *load_diabetes(return_X_y=True)))
    >>> summary["served_by"].to_dict()
    {'ridge': 'arrays', 'pls': 'estimator', 'meta': 'arrays'}
    >>> summary.loc["pls", "reason"]
    'there is no converter for sklearn.PLSRegression'
    """
    found: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for name, method, way, reason in _ways(checked_stack(stack), ""):
        found.setdefault((name, method), []).append((way, reason))
    rows = []
    for (name, method), pairs in found.items():
        ways, reasons = (list(dict.fromkeys(filter(None, values))) for values in zip(*pairs))
        rows.append((name, method, ways[0] if len(ways) == 1 else "mixed", "; ".join(reasons)))
    return pd.DataFrame(rows, columns=["model", "method", "served_by", "reason"]).set_index("model")


def _ways(stack: StackArtifact, prefix: str) -> Iterator[tuple[str, str, str, str]]:
    for name, model in [*stack.members.items(), ("meta", stack.meta)]:
        if not served_methods(model):
            yield prefix + name, stack.members[name].method, "outside", "its predictions are passed in"
        for method in served_methods(model):
            stacks = [inner for inner in model.estimators if isinstance(inner, StackArtifact)]
            for inner in stacks:
                yield from _ways(inner, f"{prefix}{name}/")
            reasons = [form.reason for form in array_forms(model, method) if isinstance(form, NoForm)]
            if not stacks:
                limit = row_limit(model, method)
                reasons += ["its estimator is faster than its form"] * (limit == 0)
                note = f"beyond {limit} rows its estimator is faster, and serves" if limit < np.inf else ""
                yield prefix + name, method, *(("estimator", reasons[0]) if reasons else ("arrays", note))


def stack_output(
    stack: StackArtifact, method: str, X: TableLike, outside: OutsideColumns = None, forms: bool = True
) -> np.ndarray:
    """Return the meta model's aligned answer. If `forms` is false, estimators answer where present."""
    if method not in checked_stack(stack).meta.methods:
        raise InputError(
            f"this {stack.task} stack has no {method}: its meta model has {listing(stack.meta.methods)}"
        )
    engine = engine_for(stack, method, forms)
    given: Given = {}
    if outside or engine.outside:
        X = engine.table_of(X)
        given = _read_outside_members(engine, X, outside or {})
    try:
        return np.ascontiguousarray(engine.run(X, given, warns=True))
    except StackliteError as error:
        failure = error
    raise _with_row(failure, engine.run, engine.table_of(X), given)


def member_predictions(member: Member, X: TableLike) -> Predictions:
    """Return one member's columns for these rows."""
    return _predicted_matrix(member_engine(member), X, None).predictions[0]


def meta_matrix(stack: StackArtifact, X: TableLike, outside: OutsideColumns = None) -> MetaMatrix:
    """Return what the meta model reads for these rows."""
    return _predicted_matrix(engine_for(checked_stack(stack), None), X, outside)


def model_outputs(model: FittedModel, method: str, table: Table, forms: bool = True) -> list[np.ndarray]:
    """Return each of a model's estimators' aligned answers. `forms=False` avoids building forms."""
    return list(model_server(model, method, forms).answers(Batch(lambda: table)))


def outside_columns(member: Member, given: Any, n_rows: int, index: pd.Index | None) -> np.ndarray:
    """Turn an `Outside` member's predictions into its columns. Rows that it lacks are NaN."""
    with blaming(member.title):
        raw = read_outside(given, member.method, member.target, n_rows, index)
        known = ~np.isnan(raw).all(axis=1)
        aligned = align(raw[known], member.method, range(member.target.n_classes), member.target)
    return combine(
        [(known, member_columns(aligned, member.kind, member.target))], n_rows, member.kind, member.target
    )


def checked_stack(stack: StackArtifact) -> StackArtifact:
    if not isinstance(stack, StackArtifact):
        hint = ""
        if hasattr(stack, "stack_"):
            hint = "; pass the stack inside it, as in save(model.stack_, path)"
        elif hasattr(stack, "fit"):
            hint = "; from_sklearn(model) makes one of a fitted stacking estimator, also at a pipeline's end"
        raise InputTypeError(
            f"expected a fitted stack from fit_stack or load, not a {type(stack).__name__}{hint}"
        )
    return stack


def _predicted_matrix(engine: Engine, X: TableLike, outside: OutsideColumns) -> MetaMatrix:
    def answer(table: Table, given: Given, warns: bool = False) -> MetaMatrix:
        columns = engine.run(table, given, warns)
        return engine.matrix(engine.checked(table) if engine.raw else None, columns, index_of(table))

    table = engine.table_of(X)
    given = _read_outside_members(engine, table, outside or {})
    try:
        return answer(table, given, warns=True)
    except StackliteError as error:
        failure = error
    raise _with_row(failure, answer, table, given)


def _with_row(
    failure: StackliteError, answer: Callable[[Table, Given], object], table: Table, given: Given
) -> StackliteError:
    """Find the first row that fails alone by halving the batch, and return its error with its number."""

    def error_of(rows: slice) -> StackliteError | None:
        try:
            with muted():
                answer(slice_rows(table, rows), {name: columns[rows] for name, columns in given.items()})
        except StackliteError as error:
            return error
        return None

    first, end = 0, table.shape[0]
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (first, middle) if error_of(slice(first, middle)) else (middle, end)
    if table.shape[0] < 2 or (error := error_of(slice(first, end))) is None:
        return failure
    index = index_of(table)
    label = "" if index is None or str(index[first]) == str(first) else f" (index {quote(index[first])})"
    error.args = (f"row {first}{label}: {error}",)
    return error


def _read_outside_members(engine: Engine, table: Table, outside: Mapping[str, Any]) -> Given:
    """Return the columns of the members that were fitted elsewhere."""
    if strangers := [name for name in outside if name not in {member.name for member in engine.outside}]:
        raise InputError(f"outside has {listing(strangers)}, which is not an Outside member of this stack")
    given = {}
    for member in engine.outside:
        if member.name not in outside:
            raise InputError(
                f"{member.title} was fitted elsewhere; pass its columns {listing(member.outputs)} "
                f"for these rows as outside={{{quote(member.name)}: ...}}"
            )
        given[member.name] = outside_columns(member, outside[member.name], table.shape[0], index_of(table))
        if np.isnan(given[member.name]).any():
            raise InputError(f"{member.title}: the outside prediction lacks some of the rows of X")
    return given
