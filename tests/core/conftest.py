import pytest

from tests.core.support import FITS


@pytest.fixture
def fits():
    """The recording estimators that this test fits."""
    FITS.clear()
    return FITS
