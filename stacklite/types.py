"""The protocols, literals and unions of the public signatures, for annotating code that calls stacklite."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

Task: TypeAlias = Literal["classification", "regression"]
Method: TypeAlias = Literal["predict_proba", "decision_function", "predict"]
Serve: TypeAlias = Literal["refit", "blend"]


class Shaped(Protocol):
    """An array, a sparse matrix, or a table or column of pandas, Polars or Arrow."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Estimator(Protocol):
    """Anything that can be fitted. It also needs `predict_proba`, `decision_function` or `predict`."""

    def fit(self, X: Any, y: Any, /) -> object: ...


class Splitter(Protocol):
    """A cross-validation splitter, such as scikit-learn's `KFold`."""

    def split(self, X: Any, y: Any, /) -> Iterable[tuple[Any, Any]]: ...


class Scorer(Protocol):
    """A scikit-learn scorer, which asks the estimator for its predictions. Higher is better."""

    def __call__(self, estimator: Any, X: Any, y: Any, /) -> float: ...


class MetricFunction(Protocol):
    """A function of the truth and the predictions, such as those in `sklearn.metrics`."""

    def __call__(self, y_true: Any, y_pred: Any, /) -> float: ...


#: X: a table, a list of rows, or a dict of columns. For predicting, one row may be a dict or a vector.
TableLike: TypeAlias = Shaped | Mapping[Any, Any] | list[Any] | tuple[Any, ...]
#: One entry for each row of X: targets, weights or groups.
ColumnLike: TypeAlias = Shaped | list[Any] | tuple[Any, ...] | range
#: Columns of X, chosen by names, positions, a slice, a mask or a function of the table.
Selector: TypeAlias = str | int | slice | Sequence[str | int] | Shaped | Callable[[Any], Any]
#: Folds: how many, a splitter, or (train, test) pairs of row positions, as in a `Folds`.
CV: TypeAlias = int | Splitter | Iterable[tuple[Any, Any]]
#: A metric: the name of a scikit-learn scorer, a scorer, or a metric function.
MetricLike: TypeAlias = str | Scorer | MetricFunction
#: One metric, or several in a list or under names of your own. The first is the main one.
Metrics: TypeAlias = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]

#: For functions that return the same kind of table as they are given.
TableT = TypeVar("TableT", bound=Shaped)
