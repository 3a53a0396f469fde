"""Keeping this machine's cores busy: each core is a lane that takes one job after another.

Jobs run on threads, where they share the table. But some get in each other's way there: those that are
mostly Python take turns at the GIL, and SVMs at their one random generator. A lane hands such a job to a
worker process. Workers take a second or two to start, so they start only once time is being lost, and the
lanes go on meanwhile. Where a job runs never changes its result.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from stacklite.errors import StackliteError
from stacklite.fitting.costs import Cost
from stacklite.fitting.jobs import Done, Job, execute
from stacklite.process import WORKERS, native_threads

# Less work than this is not worth starting threads for, or workers.
_THREAD_SECONDS, _WORKER_SECONDS = 0.02, 0.2
# A model that runs the user's own code moves to a worker only if it would otherwise wait this long.
_PROVEN_SECONDS = 2.0


class _Cancelled(BaseException):
    """Raised inside the lanes when Ctrl-C or an error ends the fit."""


class Lanes:
    """Runs a list of jobs, longest first. `record` is called with each job and its result."""

    def __init__(
        self,
        queue: list[Job],
        cores: int,
        config: dict[str, Any],
        record: Callable[[Job, Done], None],
        may_move: bool,
    ) -> None:
        self.queue, self.cores, self.config, self.record, self.may_move = (
            queue,
            cores,
            config,
            record,
            may_move,
        )
        self.changed = threading.Condition()
        self.here: dict[Job, int] = {}  # each with the thread that runs it
        self.away: dict[Job, int] = {}
        # What a model's jobs have shown: their time over the guess, and whether a worker suits them.
        self.paces: dict[str, float] = {}
        self.moves: dict[str, bool] = {}
        self.errors: list[BaseException] = []
        self.busy: set[int] = set()
        self.over = False

    def run(self) -> None:
        in_turn = all(self._is_bound_here(job.cost) for job in self.queue)
        while self.queue and (in_turn or self._is_best_alone(self.queue[0])):
            job = self.queue.pop(0)
            self.record(job, execute(*self._arguments(job, self.cores)))
        if not (lanes := min(self.cores, len(self.queue))):
            return
        self.threads = self.cores // lanes
        self.workers = min(lanes, sum(job.cost.contends for job in self.queue) + 1) - 1
        threads = [threading.Thread(target=self._lane, name="stacklite", daemon=True) for _ in range(lanes)]
        with native_threads(self.threads):
            try:
                for thread in threads:
                    thread.start()
                with self.changed:
                    self.changed.wait_for(lambda: self.errors or not (self.queue or self.here or self.away))
            finally:
                self._cancel()
        if self.errors:
            raise self.errors[0]

    def _is_bound_here(self, cost: Cost) -> bool:
        """Whether such short jobs could only take turns at the GIL, with no prospect of a worker."""
        is_python = cost.blocks(cost._replace(draws=None))
        return is_python and cost.threads(self.cores) == 1 and not (cost.portable or cost.opaque)

    def _is_best_alone(self, longest: Job) -> bool:
        """Whether lanes are no use, or the longest job can use all cores and would otherwise end last."""
        if self.cores == 1 or len(self.queue) == 1:
            return True
        seconds = sum(job.cost.seconds for job in self.queue)
        return seconds < _THREAD_SECONDS or (
            longest.cost.threaded and longest.cost.seconds * self.cores > seconds
        )

    def _lane(self) -> None:
        try:
            try:
                with self.changed:
                    self.busy.add(threading.get_ident())
                while job := self._take():
                    arguments = self._arguments(job, self.threads)
                    self._finish(job, _in_worker(arguments) if job in self.away else execute(*arguments))
            except BaseException as error:
                self.errors.append(error)
            finally:
                with self.changed:
                    self.busy.discard(threading.get_ident())
                    self.changed.notify_all()
        except _Cancelled:
            pass

    def _take(self) -> Job | None:
        """Wait for a job that can start, and note where it runs. None once all have started."""
        with self.changed:
            while self.queue and not (self.errors or self.over):
                free_worker = self.may_move and WORKERS.ready() > len(self.away)
                others = [self._cost(other) for other in self.here]
                for job, cost in self._candidates(free_worker):
                    if free_worker and cost.portable and any(map(cost.slows, others)):
                        place = self.away
                    elif not any(map(cost.blocks, others)):
                        place = self.here
                    else:
                        continue
                    self.queue.remove(job)
                    place[job] = threading.get_ident()
                    return job
                # This core has nothing to do, so starting the workers costs nothing.
                portable = (job for job in self.queue if self.moves.get(job.model, job.cost.portable))
                if sum(self._cost(job).seconds for job in portable) > _WORKER_SECONDS:
                    self._start_workers()
                self.changed.wait(0.02)
        return None

    def _candidates(self, free_worker: bool) -> list[tuple[Job, Cost]]:
        """Each model's next job with its cost, the most urgent first.

        First come the jobs that must take turns here, then those of untried models, then the longest.
        So the turns are over before the other jobs run out, and a mistake in a model shows before long work.
        """
        tried = {*self.paces, *(job.model for job in self.here | self.away)}

        def urgency(candidate: tuple[Job, Cost]) -> tuple[bool, bool, float]:
            job, cost = candidate
            takes_turns = cost.blocks(cost) and not (free_worker and cost.portable)
            return takes_turns, job.model not in tried, cost.seconds

        nexts: dict[str, Job] = {}
        for job in self.queue:
            nexts.setdefault(job.model, job)
        return sorted(((job, self._cost(job)) for job in nexts.values()), key=urgency, reverse=True)

    def _cost(self, job: Job) -> Cost:
        """The job's guessed cost, corrected by what its model's earlier jobs have shown."""
        cost = Cost(job.cost.seconds * self.paces.get(job.model, 1), *job.cost[1:])
        if job.model not in self.moves:
            return cost
        return (
            cost._replace(portable=True, python=0.5)
            if self.moves[job.model]
            else cost._replace(portable=False)
        )

    def _finish(self, job: Job, done: Done | None) -> None:
        """Record a result. None means that a worker could not do the job, which then stays here."""
        with self.changed:
            was_here = job in self.here
            del (self.here if was_here else self.away)[job]
            if done is None:
                self.moves[job.model] = False
                self.queue.append(job)
            else:
                self.paces[job.model] = done.seconds / max(job.cost.seconds, 1e-6)
                self.record(job, done)
                if was_here and done.waited > done.seconds / 8:
                    self._learn_from_wait(job, done)
            self.changed.notify_all()

    def _learn_from_wait(self, job: Job, done: Done) -> None:
        left = sum(other.model == job.model for other in self.queue)
        if job.cost.contends and job.cost.portable:
            if WORKERS.worth_starting(done.waited):
                self._start_workers()
        elif (
            job.cost.opaque
            and done.waited > done.seconds / 3
            and done.waited * left > _PROVEN_SECONDS * self.cores
        ):
            self.moves.setdefault(job.model, True)
            self.workers = max(self.workers, min(left, self.cores - 1))
            self._start_workers()

    def _start_workers(self) -> None:
        if self.may_move and self.workers:
            WORKERS.start(self.workers, preload=__name__)

    def _arguments(self, job: Job, cores: int) -> tuple[Any, ...]:
        return job.label, job.run, job.data, job.cost.threads(cores), self.config

    def _cancel(self) -> None:
        """End the jobs that are still running after Ctrl-C or an error."""
        with self.changed:
            self.over = True
            if self.away:
                WORKERS.stop()
            for thread in self.busy & set(self.here.values()):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(_Cancelled)
                )
            self.changed.notify_all()
            # A fit in compiled code notices only when it returns to Python, and we do not wait long for that.
            self.changed.wait_for(lambda: not self.busy, timeout=0.5)


def _in_worker(arguments: tuple[Any, ...]) -> Done | None:
    try:
        return WORKERS.call(execute, *arguments)
    except (StackliteError, Warning):
        raise
    except Exception:  # workers were our own idea, so a job that cannot go there is no error
        return None
