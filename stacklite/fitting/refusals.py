"""Checks that refuse a model before any fit starts, if it is certain to fail or to go wrong later."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from stacklite.adapters.clones import encode_labels
from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import is_frozen, last_step, pieces_of
from stacklite.data.tables import take_columns, take_rows
from stacklite.errors import InputError, listing, quote
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.snapshots import fresh

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)


def check_columns(
    estimator: Any, data: TrainingSet, positions: Sequence[int], names: Sequence[Hashable]
) -> None:
    """Refuse text, dates or NaN for a plain library model that cannot take them. Others decide themselves."""
    *before, last = (piece for piece in pieces_of(estimator) if type(piece) is not Pipeline)
    plain = last is last_step(estimator)[1] and all(type(step) in _SCALERS for step in before)
    adapter = adapter_of(last)
    if not plain or is_frozen(last) or adapter.runs_user_code(last) or not (refused := adapter.refuses(last)):
        return
    if "several targets" in refused and data.target.outputs:
        raise InputError(
            f"{type(last).__name__} takes one target; wrap it in MultiOutputRegressor or its kin"
        )
    remedy = f"which {type(last).__name__} cannot take; leave it out, or put the model in a pipeline that"
    takes_words = "text" not in refused and not before
    for position in positions if any(column.kind != "number" for column in data.schema.distinct) else ():
        kind, name = data.schema.types[position].kind, quote(names[position])
        if kind == "datetime" and "dates" in refused and len(positions) > 1:
            raise InputError(f"column {name} holds dates, {remedy} turns them into numbers")
        if kind in ("text", "category") and not takes_words and not _spells_numbers(data, position):
            raise InputError(f"column {name} holds text, {remedy} encodes it")
    if "NaN" in refused and (incomplete := sorted(data.incomplete.intersection(positions))):
        raise InputError(f"column {listing(names[p] for p in incomplete)} has NaN, {remedy} imputes it")


def check_labels(estimator: Any, data: TrainingSet, unseen: bool) -> None:
    """Refuse a frozen model unless `unseen` vouches for it, and a label in a parameter that y lacks."""
    frozen = [part for part in pieces_of(estimator) if is_frozen(part)]
    if frozen and not unseen:
        raise InputError(
            "it holds a FrozenEstimator, whose predictions leak if it was trained on these rows; "
            "unwrap it to have it refitted, or, for a member that never saw them, pass unseen=True"
        )
    if data.target.classes is None or not data.target.n_classes or is_frozen(estimator):
        return
    codes = range(data.target.n_classes)
    if any(np.asarray(getattr(part, "classes_", codes)).tolist() != list(codes) for part in frozen):
        raise InputError(
            "a frozen classifier inside another estimator must have the classes 0, 1, 2, ..., "
            "since estimators are fitted on encoded labels"
        )
    encode_labels(fresh(estimator), data.target.classes.tolist(), codes)


def check_stopping(estimator: Any, fit_params: Mapping[str, Any]) -> None:
    """Refuse early stopping that we cannot give a cut of the training rows."""
    last = last_step(estimator)[1]
    boosters = [part for part in pieces_of(estimator) if adapter_of(part).boosts]
    if boosters and any(key.rpartition("__")[2] in ("eval_set", "eval_X") for key in fit_params):
        raise InputError(
            "set early_stopping_rounds and drop its own evaluation set: it gets a cut of each fold"
        )
    if any(booster is not last and adapter_of(booster).stops_early(booster, {}) for booster in boosters):
        raise InputError(
            "early stopping works for a booster on its own or at the end of a pipeline, not in a wrapper"
        )


def _spells_numbers(data: TrainingSet, position: int) -> bool:
    sample = take_columns(take_rows(data.X, np.arange(min(data.n_rows, 50))), [position])
    try:
        np.asarray(sample, dtype=object).astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True
