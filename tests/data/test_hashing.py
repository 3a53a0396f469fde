"""Fingerprints of columns go by values alone, and stay the same, since stack files hold them."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from scipy import sparse

from stacklite.data.hashing import column_fingerprints, row_fingerprints


def test_the_container_and_the_dtypes_do_not_count():
    array = np.random.default_rng(0).integers(0, 3, size=(20_000, 4))
    frame = pd.DataFrame(array).astype({0: "int8", 1: "float32", 2: "category", 3: object})
    for fingerprints in (column_fingerprints, row_fingerprints):
        for table in (frame, sparse.csr_matrix(array), np.asfortranarray(array, float)):
            assert_array_equal(fingerprints(table), fingerprints(array))


def test_one_changed_cell_counts():
    frame = pd.DataFrame({"id": [2**60, 7], "list": [[1], [2]], "text": ["1", None], "x": [0.5, np.nan]})
    other = pd.DataFrame(
        {"id": [2**60 + 1, 7], "list": [[1], [3]], "text": ["1", "None"], "x": [-0.5, np.nan]}
    )
    assert (column_fingerprints(frame) != column_fingerprints(other)).all()


def test_they_are_those_that_saved_files_hold():
    frame = pd.DataFrame(
        {"x": [0.5, np.nan], "text": ["é", None], "day": pd.to_datetime(["2020-01-01", None])}
    )
    assert [f"{value:016x}" for value in column_fingerprints(frame).tolist()] == [
        "c790c08e6affd163",
        "d405f8a3816ff3a5",
        "f1938c86d3bb6b67",
    ]
