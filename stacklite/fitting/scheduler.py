"""The scheduler runs all jobs as one list on joblib, longest first, within one budget of threads."""

import ctypes
import multiprocessing
import numbers
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import joblib
import sklearn
from joblib.parallel import LokyBackend, SequentialBackend, ThreadingBackend, get_active_backend
from sklearn.utils import parallel

from stacklite.errors import InputError, StackliteError, blaming, import_extra
from stacklite.fitting.jobs import Done, Job, Plan
from stacklite.fitting.training_set import TrainingSet
from stacklite.process import filters_repaired, native_threads

T = TypeVar("T")

_POOL_SECONDS = 0.03  # what a pool of threads costs
_PROCESS_SECONDS = 2.0  # what a pool of processes costs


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
            done = _Round(jobs, backend, cores, config, bar, sent).run()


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


def _execute(
    number: int, label: str, run: Callable[..., Any], data: TrainingSet, threads: int, config: dict[str, Any]
) -> tuple[int, Done]:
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
    return number, Done(value, seconds, seconds - worked)


@dataclass
class _Round:
    """Runs one list of jobs. A job's number is its position in that list."""

    jobs: list[Job]
    backend: Any
    cores: int
    config: dict[str, Any]
    bar: Any
    sent: dict[TrainingSet, Any]
    done: dict[int, Done] = field(default_factory=dict)
    waits: dict[str, float] = field(default_factory=dict)

    def run(self) -> list[Done]:
        first: dict[Any, int] = {}
        twins = [first.setdefault(job.shared or job, number) for number, job in enumerate(self.jobs)]
        queue = sorted(first.values(), key=lambda number: -self.jobs[number].cost.seconds)
        if self.bar is not None:
            self.bar.total += len(queue)
            self.bar.refresh()
        if len(queue) > 1 and not isinstance(self.backend, ThreadingBackend | SequentialBackend | None):
            self._on_backend(queue, self.backend)
        else:
            self._here(queue, min(self.cores, joblib.cpu_count()))
        return [self.done[number] for number in twins]

    def _here(self, queue: list[int], cores: int) -> None:
        while queue and self._is_lone(queue, cores):
            self._in_turn([queue.pop(0)], cores)
        tasks = self._tasks(queue)
        if len(tasks) < 2 or cores == 1 or self._seconds(queue) < _POOL_SECONDS:
            self._in_turn([number for task in tasks for number in task], cores)
            return
        self._on_threads(queue, cores, may_move=self.backend is None)
        if moved := self._unfinished(queue):
            try:
                self._on_backend(moved, LokyBackend(nesting_level=0))
            except (StackliteError, Warning):
                raise
            except Exception:  # processes were our own idea: a model that cannot go there stays here
                self._on_threads(self._unfinished(moved), cores, may_move=False)

    def _is_lone(self, queue: list[int], cores: int) -> bool:
        """Whether the longest job should run alone: it can use all cores, and would otherwise finish last."""
        longest = self.jobs[queue[0]].cost
        return longest.threaded and longest.seconds * cores > self._seconds(queue)

    def _in_turn(self, queue: list[int], cores: int) -> None:
        for number in queue:
            self._record(*_execute(*self._arguments(number, cores)))

    def _on_threads(self, queue: list[int], cores: int, may_move: bool) -> None:
        tasks = self._tasks(queue)
        workers = min(cores, len(tasks))

        def attempt(task: list[int]) -> None:
            for number in task:
                if not (may_move and self._held_up(number, queue, workers)):
                    self._record(*_execute(*self._arguments(number, cores // workers)))

        with native_threads(cores // workers), _Cancellation() as guard:
            pool = joblib.Parallel(workers, backend="threading", batch_size=1, pre_dispatch="all")
            try:
                pool(joblib.delayed(guard.call)(attempt, task) for task in tasks)
            except StackliteError as error:
                # joblib has put the text of a traceback in the place of its cause.
                raise error from error.__context__

    def _tasks(self, queue: list[int]) -> list[list[int]]:
        """Group the jobs into tasks for threads, longest first. All light jobs together make one task."""
        light = [number for number in queue if self.jobs[number].cost.light]
        heavy = [[number] for number in queue if not self.jobs[number].cost.light]
        tasks = sorted(heavy + [light] * bool(light), key=self._seconds, reverse=True)
        # But one task of each very quick model goes ahead, so that a mistake in it shows before long work.
        quick, shortest = self._seconds(queue) / 100, {self.jobs[task[0]].model: task for task in tasks}
        ahead = [task for task in shortest.values() if self._seconds(task) < quick]
        return ahead + [task for task in tasks if task not in ahead]

    def _held_up(self, number: int, queue: list[int], workers: int) -> bool:
        """Whether this model's remaining jobs would wait on the GIL longer than processes take to start."""
        if self.jobs[number].model not in self.waits:
            return False
        waiting = sum(self.waits.get(self.jobs[other].model, 0) for other in self._unfinished(queue))
        return waiting / workers > _PROCESS_SECONDS

    def _on_backend(self, queue: list[int], backend: Any) -> None:
        # Processes on this machine split the budget; a cluster has a slot for each of its threads.
        threads = max(1, self.cores // len(queue)) if isinstance(backend, LokyBackend) else 1
        for data in {self.jobs[number].data for number in queue} - set(self.sent):
            # joblib would send the table to a Dask cluster again with each round.
            if hasattr(backend, "client"):
                (self.sent[data],) = backend.client.scatter([data], hash=False)
        streams = "generator_unordered" if backend.supports_return_generator else "list"
        # scikit-learn's flavour of joblib takes the user's warning filters along to the workers.
        calls = (parallel.delayed(_execute)(*self._arguments(n, threads, remote=True)) for n in queue)
        for outcome in parallel.Parallel(self.cores, backend, streams, batch_size=1)(calls):
            self._record(*outcome)

    def _arguments(self, number: int, cores: int, remote: bool = False) -> tuple[Any, ...]:
        job = self.jobs[number]
        data = self.sent.get(job.data, job.data) if remote else job.data
        # A job without threads of its own may still gain from BLAS's. A short job gains from none.
        gains = job.cost.seconds > _POOL_SECONDS and (job.cost.threaded or not job.cost.native)
        return number, f"{job.model}, {job.part}", job.run, data, cores if gains else 1, self.config

    def _record(self, number: int, done: Done) -> None:
        job, self.done[number] = self.jobs[number], done
        if done.waited > done.seconds / 3 and not job.cost.native:
            self.waits[job.model] = done.waited
        if self.bar is not None:
            self.bar.update()

    def _seconds(self, queue: list[int]) -> float:
        return sum(self.jobs[number].cost.seconds for number in queue)

    def _unfinished(self, queue: list[int]) -> list[int]:
        return [number for number in queue if number not in self.done]


class _Cancelled(BaseException):
    pass


class _Cancellation:
    """Ends the fits on other threads when Ctrl-C or an error ends ours; joblib would let them run on."""

    def __init__(self) -> None:
        self._changed, self._busy, self._over = threading.Condition(), set[int](), False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        me = threading.get_ident()
        try:
            try:
                with self._changed:
                    if self._over:
                        return None
                    self._busy.add(me)
                return function(*arguments)
            finally:
                with self._changed:
                    self._busy.discard(me)
                    self._changed.notify_all()
        except _Cancelled:
            return None

    def __enter__(self) -> "_Cancellation":
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._over = True
            for thread in self._busy:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(_Cancelled)
                )
            # A fit in compiled code notices only when it returns to Python, and we do not wait long for that.
            self._changed.wait_for(lambda: not self._busy, timeout=0.5)
