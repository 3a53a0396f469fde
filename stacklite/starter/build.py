"""From a raw table and its target to a spec."""

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from stacklite.data.casting import normalise
from stacklite.data.labels import read_target
from stacklite.data.selection import resolve
from stacklite.data.tables import Table, index_of, take_columns, training_table
from stacklite.data.vectors import read_groups, read_rows
from stacklite.data.written import misread
from stacklite.errors import InputError, check_choice, quote
from stacklite.fitting.copies import find_copies
from stacklite.fitting.training_set import decide_task
from stacklite.metrics.objectives import SQUARED, objective_of
from stacklite.starter.lineup import Setting, starter_members
from stacklite.starter.preprocessing import Steps
from stacklite.starter.roles import sort_columns
from stacklite.types import ColumnLike, Metrics, TableLike, Task
from stacklite.values.specs import StackSpec

_SMALLEST_TABLE = 10


def starter_spec(
    X: TableLike,
    y: ColumnLike,
    *,
    task: Task | None = None,
    metric: Metrics | None = None,
    groups: ColumnLike | str | None = None,
    time_ordered: bool = False,
    seed: int = 0,
) -> StackSpec:
    """Return a good first stack for a raw table, scaled to its size. Nothing is fitted.

    The table may hold numbers, categories, dates and free text, and values may be missing. Constant columns
    are left out, and so are identifiers, with a warning. Every member has an array form.

    Parameters
    ----------
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    task : {"classification", "regression"}, optional
        By default y counts as classes if it is not numbers, or whole numbers with at most 20 distinct
        values, or evenly used codes from 0 or 1 up. The spec's `task` shows the choice.
    metric : str, scorer or function, optional
        The spec's metric, as `leaderboard` takes it. For regression the members are trained for it too.
    groups : array-like of shape (n_rows,) or str, optional
        The name of the column of X that holds the groups, as in `StackSpec`. Or the groups themselves, which
        `fit_stack` must then get too. The spec holds nothing that would split them.
    time_ordered : bool
        The rows are in time order: every fold then trains on earlier rows only.
    seed : int

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> spec = starter_spec(*load_wine(return_X_y=True, as_frame=True))
    >>> spec.task, [model.name for model in spec.models]
    ('classification', ['linear', 'trees', 'boosted', 'network', 'piecewise'])
    """
    check_choice("time_ordered", time_ordered, (True, False))
    table = training_table(X)
    n_rows, index = table.shape[0], index_of(table)
    if n_rows < _SMALLEST_TABLE:
        raise InputError(f"a starter stack needs at least {_SMALLEST_TABLE} rows, and X has {n_rows}")
    values = read_rows("y", y, n_rows, index)
    if task != "classification":
        _refuse_numbers_as_classes(values)
    objective = objective_of(metric)
    task = decide_task(task or (objective and "regression"), None, None, values)
    target, encoded = read_target(values, task, n_rows, None)
    _refuse_target_in(table, values)
    column = groups if isinstance(groups, str) else None
    if column is not None:
        groups = take_columns(table, resolve(column, table, "groups"))
        # A constant column is left out below, and the others keep their positions.
        table = table.assign(**{column: 0})
    codes = read_groups(groups, n_rows, index)
    units = n_rows if codes is None else int(codes.max()) + 1
    table, schema = normalise(table)
    columns = sort_columns(table, schema, time_ordered, codes)
    # The folds only weigh the members, which serve from a refit. So where fits are long, three will do.
    is_slow = len(columns.used) > 40 or columns.texts or target.n_classes > 8
    folds = 5 if n_rows <= (3000 if is_slow else 10_000) else 3
    if not time_ordered:
        commonest = int(np.bincount(encoded).max()) if target.n_classes else n_rows
        if (folds := min(folds, units, commonest)) < 2:
            raise InputError("there is only one group" if units < 2 else "y has no class with two rows")
    # Target encoding makes a column for each class, and needs each class in each of its own folds.
    means = target.n_classes <= 2 or (
        target.n_classes <= 8 and np.bincount(encoded).min() >= 10 and not time_ordered
    )
    setting = Setting(
        Steps(columns, target, n_rows, means=bool(means) and not target.outputs),
        features=None if len(columns.used) == table.shape[1] else columns.used,
        target=target,
        objective=objective if objective and target.task == "regression" else SQUARED,
        rows=n_rows,
        sparse=schema.container == "sparse",
        independent=codes is None and not time_ordered and find_copies(table, encoded) is None,
    )
    members, cv = tuple(starter_members(setting)), TimeSeriesSplit(folds) if time_ordered else folds
    grouping = True if column is None and codes is not None else column
    return StackSpec(members, cv=cv, seed=seed, task=target.task, groups=grouping, metric=metric)


def _refuse_numbers_as_classes(values: pd.Series | pd.DataFrame) -> None:
    texts = pd.DataFrame(values).select_dtypes(exclude=["number", "bool", "category"])
    for name in texts:
        distinct = texts[name].dropna().unique()
        if any(isinstance(value, str) for value in distinct) and (cause := misread(distinct, is_target=True)):
            raise InputError(f'y {cause}, or say with task="classification" that they are classes')


def _refuse_target_in(table: Table, values: pd.Series | pd.DataFrame) -> None:
    if isinstance(table, pd.DataFrame):
        for name, own in pd.DataFrame(values).items():
            if isinstance(name, str) and name in table and table[name].tolist() == own.tolist():
                raise InputError(f"X holds the target, as column {quote(name)}, which would leak; drop it")
