"""What can go wrong with a stack file."""

from stacklite.errors import StackliteError


class FileFormatError(StackliteError, ValueError):
    """A file is damaged, foreign, of a newer format, or past one of the format's limits."""


class UnusableModelError(StackliteError, RuntimeError):
    """A sound file has a model that cannot serve here: no verified array form, and no verified pickle."""


class PickleError(StackliteError, RuntimeError):
    """An estimator cannot be pickled, or unpickled here."""
