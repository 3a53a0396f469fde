"""The one rule that decides between classification and regression."""

from collections.abc import Sequence

import numpy as np

from stacklite.adapters.traits import declared_task
from stacklite.data.labels import is_numeric
from stacklite.data.vectors import read_numbers, read_rows
from stacklite.errors import check_choice
from stacklite.types import ColumnLike, Task
from stacklite.values.specs import TASKS, MetaModel, ModelSpec


def decide_task(
    task: Task | None, meta: "MetaModel | None", models: Sequence[ModelSpec] | None, y: ColumnLike
) -> Task:
    """Return the first answer among the given task, the meta model, the members and y.

    `models` is None where they are not known yet, as in `make_folds` and `starter_spec`. Only then can
    numbers in y be taken for classes without a classifier to say so.
    """
    check_choice("task", task, (*TASKS, None))
    if decided := task or declared_task(meta):
        return "classification" if decided == "classification" else "regression"
    classifies = any(map(_classifies, models or ())) or not is_numeric(y)
    return "classification" if classifies or (models is None and _looks_like_classes(y)) else "regression"


def _classifies(model: ModelSpec) -> bool:
    return declared_task(model.estimator) == "classification" or model.method not in ("auto", "predict")


def _looks_like_classes(y: ColumnLike) -> bool:
    """Whether the numbers in y are a few whole ones that repeat, or evenly used codes from 0 or 1 up."""
    numbers = read_numbers("y", read_rows("y", y, np.shape(y)[0], None))
    distinct, counts = np.unique(numbers, return_counts=True)
    if numbers.ndim == 2:
        return set(distinct) <= {0, 1}
    if (distinct % 1).any() or not 1 < len(distinct) <= len(numbers) / 2:
        return False
    # A count or an age thins out towards its ends; class codes do not.
    is_even = counts.min() >= max(10, counts.max() / 5)
    return len(distinct) <= 20 or (distinct[0] in (0, 1) and np.ptp(distinct) < len(distinct) and is_even)
