"""The generic learner: one plain fit per part. Every other learner is held to its results."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier

from stacklite.adapters.clones import fill_seeds, thread_budget
from stacklite.adapters.contract import Rows
from stacklite.adapters.label_codes import encode_labels
from stacklite.adapters.level_records import record_levels
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.sklearn.adapter import draws_from_svm_generator
from stacklite.adapters.walk import last_step
from stacklite.data.tables import copy_rows
from stacklite.fitting.costs import guess_cost
from stacklite.fitting.held_out import held_out_answer
from stacklite.fitting.jobs import Done, Job, Plan
from stacklite.fitting.own_folds import folds_supplied
from stacklite.fitting.recipe import Recipe, with_last_step
from stacklite.fitting.training_set import TrainingSet
from stacklite.models import Average, LogPool
from stacklite.process import svm_generator
from stacklite.serving.responses import align, member_columns
from stacklite.values.snapshots import fresh


@dataclass(frozen=True, eq=False)
class Part:
    """One fit that is asked of a learner: a fold or the refit.

    `train` is None for all rows, and `test` where nothing is held out. Only a part that `serves` keeps
    its estimator.
    """

    name: str
    train: np.ndarray | None
    test: np.ndarray | None
    serves: bool


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of one part: an estimator that serves, predictions for held-out rows, or both."""

    estimator: Any = None
    class_order: tuple[int, ...] = ()
    rows: np.ndarray | None = None
    values: np.ndarray | None = None
    seconds: float = 0.0
    stopped_at: dict[str, float] | None = None


#: A function to call in place of `fit`. It takes the estimator, its rows and their classes, and returns
#: where the training stopped.
Train = Callable[[Any, Rows, tuple[int, ...]], dict[str, float]]


def learn_generic(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    done = yield [job_for(recipe, data, part, partial(fit_part, recipe, part)) for part in parts]
    return timed(done)


def job_for(recipe: Recipe, data: TrainingSet, part: Part, run: Callable[[TrainingSet, int], Any]) -> Job:
    """Make a job that costs about as much as one fit of the recipe on the part."""
    n_rows = data.n_rows if part.train is None else len(part.train)
    return Job(recipe.title, part.name, run, data, guess_cost(recipe, data, n_rows))


def timed(done: Sequence[Done]) -> list[Fit]:
    """Return the jobs' fits, each with the time that it took."""
    return [replace(one.value, seconds=one.seconds) for one in done]


def fit_part(recipe: Recipe, part: Part, data: TrainingSet, threads: int, train: Train | None = None) -> Fit:
    """Fit a fresh copy on the part's rows and predict its held-out ones."""
    estimator, y, stopped_at = fresh(recipe.estimator), copy_rows(data.y, part.train), None
    class_order: tuple[int, ...] = ()
    if recipe.classifies and (classes := data.target.classes) is not None and data.target.n_classes:
        present = np.bincount(y, minlength=len(classes)) > 0
        knows_all = type(estimator) in (Average, LogPool) and estimator.n_classes == len(classes)
        class_order = tuple(np.flatnonzero(present | knows_all | recipe.on_labels).tolist())
        if recipe.on_labels:
            y, spelled = classes[y], classes.tolist()
        else:  # some estimators insist on codes with no gaps
            y, spelled = np.searchsorted(class_order, y), list(range(len(class_order)))
            encode_labels(estimator, classes, class_order)
    if len(class_order) == 1:
        return finish_part(recipe, part, data, threads, DummyClassifier().fit(y[:, None], y), class_order)
    with folds_supplied(estimator, data, part.train, recipe.seed), thread_budget(estimator, threads):
        fill_seeds(estimator, recipe.seed, stratified=data.target.n_classes > 0)
        X, arguments = recipe.table(data, part.train, part.train), recipe.arguments(data, part.train)
        if is_brief := not part.serves and train is None:
            arguments = with_last_step(
                estimator, arguments, adapter_of(last_step(estimator)[1]).for_brief_use
            )
        # scikit-learn's checks of a frame can take longer than the fit, so only a model that serves gets one.
        as_array = is_brief and recipe.needs_no_frame
        X = np.asarray(X) if as_array else X
        draws = draws_from_svm_generator(estimator)
        with nullcontext() if draws is None else svm_generator(draws):
            if train is None:
                estimator.fit(X, y, **arguments)
            else:
                stopped_at = train(estimator, Rows(X, y, arguments), class_order)
        if part.serves:
            record_levels(estimator, X)
        del X  # before the held-out rows are copied
        if class_order and hasattr(estimator, "classes_"):
            class_order = tuple(class_order[spelled.index(own)] for own in estimator.classes_)
        fit = finish_part(recipe, part, data, threads, estimator, class_order, as_array)
    return replace(fit, stopped_at=stopped_at)


def finish_part(
    recipe: Recipe,
    part: Part,
    data: TrainingSet,
    threads: int,
    estimator: Any,
    class_order: tuple[int, ...],
    as_array: bool = False,
) -> Fit:
    """The `Fit` of an estimator that is already fitted, with its predictions for the held-out rows."""
    values = None
    if part.test is not None:
        X = recipe.table(data, part.test, part.train)
        raw = held_out_answer(recipe, estimator, np.asarray(X) if as_array else X, class_order, threads)
        values = as_columns(recipe, data, raw, class_order)
    return Fit(estimator if part.serves else None, class_order, part.test, values)


def as_columns(recipe: Recipe, data: TrainingSet, raw: np.ndarray, class_order: Sequence[int]) -> np.ndarray:
    """An estimator's raw answer as the member's columns of the meta matrix."""
    return member_columns(
        align(raw, recipe.method, class_order, data.target), recipe.kind or "value", data.target
    )
