"""A record of levels for fitted estimators that keep only their hashes. An array form needs the levels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer

from stacklite.adapters.libraries import adapter_of
from stacklite.adapters.walk import Feature, leaves, pieces_of
from stacklite.data.tables import Table, is_sparse


def record_levels(estimator: Any, table: Table) -> None:
    """Tell such parts of our own fitted copy of an estimator which values this table brings them."""
    if is_sparse(table) or not any(adapter_of(piece).hashes_levels for piece in pieces_of(estimator)):
        return
    frame = pd.DataFrame(table, copy=False)
    columns = {Feature(str(name), position): position for position, name in enumerate(frame.columns)}

    def values(features: Sequence[Feature], place: int) -> list[Any]:
        position = columns.get(features[place]) if place < len(features) else None
        return [] if position is None else frame.iloc[:, position].dropna().unique().tolist()

    def outputs(step: Any, features: Sequence[Feature]) -> Sequence[Feature] | None:
        if not isinstance(step, SimpleImputer):
            return None
        # An imputer drops the columns that were empty, and puts its flags last.
        kept = [feature for feature, fill in zip(features, step.statistics_) if not pd.isna(fill)]
        return kept + [Feature("flag", None)] * len(getattr(step.indicator_, "features_", ()))

    for reader, features, _ in leaves(estimator, list(columns), outputs, closed=(FrozenEstimator,)):
        adapter_of(reader).record_levels(reader, partial(values, features))
