"""Our errors, and the helpers that word them."""

import difflib
import importlib
import json
import numbers
import sys
import traceback
import unicodedata
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from types import ModuleType
from typing import Any


class StackliteError(Exception):
    """Base of every error that stacklite raises."""


class InputError(StackliteError, ValueError):
    """An argument has a wrong value."""


class InputTypeError(StackliteError, TypeError):
    """An argument is the wrong kind of thing."""


class ModelError(StackliteError, RuntimeError):
    """An estimator failed, or returned something that is not a prediction."""


class MissingExtraError(StackliteError, ImportError):
    """A feature needs a package that is not installed."""


class StackliteWarning(UserWarning):
    """Something that the caller should know, but that leaves the result sound."""


def warn(message: str) -> None:
    """Raise a `StackliteWarning` at the first line outside this package."""
    modules = (frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = takewhile(lambda module: module.partition(".")[0] == "stacklite", modules)
    warnings.warn(message, StackliteWarning, stacklevel=len(list(ours)) + 1)


def quote(value: object) -> str:
    """A name or label as it stands in a message: text in double quotes, anything else bare."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted."""
    shown = [quote(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def closest(word: object, choices: Iterable[object]) -> str | None:
    """The choice that `word` is most likely a slip for, quoted."""
    spelled = {str(choice).lower(): choice for choice in islice(choices, 5000)}
    found = difflib.get_close_matches(str(word).lower(), spelled, n=1)
    return quote(spelled[found[0]]) if found else None


def check_choice(what: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value that is not among the choices, and guess the slip."""
    if not isinstance(value, Hashable) or value not in choices:
        guess = closest(value, choices)
        hint = f"; did you mean {guess}?" if guess else ""
        raise InputError(f"{what} must be one of {listing(choices, 20)}, not {quote(value)}{hint}")


def checked_count(what: str, value: object) -> int:
    """Return the value as an integer, and refuse one that is not a whole number above zero."""
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{what} must be a whole number, 1 or more, not {value!r}")
    return int(value)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put `culprit` in front of any error raised inside; bad input stays a ValueError or TypeError."""
    try:
        yield
    except (MemoryError, Warning):  # a warning is raised only where the user's filters ask for that
        raise
    except StackliteError as error:
        raise type(error)(f"{culprit}: {error}") from error.__cause__
    except Exception as error:
        kinds = {ValueError: InputError, TypeError: InputTypeError}
        kind = next((ours for theirs, ours in kinds.items() if isinstance(error, theirs)), ModelError)
        raise kind(f"{culprit}: {type(error).__name__}: {error}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs {module.partition(".")[0]}: run `pip install ".[{extra}]"` in your copy of stacklite'
        ) from error


def printable(name: Any) -> str:
    """The name with its control characters spelled out, since they would break a line or an SVG file."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if _is_control(c) else c for c in text)


def _is_control(character: str) -> bool:
    turns_direction = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
    return turns_direction or unicodedata.category(character) in ("Cc", "Cs", "Cn", "Zl", "Zp")
