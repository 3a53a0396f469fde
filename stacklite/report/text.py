"""The user's names, made fit to show."""

import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any


def printable(name: Any) -> str:
    """The name with its control characters spelled out, since they would break a line or an SVG file."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def short_labels(names: Iterable[Any], most: int = 36) -> list[str]:
    """Long names without their middles. Those that would then look alike are numbered."""
    labels = [
        text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
        for text in map(printable, names)
    ]
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} #{place}" for place, label in enumerate(labels, 1)]


def stack_label(members: Container[str], label: str = "stack") -> str:
    """What the stack is called among its members."""
    return stack_label(members, f"({label})") if label in members else label
