"""Converters for the transformers that take categories and text: imputers and encoders."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stacklite.adapters.flow import Flow, entries, unknown_option
from stacklite.forms import Finite, Form, Link, chain, columnwise, concat, lookup, select
from stacklite.forms.builders import Entries, floats, on_columns, one_hot, rounded


def imputer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    if estimator.missing_values is None or not pd.isna(estimator.missing_values):
        raise unknown_option(estimator, "missing_values", estimator.missing_values)
    if estimator.strategy not in ("most_frequent", "constant"):
        flow = flow.numbers(len(flow), flow.as_floats(), flow.container)
    kept = np.flatnonzero(~pd.isna(estimator.statistics_))
    fill = floats([flow.keys(p, [estimator.statistics_[p]])[0] for p in kept.tolist()])
    fill = fill.astype(np.float32) if flow.dtype == "float32" else fill
    form = chain(select(kept) if len(kept) < len(flow) else chain(), columnwise("fill", fill))
    out = flow.take(kept)
    if out.dtype == "object":
        pairs = zip(out.columns, estimator.statistics_[kept])
        filled = (
            c._replace(fill=str(text)) if c.coded is not None and c.fill is None else c for c, text in pairs
        )
        out = replace(out, columns=tuple(filled))
    if estimator.add_indicator and len(flagged := estimator.indicator_.features_):
        form = concat(form, chain(select(flagged), Link("isnan")))
        out = replace(out, columns=out.columns + flow.numbers(len(flagged), "bool").columns)
    return chain(Finite(True) if flow.dtype != "object" else chain(), form), out.in_one_array()


def one_hot_encoder(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    if estimator.handle_unknown not in ("error", "ignore", "infrequent_if_exist"):
        raise unknown_option(estimator, "handle_unknown", estimator.handle_unknown)
    codes, unknown, sizes = [], [], []
    for position, categories in enumerate(estimator.categories_):
        code, rare = _grouped(estimator, position, np.ones(len(categories), bool))
        # The last entry is for unknown categories; -1 turns no column on.
        code = np.append(
            code, code.max() if rare and estimator.handle_unknown == "infrequent_if_exist" else -1
        )
        size = code.max() + 1
        if estimator.drop_idx_ is not None and estimator.drop_idx_[position] is not None:
            dropped = code[estimator.drop_idx_[position]]
            code, size = np.where(code == dropped, -1, code - (code > dropped)), size - 1
        codes.append(code[:-1])
        unknown.append(code[-1])
        sizes.append(size)
    form = chain(
        _level_lookup(flow, estimator.categories_, codes, unknown, estimator.handle_unknown == "error"),
        one_hot(*sizes),
    )
    return form, flow.numbers(sum(sizes), estimator.dtype, "sparse" if estimator.sparse_output else "array")


def ordinal_encoder(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    codes = []
    for position, categories in enumerate(estimator.categories_):
        present = ~pd.isna(categories)
        codes.append(
            np.where(present, _grouped(estimator, position, present)[0], estimator.encoded_missing_value)
        )
    unknown = np.nan if estimator.unknown_value is None else estimator.unknown_value
    out = flow.numbers(len(flow), estimator.dtype)
    if out.dtype not in ("float64", "float32", "int64", "int32"):
        raise unknown_option(estimator, "dtype", out.dtype)
    form = _level_lookup(
        flow, estimator.categories_, codes, [unknown] * len(flow), estimator.handle_unknown == "error"
    )
    return rounded(out.dtype, form), out


def target_encoder(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    # With more than two classes, each column gives one per class.
    means = np.atleast_1d(estimator.target_mean_)
    sources = np.arange(len(flow)).repeat(len(means)).tolist()
    categories = [estimator.categories_[source] for source in sources]
    form = _level_lookup(
        flow.take(sources), categories, estimator.encodings_, np.tile(means, len(flow)).tolist(), False
    )
    return chain(select(sources), form), flow.numbers(len(sources))


def _grouped(estimator: Any, position: int, counted: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return each category's code and whether any is infrequent. Infrequent ones share the last code."""
    groups = getattr(estimator, "infrequent_categories_", None)
    infrequent = [] if groups is None or groups[position] is None else groups[position]
    categories = pd.Index(estimator.categories_[position], dtype=object)
    rare = categories.isin(list(infrequent)) | (categories.isna() & np.any(pd.isna(infrequent)))
    frequent = counted & ~rare
    return np.where(rare, frequent.sum(), np.cumsum(frequent) - 1), bool(rare.any())


def _level_lookup(
    flow: Flow, known: list[np.ndarray], codes: list[np.ndarray], unknown: list[float], strict: bool
) -> Form:
    tables: list[Entries] = []
    never_missing = []
    for position, (categories, code) in enumerate(zip(known, codes)):
        # A category None never matches, because missing values arrive as NaN.
        is_nan = np.array([value is not None and pd.isna(value) for value in categories], bool)
        present = ~pd.isna(categories)
        missing = code[is_nan][0] if is_nan.any() else unknown[position]
        tables.append(
            (flow.keys(position, categories[present]), code[present].tolist(), missing, unknown[position])
        )
        if not is_nan.any():
            never_missing.append(position)
    return chain(
        Finite(True) if any(column.dtype != "object" for column in flow.distinct) else chain(),
        on_columns(Finite(False), never_missing if strict else [], len(flow)),
        lookup(tables, strict),
    )


_ENCODING = "categories dtype handle_unknown max_categories min_frequency "

TRANSFORMERS = {
    **entries(
        "sklearn", "TargetEncoder", target_encoder, "categories cv random_state shuffle smooth target_type"
    ),
    **entries(
        "sklearn",
        "SimpleImputer",
        imputer,
        "add_indicator copy fill_value keep_empty_features missing_values strategy",
    ),
    **entries(
        "sklearn", "OneHotEncoder", one_hot_encoder, _ENCODING + "drop feature_name_combiner sparse_output"
    ),
    **entries(
        "sklearn", "OrdinalEncoder", ordinal_encoder, _ENCODING + "encoded_missing_value unknown_value"
    ),
}
