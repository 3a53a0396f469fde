"""The fitted values: members, the meta model, and the stack that they make."""

import json
import operator
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
import pandas as pd

from stacklite.data.labels import Target
from stacklite.data.schema import Inputs, Schema
from stacklite.data.selection import locate, resolve
from stacklite.data.tables import header
from stacklite.errors import InputError, InputTypeError, StackliteError, blaming, listing, quote
from stacklite.frozen import FrozenMap, Value
from stacklite.types import MetricLike, Selector, Serve, Task
from stacklite.values.diagrams import ELSEWHERE, Card, Columns, Diagram, Drawn, counted
from stacklite.values.folds import Folds
from stacklite.values.once import Once
from stacklite.values.origins import Origin, common_origin
from stacklite.values.predictions import MetaMatrix, OutputKind, Predictions, meta_names, output_names
from stacklite.values.specs import ModelSpec, StackSpec, details_of
from stacklite.values.stored import Stored, StoredSpec

_AS_ESTIMATOR = "stacklite.estimators.as_estimator(stack)"
_INSTEAD = {
    **{
        name: f"sl.{name}(stack, X), or {_AS_ESTIMATOR}.{name}(X)"
        for name in ("predict", "predict_proba", "decision_function", "transform")
    },
    "score": f"{_AS_ESTIMATOR}.score(X, y)",
    "fit": "sl.fit_stack(stack.spec, X, y)",
    "save": "sl.save(stack, path)",
    "classes_": "stack.classes",
}


class MissingAttributeError(StackliteError, AttributeError):
    """A stack was used as if it were an estimator."""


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
    origin : Origin or None
        The fingerprints of the data that it was fitted on. A stack from scikit-learn has none.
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
    origin: Origin | None = None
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
    """One fitted member of a stack, as `oof_predict` returns it and `stack.members` holds it.

    Attributes
    ----------
    name : str
    estimators : tuple
        The fitted estimators that predict new rows: the refit, or the fold models of a blend. A nested
        stack's are `StackArtifact`s. It is empty in a stack that was loaded without pickles.
    columns : tuple
        The columns of X that it reads: names, or positions if X had no names.
    outputs : tuple of str
        The names of its columns in the meta matrix.
    method : {"predict_proba", "decision_function", "predict"}
        The estimator's method that gives those columns.
    kind : {"probability", "score", "label", "value"}
        What those columns hold.
    serve : {"refit", "blend", "outside"}
    oof : Predictions or None
        Its out-of-fold predictions.
    fit_seconds : float
        The time of all its fits, added up.
    loss : str or None
        The name of the metric that a regressor was trained for, if that is known and is not squared error.
    key : str or None
        A fingerprint of all that decided this fit, by which `reuse` knows it. None if it cannot be reused.
    """

    method: str
    kind: OutputKind
    serve: Serve | Literal["outside"]
    oof: Predictions | None = None
    key: str | None = None
    loss: str | None = None
    _engines: Once = field(default_factory=Once, init=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of its meta-feature columns."""
        return output_names(self.name, self.kind, self.target)

    def predictions(self, values: np.ndarray, index: pd.Index | None, **rest: Any) -> Predictions:
        """These values as the member's predictions, which then know where they came from."""
        known: dict[str, Any] = {"inputs": self.inputs, "origin": self.origin, "loss": self.loss} | rest
        return Predictions(self.name, self.kind, self.target, values, index, **known)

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
    """The fitted meta model, as `fit_meta` returns it and `stack.meta` holds it.

    Attributes
    ----------
    estimator : estimator
        The fitted model itself. A loaded stack has it only with `allow_pickle=True`.
    columns : tuple
        The columns of the meta matrix, which it reads.
    methods : tuple of str
        The predicting methods that it has.
    default : bool
        Whether it was fitted with `meta=None`.
    weights : mapping of name to float, or None
        Each member's weight, if it is a `LogPool`, a `NonNegativeBlend` or an `Average`.
    metrics : mapping of label to metric
        What the stack is meant to be good at, the main one first: the `metric` that was given, or else the
        loss that the members share. scikit-learn's are names. A function of your own is None after loading.
    matrix : MetaMatrix or None
        The out-of-fold matrix that it was fitted on.
    y : ndarray of shape (n_rows,) or (n_rows, n_outputs), or None
        The training targets, with labels as positions in `target.classes`.
    sample_weight : ndarray of shape (n_rows,) or None
    seed : int
    members : mapping of name to (kind, Inputs, Origin)
        The members whose predictions it learned from, as far as they are known.
    held_out : mapping of name to Origin
        If it learned from `blend_predict`, the fingerprints of the table that each member predicted.
    changed : tuple of str
        The members' columns that you changed by hand before it was fitted. If there are any,
        `assemble_stack` refuses it, since a stack could not repeat your change on new rows.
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
    members: Mapping[str, tuple[str, Inputs | None, Origin | None]] = field(default_factory=dict)
    metrics: Mapping[str, MetricLike | None] = field(default_factory=dict)
    held_out: Mapping[str, Origin] = field(default_factory=dict)
    changed: tuple[str, ...] = ()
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

    It is plain data without methods: pass it to `predict`, `save` or a report. It is immutable. Do not change
    a fitted estimator inside it, because the stack may go on answering from the old one's array form. However
    it is made, also by `dataclasses.replace`, its parts are checked as `assemble_stack` describes.

    Attributes
    ----------
    members : mapping of name to Member
    meta : Meta
    task : {"classification", "regression"}
    classes : ndarray or None
        What the columns of `predict_proba` stand for: the sorted labels, or a multi-label y's columns.
    metric : str or None
        The name of the main metric that it was fitted for. None stands for squared error or log loss.
    schema : object
        The columns of X at fit time, with their `names` and `types`.
    passthrough : object or None
        Its `columns` are the raw columns that the meta model reads.
    folds : Folds or None
        The folds, if the stack holds its out-of-fold results.
    spec : StackSpec or None
        What it was fitted from. A loaded stack has it with `allow_pickle=True`, unless it held values for
        each training row. If `dataclasses.replace` swaps a model, the spec has the new one's, or is None.
    metadata : dict
        A copy of the `metadata` that a loaded stack was saved with. For any other stack it is empty.
    """

    members: Mapping[str, Member]
    meta: Meta
    passthrough: Inputs | None = None
    spec: StackSpec | None = None
    stored_spec: StoredSpec | None = None  # for a loaded stack, what its file holds of the spec
    _metadata: str = "{}"  # as JSON, which nobody can change
    # The two specs and what they describe, so that a copy by `replace` can tell which models were swapped.
    _described: tuple[Any, Any, Mapping[str | None, Any]] | None = None
    _engines: Once = field(default_factory=Once, init=False)

    def __post_init__(self) -> None:
        members, raw = _on_one_table(_listed_members(self.members, self.meta), self.passthrough)
        self._set("members", FrozenMap((member.name, member) for member in members))
        self._set("passthrough", raw)
        self._set("meta", _meta_over(members, raw, self.meta))
        self._keep_spec_true()
        super().__post_init__()

    def _keep_spec_true(self) -> None:
        models = [*self.members.items(), (None, self.meta)]
        sources = {name: model.stored.forms if model.stored else model.spec for name, model in models}
        spec, stored_spec, before = self._described or (None, None, sources)
        swapped = {name for name, source in sources.items() if source is not before.get(name, self)}
        if swapped and spec is self.spec and stored_spec is self.stored_spec:
            self._set("spec", spec and _spec_with(spec, swapped, self.members, self.meta))
            self._set("stored_spec", None)
        self._set("_described", (self.spec, self.stored_spec, sources))

    @property
    def origin(self) -> Origin | None:
        """The fingerprints of the data that the members were fitted on."""
        return common_origin({m.title: m.origin for m in self.members.values()}, self.schema.names)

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
    def metric(self) -> str | None:
        """The name of the main metric that it was fitted for. None stands for squared error or log loss."""
        return next(iter(self.meta.metrics), None)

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

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            advice = _INSTEAD.get(name)
            hint = f", since a stack is plain data; write {advice}" if advice else ""
            raise MissingAttributeError(f"a StackArtifact has no attribute {name!r}{hint}")

    def _diagram(self) -> Diagram:
        facts = [self.task, *filter(None, [self.metric]), counted(len(self.members), "member")]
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

    The members must have been fitted on the same rows and y. Their tables may be different columns of one
    frame, as from `select_features`, but a column must have had the same values wherever it was used.

    The meta model may have been fitted on other rows, as when you refit the members and keep it. The members
    must then have the names, columns and kind of output of those that it learned from. Such a stack has no
    out-of-fold matrix, since the old one does not describe it.

    Parameters
    ----------
    members : mapping of name to Member, or sequence of Member
        From `oof_predict`, in the order of the meta matrix.
    meta : Meta
        From `fit_meta`.
    passthrough : selector, optional
        The columns of X that were the matrix's raw ones. Needed only for some of the columns of a
        table without names. The stack will pass them through as they are in X.
    spec : StackSpec, optional
        Becomes the stack's `spec`. Nothing is fitted from it.

    Returns
    -------
    StackArtifact
    """
    listed = _listed_members(members, meta)
    source, raw = _on_one_table(listed, None)[0][0].inputs.source, None
    if (n_raw := len(meta.inputs.source) - sum(len(member.outputs) for member in listed)) > 0:
        raw = _raw_inputs(source, passthrough, meta, n_raw)
    return StackArtifact(FrozenMap((member.name, member) for member in listed), meta, raw, spec)


def _spec_with(
    spec: StackSpec, swapped: Set[str | None], members: Mapping[str, Member], meta: Meta
) -> StackSpec | None:
    """The spec after these members, and for None the meta model, were swapped. None if one has no spec."""
    before = {model.name: model for model in spec.models}
    models = [member.spec if name in swapped else before.get(name) for name, member in members.items()]
    if not all(models) or (None in swapped and not (meta.spec or meta.default)):
        return None
    new_meta = spec.meta if None not in swapped else meta.spec.estimator if meta.spec else None
    return replace(spec, models=list(filter(None, models)), meta=new_meta)


def _listed_members(members: Mapping[str, Member] | Iterable[Member], meta: Meta) -> list[Member]:
    listed = list(members.values() if isinstance(members, Mapping) else members)
    if not listed or not all(isinstance(member, Member) for member in listed) or not isinstance(meta, Meta):
        raise InputTypeError("a stack is made of the results of oof_predict and of fit_meta")
    names = [member.name for member in listed]
    if len(set(names)) < len(names) or list(meta.members or names) != names:
        wanted = listing(meta.members or meta.columns)
        raise InputError(f"the meta model reads {wanted}, but the members are {listing(names)}")
    return listed


def _raw_inputs(source: Schema, passthrough: Any, meta: Meta, n_raw: int) -> Inputs:
    """Find the meta model's raw columns in X. In a frame, they may be columns that no member was given."""
    if source.container == "frame":
        own = (
            meta.origin.names if meta.members and meta.origin and isinstance(meta.origin.names, tuple) else ()
        )
        spelled = {
            text: name for known in (own, source.names) for text, name in zip(meta_names((), known), known)
        }
        if not set(meta.columns[-n_raw:]) <= set(spelled):
            raise InputError(
                f"the meta model reads {listing(meta.columns)}: members must come first, then X's columns"
            )
        names = tuple(spelled[str(name)] for name in meta.columns[-n_raw:])
        source = source.with_columns_of(Schema("frame", names, meta.inputs.source.types[-n_raw:]))
        passthrough = [source.names.index(name) for name in names] if passthrough is None else passthrough
    elif passthrough is None and n_raw != len(source):
        raise InputError(f"the meta model reads {n_raw} raw columns; say which with passthrough=")
    table = header(source.names if source.container == "frame" else None, len(source))
    positions = resolve(passthrough, table, "passthrough")
    return Inputs(source, positions, source.select(positions))


def _on_one_table(members: list[Member], raw: Inputs | None) -> tuple[list[Member], Inputs | None]:
    """Make the members and the raw columns read one table, which has the columns of all of theirs."""
    # The widest comes first, so that a table that was given whole keeps its order.
    tables = sorted((member.inputs.source for member in members), key=len, reverse=True)
    source = reduce(Schema.with_columns_of, [*tables, *([raw.schema] if raw else [])])
    moved = []
    for member in members:
        with blaming(member.title):
            inputs = member.inputs.within(source)
        moved.append(member if inputs is member.inputs else replace(member, inputs=inputs))
    if raw and raw.source != source:
        positions = locate(
            raw, header(source.names if source.container == "frame" else None, len(source)), "passthrough"
        )
        raw = Inputs(source, positions, source.select(positions))
    return moved, raw


def _meta_over(members: list[Member], raw: Inputs | None, meta: Meta) -> Meta:
    """Check that the meta model suits these members, and return it without scores that are not theirs."""
    names = meta_names((member.outputs for member in members), raw.schema.names if raw else ())
    origin = common_origin({m.title: m.origin for m in members}, members[0].inputs.source.names)
    for member in members:
        _check_member(member, meta)
    if names != meta.columns:
        raise InputError(
            f"the meta model reads {listing(meta.columns)}, but these parts give {listing(names)}"
        )
    if meta.changed:
        raise InputError(
            f"column {listing(meta.changed)} was changed before fit_meta, but a stack gives the members' "
            "predictions as they are; change them in a pipeline that is the meta model"
        )
    held_out = {f"model {quote(name)}": table for name, table in meta.held_out.items()}
    new_rows = common_origin(held_out, members[0].inputs.source.names)
    if raw and meta.origin:
        theirs = Origin(meta.origin.rows, raw.columns, meta.origin.columns[-len(raw.positions) :])
        # The raw columns can be compared with the table of any member, old or new, that had the same rows.
        tables = [origin, *(earlier for _, _, earlier in meta.members.values())]
        for other in [replace(new_rows, rows=theirs.rows)] if new_rows else tables:
            if other and other.rows == theirs.rows:
                common_origin({"the members": other, "the meta matrix": theirs}, raw.columns)
    if not meta.members:  # it was loaded or imported with these members, or fitted on a table of the user's
        known = {member.name: (member.kind, member.inputs, member.origin) for member in members}
        of_raw = raw and origin and Origin(origin.rows, raw.columns, origin.at(raw.columns))
        meta = replace(meta, members=known, origin=meta.origin or of_raw or None)
    if meta.matrix is not None and not all(map(_was_made_by, meta.matrix.predictions, members)):
        return replace(meta, matrix=None, y=None, sample_weight=None)
    return meta


def _check_member(member: Member, meta: Meta) -> None:
    """Refuse a member whose predictions mean something else than those that the meta model learned from."""
    kind, inputs, origin = meta.members.get(member.name, (member.kind, None, None))
    if member.target != meta.target:
        raise InputError(f"{member.title} was fitted on other columns or classes than the rest")
    if member.kind != kind:
        raise InputError(f"{member.title} gives a {member.kind}, but the meta model learned from a {kind}")
    if inputs and inputs is not member.inputs and set(inputs.columns) != set(member.columns):
        raise InputError(
            f"{member.title} reads {listing(member.columns)}, but the one that the meta model learned from "
            f"read {listing(inputs.columns)}; fit the meta model again"
        )
    own = member.origin
    if origin and own and origin.rows != own.rows and own.has_columns_of(origin):
        raise InputError(f"{member.title} has the meta model's X, but was fitted on another y")


def _was_made_by(block: Predictions, member: Member) -> bool:
    if block.folds is None or member.oof is None:
        return block.origin is member.origin
    return block is member.oof or np.array_equal(block.values, member.oof.values, equal_nan=True)
