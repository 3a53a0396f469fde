"""A finished stack as a frozen member. It serves as a nested stack, so that it keeps its array forms."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from stacklite.data.labels import Target
from stacklite.data.schema import Inputs
from stacklite.data.tables import library_of
from stacklite.values.artifact import StackArtifact


def needed_names(estimator: Any) -> list[Hashable]:
    """Return the names of the columns that the stack inside an estimator reads, if it has a stack."""
    if (stack := _stack_in(estimator)) is None or stack.schema.container != "frame":
        return []
    readers = [member.inputs for member in stack.members.values()] + [stack.passthrough]
    positions = {position for inputs in readers if inputs for position in inputs.positions}
    return [stack.schema.names[position] for position in sorted(positions)]


def as_nested(estimator: Any, inputs: Inputs, class_order: tuple[int, ...], target: Target) -> Any:
    """Return the stack inside the estimator if it predicts the same, and otherwise the estimator."""
    if (stack := _stack_in(estimator)) is None or class_order != tuple(range(target.n_classes)):
        return estimator
    if stack.task != target.task or len(stack.target.outputs or ()) != len(target.outputs or ()):
        return estimator
    # A nested stack may get its columns by position, which a joined one would refuse.
    is_whole = len(inputs.schema) == len(stack.schema) and not stack.schema.joined
    return stack if is_whole else _narrowed(stack, inputs.columns)


def _stack_in(estimator: Any) -> StackArtifact | None:
    return getattr(estimator, "stack_", None) if library_of(estimator) == "stacklite" else None


def _narrowed(stack: StackArtifact, names: Sequence[Hashable]) -> StackArtifact:
    """Return the stack as if it had been fitted on a table of just these columns."""
    old = {name: position for position, name in enumerate(stack.schema.names)}
    source, new = stack.schema.select([old[name] for name in names]), {n: p for p, n in enumerate(names)}

    def moved(inputs: Inputs) -> Inputs:
        return replace(inputs, source=source, positions=tuple(new[name] for name in inputs.columns))

    members = {name: replace(member, inputs=moved(member.inputs)) for name, member in stack.members.items()}
    return replace(stack, members=members, passthrough=stack.passthrough and moved(stack.passthrough))
