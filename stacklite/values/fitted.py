"""The fitted parts of a stack: its members and its meta model."""

import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd

from stacklite.data.labels import Target
from stacklite.data.schema import Inputs
from stacklite.errors import InputError, quote
from stacklite.frozen import Value
from stacklite.types import MetricLike, Serve
from stacklite.values.diagrams import ELSEWHERE, Card, Columns, Diagram, Drawn
from stacklite.values.once import Once
from stacklite.values.origins import Origin
from stacklite.values.predictions import MetaMatrix, OutputKind, Predictions, output_names
from stacklite.values.specs import ModelSpec, details_of
from stacklite.values.stored import Stored

META_TITLE = "the meta model"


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
        """What messages call the model."""
        return f"model {quote(self.name)}"

    def _details(self) -> Diagram | str:
        if self.estimators and isinstance(self.estimators[0], Drawn):  # a nested stack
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
        """The names of its columns in the meta matrix."""
        return output_names(self.name, self.kind, self.target)

    def predictions(self, values: np.ndarray, index: pd.Index | None, **rest: Any) -> Predictions:
        """Wrap these values as the member's predictions, which know where they came from."""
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
        return META_TITLE

    def __repr__(self) -> str:
        kind = type(self.estimators[0]).__name__ if self.estimators else "array form"
        return f"Meta({kind}, {len(self.inputs.positions)} columns)"


def without_rows(meta: Meta) -> Meta:
    """Return a copy of the meta model that holds no values for its training rows."""
    return replace(meta, matrix=None, y=None, sample_weight=None)
