"""The scheduler runs each of a plan's lists of jobs, on this machine or on the user's joblib backend."""

import multiprocessing
import numbers
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import joblib
import sklearn
from joblib.parallel import LokyBackend, SequentialBackend, ThreadingBackend, get_active_backend
from sklearn.utils import parallel

from stacklite.errors import InputError, import_extra
from stacklite.fitting.jobs import Done, Job, Plan, execute
from stacklite.fitting.lanes import Lanes
from stacklite.fitting.training_set import TrainingSet

T = TypeVar("T")


def run_plan(plan: Plan[T], n_jobs: int | None = None, progress: bool = False) -> T:
    """Run a plan's jobs until it returns."""
    backend, cores = _backend_and_cores(n_jobs)
    with (
        import_extra("tqdm.auto", "progress").tqdm(total=0, unit="fit") if progress else nullcontext() as bar
    ):
        # Weights and fit parameters are routed by us, so that the user's setting changes nothing.
        config = sklearn.get_config() | {"enable_metadata_routing": False}
        done: Any = None
        sent: dict[TrainingSet, Any] = {}
        while True:
            try:
                jobs = plan.send(done)
            except StopIteration as stop:
                return stop.value
            done = _run_round(jobs, backend, cores, config, bar, sent)


def _backend_and_cores(n_jobs: int | None) -> tuple[Any, int]:
    """Return the backend that an enclosing `parallel_config` chose, or None, and the budget of threads.

    This is the one place that asks joblib about its state. It has no fallback, so that a joblib which works
    differently raises an error here and does not quietly use too many cores.
    """
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")
    active, configured = get_active_backend()
    asked = configured if n_jobs is None else n_jobs
    if active.nesting_level:
        # Inside someone else's parallel loop. A worker process is told its share of the cores.
        share = int(os.environ.get("OMP_NUM_THREADS") or 1) if multiprocessing.parent_process() else 1
        return None, asked if asked is not None and asked > 0 else share
    # joblib follows a preference for threads unless the user has chosen a backend.
    chosen = active if get_active_backend(prefer="threads")[0] is active else None
    asked = -1 if asked is None else asked
    return chosen, (chosen or ThreadingBackend()).effective_n_jobs(asked)


def _run_round(
    jobs: list[Job], backend: Any, cores: int, config: dict[str, Any], bar: Any, sent: dict[TrainingSet, Any]
) -> list[Done]:
    """Run one list of jobs. `sent` holds the training sets that a cluster has already."""
    first: dict[Any, Job] = {}
    twins = [first.setdefault(job.shared or job, job) for job in jobs]
    queue = sorted(first.values(), key=lambda job: -job.cost.seconds)
    results: dict[Job, Done] = {}

    def record(job: Job, done: Done) -> None:
        results[job] = done
        if bar is not None:
            bar.update()

    if bar is not None:
        bar.total += len(queue)
        bar.refresh()
    if len(queue) > 1 and not isinstance(backend, ThreadingBackend | SequentialBackend | None):
        for number, done in _on_backend(queue, backend, cores, config, sent):
            record(queue[number], done)
    else:
        Lanes(queue, min(cores, joblib.cpu_count()), config, record, may_move=backend is None).run()
    return [results[job] for job in twins]


def _on_backend(
    queue: list[Job], backend: Any, cores: int, config: dict[str, Any], sent: dict[TrainingSet, Any]
) -> Iterator[tuple[int, Done]]:
    # Processes on this machine split the budget; a cluster has a slot for each of its threads.
    threads = max(1, cores // len(queue)) if isinstance(backend, LokyBackend) else 1
    for data in {job.data for job in queue} - set(sent):
        # joblib would send the table to a Dask cluster again with each round.
        if hasattr(backend, "client"):
            (sent[data],) = backend.client.scatter([data], hash=False)
    streams = "generator_unordered" if backend.supports_return_generator else "list"
    # scikit-learn's flavour of joblib takes the user's warning filters along to the workers.
    calls = (
        parallel.delayed(_numbered)(
            number, job.label, job.run, sent.get(job.data, job.data), job.cost.threads(threads), config
        )
        for number, job in enumerate(queue)
    )
    return parallel.Parallel(cores, backend, streams, batch_size=1)(calls)


def _numbered(number: int, *arguments: Any) -> tuple[int, Done]:
    return number, execute(*arguments)
