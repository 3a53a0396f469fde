"""Cross-validating the final model on the out-of-fold matrix, with the stack's own folds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from stacklite.artifact import Meta, StackArtifact
from stacklite.errors import warn
from stacklite.folds import Split
from stacklite.predictions import MetaMatrix
from stacklite.report.answers import Answers, final_answers
from stacklite.report.samples import training_sample
from stacklite.training.jobs import Plan, together
from stacklite.training.refit import plan_refit, refit_obstacle
from stacklite.training.scheduler import run_plan

_CELLS_AT_ONCE = 20_000_000  # each waiting fit holds its own copies of its training rows


def usable_splits(stack: StackArtifact, trains: bool) -> list[Split]:
    """The folds, cut to the rows that every member predicted; with `trains`, those with some to fit."""
    sample = training_sample(stack)
    covered = sample.matrix.covered
    counts = covered if sample.weights is None else covered & (sample.weights > 0)
    return [
        (np.sort(train[covered[train]]), test[covered[test]])
        for train, test in stack.folds or ()
        if counts[test].any() and (counts[train].any() or not trains)
    ]


def out_of_fold(stack: StackArtifact, n_jobs: int | None) -> tuple[list[np.ndarray], list[Answers]]:
    """The held-out rows of the folds to judge all models on, and the stack's answers if it has any."""
    splits, obstacle = usable_splits(stack, trains=True), refit_obstacle(stack.meta)
    if splits and not obstacle:
        whole = (stack.meta.title, training_sample(stack).matrix)
        (answers,) = cross_answers(stack.meta, [whole], splits, n_jobs)
        return [test for _, test in splits], answers
    if splits:
        warn(f"the stack has no row of its own, as the meta model cannot be fitted again: {obstacle}")
    return [test for _, test in usable_splits(stack, trains=False)], []


def cross_answers(
    meta: Meta, variants: Iterable[tuple[str, MetaMatrix]], splits: Sequence[Split], n_jobs: int | None
) -> Iterator[list[Answers]]:
    """For each titled matrix, each fold's answers by a final model fitted on its other rows."""
    plans = (
        _fold(meta, matrix, split, f"{title}, fold {number} of {len(splits)}")
        for title, matrix in variants
        for number, split in enumerate(splits, 1)
    )
    assert meta.matrix is not None
    size = max(2, _CELLS_AT_ONCE // meta.matrix.to_table().size)  # if sparse, the entries that it stores
    batches = iter(lambda: list(islice(plans, size)), [])
    answers = (own for batch in batches for own in run_plan(together(batch), n_jobs))
    return iter(lambda: list(islice(answers, len(splits))), [])


def _fold(meta: Meta, matrix: MetaMatrix, split: Split, title: str) -> Plan[Answers]:
    fitted = yield from plan_refit(meta, matrix, split[0], title)
    return final_answers(replace(fitted, matrix=None, y=None), matrix.take(split[1]), forms=False)
