"""The steps that stand before a model, so that it can read a raw table."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from stacklite.models.dates import DateNumbers
from stacklite.starter.roles import Columns

MOST_LEVELS, MOST_SPARSE_LEVELS = 32, 5000


def one_hot(columns: Columns, *for_numbers: Any, sparse: bool = False) -> list[Any]:
    """Steps that give a complete matrix: numbers filled in and then treated, categories one-hot.

    A `sparse` matrix has room for many more levels.
    """
    steps = [SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True), *for_numbers]
    if columns.short_floats:  # scikit-learn would compute in them: a scaler overflows, a rotation wobbles
        steps.insert(
            0, FunctionTransformer(np.asarray, kw_args={"dtype": "float64"}, feature_names_out="one-to-one")
        )
    if not columns.categories and not columns.dates:
        return steps
    encoder = OneHotEncoder(
        max_categories=MOST_SPARSE_LEVELS if sparse else MOST_LEVELS,
        handle_unknown="infrequent_if_exist",
        sparse_output=sparse,
    )
    # Rotating has a fixed number of components, which the dates alone may not have.
    for_dates = [step for step in steps if not isinstance(step, FeatureUnion)]
    return _by_kind(columns, encoder, make_pipeline(*steps), make_pipeline(DateNumbers(), *for_dates))


def coded(columns: Columns) -> list[Any]:
    """Steps that leave missing values in place, and put the categories first, as codes."""
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    return _by_kind(columns, encoder, "passthrough", DateNumbers())


def tamed() -> list[Any]:
    """Steps that standardise numbers and pull in their tails."""
    return [
        StandardScaler(),
        FunctionTransformer(np.arcsinh, feature_names_out="one-to-one"),
        StandardScaler(),
    ]


def rotated(n_components: int) -> FeatureUnion:
    """Numbers beside their principal components, along which a tree can then split."""
    return FeatureUnion([("own", "passthrough"), ("rotated", make_pipeline(*tamed(), PCA(n_components)))])


def _by_kind(columns: Columns, categories: Any, numbers: Any, dates: Any) -> list[Any]:
    parts = [
        ("categories", categories, columns.categories),
        ("numbers", numbers, columns.numbers),
        ("dates", dates, columns.dates),
    ]
    return [ColumnTransformer([part for part in parts if part[2]])]
