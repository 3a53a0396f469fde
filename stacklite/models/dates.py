"""Dates as numbers that any model can read."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stacklite.data.schema import ColumnType
from stacklite.errors import InputError, blaming, quote
from stacklite.models.encoders import input_names

DAY = 86_400.0
ISO_DATE = r"\d{4}-\d\d-\d\d"  # digits alone, such as 2020 or 20200101, could as well be codes


class DateNumbers(TransformerMixin, BaseEstimator):
    """Each date as four numbers of seconds: since 1970, and into its day, week (from Monday) and year.

    Dates with a time zone count in UTC, text must be ISO 8601, and a year is 365.2425 days long.
    Missing dates give NaN.

    Examples
    --------
    >>> dates = pd.DataFrame({"sold": pd.to_datetime(["1970-01-06 12:00"])})
    >>> DateNumbers().fit_transform(dates) / (24 * 3600)  # in days
    array([[5.5, 0.5, 1.5, 5.5]])
    """

    # For each cycle: how far it had run at the start of 1970, a Thursday, and its length.
    cycles = ((0.0, DAY), (3 * DAY, 7 * DAY), (0.0, 365.2425 * DAY))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the columns of X, of shape (n_rows, n_columns)."""
        validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The numbers, of shape (n_rows, 4 * n_columns); those since 1970 come first."""
        check_is_fitted(self)
        validate_data(self, X, reset=False, skip_check_array=True)
        since = np.column_stack([seconds(column) for _, column in pd.DataFrame(X).items()])
        return np.hstack([since, *((since + lead) % length for lead, length in self.cycles)])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the numbers, of shape (4 * n_columns,)."""
        names = input_names(self, input_features)
        parts = ("since_1970", "in_day", "in_week", "in_year")
        return np.array([f"{name}_{part}" for part in parts for name in names], dtype=object)


def seconds(column: pd.Series) -> np.ndarray:
    """Dates, or ISO 8601 text, as seconds since 1970."""
    with blaming(f"column {quote(column.name)}"):
        if column.dtype.kind in "biuf" and column.notna().any():
            raise InputError("it holds numbers, not dates; convert it with pd.to_datetime")
        dates = pd.to_datetime(column, format="ISO8601", utc=True).dt.as_unit("us")
    return (dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def text_date_type(column: pd.Series) -> ColumnType | None:
    """The type that a column of text has as dates; None unless all of it is ISO 8601 dates."""
    words = pd.Series(column.dropna().unique().tolist(), dtype=str)
    if words.empty or not words[:100].str.match(ISO_DATE).all():
        return None
    zoned = words.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-][\d:]+)$")
    if zoned.nunique() > 1 or pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce").hasnans:
        return None
    return ColumnType("datetime", "datetime64[us, UTC]" if zoned[0] else "datetime64[us]")
