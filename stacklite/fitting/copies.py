"""Finding the copies of a row, which would leak if they stood on both sides of a split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from stacklite.data.hashing import count_differences, row_fingerprints
from stacklite.data.tables import Table, is_sparse, take_columns, take_rows

_FIRST_LOOK = 6  # columns that are enough to show that most tables have no copies
_FEW_ROWS = 100
_SAMPLE_CELLS = 2**20


def find_copies(X: Table, y: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray | None:
    """Give each row a code that it shares only with its copies: the rows that equal it in y and all of X.

    The result is None if no row has a copy, or if the columns are so few and coarse that rows repeat by
    chance. Such rows are separate observations, and holding them out together would bias the folds.

    With `groups`, the code is that of the row's group, and groups that share a copy count as one.
    """
    targets = row_fingerprints(y.reshape(len(y), -1))
    is_wide = X.shape[1] > _FIRST_LOOK and not is_sparse(X)
    if is_wide and pd.Index(row_fingerprints(take_columns(X, range(_FIRST_LOOK))) * 2 + targets).is_unique:
        return None
    features = row_fingerprints(X)
    copies = pd.factorize(features * 2 + targets)[0]
    if copies.max() + 1 == len(y) or _repeat_by_chance(X, pd.factorize(features)[0], copies):
        return None
    return copies if groups is None else _joined_groups(groups, copies)


def _joined_groups(groups: np.ndarray, copies: np.ndarray) -> np.ndarray | None:
    """Join the groups that share a copy. None if no two do, or if the joined ones are too large."""
    n_groups, first = groups.max() + 1, np.unique(copies, return_index=True)[1]
    links = coo_matrix((np.ones(len(groups)), (groups, groups[first[copies]])), shape=(n_groups, n_groups))
    count, joined = connected_components(links, directed=False)
    fits = np.bincount(joined[groups]).max() <= max(2 * np.bincount(groups).max(), len(groups) / 5)
    return joined[groups].astype(np.intp) if fits and 1 < count < n_groups else None


def _repeat_by_chance(X: Table, alike: np.ndarray, copies: np.ndarray) -> bool:
    """Whether chance explains a good part of the repeats. `alike` codes the rows that are equal in X."""
    distinct = np.unique(copies, return_index=True)[1]
    sizes = np.bincount(alike)[alike]
    # This share of the rows would repeat if the columns were independent.
    expected = -np.expm1(-len(alike) * _chance_of_equal_rows(X, distinct))
    # Columns that depend on each other repeat more often. Then many rows are equal in X, and differ in y.
    crowded = (sizes > 2) & (np.bincount(alike[distinct])[alike] > 1)
    return bool(expected >= (sizes > 1).mean() / 4 or crowded.mean() >= 1 / 4)


def _chance_of_equal_rows(X: Table, rows: np.ndarray) -> float:
    """The chance that two of these rows are equal, if the columns were independent."""
    width = X.nnz // X.shape[0] + 1 if is_sparse(X) else X.shape[1]
    generator, size = np.random.default_rng(0), np.clip(_SAMPLE_CELLS // width, 64, 4096)
    # In a small table a row may be paired with itself, since so few rows cannot show that values are unique.
    first = generator.integers(len(rows), size=size)
    second = (first + generator.integers(len(rows) > _FEW_ROWS, len(rows), size=size)) % len(rows)
    differences = count_differences(take_rows(X, rows[first]), take_rows(X, rows[second]))
    return float(np.prod(1 - differences / size))
