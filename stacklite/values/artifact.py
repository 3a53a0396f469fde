"""The fitted stack, and `assemble_stack`, which makes one of its parts."""

import json
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from stacklite.data.labels import Target
from stacklite.data.schema import Inputs, Schema
from stacklite.errors import StackliteError, listing
from stacklite.frozen import FrozenMap, Value
from stacklite.types import Metrics, Selector, Task
from stacklite.values.assembly import listed_members, meta_over, on_one_table, raw_inputs
from stacklite.values.diagrams import Card, Columns, Diagram, Drawn, counted
from stacklite.values.fitted import Member, Meta
from stacklite.values.folds import Folds
from stacklite.values.once import Once
from stacklite.values.origins import Origin, common_origin
from stacklite.values.specs import StackSpec
from stacklite.values.stored import StoredSpec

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
        members, raw = on_one_table(listed_members(self.members, self.meta), self.passthrough)
        self._set("members", FrozenMap((member.name, member) for member in members))
        self._set("passthrough", raw)
        self._set("meta", meta_over(members, raw, self.meta))
        self._keep_spec_true()
        super().__post_init__()

    def _keep_spec_true(self) -> None:
        """Bring the spec up to date if `dataclasses.replace` has swapped a member or the meta model."""
        # What stands for each model's fit. A default meta model has no spec, but each has its own metrics.
        sources: dict[str | None, object] = {
            name: member.stored.forms if member.stored else member.spec
            for name, member in self.members.items()
        }
        sources[None] = self.meta.stored.forms if self.meta.stored else self.meta.spec or self.meta.metrics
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
    listed = listed_members(members, meta)
    source, raw = on_one_table(listed, None)[0][0].inputs.source, None
    if (n_raw := len(meta.inputs.source) - sum(len(member.outputs) for member in listed)) > 0:
        raw = raw_inputs(source, passthrough, meta, n_raw)
    return StackArtifact(FrozenMap((member.name, member) for member in listed), meta, raw, spec)


def _spec_with(
    spec: StackSpec, swapped: Set[str | None], members: Mapping[str, Member], meta: Meta
) -> StackSpec | None:
    """Return the spec with the swapped models, among which None is the meta model. Each needs a spec."""
    before = {model.name: model for model in spec.models}
    models = [member.spec if name in swapped else before.get(name) for name, member in members.items()]
    if not all(models):
        return None
    spec = replace(spec, models=list(filter(None, models)))
    if None not in swapped:
        return spec
    if not (meta.spec or meta.default) or None in meta.metrics.values():
        return None
    estimator = meta.spec.estimator if meta.spec else None
    return replace(spec, meta=estimator, metric=cast(Metrics, meta.metrics) or None)
