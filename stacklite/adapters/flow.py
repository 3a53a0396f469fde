"""What converters share: a description of the table between two steps, and ways to decline."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from stacklite.data.schema import Container, Kind, Schema
from stacklite.data.tables import library_of
from stacklite.errors import quote
from stacklite.forms import Form, chain

#: The method by which an estimator supplies its own form. It is also the key of the converter for those.
FORM_METHOD = "__stacklite_form__"


class CannotConvert(Exception):
    """No form can stand for this estimator. The message says why."""


class NeedsValues(Exception):
    """An estimator computes with the category columns in `args`, so converting restarts with their values."""


@dataclass(frozen=True)
class Converter:
    """A row of the table of converters.

    `convert` is `(estimator, method, flow) -> Form` for a predictor, and `(estimator, flow) -> (Form, Flow)`
    for a transformer. `options` are the parameters, separated by spaces, that it handles or that matter only
    to fitting. An estimator that has any other away from its default is declined. They are None where the
    converter checks for itself, or reads an export that says all about a prediction.
    """

    convert: Callable[..., Any]
    options: str | None = ""

    def check(self, estimator: Any) -> None:
        """Decline an estimator that sets an option which this converter does not know."""
        if self.options is None:
            return
        understood = self.options.split()
        kind: Any = type(estimator)
        for option, default in _defaults_of(kind).items():
            if option not in understood and repr(value := getattr(estimator, option)) != default:
                raise unknown_option(estimator, option, value)


@cache
def _defaults_of(kind: type) -> dict[str, str]:
    """Return the repr of the default of each of a class's parameters."""
    parameters = inspect.signature(kind).parameters.values()
    return {own.name: repr(own.default) for own in parameters if own.kind != own.VAR_KEYWORD}


@dataclass
class Survey:
    """The state of one conversion.

    `codes` collects the code of each known value of each coded column. `float32` becomes true as soon as a
    step computes in float32, and `inexact` once a transformer's form may differ from it in the last bits.
    """

    schema: Schema
    predictors: Mapping[str, Converter]
    transformers: Mapping[str, Converter]
    codes: dict[int, dict[Any, int]] = field(default_factory=dict)
    float32: bool = False
    inexact: bool = False


class Column(NamedTuple):
    """A column as the estimator sees it. If the form gets codes instead, `coded` is its schema position.

    `fill` is the text that an imputer has put in place of missing values.
    """

    kind: Kind
    dtype: str
    coded: int | None = None
    fill: str | None = None


@dataclass(frozen=True)
class Flow:
    """Describes the table that an estimator gets. The estimator's form gets one input for each column."""

    container: Container
    columns: tuple[Column, ...]
    survey: Survey

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, positions: Iterable[int]) -> "Flow":
        return replace(self, columns=tuple(map(self.columns.__getitem__, positions)))

    def without(self, positions: Iterable[int]) -> "Flow":
        return self.take(sorted(set(range(len(self))).difference(positions)))

    def numbers(self, width: int, dtype: Any = "float64", container: Container = "array") -> "Flow":
        """Describe a result that has `width` columns of numbers."""
        return Flow(container, (Column("number", np.dtype(dtype).name),) * width, self.survey)

    def in_one_array(self) -> "Flow":
        """Describe the columns after they are put into one array or sparse matrix, which has one dtype."""
        dtype, container = self.dtype, self.container
        joined = {
            c: c._replace(kind="text" if c.kind == "category" else c.kind, dtype=dtype) for c in self.distinct
        }
        columns = tuple(map(joined.__getitem__, self.columns))
        return Flow("sparse" if container == "sparse" else "array", columns, self.survey)

    @cached_property
    def distinct(self) -> frozenset[Column]:
        return frozenset(self.columns)

    @property
    def dtype(self) -> str:
        """The dtype that the columns get when they are put into one array."""
        return np.result_type(*{column.dtype for column in self.distinct} or {"float64"}).name

    def as_numbers(self) -> None:
        """Make sure that the form gets each column's own values and not codes, or decline."""
        coded = {column.coded for column in self.distinct if column.coded is not None}
        kinds = {column.kind for column in self.distinct}
        if kinds & {"datetime", "other"} or not all(map(self._has_numbers, coded)):
            raise CannotConvert("it computes with a column that does not hold numbers")
        if coded:
            raise NeedsValues(*coded)

    def as_floats(self) -> str:
        """Do as `as_numbers` does, and return the dtype in which scikit-learn computes with the columns."""
        self.as_numbers()
        if self.dtype == "float16":
            raise CannotConvert("it computes in float16")
        self.survey.float32 |= self.dtype == "float32"
        return "float32" if self.dtype == "float32" else "float64"

    def keys(self, position: int, values: Iterable[Any]) -> list[float]:
        """Return the numbers that the form gets for these values of a column. None may be missing."""
        column = self.columns[position]
        if column.kind in ("datetime", "other"):
            raise CannotConvert("it encodes a column that holds neither numbers, categories nor text")
        return [self._key(column.coded, v.item() if isinstance(v, np.generic) else v) for v in values]

    def _key(self, coded: int | None, value: Any) -> float:
        if coded is None:
            if isinstance(value, Real) and abs(float(value)) < (2**53 if isinstance(value, int) else np.inf):
                return float(value)
            raise CannotConvert(f"it tells apart the value {quote(value)}, which a float cannot stand for")
        if coded not in self.survey.codes:
            levels = self.survey.schema.types[coded].levels
            self.survey.codes[coded] = {level: code for code, level in enumerate(levels)}
        codes = self.survey.codes[coded]
        if value not in codes and not isinstance(value, str):
            if self._has_numbers(coded):
                raise NeedsValues(coded)
            raise CannotConvert(f"it mixes the value {quote(value)} into a column of text")
        return codes.setdefault(value, len(codes))

    def _has_numbers(self, coded: int) -> bool:
        fitted = self.survey.schema.types[coded]
        return fitted.kind == "category" and all(isinstance(level, Real) for level in fitted.levels)


def predictor_form(estimator: Any, method: str, flow: Flow) -> Form:
    """Convert `estimator.method`. Columns follow `classes_`, and a label becomes its position there."""
    converter = _converter(estimator, flow.survey.predictors)
    if not hasattr(estimator, method):
        raise CannotConvert(f"{class_name(estimator)} has no {method}")
    return converter.convert(estimator, method, flow)


def transformer_form(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    """Convert `estimator.transform`, and describe its result."""
    if estimator is None or (isinstance(estimator, str) and estimator == "passthrough"):
        return chain(), flow
    form, out = _converter(estimator, flow.survey.transformers).convert(estimator, flow)
    return form, replace(out, container="frame") if gives_frames(estimator) else out


def gives_frames(transformer: Any) -> bool:
    from sklearn import get_config

    own = getattr(transformer, "_sklearn_output_config", {})
    return own.get("transform", get_config()["transform_output"]) != "default"


def _converter(estimator: Any, table: Mapping[str, Converter]) -> Converter:
    # The key is the library and the class's name. So no library is imported, and no subclass matches.
    key = FORM_METHOD if hasattr(type(estimator), FORM_METHOD) else class_name(estimator)
    if (converter := table.get(key)) is None:
        raise CannotConvert(f"there is no converter for {class_name(estimator)}")
    converter.check(estimator)
    return converter


def class_name(estimator: Any) -> str:
    """Return the estimator's class with its package, such as "imblearn.Pipeline"."""
    return f"{library_of(estimator)}.{type(estimator).__qualname__}"


def entries(
    library: str, names: str, convert: Callable[..., Any], options: str | None = ""
) -> dict[str, Converter]:
    """Make rows of the table for classes that convert alike. `names` are separated by spaces."""
    return {f"{library}.{name}": Converter(convert, options) for name in names.split()}


def unknown_option(estimator: Any, option: str, value: Any) -> CannotConvert:
    shown = getattr(value, "__name__", None) or repr(value)[:60]
    return CannotConvert(f"the converter for {class_name(estimator)} does not cover {option}={shown}")


def demand_indicators(classes: Iterable[np.ndarray]) -> None:
    """Decline a classifier of several outputs, unless the classes of each are among 0 and 1."""
    if not all(set(own) <= {0, 1} for own in classes):
        raise CannotConvert("it has several outputs with classes other than 0 and 1")


def private(owner: Any, name: str) -> Any:
    """Read an attribute that its library does not promise, and decline if it is absent."""
    if not hasattr(owner, name):
        raise CannotConvert(f"this version of {class_name(owner)} has no {name}, which its converter reads")
    return getattr(owner, name)
