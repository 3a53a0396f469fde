"""What the default meta models share: a head for each output, and the prior of its weights."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from stacklite.data.tables import Table, index_of, names_of, take_rows
from stacklite.data.vectors import read_groups, read_weights
from stacklite.errors import InputError, quote
from stacklite.models.layout import (
    MemberReader,
    Members,
    Source,
    checked_members,
    leading_numbers,
    sources_of,
)
from stacklite.models.losses import Loss
from stacklite.models.passthrough import RawEncoder, fit_correction, fit_encoder
from stacklite.types import ColumnLike, TableLike


@dataclass(frozen=True, eq=False)
class Head:
    """One output: `members(columns) + encoded raw columns @ raw_coef + intercept`.

    Attributes
    ----------
    weights : ndarray of shape (n_sources, n_terms)
    intercept : ndarray of shape (width,)
    raw_coef : ndarray of shape (n_encoded_columns, width), or None if the raw columns did not help
    """

    sources: tuple[Source, ...]
    weights: np.ndarray
    intercept: np.ndarray
    raw_coef: np.ndarray | None

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """Map the members' columns (n_columns, n_rows) to the output (width, n_rows), less the raw part."""
        rows = [source.columns.start for source in self.sources]
        return self.weights.T @ columns[rows] + self.intercept[:, None]


class DefaultMeta(MemberReader):
    penalty: float
    encoder_: RawEncoder | None
    heads_: tuple[Head, ...]

    def _read_target(self, y: Any, table: Table) -> np.ndarray:
        """Read y as values or class codes."""
        raise NotImplementedError

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        """Guess which members the leading numeric columns belong to, if `members` is not given."""
        raise NotImplementedError

    def _fit_head(
        self, sources: tuple[Source, ...], columns: np.ndarray, y: np.ndarray, row_weights: np.ndarray
    ) -> tuple[Head, Loss, np.ndarray]:
        """Fit one output. Return its head, its loss, and the weight to report for each source."""
        raise NotImplementedError

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        time_ordered: bool = False,
        gap: int = 0,
    ) -> Self:
        """Fit to out-of-fold predictions.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array of shape (n_rows,) or (n_rows, n_outputs)
            For classes, several columns hold 0 and 1.
        sample_weight : array of shape (n_rows,), optional
            Only their proportions matter.
        groups : array of shape (n_rows,), optional
        time_ordered : bool
            The folds that test the raw columns keep `groups` whole, or the rows' order.
        gap : int
            In time order, the rows that those folds skip before their held-out ones.
        """
        table = self._table(X, reset=True)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        targets = self._read_target(y, table).reshape(table.shape[0], -1)
        if not isinstance(self.penalty, Real) or not 0 <= float(self.penalty) < np.inf:
            raise InputError(f"penalty must be a number, zero or more, not {quote(self.penalty)}")
        row_weights = read_weights(sample_weight, len(targets), index_of(table))
        codes = read_groups(groups, len(targets), index_of(table))
        if row_weights is None:
            row_weights = np.ones(len(targets))
        else:
            rows = None if row_weights.all() else np.flatnonzero(row_weights)
            table, targets, row_weights = (take_rows(part, rows) for part in (table, targets, row_weights))
            codes = None if codes is None else take_rows(codes, rows)
            # They sum to the effective number of rows, so that their unit does not move the penalty.
            row_weights = row_weights / row_weights.max()
            row_weights *= row_weights.sum() / (row_weights @ row_weights)
        n_outputs = targets.shape[1]
        if self.members is None:
            numbers = leading_numbers(table)
            self.members_ = self._guess_members(list(names_of(table))[: len(numbers)], numbers, n_outputs)
        else:
            self.members_ = checked_members(self.members, table.shape[1])
        columns, raw = self._split(table)
        self.encoder_ = fit_encoder(raw) if raw.shape[1] else None
        design = self.encoder_(raw) if self.encoder_ else None
        heads, weights = [], np.zeros(len(self.members_))
        for output in range(n_outputs):
            sources = sources_of(self.members_, output, n_outputs)
            head, loss, shown = self._fit_head(sources, columns, targets[:, output], row_weights)
            if design is not None:
                scale, coef, shift = fit_correction(design, head(columns), loss, codes, time_ordered, gap)
                raw_coef, intercept = coef if coef.any() else None, scale * head.intercept + shift
                head = replace(head, weights=scale * head.weights, intercept=intercept, raw_coef=raw_coef)
                shown = scale * shown
            heads.append(head)
            np.add.at(weights, [source.member for source in head.sources], shown / n_outputs)
        self.heads_ = tuple(heads)
        weights /= (weights.sum() or 1) if is_classifier(self) else 1
        self.weights_ = {name: w for (name, _, _), w in zip(self.members_, weights.tolist())}
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the heads' outputs side by side, of shape (n_rows, n_outputs * width)."""
        check_is_fitted(self, "heads_")
        columns, raw = self._split(self._table(X, reset=False))
        outputs = [head(columns).T for head in self.heads_]
        if self.encoder_ and any(head.raw_coef is not None for head in self.heads_):
            design = self.encoder_(raw)
            for output, head in zip(outputs, self.heads_):
                if head.raw_coef is not None:
                    output += design @ head.raw_coef
        return np.hstack(outputs)


def favour_the_best(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Make the prior of the members' weights from their losses, of shape (n_members, n_rows).

    Returns the means, which sum to 1, and the relative variances. Members share alike unless they are
    clearly behind the best; those need more evidence to gain weight.
    """
    if not len(losses):
        return np.empty(0), np.empty(0)
    best = losses[losses.sum(axis=1).argmin()]
    behind, rounding = losses - best, 1e-4 * np.linalg.norm(best) + 1e-300
    standard_errors = behind.sum(axis=1) / (np.sqrt(np.einsum("mr,mr->m", behind, behind)) + rounding)
    shares = np.exp(-(standard_errors**2) / 2)
    shares /= shares.sum()
    return shares, shares + 0.5 / len(shares)
