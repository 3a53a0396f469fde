"""The values between the steps: one model's columns, and several models' columns side by side."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from stacklite.data.casting import Recast
from stacklite.data.hashing import column_fingerprints
from stacklite.data.labels import Target
from stacklite.data.schema import Inputs
from stacklite.data.tables import Table, is_sparse, names_of, take_rows
from stacklite.errors import InputError, quote
from stacklite.frozen import Value
from stacklite.values.folds import Folds
from stacklite.values.origins import Origin, common_origin

OutputKind = Literal["probability", "score", "label", "value"]

#: The key in `DataFrame.attrs` under which a meta matrix's frame says where its columns came from.
PROVENANCE = "stacklite"


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Value):
    """One member's columns of the meta matrix, from `blend_predict` or from a `Member`'s `oof`.

    `to_frame()` and `numpy.asarray` give them as a plain table.

    Attributes
    ----------
    name : str
    columns : tuple of str
        The columns' names.
    kind : {"probability", "score", "label", "value"}
        Labels are positions in the classes; values are a regressor's output.
    target : Target
        The task and the classes.
    values : ndarray of shape (n_rows, n_columns)
        Out of fold, a row that was never held out is NaN.
    index : pandas.Index or None
        The index of X, if it had one.
    folds : Folds or None
        The folds, if the values are out of fold.
    y, sample_weight : ndarray or None
        The encoded targets and the weights of the rows, if the values are out of fold.
    inputs : Inputs or None
        The columns that the model reads.
    origin : Origin or None
        The fingerprints of the data that the model was fitted on.
    loss : str or None
        The model's `Member.loss`.
    predicted : Origin or None
        The fingerprints of the table that `blend_predict` was given. Its `rows` is the number of rows.
    """

    name: str
    kind: OutputKind
    target: Target
    values: np.ndarray
    index: pd.Index | None = None
    folds: Folds | None = None
    _: KW_ONLY
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    inputs: Inputs | None = None
    origin: Origin | None = None
    loss: str | None = None
    predicted: Origin | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return output_names(self.name, self.kind, self.target)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_frame(self) -> pd.DataFrame:
        return MetaMatrix((self,)).to_frame()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return (
            f"Predictions({self.name!r}, {self.kind}, shape {self.shape}{', out of fold' * bool(self.folds)})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class MetaMatrix(Value):
    """What a meta model reads: the members' columns side by side, raw columns last.

    Made by `build_meta_matrix`. `to_frame()` and `numpy.asarray` give it as a plain table.

    Attributes
    ----------
    columns : tuple of str
    shape : (n_rows, n_columns)
    out_of_fold : bool
        Whether it holds out-of-fold predictions, as `fit_meta` needs.
    covered : ndarray of shape (n_rows,)
        True for the rows that every member predicted. Only those train the meta model.
    """

    predictions: tuple[Predictions, ...]
    _raw: Table | None = None
    _recast: Recast = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.predictions:
            raise InputError("a meta matrix needs at least one model's predictions")
        first, index = self.predictions[0], self.index
        for block in self.predictions[1:]:
            same_target = block.target is first.target or block.target == first.target
            if len(block) != len(first) or not same_target:
                raise InputError(
                    f"models {quote(first.name)} and {quote(block.name)} differ in rows or classes"
                )
            if block.index is not None and not block.index.equals(index):
                raise InputError(f"model {quote(block.name)} predicted rows with another index than the rest")
        if len({block.name for block in self.predictions}) < len(self.predictions):
            raise InputError("each model can be in a meta matrix only once; duplicate names were given")
        common_origin(self.origins)

    @property
    def origins(self) -> dict[str, Origin | None]:
        """What each member was fitted on, under the name by which an error calls it."""
        return {f"model {quote(block.name)}": block.origin for block in self.predictions if block.origin}

    @property
    def raw(self) -> Table | None:
        """A copy of the raw columns."""
        return None if self._raw is None else self._raw.copy()

    @property
    def columns(self) -> tuple[str, ...]:
        raw = () if self._raw is None else names_of(self._raw)
        return meta_names((block.columns for block in self.predictions), raw)

    @property
    def recast(self) -> Recast:
        """The raw columns that had another dtype in X: their names in this matrix, our dtype and X's."""
        return tuple((meta_names((), [name])[0], ours, given) for name, ours, given in self._recast)

    @property
    def shape(self) -> tuple[int, int]:
        width = sum(block.shape[1] for block in self.predictions)
        return len(self), width + (0 if self._raw is None else self._raw.shape[1])

    @property
    def index(self) -> pd.Index | None:
        return next((block.index for block in self.predictions if block.index is not None), None)

    @property
    def out_of_fold(self) -> bool:
        return all(block.folds is not None for block in self.predictions)

    @property
    def groups(self) -> np.ndarray | None:
        """The rows' group codes, if the folds had any."""
        return next(
            (b.folds.groups for b in self.predictions if b.folds and b.folds.groups is not None), None
        )

    @property
    def copies(self) -> np.ndarray | None:
        """The codes that the copies of a row share, if the folds had any."""
        return next(
            (b.folds.copies for b in self.predictions if b.folds and b.folds.groups is self.groups), None
        )

    @property
    def provenance(self) -> dict[str, Any]:
        """Where the columns came from, as plain JSON values: pandas writes `attrs` into some files."""
        names = iter(self.columns)
        return {
            "out_of_fold": self.out_of_fold and provenance_of(self._raw).get("out_of_fold", True),
            "task": self.predictions[0].target.task,
            "grouped": self.groups is not None,
            "time_ordered": any(block.folds.time_ordered for block in self.predictions if block.folds),
            "gap": max((block.folds.gap for block in self.predictions if block.folds), default=0),
            "members": [[b.name, b.kind, [next(names) for _ in b.columns]] for b in self.predictions],
            "losses": [block.loss for block in self.predictions],
        }

    @property
    def covered(self) -> np.ndarray:
        """Boolean mask of the rows that every member predicted."""
        return ~np.any([np.isnan(block.values[:, 0]) for block in self.predictions], axis=0)

    def take(self, rows: np.ndarray) -> "MetaMatrix":
        """The rows at these positions, without the index and the folds."""
        blocks = (Predictions(b.name, b.kind, b.target, b.values[rows]) for b in self.predictions)
        raw = None if self._raw is None else take_rows(self._raw, rows)
        return replace(self, predictions=tuple(blocks), _raw=raw)

    def to_table(self) -> Table:
        """The cheapest table that keeps the raw columns' types: an array, a DataFrame or a CSR matrix."""
        blocks = [block.values for block in self.predictions]
        if is_sparse(self._raw):
            from scipy.sparse import csr_matrix, hstack  # here, so that dense serving needs no scipy

            return hstack([csr_matrix(np.hstack(blocks)), self._raw], format="csr")
        if self._raw is None:
            return np.hstack(blocks)
        if isinstance(self._raw, np.ndarray) and self._raw.dtype != object:
            return np.hstack([*blocks, self._raw])
        return self.to_frame()

    def to_frame(self) -> pd.DataFrame:
        """The matrix with its column names and the index of X. Sparse raw columns stay sparse."""
        frame = pd.DataFrame(np.hstack([block.values for block in self.predictions]), copy=False)
        if self._raw is not None:
            raw = _sparse_frame(self._raw) if is_sparse(self._raw) else pd.DataFrame(self.raw)
            raw = raw.infer_objects() if isinstance(self._raw, np.ndarray) else raw
            frame = pd.concat([frame, raw.set_axis(frame.index)], axis=1)
        frame.columns = pd.Index(self.columns)
        if self.index is not None:
            frame.index = self.index
        frame.attrs[PROVENANCE] = self.provenance
        if self.out_of_fold and (origin := common_origin(self.origins)):
            # A frame can be changed, and these fingerprints show later whether it was.
            columns = [value for b in self.predictions for value in column_fingerprints(b.values).tolist()]
            frame.attrs[PROVENANCE]["fingerprints"] = {"rows": origin.rows, "columns": columns}
        return frame

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        table = self.to_table()
        return np.asarray(table.toarray() if is_sparse(table) else table, dtype=dtype)

    def __len__(self) -> int:
        return len(self.predictions[0])

    def __repr__(self) -> str:
        return f"MetaMatrix(shape {self.shape}{', out of fold' * self.out_of_fold})"


def provenance_of(matrix: MetaMatrix | Predictions | Table) -> dict[str, Any]:
    """Return what a meta matrix, or a frame made from one, knows of its columns. Other tables give {}."""
    if isinstance(matrix, MetaMatrix | Predictions):
        return (matrix if isinstance(matrix, MetaMatrix) else MetaMatrix((matrix,))).provenance
    return getattr(matrix, "attrs", {}).get(PROVENANCE, {})


def refuse_in_sample(table: MetaMatrix | Predictions | Table, what: str, remedy: str) -> None:
    """Refuse to train on predictions of models that may have been fitted on the same rows."""
    if not provenance_of(table).get("out_of_fold", True):
        raise InputError(
            f"{what} holds predictions that are not out of fold, and in-sample ones would leak; "
            f"use oof_predict or oof_matrix, or {remedy} if their models never saw these rows"
        )


def covered_rows(matrix: MetaMatrix | Table) -> np.ndarray:
    """Boolean mask of the rows that every member predicted, as far as the table knows of members."""
    if isinstance(matrix, MetaMatrix):
        return matrix.covered
    members = provenance_of(matrix).get("members", ())
    ours = [column for _, _, columns in members for column in columns if column in matrix.columns]
    return matrix[ours].notna().all(axis=1).to_numpy() if ours else np.ones(matrix.shape[0], dtype=bool)


def output_names(name: str, kind: OutputKind, target: Target) -> tuple[str, ...]:
    """A member's column names. Two classes share one column, named after the second."""
    if target.outputs:
        return tuple(f"{name}_{output}" for output in target.outputs)
    if target.classes is None or kind in ("label", "value"):
        return (name,)
    labels = target.classes.tolist()
    return tuple(f"{name}_{label}" for label in (labels[1:] if len(labels) == 2 else labels))


def meta_names(members: Iterable[Sequence[str]], raw: Sequence[Hashable]) -> tuple[str, ...]:
    """The meta matrix's names. Where two coincide, a raw column keeps its name and the other is numbered."""
    taken: set[str] = set()

    def unique(name: str) -> str:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken.add(candidate)
        return candidate

    last = [unique(name if isinstance(name, str) else f"x{name}") for name in raw]
    return (*(unique(name) for columns in members for name in columns), *last)


def _sparse_frame(matrix: Any) -> pd.DataFrame:
    columns = {place: column.array for place, column in pd.DataFrame.sparse.from_spmatrix(matrix).items()}
    for column in columns.values():
        column.fill_value = matrix.dtype.type(0)  # pandas reads the absent entries of a float matrix as NaN
    return pd.DataFrame(columns)
