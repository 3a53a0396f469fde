"""The five steps, and `fit_stack`, which chains them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stacklite.adapters.traits import decide_task
from stacklite.adapters.walk import is_frozen
from stacklite.data.casting import normalise, recast_columns
from stacklite.data.labels import read_target
from stacklite.data.selection import resolve
from stacklite.data.tables import as_table, index_of, library_of, take_columns, training_table
from stacklite.data.vectors import check_aligned, read_groups, read_weights
from stacklite.errors import InputError, InputTypeError, check_choice, listing, quote, warn
from stacklite.fitting.jobs import together
from stacklite.fitting.plans import (
    TITLE,
    _covered,
    _may_split,
    _provenance,
    plan_member,
    plan_meta,
    rehearse_meta,
)
from stacklite.fitting.recipe import make_recipe
from stacklite.fitting.reuse import adopt, reusable, reuse_keys
from stacklite.fitting.scheduler import run_plan
from stacklite.fitting.splits import make_folds
from stacklite.fitting.training_set import TrainingSet, read_training_set, without_columns
from stacklite.frozen import FrozenMap
from stacklite.serving.predict import member_predictions
from stacklite.values.artifact import Member, Meta, StackArtifact, assemble_stack
from stacklite.values.folds import Folds
from stacklite.values.predictions import MetaMatrix, Predictions
from stacklite.values.specs import (
    TASKS,
    ModelSpec,
    Outside,
    StackSpec,
    checked_meta,
    checked_models,
    checked_seed,
    checked_spec,
)


def fit_stack(
    spec: StackSpec,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    reuse: Any = (),
    n_jobs: int | None = None,
    progress: bool = False,
) -> StackArtifact:
    """Fit a stack.

    Parameters
    ----------
    spec : StackSpec
    X : table of shape (n_rows, n_columns)
        A pandas, Polars or Arrow table, an array, a list of rows or a sparse matrix.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), optional
        Rows of one group never stand on both sides of a split.
    sample_weight : array-like of shape (n_rows,), optional
        Reaches every fit, the meta model's too.
    reuse : sequence of StackArtifact
        Earlier stacks. A member that would be fitted in just the same way is taken from them.
    n_jobs : int, optional
        The budget of threads. By default that of an enclosing `joblib.parallel_config`, else every core
        that this process may use.
    progress : bool
        Show a bar; needs the `progress` extra.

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
    spec, X = checked_spec(spec), training_table(X)
    task = decide_task(spec.task, spec.meta, spec.models, y)
    folds = make_folds(spec.cv, X, y, groups=groups, shuffle=spec.shuffle, seed=spec.seed, task=task)
    passthrough = resolve(spec.passthrough, X, "passthrough")
    raw = take_columns(X, passthrough) if passthrough else None
    rehearse_meta(spec, read_training_set(take_columns(X, passthrough), y, task, sample_weight, folds), folds)

    shared: dict[str, Any] = {
        "task": task,
        "sample_weight": sample_weight,
        "seed": spec.seed,
        "n_jobs": n_jobs,
    }
    members = oof_predict(spec.models, X, y, folds, reuse=reuse, progress=progress, **shared)
    meta = fit_meta(spec.meta, build_meta_matrix(members, raw), y, **shared)
    return assemble_stack(members, meta, passthrough=passthrough, spec=spec)


def select_features(X: Any, features: Any) -> Any:
    """The chosen columns of X, as the same kind of table and with their dtypes.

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
    X: Any,
    y: Any,
    folds: Any,
    *,
    task: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
    reuse: Any = (),
    n_jobs: int | None = None,
    progress: bool = False,
) -> Mapping[str, Member]:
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
        Not needed if the folds were made with them.
    sample_weight, seed, reuse, n_jobs, progress
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    mapping of name to Member
        Each has its out-of-fold predictions in `oof`, and the fitted `estimators` that serve.
    """
    models, table, seed = checked_models(models), training_table(X), checked_seed(seed)
    task, earlier = decide_task(task, None, models, y), reusable(reuse)
    if not isinstance(folds, Folds) or groups is not None or folds.n_rows != table.shape[0]:
        folds = make_folds(folds, table, y, groups=groups, seed=seed, task=task)
    data = read_training_set(table, y, task, sample_weight, folds)
    recipes = [make_recipe(model, data, seed, f"model {quote(model.name)}") for model in models]
    keys = reuse_keys(recipes, data, folds)
    new = [recipe for recipe, key in zip(recipes, keys) if key not in earlier]
    fitted = iter(run_plan(together(plan_member(recipe, data, folds) for recipe in new), n_jobs, progress))
    if not all(isinstance(recipe.estimator, Outside) or is_frozen(recipe.estimator) for recipe in recipes):
        _warn_of_rare_classes(data, folds)
    return FrozenMap(
        (
            recipe.spec.name,
            adopt(earlier[key], recipe, data, folds) if key in earlier else replace(next(fitted), key=key),
        )
        for recipe, key in zip(recipes, keys)
    )


def _warn_of_rare_classes(data: TrainingSet, folds: Folds) -> None:
    if data.target.classes is None or not (n_classes := data.target.n_classes):
        return
    lacking = np.any([np.bincount(data.y[train], minlength=n_classes) == 0 for train, _ in folds], axis=0)
    if lacking.any():
        text = "is missing from the training rows of some folds, whose models give it probability 0"
    elif (lacking := np.bincount(data.y) < len(folds)).any():
        text = f"has fewer rows than there are folds ({len(folds)})"
    else:
        return
    warn(f"class {listing(data.target.classes[lacking].tolist())} {text}")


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
    return member_predictions(fitted, X)


Block = Member | Predictions


def build_meta_matrix(
    predictions: Mapping[str, Block] | Iterable[Block] | Block, raw: Any = None
) -> MetaMatrix:
    """Put models' columns side by side, with raw columns last.

    Parameters
    ----------
    predictions
        The result of `oof_predict`, or several results of `blend_predict`.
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
    if not blocks:
        raise InputError("a meta matrix needs at least one model's predictions")
    matrix = MetaMatrix(blocks)
    for block in blocks[1:]:
        if len(block) != len(matrix) or block.target != blocks[0].target:
            raise InputError(
                f"models {quote(blocks[0].name)} and {quote(block.name)} differ in rows or classes"
            )
        if block.index is not None and not block.index.equals(matrix.index):
            raise InputError(f"model {quote(block.name)} predicted rows with another index than the rest")
    if len({block.name for block in blocks}) < len(blocks):
        raise InputError("each model can be in a meta matrix only once; duplicate names were given")
    table = None if raw is None else as_table(raw)
    if table is None or table.shape[1] == 0:
        return matrix
    check_aligned(
        "raw", table if index_of(table) is not None else range(table.shape[0]), len(matrix), matrix.index
    )
    normalised = normalise(table)[0]
    return MetaMatrix(blocks, normalised.copy(), recast_columns(table, normalised))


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
    meta: Any,
    matrix: Any,
    y: Any,
    *,
    task: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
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
    task : {"classification", "regression"}, optional
        By default the members' task, or else the meta model's.
    groups : array-like of shape (n_rows,), optional
        For the meta model's own splits. A `MetaMatrix` knows those of its folds.
    unseen : bool
        Your word that the members never saw these rows, so that their predictions do not leak.
    sample_weight, seed, n_jobs
        As for `fit_stack` and `StackSpec`.

    Returns
    -------
    Meta
        The fitted model itself is its `estimator`.
    """
    check_choice("task", task, (*TASKS, None))
    meta, seed = checked_meta(meta), checked_seed(seed)
    matrix = matrix if isinstance(matrix, MetaMatrix) else training_table(matrix)
    origin = _provenance(matrix)
    if not (unseen or origin.get("out_of_fold", True)):
        raise InputError(
            "these predictions are not out of fold, and in-sample ones would leak; use oof_predict or "
            "oof_matrix, or pass unseen=True if the members never saw these rows"
        )
    n_rows, index = matrix.shape[0], matrix.index if isinstance(matrix, MetaMatrix) else index_of(matrix)
    target, encoded = read_target(y, decide_task(task or origin.get("task"), meta, (), y), n_rows, index)
    codes = read_groups(groups, n_rows, index)
    if isinstance(matrix, MetaMatrix):
        if target != (theirs := matrix.predictions[0].target):
            raise InputError(f"the members were fitted for {theirs!r}, but this is {target!r}")
        codes = matrix.groups if codes is None else codes
    elif origin.get("grouped") and codes is None and _may_split(meta):
        raise InputError(
            "these predictions come from grouped folds; pass groups= for the meta model's own splits"
        )
    weights = read_weights(sample_weight, n_rows, index)
    order = {key: origin[key] for key in ("time_ordered", "gap") if key in origin}
    rows = without_columns(target, encoded, weights=weights, groups=codes, **order)
    fitted = run_plan(plan_meta(meta, matrix, rows, seed, TITLE), n_jobs)
    if left_out := n_rows - np.count_nonzero(_covered(matrix)):
        warn(f"{left_out} of {n_rows} rows were never held out, so they do not train the meta model")
    return fitted
