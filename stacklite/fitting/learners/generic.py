"""The generic learner: one plain fit per part. Every other learner is held to its results."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier

from stacklite.adapters.clones import encode_labels, fill_seeds, thread_budget
from stacklite.adapters.contract import Rows
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.sklearn.adapter import draws_from_svm_generator
from stacklite.adapters.walk import last_step
from stacklite.data.tables import copy_rows
from stacklite.fitting.costs import guess_cost
from stacklite.fitting.jobs import Done, Job, Plan
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet
from stacklite.models import LogPool
from stacklite.process import svm_generator
from stacklite.serving.responses import align, member_columns, respond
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
    """What came of a part: an estimator that serves, predictions for held-out rows, or both."""

    estimator: Any = None
    class_order: tuple[int, ...] = ()
    rows: np.ndarray | None = None
    values: np.ndarray | None = None
    seconds: float = 0.0
    rounds: int | None = None


#: Stands in for `fit`. It is given the estimator, its rows and their classes, and returns the rounds it took.
Train = Callable[[Any, Rows, tuple[int, ...]], int]


def learn_generic(recipe: Recipe, data: TrainingSet, parts: Sequence[Part]) -> Plan[list[Fit]]:
    done = yield [job_for(recipe, data, part, partial(fit_part, recipe, part)) for part in parts]
    return timed(done)


def job_for(recipe: Recipe, data: TrainingSet, part: Part, run: Callable[[TrainingSet, int], Any]) -> Job:
    """A job that costs about one fit of the recipe on the part."""
    n_rows = data.n_rows if part.train is None else len(part.train)
    cost = guess_cost(last_step(recipe.estimator)[1], data, n_rows, recipe.inputs)
    return Job(recipe.title, part.name, run, data, cost)


def timed(done: Sequence[Done]) -> list[Fit]:
    return [replace(one.value, seconds=one.seconds) for one in done]


def fit_part(recipe: Recipe, part: Part, data: TrainingSet, threads: int, train: Train | None = None) -> Fit:
    """Fit a fresh copy on the part's rows and predict its held-out ones."""
    estimator, y, rounds = fresh(recipe.estimator), copy_rows(data.y, part.train), None
    fill_seeds(estimator, recipe.seed, stratified=data.target.n_classes > 0)
    class_order: tuple[int, ...] = ()
    if recipe.classifies and data.target.classes is not None and data.target.n_classes:
        # Some estimators insist on classes 0, 1, 2, ... with no gaps.
        present = np.bincount(y, minlength=data.target.n_classes) > 0
        knows_all = type(estimator) is LogPool and estimator.n_classes == data.target.n_classes
        class_order = tuple(np.flatnonzero(present | knows_all).tolist())
        y = y if len(class_order) == data.target.n_classes else np.searchsorted(class_order, y)
        encode_labels(estimator, data.target.classes.tolist(), class_order)
    if len(class_order) == 1:
        return finish_part(recipe, part, data, threads, DummyClassifier().fit(y[:, None], y), class_order)
    with thread_budget(estimator, threads):
        X, arguments = recipe.table(data, part.train, part.train), recipe.arguments(data, part.train)
        draws = draws_from_svm_generator(estimator)
        with nullcontext() if draws is None else svm_generator(draws):
            if train is None:
                estimator.fit(X, y, **arguments)
            else:
                rounds = train(estimator, Rows(X, y, arguments), class_order)
        del X  # before the held-out rows are copied
        if class_order and hasattr(estimator, "classes_"):
            class_order = tuple(class_order[int(code)] for code in estimator.classes_)
        return replace(finish_part(recipe, part, data, threads, estimator, class_order), rounds=rounds)


def finish_part(
    recipe: Recipe, part: Part, data: TrainingSet, threads: int, estimator: Any, class_order: tuple[int, ...]
) -> Fit:
    """The `Fit` of an estimator that is already fitted, with its predictions for the held-out rows."""
    values = None
    if part.test is not None:
        limit = adapter_of(last_step(estimator)[1]).predict_options(threads)
        raw = respond(
            estimator, recipe.method, recipe.table(data, part.test, part.train), class_order, **limit
        )
        values = as_columns(recipe, data, raw, class_order)
    return Fit(estimator if part.serves else None, class_order, part.test, values)


def as_columns(recipe: Recipe, data: TrainingSet, raw: np.ndarray, class_order: Sequence[int]) -> np.ndarray:
    """An estimator's raw answer as the model's meta-feature columns."""
    return member_columns(
        align(raw, recipe.method, class_order, data.target), recipe.kind or "value", data.target
    )
