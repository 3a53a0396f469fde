"""The terms of the two default final models, as coefficients."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stacklite.finals import LogPool, NonNegativeBlend
from stacklite.finals.raw import RawEncoder
from stacklite.report.features import Feature

INTERCEPT = Feature("(intercept)", None)


def final_terms(
    final: LogPool | NonNegativeBlend, features: Sequence[Feature], outputs: Sequence[Any]
) -> Iterator[tuple[Any, list[Feature], np.ndarray]]:
    """For each of `outputs`: the members' terms, the encoded raw columns and the intercept."""
    kinds = ("log({})", "{}") if isinstance(final, LogPool) else ("{}",)
    terms = [Feature(kind.format(name), None) for name, _, _ in final.members_ for kind in kinds]
    raw = _encoded(final.encoder_, features[sum(width for _, _, width in final.members_) :])
    remaining = iter(outputs)
    for head in final.heads_:
        weights = np.zeros((len(final.members_), len(kinds)))
        np.add.at(weights, [source.member for source in head.sources], head.weights)
        on_raw = np.zeros((len(raw), len(head.intercept))) if head.raw_coef is None else head.raw_coef
        for intercept, column, output in zip(head.intercept, on_raw.T, remaining):
            yield output, [*terms, *raw, INTERCEPT], np.concatenate([weights.ravel(), column, [intercept]])


def _encoded(encoder: RawEncoder | None, raw: Sequence[Feature]) -> list[Feature]:
    if encoder is None:
        return []
    numbers = [raw[place] for place in encoder.numbers]
    flags = [Feature(f"missingindicator_{numbers[p].name}", numbers[p].column) for p in encoder.flagged]
    levels = [
        Feature(f"{raw[place].name}_{level}", raw[place].column)
        for place, own in encoder.levels.items()
        for level in own
    ]
    return [*numbers, *flags, *levels]
