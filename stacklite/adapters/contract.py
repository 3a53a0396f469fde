"""The questions that we ask of a library, with the answers for one that we know nothing about.

An adapter answers for one estimator, not for the estimators inside it. It is imported when one of its
library's estimators is first met, so that a stack imports just what its members need.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from stacklite.adapters.walk import parameters, pieces_of
from stacklite.data.schema import ColumnType, Inputs, Schema
from stacklite.data.tables import Table, library_of
from stacklite.metrics.objectives import Objective

#: Parameters of an estimator, or keyword arguments of one of its methods.
Settings: TypeAlias = dict[str, Any]
#: Gives the distinct values of the column at a position of a table, without the missing ones.
Values: TypeAlias = Callable[[int], list[Any]]
#: The parameters that can speak of labels, each with the types of value that do.
LabelParameters: TypeAlias = dict[str, Any]
Refused: TypeAlias = Literal["dates", "text", "NaN", "several targets"]

NUMBER, TEXT = ColumnType("number", "float64"), ColumnType("text")
SCORING = (Callable, Mapping)
#: LightGBM and XGBoost write the names of columns into JSON without escaping them.
JSON_CHARACTERS = re.compile(r'[",:\[\]{}<\x00-\x1f]|^$')


class Rows(NamedTuple):
    """What one call of `fit` is given."""

    X: Table
    y: np.ndarray
    arguments: Settings


class OwnFolds(NamedTuple):
    """The folds that an estimator makes for itself. A `partition` holds out each row exactly once."""

    n_splits: int
    partition: bool


class Adapter:
    """What we know of one library's estimators."""

    #: The name of the library's top-level package.
    library = ""
    #: It fits in compiled code, on threads of its own, and releases the GIL meanwhile.
    boosts = False
    #: It computes in float32, whatever it is given.
    computes_in_float32 = False
    #: It reads an absent entry of a sparse matrix as missing, and not as zero.
    zeros_differ_if_sparse = False
    #: It keeps only the hashes of a categorical column's levels, so that it needs `record_levels`.
    hashes_levels = False
    #: What it refuses in the name of a column.
    refused_in_names: re.Pattern[str] | None = None
    #: The argument of `fit` that gives each row an offset, which `predict` then leaves out.
    offset_argument = ""
    #: If it is set to stop early, it fails without rows to stop on.
    needs_rows_to_stop_on = True
    #: How the warnings begin that it gives for no reason when it predicts.
    false_warnings: tuple[str, ...] = ()
    #: The parameters that say how many threads or processes to use.
    thread_parameters: tuple[str, ...] = ("n_jobs", "num_threads", "nthread", "thread_count")

    def runs_user_code(self, estimator: Any) -> bool:
        """Tell whether it may run code that we know nothing about, as a user's subclass may."""
        return library_of(estimator) != self.library

    def forgets_rows(self, estimator: Any) -> bool:
        """Tell whether it is known to keep no reference to the table that it was fitted on."""
        return False

    def uses_threads(self, estimator: Any) -> bool:
        """Tell whether more threads make its own fit or prediction faster."""
        return self.boosts or ("n_jobs" in parameters(estimator) and len(pieces_of(estimator)) == 1)

    def limit_threads(self, estimator: Any, threads: int) -> Settings:
        """Hold it to this many threads, and return the parameters that undo that after the fit."""
        given, threaded = parameters(estimator), self.uses_threads(estimator)
        asked = {key: given[key] for key in self.thread_parameters if key in given}
        if not threaded:  # its jobs would be processes, or threads beside those of the estimators inside it
            asked, threads = {key: value for key, value in asked.items() if isinstance(value, int)}, 1
        assign(estimator, {key: capped(value, threads) for key, value in asked.items()})
        return asked

    def restore_threads(self, estimator: Any, settings: Settings) -> None:
        """Give it back what `limit_threads` returned. It may be fitted by now."""
        assign(estimator, settings)

    def predicts_on_threads(self, estimator: Any) -> bool:
        """Tell whether it predicts on several threads, as the user has set it up."""
        return self.boosts or parameters(estimator).get("n_jobs") not in (None, 1)

    def for_brief_use(self, estimator: Any, arguments: Settings) -> Settings:
        """Return the arguments of `fit` for a fold model that predicts once and is then dropped."""
        return arguments

    def predict_options(self, threads: int) -> Settings:
        """Return the keyword arguments that hold its predictions to this many threads."""
        return {}

    def seeded(self, estimator: Any, seed: int, stratified: bool) -> Settings:
        """Return the parameters that give it this seed, unless the user has set one."""
        return {"random_state": seed} if parameters(estimator).get("random_state", 0) is None else {}

    def own_folds(self, estimator: Any) -> OwnFolds | None:
        """Return the folds that it would make by itself, if its `cv` can take a splitter in their place."""
        return None

    def label_parameters(self, estimator: Any) -> LabelParameters:
        """Return its parameters that name labels, or hold a function that is given y."""
        return {"class_weight": Mapping, "class_weights": Mapping, "pos_label": object, "scoring": SCORING}

    def encodes_labels(self, estimator: Any) -> bool:
        """Tell whether the estimators inside it get codes in place of labels, also outside a stack."""
        return False

    def for_classes(self, estimator: Any, kept: Sequence[int], n_classes: int) -> Settings:
        """Return the parameters that fit it to a fold in which only these of the classes occur."""
        changes = {}
        for key in ("priors", "class_prior"):
            if np.shape(shares := parameters(estimator).get(key, ())) == (n_classes,):
                changes[key] = (np.take(shares, kept) / np.take(shares, kept).sum()).tolist()
        return changes

    def objective(self, estimator: Any) -> Objective | None:
        """Return the loss that a regressor minimises, if it is one that `Objective` names."""
        return None

    def refuses(self, estimator: Any) -> set[Refused]:
        """List what it is certain to refuse, so that we can say so before other members' long work."""
        return set()

    def reads_dtypes(self, estimator: Any) -> bool:
        """Tell whether it may treat numbers in a column of objects otherwise than floats."""
        return library_of(estimator) != "stacklite"

    def wanted_types(
        self, estimator: Any, schema: Schema, values: Values, arguments: Settings
    ) -> tuple[ColumnType, ...]:
        """Return the types in which it must get these columns, given these arguments of `fit`."""
        return schema.types

    def known_levels_only(self, estimator: Any) -> bool:
        """Tell whether it takes categories, but refuses or mistakes a level that it was not fitted on."""
        return False

    def for_inputs(self, estimator: Any, inputs: Inputs, arguments: Settings) -> Settings:
        """Tell it about the columns as it will get them, and return the arguments of `fit` for those."""
        return arguments

    def ready_table(self, table: Table) -> Table:
        """Return the table as it must be handed over, where its types alone cannot say that."""
        return table

    def record_levels(self, estimator: Any, values: Values) -> None:
        """Note in a fitted estimator the values of those of its columns that it takes for categories."""

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        """Return the types of the columns that it was fitted on, or None if it does not show them."""
        return None

    def fitted_names(self, estimator: Any, names: Sequence[str]) -> list[str]:
        """Return the names of its training columns as `names` spells them, or none for an array."""
        return [str(name) for name in getattr(estimator, "feature_names_in_", ())]

    def for_saving(self, part: Any) -> Any:
        """Return what to pickle for an estimator or an object inside one: itself, or a leaner copy."""
        return part

    def with_stopping_settled(self, estimator: Any, arguments: Settings) -> Settings:
        """Move or drop settings for early stopping that have no effect, and return `fit`'s arguments."""
        return arguments

    def stops_early(self, estimator: Any, arguments: Settings) -> bool:
        """Tell whether it is set to stop early. Only then are the two methods below called."""
        return False

    def fit_and_stop(self, estimator: Any, train: Rows, stop: Rows) -> dict[str, float]:
        """Fit until the loss on `stop` no longer falls. Return the "rounds", and what else a refit needs."""
        raise NotImplementedError

    def fix_rounds(self, estimator: Any, arguments: Settings, found: dict[str, float]) -> Settings:
        """Set it to run as long as the folds did on average, and return the arguments of such a fit."""
        raise NotImplementedError


class Booster(Adapter):
    """What the adapters of LightGBM, XGBoost and CatBoost have in common."""

    boosts = True

    def seeded(self, estimator: Any, seed: int, stratified: bool) -> Settings:
        # A booster's own default is a fixed seed, so under our default seed it gives its usual numbers.
        is_set = any(
            estimator.get_params().get(key) is not None for key in ("random_state", "seed", "random_seed")
        )
        return {} if is_set or not seed else {"random_state": seed % 2**31}

    def reads_dtypes(self, estimator: Any) -> bool:
        return self.runs_user_code(estimator)


def assign(estimator: Any, changes: Settings) -> None:
    """Set parameters, also of a splitter or a model that has no `set_params`."""
    if changes and hasattr(estimator, "set_params"):
        estimator.set_params(**changes)
    elif changes:
        vars(estimator).update(changes)


def capped(asked: int | None, threads: int) -> int:
    """Return the threads that the user asked for, but at most the budget. None and -1 ask for all."""
    return min(asked, threads) if asked is not None and asked > 0 else threads


def text_as_categories(schema: Schema, values: Values) -> tuple[ColumnType, ...]:
    """Turn the type of each text column of a frame into a category of the values that it holds."""
    if schema.container != "frame":
        return schema.types
    return tuple(
        ColumnType("category", levels=tuple(values(position))) if column.kind == "text" else column
        for position, column in enumerate(schema.types)
    )


def spell_numbers(values: Any) -> bool:
    """Tell whether all these values are numbers or their spellings, which most estimators read as numbers."""
    try:
        np.asarray(values, dtype=object).astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def with_plain_levels(types: tuple[ColumnType, ...]) -> tuple[ColumnType, ...]:
    """Spell levels such as intervals and dates as text, since boosters store levels as JSON."""
    return tuple(
        column
        if not column.levels or all(isinstance(level, str | int | float) for level in column.levels)
        else replace(column, levels=tuple(map(str, column.levels)))
        for column in types
    )


def is_stopper(callback: Any) -> bool:
    """Tell whether a callback of LightGBM or XGBoost stops a fit early."""
    return "EarlyStopping" in type(callback).__name__
