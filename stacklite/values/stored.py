"""What a file holds of one model. A loaded model keeps it, so that saving it again loses nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from stacklite.data.tables import Table
from stacklite.forms import ArrayModel

# For each method that a model serves, one array form for each of its estimators.
Forms: TypeAlias = Mapping[str, tuple[ArrayModel, ...]]


@dataclass(frozen=True)
class NoForm:
    """Why an estimator has no array form."""

    reason: str


@dataclass(frozen=True, eq=False)
class Check:
    """Rows as a model's estimators see them, and for each method their answers, one after another."""

    origin: str
    rows: Table
    answers: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Unchecked:
    """Why a model has no check rows."""

    reason: str = "there is nothing to check"


@dataclass(frozen=True)
class Environment:
    """Where something was written. `packages` maps import names to versions, or to None if unknown."""

    python: str
    platform: str
    packages: dict[str, str | None]


@dataclass(frozen=True)
class Pickle:
    """An unopened pickle.

    Attributes
    ----------
    data
        The pickle, gzipped, so that a loaded stack holds it small and copies it as it is.
    environment
        Its packages are those that unpickling imports.
    bytecode
        The interpreter whose bytecode it holds, such as "cpython-311"; None if it holds none.
    """

    data: bytes = field(repr=False)
    environment: Environment
    bytecode: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Stored:
    """A model's array forms and its pickle, each with the answers that it gave when it was saved.

    Attributes
    ----------
    about
        The estimator's class and parameters, for people to read.
    form_fault
        How the forms failed their check when they were loaded, if they did. They then never serve.
    estimators
        The estimators that came out of the pickle, if it was opened.
    """

    about: dict[str, Any]
    forms: Forms | NoForm
    form_check: Check | Unchecked = Unchecked()
    pickle: Pickle | None = None
    pickle_check: Check | Unchecked = Unchecked()
    form_fault: str = ""
    estimators: tuple[Any, ...] = ()

    @property
    def sound_forms(self) -> Forms | NoForm:
        """The forms, unless they failed their check."""
        return NoForm(f"it {self.form_fault}") if self.form_fault else self.forms


@dataclass(frozen=True, eq=False, repr=False)
class StoredSpec:
    """The pickle of a stack's spec, or the reason why its file has none. `spec` is set once it is opened."""

    pickle: Pickle | str
    spec: Any = None
