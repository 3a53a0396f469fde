"""The fitted values: members, the meta model, and the stack that they make."""

import json
import operator
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal, TypeVar

import numpy as np

from stacklite.data.labels import Target
from stacklite.data.schema import Inputs, Schema
from stacklite.data.selection import resolve
from stacklite.data.tables import header
from stacklite.errors import InputError, InputTypeError, listing, quote
from stacklite.frozen import FrozenMap, Value
from stacklite.types import Selector, Serve, Task
from stacklite.values.diagrams import ELSEWHERE, Card, Columns, Diagram, Drawn, counted
from stacklite.values.folds import Folds
from stacklite.values.once import Once
from stacklite.values.predictions import MetaMatrix, OutputKind, Predictions, meta_names, output_names
from stacklite.values.specs import ModelSpec, StackSpec, details_of
from stacklite.values.stored import Stored, StoredSpec


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel(Value):
    """What a member and the meta model have in common.

    Changing one of its fitted estimators in place is not supported, because the array forms would go on
    answering for the old one. To put in other estimators, use `dataclasses.replace`.

    Attributes
    ----------
    name : str
    inputs : Inputs
    target : Target
    estimators : tuple
        The fitted estimators that serve; a nested stack's are `StackArtifact`s. Empty where absent.
    class_order : tuple of tuple of int
        One entry per serving estimator, present or not: the position in `target.classes` of each of
        its own classes. The entry is empty unless it is a classifier of a single output.
    spec : ModelSpec or None
    description : str
        The estimator in a few words, which a stack without estimators still has.
    fit_seconds : float
        The time of all its fits, added up.
    stored : Stored or None
        For a loaded model, what its file holds of it: the array forms and the pickle.
    """

    name: str
    inputs: Inputs
    target: Target
    estimators: tuple[Any, ...]
    class_order: tuple[tuple[int, ...], ...]
    spec: ModelSpec | None = None
    description: str = ""
    fit_seconds: float = 0.0
    stored: Stored | None = None
    # `replace` hands the forms on, so that a renamed or reused member need not build them again.
    _forms: Once = field(default_factory=Once)

    def __post_init__(self) -> None:
        super().__post_init__()
        reading = self.class_order, self.inputs.schema, self.inputs.known_levels_only
        estimators, earlier_reading = self._forms.basis or ((), None)
        if not _same_objects(estimators, self.estimators) or reading != earlier_reading:
            self._set("_forms", Once((self.estimators, reading)))
        if self.stored and self.estimators and not _same_objects(self.stored.estimators, self.estimators):
            self._set("stored", None)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that it reads: names, or positions where X had no names."""
        return self.inputs.columns

    @property
    def title(self) -> str:
        """How messages call it."""
        return f"model {quote(self.name)}"

    def _details(self) -> Diagram | str:
        if self.estimators and isinstance(self.estimators[0], StackArtifact):
            return self.estimators[0]._diagram()
        return details_of(self.spec and self.spec.estimator)


def _same_objects(these: tuple[Any, ...], those: tuple[Any, ...]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


Model = TypeVar("Model", bound=FittedModel)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Member(FittedModel, Drawn):
    """One fitted model of the first layer; see also `FittedModel`.

    Attributes
    ----------
    method : {"predict_proba", "decision_function", "predict"}
    kind : {"probability", "score", "label", "value"}
    serve : {"refit", "blend", "outside"}
    oof : Predictions or None
        Its out-of-fold predictions.
    key : str or None
        A digest of all that decided this fit, for `reuse`; None where that is in doubt.
    """

    method: str
    kind: OutputKind
    serve: Serve | Literal["outside"]
    oof: Predictions | None = None
    key: str | None = None
    _engines: Once = field(default_factory=Once, init=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of its meta-feature columns."""
        return output_names(self.name, self.kind, self.target)

    def __repr__(self) -> str:
        return f"Member({self.name!r}, {len(self.inputs.positions)} columns, {self.method}, {self.serve})"

    def _diagram(self) -> Diagram:
        if self.serve == "outside":
            return Diagram(members=[Card(self.name, self.description, ELSEWHERE, [self.method])])
        notes = [self.method, f"blend of {len(self.class_order)}" if self.serve == "blend" else self.serve]
        card = Card(self.name, self.description, Columns.of(self.inputs), notes, self._details())
        return Diagram(members=[card])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Meta(FittedModel):
    """The fitted meta model; see also `FittedModel`.

    Attributes
    ----------
    methods : tuple of str
        The predicting methods that it has.
    default : bool
        It was fitted with `meta=None`.
    weights : mapping of name to float, or None
        Each member's weight, if it is a `LogPool` or a `NonNegativeBlend`.
    matrix : MetaMatrix or None
        The out-of-fold matrix that it was fitted on.
    y : ndarray of shape (n_rows,) or (n_rows, n_outputs), or None
        The training targets, with labels as positions in `target.classes`.
    sample_weight : ndarray of shape (n_rows,) or None
    seed : int
    folds_fingerprint : str or None
        For a loaded stack, the fingerprint of the folds on which its members were fitted.
    """

    methods: tuple[str, ...]
    default: bool = False
    weights: Mapping[str, float] | None = None
    matrix: MetaMatrix | None = None
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    seed: int = 0
    folds_fingerprint: str | None = None

    @property
    def estimator(self) -> Any:
        """The fitted estimator."""
        if not self.estimators:
            raise InputError("the meta model's estimator is absent; load the stack with allow_pickle=True")
        return self.estimators[0]

    @property
    def title(self) -> str:
        return "the meta model"

    def __repr__(self) -> str:
        kind = type(self.estimators[0]).__name__ if self.estimators else "array form"
        return f"Meta({kind}, {len(self.inputs.positions)} columns)"


@dataclass(frozen=True, eq=False, repr=False)
class StackArtifact(Value, Drawn):
    """A fitted stack, from `fit_stack`, `assemble_stack` or `load`.

    It is immutable. Changing a fitted estimator inside it is not supported: see `FittedModel`.

    Attributes
    ----------
    members : mapping of name to Member
    meta : Meta
    passthrough : Inputs or None
        The raw columns that the meta model reads.
    spec : StackSpec or None
        What it was fitted from. A loaded stack has it with `allow_pickle=True`, unless it held values for
        each training row.
    stored_spec : StoredSpec or None
        For a loaded stack, what its file holds of the spec.
    """

    members: Mapping[str, Member]
    meta: Meta
    passthrough: Inputs | None = None
    spec: StackSpec | None = None
    stored_spec: StoredSpec | None = None
    _metadata: str = "{}"  # as JSON, which nobody can change
    _engines: Once = field(default_factory=Once, init=False)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the `metadata` that a loaded stack was saved with. For any other stack it is empty."""
        return json.loads(self._metadata)

    @property
    def target(self) -> Target:
        return self.meta.target

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def classes(self) -> np.ndarray | None:
        """What the columns of `predict_proba` stand for: the sorted labels, or a multi-label y's columns."""
        if self.target.classes is not None and self.target.outputs:
            return np.array(self.target.outputs)
        return self.target.classes

    @property
    def schema(self) -> Schema:
        """The columns of X at fit time."""
        return next(iter(self.members.values())).inputs.source

    @property
    def folds(self) -> Folds | None:
        return self.meta.matrix.predictions[0].folds if self.meta.matrix is not None else None

    def __repr__(self) -> str:
        raw = f", {len(self.passthrough.positions)} raw columns" if self.passthrough else ""
        return f"StackArtifact({self.task}, members {listing(self.members, 6)}{raw}, {self.meta!r})"

    def _diagram(self) -> Diagram:
        facts = [self.task, counted(len(self.members), "member")]
        if self.folds is not None:
            facts += [counted(self.folds.n_rows, "row"), counted(len(self.folds), "fold")]
        cards = (member._diagram().members[0] for member in self.members.values())
        readers = [*(member.inputs for member in self.members.values()), self.passthrough]
        read = {place for inputs in readers if inputs for place in inputs.positions}
        footnotes = {
            "predicts": self.target.outputs or (() if self.classes is None else self.classes.tolist()),
            "not read": [name for place, name in enumerate(self.schema.names) if place not in read],
        }
        return Diagram(
            "StackArtifact",
            facts,
            [replace(card, weight=(self.meta.weights or {}).get(card.name)) for card in cards],
            Card("meta model", self.meta.description, details=self.meta._details()),
            Columns.of(self.passthrough) if self.passthrough else None,
            [(caption, Columns(names)) for caption, names in footnotes.items() if names],
        )


def assemble_stack(
    members: Mapping[str, Member] | Iterable[Member],
    meta: Meta,
    *,
    passthrough: Selector | bool | None = None,
    spec: StackSpec | None = None,
) -> StackArtifact:
    """Put the results of the steps together, after checking that they belong together.

    Parameters
    ----------
    members
        From `oof_predict`, in the order of the meta matrix.
    meta
        From `fit_meta`.
    passthrough : selector, optional
        The columns of X that were the matrix's raw ones. Needed only for some of the columns of a
        table without names. The stack will pass them through as they are in X.
    spec : StackSpec, optional
        Kept for the record.
    """
    listed = list(members.values() if isinstance(members, Mapping) else members)
    if not listed or not all(isinstance(member, Member) for member in listed) or not isinstance(meta, Meta):
        raise InputTypeError("assemble_stack takes the results of oof_predict and of fit_meta")
    source = reduce(Schema.with_levels_of, (member.inputs.source for member in listed))
    for place, member in enumerate(listed):
        own = member.inputs.source
        if own.with_levels_of(source) != source or member.target != meta.target:
            raise InputError(f"{member.title} was fitted on other columns or classes than the rest")
        if own != source:
            listed[place] = replace(member, inputs=replace(member.inputs, source=source))
    n_raw = len(meta.inputs.source) - sum(len(member.outputs) for member in listed)
    raw = _raw_inputs(source, passthrough, meta, n_raw)
    names = meta_names((member.outputs for member in listed), raw.schema.names if raw else ())
    if names != meta.columns or len({member.name for member in listed}) < len(listed):
        raise InputError(
            f"the meta model reads {listing(meta.columns)}, but these parts give {listing(names)}"
        )
    return StackArtifact(FrozenMap((member.name, member) for member in listed), meta, raw, spec)


def _raw_inputs(source: Schema, passthrough: Any, meta: Meta, n_raw: int) -> Inputs | None:
    if n_raw <= 0:
        return None
    if passthrough is None and source.container == "frame":
        places = {name: place for place, name in enumerate(meta_names((), source.names))}
        if not set(meta.columns[-n_raw:]) <= set(places):
            raise InputError(
                f"the meta model reads {listing(meta.columns)}: members must come first, then X's columns"
            )
        passthrough = [places[str(name)] for name in meta.columns[-n_raw:]]
    elif passthrough is None and n_raw != len(source):
        raise InputError(f"the meta model reads {n_raw} raw columns; say which with passthrough=")
    names = source.names if source.container == "frame" else None
    positions = resolve(passthrough, header(names, len(source)), "passthrough")
    return Inputs(source, positions, source.select(positions))
