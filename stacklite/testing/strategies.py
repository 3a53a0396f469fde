"""Hypothesis strategies. Folds and specs are drawn to suit a data set, so draw that first."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.sparse import csr_matrix
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stacklite as sl
from stacklite.adapters.traits import methods_of
from stacklite.errors import InputError, check_choice
from stacklite.testing.trials import Dataset
from stacklite.types import Estimator, Serve, Task

TableKind: TypeAlias = Literal["frame", "array", "sparse"]
FoldKind: TypeAlias = Literal["partition", "repeated", "holdout", "time"]
FOLD_KINDS = get_args(FoldKind)

_NEW_ROWS = 7
_MIN_GROUPS = 12
_SEEDS = st.integers(0, 2**32 - 1)
_NAMES = ("age", "fixed acidity", "größe", "a_b", "0", "x1", "Z", "rate.%")
_LABELS = ((0, 1, 2, 3, 4), (7, -1, 30, 2, 10), ("b", "a", "<=50K", "10", "9"), (2.0, 1.0, -4.0, 8.0, 0.0))


@st.composite
def datasets(
    draw: st.DrawFn,
    *,
    task: Task | None = None,
    min_rows: int = 48,
    max_rows: int = 72,
    max_columns: int = 5,
    max_classes: int = 4,
    max_outputs: int = 1,
    containers: Sequence[TableKind] = ("frame", "array"),
    grouped: bool | None = False,
    weighted: bool | None = False,
) -> Dataset:
    """Draw small tables of finite numbers, with a target that can be learned.

    Labels are integers, floats, text, booleans or categoricals, in no order, and no class is rare. Frames
    have awkward column names and a shuffled index.

    Parameters
    ----------
    task : {"classification", "regression"}, optional
        By default it is drawn.
    min_rows, max_rows : int
        Both must be at least 24.
    max_columns, max_classes, max_outputs : int
        2 to 8 columns and 2 to 5 classes. Several outputs of a classification are multi-label.
    containers : sequence of {"frame", "array", "sparse"}
    grouped, weighted : bool or None
        Whether it has groups, or sample weights. With None that is drawn.
    """
    check_choice("task", task, (*get_args(Task), None))
    if not (2 * _MIN_GROUPS <= min_rows <= max_rows and 2 <= max_columns <= 8 and 2 <= max_classes <= 5):
        raise InputError("datasets needs 24 <= min_rows <= max_rows, 2 to 8 columns and 2 to 5 classes")
    task = task or draw(st.sampled_from(get_args(Task)))
    container = draw(_choices("containers", containers, get_args(TableKind)))
    n_rows, n_columns = draw(st.integers(min_rows, max_rows)), draw(st.integers(2, max_columns))
    n_outputs, generator = draw(st.integers(1, max_outputs)), np.random.default_rng(draw(_SEEDS))

    table: Any = generator.normal(size=(n_rows + _NEW_ROWS, n_columns))
    if container == "sparse":
        table[generator.random(table.shape) < 0.3] = 0
    y: Any = table[:n_rows] @ generator.normal(size=(n_columns, n_outputs))
    y += generator.normal(scale=0.7, size=y.shape)
    if n_outputs == 1:
        y = y[:, 0] if task == "regression" else draw(_drawn_labels(y[:, 0], max_classes))
    elif task == "classification":
        y = (y > np.median(y, axis=0)).astype(int)
    if container == "frame":
        names = draw(st.permutations(_NAMES))[:n_columns]
        table = pd.DataFrame(table, columns=names, index=generator.permutation(len(table)))
        y = (pd.Series if n_outputs == 1 else pd.DataFrame)(y, index=table.index[:n_rows])
    else:
        table, y = csr_matrix(table) if container == "sparse" else table, np.asarray(y)

    groups = weights = None
    if draw(_flags(grouped)):
        codes = generator.permutation(n_rows) % draw(st.integers(_MIN_GROUPS, n_rows // 2))
        groups = np.char.mod("site %d", codes) if draw(st.booleans()) else 3 * codes - 5
    if draw(_flags(weighted)):
        weights = generator.uniform(0.2, 3, n_rows)
    return Dataset(table[:n_rows].copy(), y, table[n_rows:].copy(), task, groups, weights)


@st.composite
def folds(
    draw: st.DrawFn, data: Dataset, *, kinds: Sequence[FoldKind] = FOLD_KINDS, max_folds: int = 4
) -> sl.Folds:
    """Draw folds over a data set. All but the time-ordered ones keep its groups whole.

    Parameters
    ----------
    data : Dataset
    kinds : sequence of {"partition", "repeated", "holdout", "time"}
        A partition holds each row out once, and "repeated" does so twice. A holdout leaves some rows always
        in training. With "time", the past predicts the future.
    max_folds : int
        The most folds in one repetition.
    """
    kind, n_folds = draw(_choices("kinds", kinds, FOLD_KINDS)), draw(st.integers(2, max_folds))
    rows = np.arange(len(np.asarray(data.y)))
    splits = []
    if kind == "time":
        blocks = np.array_split(rows[len(rows) // 2 :], n_folds)
        splits = [(rows[: block[0]], block) for block in blocks]
    for _ in range({"time": 0, "repeated": 2}.get(kind, 1)):
        units = rows if data.groups is None else np.unique(np.asarray(data.groups), return_inverse=True)[1]
        fold = (np.random.default_rng(draw(_SEEDS)).permutation(units.max() + 1) % n_folds)[units]
        splits += [(rows[fold != number], rows[fold == number]) for number in range(n_folds)]
    chosen = splits[:1] if kind == "holdout" else splits
    return sl.make_folds(chosen, data.X, data.y, groups=data.groups, task=data.task)


@st.composite
def model_specs(
    draw: st.DrawFn,
    data: Dataset,
    *,
    name: str = "model",
    estimators: Sequence[Estimator] | None = None,
    serves: Sequence[Serve] = ("refit", "blend"),
) -> sl.ModelSpec:
    """Draw one member for a data set: an estimator, some columns, one of its methods, and a way of serving.

    Parameters
    ----------
    data : Dataset
    name : str
    estimators : sequence of estimators, optional
        By default quick linear models, pipelines, trees, forests and LightGBM.
    serves : sequence of {"refit", "blend"}
    """
    estimator = draw(st.sampled_from(_quick_members(data) if estimators is None else estimators))
    method: Any = draw(st.sampled_from(("auto", *methods_of(estimator, data.task))))
    features = draw(st.none() | _drawn_selectors(data))
    return sl.ModelSpec(name, estimator, features, method, draw(st.sampled_from(serves)))


@st.composite
def stack_specs(
    draw: st.DrawFn,
    data: Dataset,
    *,
    max_models: int = 3,
    estimators: Sequence[Estimator] | None = None,
    metas: Sequence[Estimator | None] | None = None,
    serves: Sequence[Serve] = ("refit", "blend"),
    passthrough: bool | None = None,
    fold_kinds: Sequence[FoldKind] = FOLD_KINDS,
) -> sl.StackSpec:
    """Draw whole stacks for a data set.

    Parameters
    ----------
    data : Dataset
    max_models : int
        The most members.
    estimators, serves
        As for `model_specs`.
    metas : sequence of estimators or None, optional
        The meta models to draw from; by default stacklite's own and well-conditioned linear ones.
    passthrough : bool or None
        Whether raw columns reach the meta model. With None that is drawn.
    fold_kinds
        As `kinds` for `folds`. A partition may also come as an integer `cv`.
    """
    names = ("first", "the second", *(f"m{number}" for number in range(3, max_models + 1)))
    models = [
        draw(model_specs(data, name=name, estimators=estimators, serves=serves))
        for name in names[: draw(st.integers(1, max_models))]
    ]
    cv: st.SearchStrategy[Any] = folds(data, kinds=fold_kinds)
    return sl.StackSpec(
        tuple(models),
        meta=draw(st.sampled_from([*_exact_linear_models(data), None] if metas is None else metas)),
        passthrough=draw(st.just(True) | _drawn_selectors(data)) if draw(_flags(passthrough)) else (),
        cv=draw(st.integers(2, 4) | cv if "partition" in fold_kinds else cv),
        shuffle=draw(st.booleans()),
        seed=draw(_SEEDS),
        task=data.task,
    )


def _flags(flag: bool | None) -> st.SearchStrategy[bool]:
    return st.booleans() if flag is None else st.just(flag)


def _choices(what: str, chosen: Sequence[str], known: tuple[str, ...]) -> st.SearchStrategy[str]:
    for choice in chosen:
        check_choice(f"each of {what}", choice, known)
    return st.sampled_from(chosen)


@st.composite
def _drawn_labels(draw: st.DrawFn, scores: np.ndarray, max_classes: int) -> Any:
    n_classes = draw(st.integers(2, max_classes))
    names = draw(st.sampled_from(_LABELS + ((True, False),) * (n_classes == 2)))[:n_classes]
    labels = np.array(names)[scores.argsort().argsort() * n_classes // len(scores)]
    return pd.Categorical(labels, categories=names) if draw(st.booleans()) else labels


@st.composite
def _drawn_selectors(draw: st.DrawFn, data: Dataset) -> Any:
    width = data.X.shape[1]
    positions = draw(st.permutations(range(width)))[: draw(st.integers(1, width))]
    spellings = [positions, [p in positions for p in range(width)], slice(positions[0], None)]
    if isinstance(data.X, pd.DataFrame) and data.X.columns.inferred_type == "string":
        spellings.append(data.X.columns[positions].tolist())
    return draw(st.sampled_from(spellings))


def _exact_linear_models(data: Dataset) -> list[Any]:
    """Return models that are solved to the last digits, so that the order of a sum does not matter."""
    if data.task == "regression":
        return [Ridge(tol=1e-14)]
    single = [LogisticRegression(solver="newton-cholesky", tol=1e-12)] if np.asarray(data.y).ndim == 1 else []
    return [RidgeClassifier(tol=1e-14), *single]


def _quick_members(data: Dataset) -> list[Any]:
    tree, forest, booster = (
        (DecisionTreeRegressor, RandomForestRegressor, LGBMRegressor)
        if data.task == "regression"
        else (DecisionTreeClassifier, RandomForestClassifier, LGBMClassifier)
    )
    members = [
        *_exact_linear_models(data),
        make_pipeline(MaxAbsScaler(), _exact_linear_models(data)[-1]),
        tree(),
        forest(3, max_depth=3),
    ]
    if np.asarray(data.y).ndim == 1:
        members.append(booster(n_estimators=4, min_child_samples=3, verbose=-1))
    if data.task == "classification":
        members.append(Ridge(tol=1e-14))  # a regressor may be a member of a classification
    return members
