"""The format's version, and the limits that keep a reader's time and memory in proportion to the file."""

from collections import Counter

from stacklite.storage.errors import FileFormatError

FORMAT = "stacklite"
VERSION = 2

MAX_STACK_DEPTH = 8
MAX_VALUE_DEPTH = 16
MAX_DIGITS = 4300  # as Python has it for integers
MAX_CHECK_ROWS = 1000
MAX_FINGERPRINTS = 10_000  # a file keeps none for the columns of a wider table
# A generated name takes as much memory as this many columns without one.
COLUMNS_PER_NAME = 8

# What a whole file may ask for: so much for free, and so much more for each of its bytes.
_TOTALS = {
    "inflated bytes": (2**25, 64),
    # The first release deflated at level 1, which never reaches this ratio, so all its files stay within it.
    "bytes of JSON": (2**20, 256),
    "JSON lists and objects": (2**17, 4),
    "bytes of arrays": (3 * 2**25, 3 * 64),
    "columns": (2**25, 0),
    "folds": (10_000, 0),
    "characters of padded labels": (2**24, 0),
    "operations on the check rows": (2**30, 2**10),
}


class Allowance:
    """Adds up what one file asks of its reader."""

    def __init__(self, file_size: int) -> None:
        self._file_size, self._spent = file_size, Counter[str]()

    def spend(self, what: str, amount: int, place: str) -> None:
        """Add to one of the totals and check its limit. Call this before doing the work."""
        self._spent[what] += amount
        free, per_byte = _TOTALS[what]
        if self._spent[what] > (limit := free + per_byte * self._file_size):
            size = f" of {self._file_size:,} bytes" * bool(per_byte)
            raise FileFormatError(f"{place} passes the limit of {limit:,} {what} in a file{size}")
