"""Checks that refuse a model before any fit starts, if it is certain to fail or to go wrong later."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from stacklite.adapters.contract import spell_numbers
from stacklite.adapters.label_codes import encode_labels, names_labels_unknown_to_us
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
        if kind in ("text", "category") and not takes_words:
            sample = take_columns(take_rows(data.X, np.arange(min(data.n_rows, 50))), [position])
            if not spell_numbers(sample):
                raise InputError(f"column {name} holds text, {remedy} encodes it")
    if "NaN" in refused and (incomplete := sorted(data.incomplete.intersection(positions))):
        raise InputError(f"column {listing(names[p] for p in incomplete)} has NaN, {remedy} imputes it")


def check_labels(estimator: Any, data: TrainingSet, unseen: bool) -> bool:
    """Refuse a frozen model unless `unseen` vouches for it, and a label in a parameter that y lacks.

    Return whether the fit needs the labels themselves. It does if a frozen classifier inside it has them, or
    a parameter that we cannot translate.
    """
    frozen = [part for part in pieces_of(estimator) if is_frozen(part)]
    if frozen and not unseen:
        raise InputError(
            "it holds a FrozenEstimator, whose predictions leak if it was trained on these rows; "
            "unwrap it to have it refitted, or, for a member that never saw them, pass unseen=True"
        )
    if data.target.classes is None or not data.target.n_classes or is_frozen(estimator):
        return False
    codes, labels = list(range(data.target.n_classes)), data.target.classes.tolist()
    own = [np.asarray(part.classes_).tolist() for part in frozen if hasattr(part, "classes_")]
    if not own and labels != codes and names_labels_unknown_to_us(estimator, labels, data.schema.names):
        return True
    if all(classes == codes for classes in own):
        encode_labels(fresh(estimator), data.target.classes, codes)
        return False
    if strange := [classes for classes in own if set(classes) != set(labels)]:
        raise InputError(
            f"its frozen classifier has the classes {listing(strange[0])}, but y has {listing(labels)}"
        )
    return True


def check_arguments(estimator: Any, fit_params: Mapping[str, Any]) -> None:
    """Refuse offsets, and early stopping that we cannot give a cut of the training rows."""
    pieces, names = pieces_of(estimator), {key.rpartition("__")[2] for key in fit_params}
    boosters = [(part, adapter_of(part)) for part in pieces if adapter_of(part).boosts]
    if offsets := names & {adapter.offset_argument for _, adapter in boosters}:
        raise InputError(
            f"{offsets.pop()} is an offset for each training row, which its predictions would lack; "
            "give the offset as a column of X, or for an exposure fit y / exposure with it as sample_weight"
        )
    if boosters and names & {"eval_set", "eval_X"}:
        raise InputError(
            "set early_stopping_rounds and drop its own evaluation set: it gets a cut of each fold"
        )
    if any(adapter_of(part).runs_user_code(part) for part in pieces if hasattr(part, "predict")):
        return  # a model of the user's own may make the cut itself
    last = last_step(estimator)[1]
    if any(a.needs_rows_to_stop_on and b is not last and a.stops_early(b, {}) for b, a in boosters):
        raise InputError(
            "early stopping works for a booster on its own or at the end of a pipeline, not in a wrapper"
        )
