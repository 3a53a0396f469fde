import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests run side by side, and OpenMP threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def data_folder():
    if "STACKLITE_DATA" not in os.environ:
        pytest.skip("needs the public tables: set STACKLITE_DATA to the folder that holds index.json")
    return Path(os.environ["STACKLITE_DATA"])


@pytest.fixture
def fits():
    """The recording estimators that this test fits."""
    from tests.support import FITS  # here, so that the OpenMP setting above comes first

    FITS.clear()
    return FITS
