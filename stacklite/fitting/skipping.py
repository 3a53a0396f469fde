"""`errors="skip"`: a member that fails is left out, and the work of the others is kept."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from stacklite.errors import ModelError, StackliteError, quote, warn
from stacklite.fitting.jobs import Plan
from stacklite.fitting.meta_model import for_fewer_members
from stacklite.fitting.training_set import TrainingSet
from stacklite.types import Task
from stacklite.values.specs import StackSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """Why a member has no result. It holds only text, since not every error can leave a worker process."""

    reason: str

    @staticmethod
    def of(error: Exception) -> "Failure":
        return Failure(
            str(error) if isinstance(error, StackliteError) else f"{type(error).__name__}: {error}"
        )


def or_failure(plan: Plan[T]) -> Plan[T | Failure]:
    """Return the same plan, but an error in it or in one of its jobs becomes its result."""
    try:
        jobs = next(plan)
        while True:
            failures: list[Failure] = []
            # Another member may wait for a shared job, so that one runs whatever has failed before it.
            done = yield [replace(job, run=_Caught(job.run, [] if job.shared else failures)) for job in jobs]
            for job, one in zip(jobs, done):
                if isinstance(one.value, Failure):
                    return Failure(f"{job.model}, {job.part}: {one.value.reason}")
            jobs = plan.send(done)
    except StopIteration as stop:
        return stop.value
    except Exception as error:
        return Failure.of(error)


def survivors(results: dict[str, T | Failure]) -> list[T]:
    """Return the members that were fitted, and warn of each of the others."""
    reasons = {name: result.reason for name, result in results.items() if isinstance(result, Failure)}
    if len(reasons) == len(results):
        raise ModelError("every model failed:\n" + "\n".join(reasons.values()))
    for name, reason in reasons.items():
        warn(f"model {quote(name)} is left out: {reason.removeprefix(f'model {quote(name)}').lstrip(':, ')}")
    return [result for result in results.values() if not isinstance(result, Failure)]


def spec_of_survivors(spec: StackSpec, names: Collection[str], task: Task) -> StackSpec:
    """Return the spec with only these members. It names the task, which another member may have decided."""
    if len(names) == len(spec.models):
        return spec
    models = [model for model in spec.models if model.name in names]
    return replace(spec, models=models, meta=for_fewer_members(spec.meta, names), task=task)


@dataclass(frozen=True)
class _Caught:
    """Runs a job and returns its error. It does nothing if another job of the member has failed here."""

    run: Callable[[TrainingSet, int], Any]
    failures: list[Failure]

    def __call__(self, data: TrainingSet, threads: int) -> Any:
        if self.failures:
            return None
        try:
            return self.run(data, threads)
        except Exception as error:
            self.failures.append(Failure.of(error))
            return self.failures[-1]
