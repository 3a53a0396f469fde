"""Plain blending: a meta model that learns nothing."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from stacklite.data.tables import names_of
from stacklite.errors import InputError, InputTypeError, check_choice, listing, quote
from stacklite.models.layout import MemberReader, Members, checked_members, equal_members
from stacklite.types import ColumnLike, TableLike


class Average(MemberReader):
    """The mean of the members' predictions, or their mean under fixed weights.

    For classes it averages probabilities. A member that gives labels casts a vote, and a tie goes to the
    first class.

    Parameters
    ----------
    weights : mapping of member name to float, optional
        A weight of zero or more for every member. Only their proportions matter.
    members : sequence of (name, kind, width), optional
        What the columns of X are; `fit_meta` fills it in. By default they are values or probabilities.
    n_classes : int, optional
        The number of classes, or 2 for several labels; `fit_meta` fills it in. None means regression.

    Attributes
    ----------
    weights_ : dict of str to float
        The weights, scaled to sum to 1.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> members = [sl.ModelSpec("sepals", GaussianNB(), [0, 1]), sl.ModelSpec("petals", GaussianNB(), [2, 3])]
    >>> spec = sl.StackSpec(members, Average({"sepals": 1, "petals": 3}))
    >>> sl.member_weights(sl.fit_stack(spec, *load_iris(return_X_y=True))).to_dict()
    {'sepals': 0.25, 'petals': 0.75}
    """

    def __init__(
        self,
        weights: Mapping[str, float] | None = None,
        members: Members | None = None,
        n_classes: int | None = None,
    ) -> None:
        self.weights = weights
        self.members = members
        self.n_classes = n_classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.n_classes else None
        return tags

    def fit(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> Self:
        """Check that the columns of X can be averaged. Of y only the shape is read."""
        table = self._table(X, reset=True)
        n_outputs = np.size(np.asarray(y)[0])
        self.width_ = self.n_classes if self.n_classes and self.n_classes > 2 else n_outputs
        if self.members is None:
            kind = "probability" if self.n_classes else "value"
            self.members_ = equal_members(list(names_of(table)), kind, self.width_)
        else:
            self.members_ = checked_members(self.members, table.shape[1])
        if self.n_classes:
            self.classes_ = np.arange(self.n_classes)
        self.votes_ = self.checked_weights(self.members_, table.shape[1])
        self.weights_ = {m[0]: w for m, w in zip(self.members_, (self.votes_ / self.votes_.sum()).tolist())}
        return self

    def checked_weights(self, members: Members, n_columns: int) -> np.ndarray:
        """Return the weights in the members' order, and refuse columns that cannot be averaged."""
        names = tuple(name for name, _, _ in members)
        if sum(width for _, _, width in members) != n_columns:
            raise InputError(
                "Average reads only the members' predictions, so it takes no passthrough columns"
            )
        if others := [name for name, kind, _ in members if self.n_classes and kind in ("score", "value")]:
            raise InputError(
                f"Average needs probabilities or labels, which {listing(others)} does not give; "
                'use the default meta model, or method="predict" for a vote'
            )
        given = dict.fromkeys(names, 1.0) if self.weights is None else self.weights
        given = given.to_dict() if isinstance(given, pd.Series) else given
        if not isinstance(given, Mapping):
            raise InputTypeError(
                f"weights must map members' names to numbers, not be a {type(given).__name__}"
            )
        for name, weight in given.items():
            check_choice("the name of a weight", name, names)
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise InputError(f"the weight of {quote(name)} must be zero or more, not {quote(weight)}")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"weights lacks {listing(missing)}; give 0 to a member that should not count")
        if not any(given.values()):
            raise InputError("at least one weight must be above zero")
        return np.array([given[name] for name in names], dtype=np.float64)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the mean value or the likeliest class, of shape (n_rows,) or (n_rows, n_outputs)."""
        mean = self._mean(X)
        if self.n_classes and self.n_classes > 2:
            return mean.argmax(axis=1)
        answer = (mean > 0.5).astype(int) if self.n_classes else mean
        return answer[:, 0] if self.width_ == 1 else answer

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the mean probabilities, of shape (n_rows, n_classes) or (n_rows, n_labels)."""
        if not self.n_classes:
            raise InputError("this Average is for regression, so it has no probabilities")
        mean = self._mean(X)
        return np.hstack([1 - mean, mean]) if self.width_ == 1 else mean

    def _mean(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self, "votes_")
        columns = self._split(self._table(X, reset=False))[0]
        blocks = np.split(columns, np.cumsum([width for _, _, width in self.members_])[:-1])
        codes = np.arange(self.width_)[:, None]
        shares = (block if len(block) == self.width_ else block == codes for block in blocks)
        return np.transpose(sum(vote * own for vote, own in zip(self.votes_, shares)) / self.votes_.sum())
