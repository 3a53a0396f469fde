"""What CatBoost's trees test: numbers, single levels, and counters of levels and of their combinations.

CatBoost knows a level only by a 32-bit hash of its text. A counter is a statistic of the training rows that
share a key, which is made of such hashes and of the results of other tests.
"""

import math
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from stacklite.adapters.catboost.adapter import MISSING
from stacklite.adapters.flow import CannotConvert, Flow
from stacklite.forms import Finite, Form, Link, chain, columnwise, concat, lookup, select
from stacklite.forms.builders import floats
from stacklite.forms.hashed import HashLookup, multipliers

_NO_HASH = 2.0**31  # stands for a level that CatBoost never saw: it is beyond every 32-bit hash
_EMPTY_SLOT = 2**64 - 1
_LIKELY_CODES = range(-1, 1024)
_MOST_COMBINATIONS = 2**16
_UNKNOWN_LEVELS = "it knows levels of a categorical column that stacklite has no record of"


def levels_by_text(flow: Flow, place: int, recorded: list[str | int]) -> dict[str, Any]:
    """Return a categorical column's levels, under the text that CatBoost hashes.

    Codes that an encoder made are not on record, so the likely ones stand in. `Splits` checks that they do.
    """
    coded = flow.columns[place].coded
    if coded is None:
        codes = (*_LIKELY_CODES, *(int(level) for level in recorded if isinstance(level, int)))
        return {str(code): code for code in codes}
    words = sorted(level for level in recorded if isinstance(level, str))
    levels = (*(flow.survey.schema.types[coded].levels or words), *flow.survey.codes.get(coded, ()))
    return {str(int(level)) if isinstance(level, Integral) else str(level): level for level in levels}


class Splits:
    """The columns that the trees compare, and each split's place among them.

    Attributes
    ----------
    form
        Takes the estimator's table to those columns: numbers, flags of single levels, and counters.
    out : Flow
    feature, threshold : arrays of shape (n_splits,)
        For each `split_index` of the export, the column that is compared, and with what.
    """

    def __init__(self, model: dict[str, Any], levels: dict[int, dict[str, Any]], flow: Flow) -> None:
        about = model["features_info"]
        numbers = [own for own in about.get("float_features", ()) if own["borders"]]
        categories, counters = about.get("categorical_features", []), about.get("ctrs", [])
        flags = [(own["feature_index"], value) for own in categories for value in own.get("values", ())]
        flow.without(levels).as_numbers()

        # The first stage gives the numbers that are in use, and then each categorical column's hash.
        self._number_at = {own["feature_index"]: place for place, own in enumerate(numbers)}
        self._first_hash = len(numbers)
        hashes = {own["value"]: _signed(own["hash"]) for own in about.get("cat_features_hash", ())}
        self._hashes = [[hashes[text] for text in (*own, MISSING)] for own in levels.values()]
        self._guessed = [flow.columns[place].kind != "category" for place in levels]
        self.form = concat(_float32_numbers(numbers), *([self._hashed(levels, flow)] if levels else []))

        parts = [select(range(len(numbers))), self._flags(flags)]
        borders = [own["borders"] for own in numbers] + [[0.5]] * len(flags)
        if counters:
            parts.append(self._counters(counters, model["ctr_data"]))
            borders += [np.arange(len(own["borders"])) + 0.5 for own in counters]
        if levels:
            self.form = chain(self.form, concat(*parts))
        if not borders:
            raise CannotConvert("its trees test nothing")
        self.out = flow.numbers(len(borders))
        self.feature = np.repeat(np.arange(len(borders), dtype=np.int32), list(map(len, borders)))
        self.threshold = np.concatenate(borders, dtype=np.float32).astype(np.float64)

    def _hashed(self, levels: dict[int, dict[str, Any]], flow: Flow) -> Form:
        tables = [
            (flow.keys(place, own.values()), hashes[:-1], hashes[-1], _NO_HASH)
            for (place, own), hashes in zip(levels.items(), self._hashes)
        ]
        # Gaps are filled only in the categorical columns that CatBoost gets straight from X.
        filled = all(flow.columns[place][:3] == ("category", "object", place) for place in levels)
        return chain(select(levels), chain() if filled else Finite(False), lookup(tables))

    def _flags(self, flags: list[tuple[int, int]]) -> Form:
        """Give 1 for each pair of a categorical column and a hash where the column has that level."""
        if any(_signed(value) not in self._hashes[column] for column, value in flags):
            raise CannotConvert(_UNKNOWN_LEVELS)
        chosen = select(self._first_hash + column for column, _ in flags)
        wanted = [_signed(value) for _, value in flags]
        return chain(chosen, columnwise("mask", wanted), Link("isnan")) if flags else chosen

    def _counters(self, counters: list[dict[str, Any]], data: dict[str, Any]) -> Form:
        """Count for each counter how many of its borders a row's value exceeds."""
        # Counters with the same elements have the same keys, and share a table.
        tables: dict[tuple[Any, ...], np.ndarray] = {}
        counts = {name: _keys_and_counts(own) for name, own in data.items()}
        elements = [tuple(map(_element, counter["elements"])) for counter in counters]
        for own, counter in zip(elements, counters):
            if not np.array_equal(tables.setdefault(own, keys := counts[counter["identifier"]][0]), keys):
                raise CannotConvert("two of its counters of the same columns have other keys")
        self._check_levels(tables)
        values = [
            _exceeded(counter, counts[counter["identifier"]][1], data[counter["identifier"]])
            for counter in counters
        ]

        parts = sorted({element for own in tables for element in own})
        borders, flags, plain = ([part[1:] for part in parts if part[0] == kind] for kind in range(3))
        above = chain(
            select(self._number_at[column] for column, _ in borders),
            columnwise("greater", np.array([border for _, border in borders] or [0], np.float32)),
        )
        zero = chain(select([self._first_hash]), columnwise("multiply", 0))
        hashes = select(self._first_hash + column for (column,) in plain)
        # Zeros in front of its parts leave a key as it is, so they bring all keys to one length.
        places, longest = {part: place for place, part in enumerate(parts, 1)}, max(map(len, tables))
        numbers = {own: number for number, own in enumerate(tables)}
        found = HashLookup(
            np.array(
                [[0] * (longest - len(own)) + [places[part] for part in own] for own in tables], np.int32
            ),
            np.array(list(map(len, tables.values())), np.int32),
            np.concatenate(list(tables.values()), dtype="<u8").view("<i4").reshape(-1, 2).astype(np.int32),
            np.array([numbers[own] for own in elements], np.int32),
            floats(np.concatenate(values)),
        )
        return chain(concat(zero, above, self._flags(flags), hashes), found)

    def _check_levels(self, tables: dict[tuple[Any, ...], np.ndarray]) -> None:
        """Decline if a table has a key that our levels cannot make: we would take that level for new."""
        checked, needed = set[int](), set[int]()
        for elements, keys in tables.items():
            choices = [self._hashes[part[1]] if part[0] == 2 else [0, 1] for part in elements]
            columns = {part[1] for part in elements if part[0] == 2}
            needed |= columns
            if len(choices) == 1 or (
                math.prod(map(len, choices)) <= _MOST_COMBINATIONS and columns - checked
            ):
                terms = (
                    np.array(own).astype(np.uint64) * m for own, m in zip(choices, multipliers(len(choices)))
                )
                if not np.isin(keys, reduce(np.add.outer, terms)).all():
                    raise CannotConvert(_UNKNOWN_LEVELS)
                checked |= columns
        if any(self._guessed[column] for column in needed - checked):
            raise CannotConvert(_UNKNOWN_LEVELS)


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _float32_numbers(numbers: list[dict[str, Any]]) -> Form:
    """Read the numbers in float32. NaN exceeds no border, unless CatBoost takes it for the largest."""
    gaps = [np.inf if own["nan_value_treatment"] == "AsTrue" else np.nan for own in numbers]
    reading = chain(select(own["flat_feature_index"] for own in numbers), Link("float32"))
    return chain(reading, columnwise("fill", gaps) if np.inf in gaps else chain())


def _element(element: dict[str, Any]) -> tuple[Any, ...]:
    """Describe a part of a key as (0, number column, border), (1, column, hash) or (2, column)."""
    match element["combination_element"]:
        case "float_feature":
            return 0, element["float_feature_index"], element["border"]
        case "cat_feature_exact_value":
            return 1, element["cat_feature_index"], element["value"]
        case _:
            return 2, element["cat_feature_index"]


def _keys_and_counts(table: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's rising keys and their counts. A last row of zeros stands for any other key."""
    cells = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
    keys = np.array(list(map(int, cells[:, 0])), np.uint64)
    order = np.argsort(keys)[: np.count_nonzero(keys != _EMPTY_SLOT)]
    return keys[order], np.vstack([cells[order, 1:], 0 * cells[:1, 1:]]).astype(np.float64)


def _exceeded(counter: dict[str, Any], counts: np.ndarray, table: dict[str, Any]) -> np.ndarray:
    """Count for each row of counts how many of the counter's borders its value exceeds."""
    match counter["ctr_type"]:
        case "Borders":
            good, total = counts[:, counter["target_border_idx"] + 1 :].sum(axis=1), counts.sum(axis=1)
        case "Buckets":
            good, total = counts[:, counter["target_border_idx"]], counts.sum(axis=1)
        case "Counter" | "FeatureFreq":
            # CatBoost gives a key that it lacks the same denominator as the others.
            good, total = counts[:, 0], np.full(len(counts), table["counter_denominator"])
        case "BinarizedTargetMeanValue" | "FloatTargetMeanValue":
            good, total = counts.T
        case other:
            raise CannotConvert(f"it has a counter of the unknown type {other}")
    above, below, shift, scale = (
        np.float32(counter[key]) for key in ("prior_numerator", "prior_denomerator", "shift", "scale")
    )
    value = ((np.float32(good) + above) / (np.float32(total) + below) + shift) * scale
    return np.array(counter["borders"], np.float32).searchsorted(np.asarray(value))
