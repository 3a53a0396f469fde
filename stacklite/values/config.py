"""A spec from plain configuration."""

import inspect
from collections.abc import Mapping
from typing import Any

from stacklite.data.selection import freeze_selector
from stacklite.errors import InputError, InputTypeError, blaming, check_choice, quote
from stacklite.values.specs import MetaModel, ModelSpec, StackSpec, checked_estimator

_KEYS = ("feature_names", "estimators", "hyperparameters", "method", "serve")


def spec_from_config(
    config: Mapping[str, Mapping[str, Any]], meta: "MetaModel | None" = None, **options: Any
) -> StackSpec:
    """Build a `StackSpec` from a dict.

    Parameters
    ----------
    config : mapping of model name to entry
        An entry has "estimators" (a class or an instance) and may have "feature_names",
        "hyperparameters", "method" and "serve". Where "estimators" is None, its columns pass through raw.
    meta : estimator, optional
        The meta model.
    **options
        `cv`, `shuffle`, `seed`, `task`, `metric` and `groups`, as for `StackSpec`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> spec_from_config({
    ...     "ridge": {"feature_names": ["age"], "estimators": Ridge, "hyperparameters": {"alpha": 2.0}},
    ...     "raw": {"feature_names": ["height"], "estimators": None, "hyperparameters": None},
    ... })
    StackSpec(models=['ridge'], passthrough=['height'])
    """
    if not isinstance(config, Mapping):
        raise InputTypeError(f"config must map model names to entries, not be a {type(config).__name__}")
    for option in options:
        check_choice("an option", option, ("cv", "shuffle", "seed", "task", "metric", "groups"))
    models, raw = [], []
    for name, entry in config.items():
        with blaming(f"entry {quote(name)}"):
            estimator = _estimator(entry)
            features = freeze_selector(entry.get("feature_names"))
        if estimator is None:
            raw.append(features)
        else:
            choices = {key: entry[key] for key in ("method", "serve") if key in entry}
            models.append(ModelSpec(name, estimator, features, **choices))
    return StackSpec(tuple(models), meta, passthrough=_union(raw), **options)


def _estimator(entry: Mapping[str, Any]) -> Any:
    if not isinstance(entry, Mapping):
        raise InputTypeError(f'it must be a dict with the key "estimators", not a {type(entry).__name__}')
    for key in entry:
        check_choice("a key", key, _KEYS)
    if "estimators" not in entry:
        raise InputError('it lacks "estimators"; give None to pass its columns through raw')
    estimator, parameters = entry["estimators"], entry.get("hyperparameters") or {}
    if estimator is None:
        if parameters:
            raise InputError("it has hyperparameters but no estimator")
        return None
    if isinstance(estimator, type):
        accepted = inspect.signature(estimator).parameters
        if all(argument.kind is not argument.VAR_KEYWORD for argument in accepted.values()):
            for key in parameters:
                check_choice("a hyperparameter", key, tuple(accepted))
        return estimator(**parameters)
    return checked_estimator(estimator).set_params(**parameters) if parameters else estimator


def _union(selectors: list[Any]) -> Any:
    if None in selectors:
        return True
    if len(selectors) == 1:
        return selectors[0]
    columns = [c for chosen in selectors for c in (chosen if isinstance(chosen, tuple) else [chosen])]
    if not all(type(column) in (str, int) for column in columns):
        raise InputTypeError("several raw entries must each list their columns by name or position")
    return tuple(dict.fromkeys(columns))
