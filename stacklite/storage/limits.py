"""The format's version, and the limits that keep a reader's time and memory in proportion to the file."""

FORMAT = "stacklite"
VERSION = 1

MAX_MANIFEST_BYTES = 2**26
# All entries together inflate to at most FREE_BYTES + MAX_INFLATION * the size of the file.
FREE_BYTES = 2**25
MAX_INFLATION = 64
# A model's methods share arrays, so each byte of an array file may be referred to this often.
MAX_ARRAY_USES = 3
MAX_STACK_DEPTH = 8
MAX_VALUE_DEPTH = 16
MAX_DIGITS = 4300  # as Python has it for integers
MAX_CHECK_ROWS = 1000

# What a few bytes can ask for, added up over a whole file.
TOTALS = {
    "columns": 2**25,
    "folds": 10_000,
    "characters of padded labels": 2**24,
    "values computed for the check rows": 2**30,
}
# A generated name takes as much memory as this many columns without one.
COLUMNS_PER_NAME = 8
