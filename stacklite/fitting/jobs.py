"""Jobs, and plans: generators that yield lists of jobs and are sent their results."""

import time
from collections.abc import Callable, Generator, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import joblib
import sklearn

from stacklite.errors import blaming
from stacklite.fitting.costs import Cost
from stacklite.fitting.training_set import TrainingSet
from stacklite.process import filters_repaired, native_threads

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Job:
    """A piece of work that can run on any thread, process or machine.

    Attributes
    ----------
    model, part
        They name the job in an error, for example 'model "trees"' and 'fold 2 of 5'.
    run
        Called with `data` and the number of threads that it may use.
    data
        The training set. It is kept apart from `run`, so that a cluster gets it only once.
    shared
        Jobs with the same value here have the same result, and only one of them runs.
    """

    model: str
    part: str
    run: Callable[[TrainingSet, int], Any]
    data: TrainingSet
    cost: Cost
    shared: Hashable | None = None

    @property
    def label(self) -> str:
        return f"{self.model}, {self.part}"


@dataclass(frozen=True)
class Done:
    """A job's result, the time that it took, and the part of that in which its thread stood still."""

    value: Any
    seconds: float
    waited: float = 0.0


def execute(
    label: str, run: Callable[..., Any], data: TrainingSet, threads: int, config: dict[str, Any]
) -> Done:
    """Run a job in this thread, with the given number of threads and configuration of scikit-learn."""
    with (
        blaming(label),
        filters_repaired(threads),
        native_threads(threads),
        joblib.parallel_config("threading", n_jobs=1, prefer=None, require=None),
        sklearn.config_context(**config),
    ):
        started, worked = time.perf_counter(), time.thread_time()
        value = run(data, threads)
        seconds, worked = time.perf_counter() - started, time.thread_time() - worked
    return Done(value, seconds, seconds - worked)


Plan: TypeAlias = Generator[list[Job], list[Done], T]


def together(plans: Iterable[Plan[T]]) -> Plan[list[T]]:
    """Advance plans in step, so that their jobs make one list.

    Every plan reaches its first jobs, and so has checked its input, before any job runs.
    """
    waiting = dict(enumerate(plans))
    answers: dict[int, Any] = dict.fromkeys(waiting)
    finished: dict[int, T] = {}
    while True:
        asked = {}
        for number, plan in tuple(waiting.items()):
            try:
                asked[number] = plan.send(answers.pop(number))
            except StopIteration as stop:
                finished[number] = stop.value
                del waiting[number]
        if not asked:
            return [finished[number] for number in sorted(finished)]
        done = iter((yield [job for jobs in asked.values() for job in jobs]))
        answers = {number: [next(done) for _ in jobs] for number, jobs in asked.items()}
