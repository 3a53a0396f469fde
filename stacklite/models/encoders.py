"""The starter's steps from raw columns to numbers. They store no rare value, and withstand outliers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stacklite.data.levels import FEWEST_ROWS
from stacklite.data.tables import is_sparse
from stacklite.types import TableLike


class CommonLevels(TransformerMixin, BaseEstimator):
    """Encode categories by their levels that at least three rows have, and forget all other levels.

    The commonest level gets the code 0, the next 1, and so on. Rare and new levels share the code after the
    last of these, and missing values get the one after that. scikit-learn's encoders can group rare levels
    too, but they keep them all.

    Parameters
    ----------
    most : int
        The most levels of a column that get a code of their own.
    output : {"codes", "dense", "sparse"}
        One column of codes for each column of X, or a column of zeros and ones for each code.

    Attributes
    ----------
    levels_ : list of lists
        Each column's levels that at least three rows have, commonest first.

    Examples
    --------
    >>> cities = pd.DataFrame({"city": ["Oslo"] * 3 + ["Lima"] * 4 + ["Pune", None]})
    >>> CommonLevels().fit_transform(cities)[:, 0]
    array([1., 1., 1., 0., 0., 0., 0., 2., 3.])
    """

    def __init__(self, most: int = 10_000, output: str = "codes") -> None:
        self.most = most
        self.output = output

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Find the common levels of X, of shape (n_rows, n_columns)."""
        validate_data(self, X, skip_check_array=True)
        self.levels_ = [frequent_levels(column) for _, column in pd.DataFrame(X).items()]
        return self

    @property
    def sizes_(self) -> np.ndarray:
        """The number of codes of each column."""
        return np.array([min(len(levels), self.most) + 2 for levels in self.levels_])

    def transform(self, X: TableLike) -> Any:
        """Return the codes, of shape (n_rows, n_columns), or the zeros and ones."""
        check_is_fitted(self, "levels_")
        validate_data(self, X, reset=False, skip_check_array=True)
        frame, sizes = pd.DataFrame(X), self.sizes_
        codes = np.empty(frame.shape, np.intp)
        for place, (_, column) in enumerate(frame.items()):
            own, levels = pd.factorize(column)
            code_of = {level: code for code, level in enumerate(self.levels_[place][: self.most])}
            other = len(code_of)
            codes[:, place] = np.array([*(code_of.get(v, other) for v in levels.tolist()), other + 1])[own]
        if self.output == "codes":
            return codes.astype(np.float64)
        places, starts = (codes + sizes.cumsum() - sizes).ravel(), np.arange(len(codes) + 1) * len(sizes)
        ones = sparse.csr_matrix((np.ones(codes.size), places, starts), (len(codes), sizes.sum()))
        return ones if self.output == "sparse" else ones.toarray()

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the name of each column of the result."""
        names = input_names(self, input_features)
        if self.output != "codes":
            kinds = ([*levels[: self.most], "other", "missing"] for levels in self.levels_)
            names = [f"{name}_{level}" for name, levels in zip(names, kinds) for level in levels]
        return np.array(names, dtype=object)


class BoundedNumbers(TransformerMixin, BaseEstimator):
    """Standardise numbers within the bounds of the training rows, and fill in the missing ones.

    A value far outside the others counts as if it stood at their edge, in fitting and afterwards. A missing
    value counts as the median, and a column that had one gets a flag. A sparse matrix stays sparse.

    Parameters
    ----------
    pieces : int
        If above 1, each column is also cut at its quantiles into this many pieces. The column for a piece
        rises from one level to another along that piece, so that a linear model can draw a curve.

    Examples
    --------
    >>> bounded = BoundedNumbers().fit([[0.0], [2.0], [4.0]])
    >>> bounded.transform([[4.0], [np.nan], [1e9]])[:, 0].round(1)
    array([1.2, 0. , 1.8])
    """

    def __init__(self, pieces: int = 1) -> None:
        self.pieces = pieces

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Find the bounds and scales of X, of shape (n_rows, n_columns)."""
        table = self._read(X, reset=True)
        if is_sparse(table):
            table = abs(table)
            table.data[np.isnan(table.data)] = 0
            top, zeros = table.max(axis=0).toarray().ravel(), np.zeros(table.shape[1])
            outputs = [range(len(top)), -1.25 * top, 1.25 * top, zeros, np.where(top, top, 1), zeros]
        else:
            outputs = list(zip(*((p, *own) for p, column in enumerate(table.T) for own in self._of(column))))
        self.sources_, self.lows_, self.highs_, self.centres_, self.scales_, self.fills_ = map(
            np.array, outputs
        )
        return self

    def _of(self, column: np.ndarray) -> Iterator[tuple[float, float, float, float, float]]:
        """Yield the low and high bound, centre, scale and fill of each output that comes of one column."""
        values = np.sort(column[~np.isnan(column)])
        if len(values) < len(column):
            yield 0, 0, 0, 1, 1
        if not len(values):
            return
        distinct, median = values[np.append(True, np.diff(values) > 0)], np.median(values)
        # A value is wild if it is further from nearly all others than those are from each other.
        outer = -(-len(distinct) // 100) if len(distinct) > 10 else 0
        first, last = distinct[outer], distinct[-1 - outer]
        margin = min(last - first, np.ptp(distinct) / 4)
        low, high = max(distinct[0], 2 * first - last) - margin, min(distinct[-1], 2 * last - first) + margin
        knots = np.unique(
            values[np.linspace(0, len(values) - 1, self.pieces + 1).astype(int)].clip(low, high)
        )
        spans = pairwise(knots) if len(knots) > 2 else ()
        for piece, (start, stop) in enumerate([(low, high), *spans]):
            bounded = values.clip(start, stop)
            # A column of two values gets a step of 1, as a level does, however rare one of them is.
            scale = (np.ptp(bounded) if piece or len(distinct) == 2 else bounded.std()) or 1
            yield start, stop, bounded.mean(), scale, (min(max(median, start), stop) - bounded.mean()) / scale

    def transform(self, X: TableLike) -> Any:
        """Return the numbers, of shape (n_rows, n_outputs)."""
        check_is_fitted(self)
        table = self._read(X, reset=False)
        if is_sparse(table):
            table = table.copy()
            values, outputs = table.data, table.indices
        else:
            values = table = table[:, self.sources_]
            outputs = slice(None)
        np.clip(values, self.lows_[outputs], self.highs_[outputs], out=values)
        values -= self.centres_[outputs]
        values /= self.scales_[outputs]
        np.copyto(values, self.fills_[outputs], where=np.isnan(values))
        return table

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the name of each column of the result: its column in X, and a number."""
        names, numbers = input_names(self, input_features), pd.Series(self.sources_).groupby(self.sources_)
        return np.array([f"{names[p]}_{n}" for p, n in zip(self.sources_, numbers.cumcount())], dtype=object)

    def _read(self, X: TableLike, reset: bool) -> Any:
        options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}
        return validate_data(self, X, reset=reset, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def frequent_levels(column: pd.Series, fewest: int = FEWEST_ROWS) -> list[Any]:
    """Return the values that at least `fewest` rows have, commonest first."""
    codes, levels = pd.factorize(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    return levels[np.argsort(-counts, kind="stable")[: (counts >= fewest).sum()]].tolist()


def input_names(transformer: Any, given: Sequence[str] | None) -> Sequence[str]:
    """Return the names of a fitted transformer's columns, as `get_feature_names_out` understands them."""
    numbered = [f"x{place}" for place in range(transformer.n_features_in_)]
    return getattr(transformer, "feature_names_in_", numbered) if given is None else given
