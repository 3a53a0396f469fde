"""The five steps, and `fit_stack`, which chains them.

    select_features     a table                      -> some of its columns
    oof_predict         models, X, y and folds       -> members, each with its out-of-fold predictions
    blend_predict       members and new rows         -> their predictions
    build_meta_matrix   predictions and raw columns  -> the meta matrix
    fit_meta            the meta matrix and y        -> the meta model

`make_folds` comes before them, and `assemble_stack` puts their results together. The functions that fit
import `fitting` when they are called, because it needs scikit-learn and the others must work without it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, overload

from stacklite.data.casting import normalise, recast_columns
from stacklite.data.selection import resolve
from stacklite.data.tables import as_table, index_of, library_of, take_columns, training_table
from stacklite.data.vectors import check_aligned
from stacklite.errors import InputError, InputTypeError, check_choice, quote, warn
from stacklite.frozen import FrozenMap
from stacklite.serving.predict import member_predictions
from stacklite.types import CV, ColumnLike, Metrics, Selector, TableLike, TableT, Task
from stacklite.values.artifact import StackArtifact, assemble_stack
from stacklite.values.fitted import Member, Meta
from stacklite.values.folds import Folds
from stacklite.values.origins import origin_of_new_rows
from stacklite.values.predictions import (
    MetaMatrix,
    Predictions,
    covered_rows,
    provenance_of,
    refuse_in_sample,
)
from stacklite.values.snapshots import peek
from stacklite.values.specs import (
    MetaModel,
    ModelSpec,
    Outside,
    StackSpec,
    checked_meta,
    checked_metric,
    checked_models,
    checked_seed,
    checked_spec,
)

Earlier: TypeAlias = StackArtifact | Mapping[str, Member] | Member
Block: TypeAlias = Member | Predictions


def fit_stack(
    spec: StackSpec,
    X: TableLike,
    y: ColumnLike,
    *,
    groups: ColumnLike | str | int | None = None,
    sample_weight: ColumnLike | None = None,
    reuse: Earlier | Iterable[Earlier] = (),
    n_jobs: int | None = None,
    progress: bool = False,
    errors: Literal["raise", "skip"] = "raise",
) -> StackArtifact:
    """Fit the members on shared folds, and the meta model on their out-of-fold predictions.

    Parameters
    ----------
    spec : StackSpec
    X : table of shape (n_rows, n_columns)
        A pandas, Polars or Arrow table, an array, a list of rows or a sparse matrix.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), optional
        Rows of one group never stand on both sides of a split. A name or position is a column of X that holds
        the groups, as in `StackSpec`; no model then reads it.
    sample_weight : array-like of shape (n_rows,), optional
        Reaches every fit, the meta model's too.
    reuse : sequence of StackArtifact
        Earlier stacks. A member that would be fitted in just the same way is taken from them.
    n_jobs : int, optional
        The budget of threads. By default that of an enclosing `joblib.parallel_config`, else every core
        that this process may use.
    progress : bool
        Show a bar; needs the `progress` extra.
    errors : {"raise", "skip"}
        With "skip", a member that fails is left out with a warning that says why, and the stack's `spec`
        lists only the others. It is still an error if all fail, or if the meta model does.

    Returns
    -------
    StackArtifact
        The fitted stack, for `predict`, `save` and the reports.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> spec = sl.StackSpec([
    ...     sl.ModelSpec("sepals", GaussianNB(), features=[0, 1]),
    ...     sl.ModelSpec("petals", GaussianNB(), features=["petal length (cm)", "petal width (cm)"]),
    ... ])
    >>> sl.predict(sl.fit_stack(spec, X, y), X.iloc[[0, 75, 140]]).tolist()
    [0, 1, 2]
    """
    from stacklite.fitting import group_column, plans, skipping, splits, training_set

    # Read the input once. The steps then take `data` in place of X and y.
    given = checked_spec(spec)
    unseen = _refuse_in_sample_features(given.models, X)
    X = training_table(X)
    spec, groups = group_column.take_groups(given, X, groups)
    task = training_set.decide_task(spec.task, spec.meta, spec.models, y)
    data = training_set.read_training_set(X, y, task, sample_weight)
    passthrough = resolve(spec.passthrough, X, "passthrough")
    shared: dict[str, Any] = {"task": task, "seed": spec.seed}

    # Make the folds, and find any mistake in the meta model before the long work starts.
    folds = splits.make_folds(spec.cv, X, data, groups=groups, shuffle=spec.shuffle, **shared)
    group_column.demand_groups(spec, folds.groups)
    data = data.split_by(folds)
    plans.rehearse_meta(spec, data.columns(passthrough), folds)

    # The steps. `blend_predict` has its turn when the stack predicts new rows.
    options: dict[str, Any] = {"reuse": reuse, "progress": progress, "errors": errors}
    members = oof_predict(spec.models, data, data, folds, n_jobs=n_jobs, **options, **shared)
    given, spec = (skipping.spec_of_survivors(each, members, task) for each in (given, spec))
    raw = select_features(X, passthrough) if passthrough else None
    matrix = build_meta_matrix(members, raw)
    meta = fit_meta(spec.meta, matrix, data, metric=spec.metric, unseen=unseen, n_jobs=n_jobs, **shared)
    return assemble_stack(members, meta, passthrough=passthrough, spec=given)


@overload
def select_features(X: TableT, features: Selector | None) -> TableT: ...
@overload
def select_features(X: TableLike, features: Selector | None) -> Any: ...
def select_features(X: Any, features: Selector | None) -> Any:
    """Return the chosen columns of X, as the same kind of table and with their dtypes.

    Parameters
    ----------
    X : table of shape (n_rows, n_columns)
        A list of rows comes back as an array.
    features : selector
        Names, positions, a slice, a mask or a callable, as in `ColumnTransformer`; None or True for all.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"a": [1, 2], "b": [3.0, 4.0], "c": ["x", "y"]})
    >>> list(select_features(X, ["c", 0]))
    ['c', 'a']
    """
    table = as_table(X)
    positions = resolve(features, table, "the selection")
    if library_of(X) in ("polars", "pyarrow") and hasattr(X, "select"):
        return X.select([table.columns[p] for p in positions])
    chosen = take_columns(table, positions)
    return chosen.copy() if chosen is table else chosen


def oof_predict(
    models: Iterable[ModelSpec] | ModelSpec,
    X: TableLike,
    y: ColumnLike,
    folds: CV,
    *,
    task: Task | None = None,
    groups: ColumnLike | str | int | None = None,
    sample_weight: ColumnLike | None = None,
    seed: int = 0,
    reuse: Earlier | Iterable[Earlier] = (),
    n_jobs: int | None = None,
    progress: bool = False,
    errors: Literal["raise", "skip"] = "raise",
) -> FrozenMap[str, Member]:
    """Fit each model on each fold and predict the rows that the fold holds out.

    Parameters
    ----------
    models : sequence of ModelSpec
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    folds : Folds
        Or anything else that `make_folds` takes.
    task : {"classification", "regression"}, optional
        By default classification if a model is a classifier or y is not numeric.
    groups : array-like of shape (n_rows,), optional
        As for `fit_stack`. An array is not needed if the folds were made with it.
    sample_weight, seed, reuse, n_jobs, progress, errors
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    mapping of name to Member
        Each has its out-of-fold predictions in `oof`, and the fitted `estimators` that serve. Results for
        the same rows and y join with `|`.
    """
    from stacklite.fitting import group_column, plans, splits, training_set

    models, seed = checked_models(models), checked_seed(seed)
    check_choice("errors", errors, ("raise", "skip"))
    _refuse_in_sample_features(models, X)
    row_groups = None
    if not isinstance(X, training_set.TrainingSet):  # or `fit_stack` has dealt with the groups
        X = training_table(X)
        spec, row_groups = group_column.take_groups(StackSpec(models), X, groups)
        models = spec.models
    task = training_set.decide_task(task, None, models, y)
    data = training_set.read_training_set(X, y, task, sample_weight)
    if not isinstance(folds, Folds) or row_groups is not None or folds.n_rows != data.n_rows:
        folds = splits.make_folds(folds, X, data, groups=row_groups, seed=seed, task=task)
    if folds.guessed_task not in (None, task):
        warn(
            f"make_folds took y for {folds.guessed_task}, but the task is {task}; "
            f"pass task={quote(task)} to make_folds to get the folds of fit_stack"
        )
    members = plans.fit_members(
        models, data.split_by(folds), folds, seed, reuse, n_jobs, progress, errors == "skip"
    )
    return FrozenMap((member.name, member) for member in members)


def _refuse_in_sample_features(models: Sequence[ModelSpec], X: TableLike) -> bool:
    """Refuse another stack's in-sample predictions as input. Return whether every model says `unseen`."""
    for model in models:
        if not model.unseen:
            given = peek(model, "estimator")
            what, table = (
                (f"model {quote(model.name)}", given.predictions) if isinstance(given, Outside) else ("X", X)
            )
            refuse_in_sample(table, what, "pass unseen=True to each ModelSpec")
    return all(model.unseen for model in models)


@overload
def blend_predict(fitted: Member, X: TableLike) -> Predictions: ...
@overload
def blend_predict(fitted: Mapping[str, Member], X: TableLike) -> FrozenMap[str, Predictions]: ...
def blend_predict(fitted: Member | Mapping[str, Member], X: TableLike) -> Any:
    """Predict new rows with members, as they would in a stack.

    A member that serves with its fold models gives their mean, or their vote for multiclass labels.

    Parameters
    ----------
    fitted : mapping of name to Member, or one Member
        From `oof_predict` or `stack.members`.
    X : table of shape (n_rows, n_columns)
        The whole table; each member picks its columns.

    Returns
    -------
    mapping of name to Predictions, or the Predictions of the one member
        `build_meta_matrix` takes either.
    """
    members = fitted if isinstance(fitted, Mapping) else {"": fitted}
    if strangers := [type(member).__name__ for member in members.values() if not isinstance(member, Member)]:
        raise InputTypeError(
            f"expected the result of oof_predict, stack.members or one member, not a {strangers[0]}"
        )
    blocks = {name: member_predictions(member, X) for name, member in members.items()}
    if any(len(block) > 1 for block in blocks.values()):  # no meta model is fitted on one row
        table = origin_of_new_rows(X)
        blocks = {name: replace(block, predicted=table) for name, block in blocks.items()}
    return FrozenMap(blocks) if isinstance(fitted, Mapping) else blocks[""]


def build_meta_matrix(
    predictions: Mapping[str, Block] | Iterable[Block] | Block, raw: TableLike | None = None
) -> MetaMatrix:
    """Put models' columns side by side, with raw columns last.

    Parameters
    ----------
    predictions : mapping or sequence
        The result of `oof_predict` or of `blend_predict`, or a list of members or of their predictions.
    raw : table of shape (n_rows, n_raw), optional
        Columns of X to pass through, as from `select_features`. Their dtypes are kept.

    Returns
    -------
    MetaMatrix
        It knows whether it is out of fold; `to_frame()` gives the DataFrame.
    """
    if isinstance(predictions, Mapping):
        predictions = predictions.values()
    blocks = tuple(map(_as_predictions, predictions if isinstance(predictions, Iterable) else [predictions]))
    matrix = MetaMatrix(blocks)
    raw = raw.to_frame() if isinstance(raw, MetaMatrix | Predictions) else raw
    table = None if raw is None else as_table(raw)
    if table is None or table.shape[1] == 0:
        return matrix
    check_aligned(
        "raw", table if index_of(table) is not None else range(table.shape[0]), len(matrix), matrix.index
    )
    own = normalise(table)[0].copy()
    if provenance_of(table):
        own.attrs = table.attrs
    return MetaMatrix(blocks, own, recast_columns(table, own))


def _as_predictions(block: Block) -> Predictions:
    if isinstance(block, Predictions):
        return block
    if not isinstance(block, Member):
        raise InputTypeError(
            f"expected results of oof_predict or blend_predict, not a {type(block).__name__}; "
            "predictions made elsewhere join a stack through Outside"
        )
    if block.oof is None:
        raise InputError(
            f"{block.title} has no out-of-fold predictions: it was loaded or imported without them"
        )
    return block.oof


def fit_meta(
    meta: "MetaModel | None",
    matrix: MetaMatrix | TableLike,
    y: ColumnLike,
    *,
    task: Task | None = None,
    groups: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    metric: Metrics | None = None,
    seed: int = 0,
    unseen: bool = False,
    n_jobs: int | None = None,
) -> Meta:
    """Fit the meta model on the rows that every member predicted.

    Parameters
    ----------
    meta : estimator, StackSpec or None
        None is `LogPool` for classes and `NonNegativeBlend` for regression.
    matrix : MetaMatrix or table of shape (n_rows, n_columns)
        From `build_meta_matrix` or `oof_matrix`. Predictions of serving models, as from `transform`, are
        refused. A table of your own is taken on trust.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        For out-of-fold predictions, it must be the y that the members were fitted on.
    task : {"classification", "regression"}, optional
        By default the members' task, or else the meta model's.
    groups : array-like of shape (n_rows,), optional
        For the meta model's own splits. A `MetaMatrix` knows those of its folds.
    unseen : bool
        Your promise that the members never trained on these rows. The matrix may then come from
        `blend_predict` or `transform`, as when you fit the meta model on a held-out set.
    sample_weight, metric, seed, n_jobs
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    Meta
        The fitted model itself is its `estimator`.
    """
    from stacklite.fitting import meta_model, plans, scheduler

    meta, seed = checked_meta(meta), checked_seed(seed)
    matrix = matrix if isinstance(matrix, MetaMatrix) else training_table(matrix)
    if not unseen:
        refuse_in_sample(matrix, "the meta matrix", "pass unseen=True")
    rows = meta_model.read_meta_rows(meta, matrix, y, task, groups, sample_weight)
    metrics = meta_model.meta_metrics(checked_metric(metric), meta, matrix, rows.y)
    fitted = scheduler.run_plan(plans.plan_meta(meta, matrix, rows, seed, metrics), n_jobs)
    if left_out := rows.n_rows - covered_rows(matrix).sum():
        warn(f"{left_out} of {rows.n_rows} rows were never held out, so they do not train the meta model")
    return fitted
