"""Users' values (names, labels, levels, cells) as JSON that keeps their types.

What JSON holds exactly stands for itself. Anything else is an object with one key, its type.
"""

import datetime as dt
import decimal
import math
import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import zone_name
from stacklite.errors import InputTypeError
from stacklite.storage.limits import MAX_DIGITS, MAX_VALUE_DEPTH
from stacklite.storage.strict_json import Node

# A name of the time zone database, or a fixed offset. Pandas would read a file for "dateutil/...".
ZONE = r"(?!dateutil/)[A-Za-z][A-Za-z0-9_+:/-]{0,63}"
SURROGATE = re.compile("[\ud800-\udfff]")


def write_values(values: Iterable[Any], depth: int = 0) -> list[Any]:
    return [write_value(value, depth) for value in values]


def write_value(value: Any, depth: int = 0) -> Any:
    if depth > MAX_VALUE_DEPTH:
        raise InputTypeError(f"a value is nested more than {MAX_VALUE_DEPTH} deep")
    match value:
        case None | bool():
            return value
        case str():
            plain = str.__str__(value)
            return {"str": plain.encode("utf-8", "surrogatepass").hex()} if SURROGATE.search(plain) else plain
        case np.datetime64():
            return write_value(pd.Timestamp(value))
        case np.timedelta64():
            return write_value(pd.Timedelta(value))
        case np.bool_():
            return bool(value)
        case int() | np.integer():
            return int(value) if abs(int(value)) <= 2**53 else {"int": str(int(value))}
        case float() | np.floating():
            return float(value) if math.isfinite(value) else {"float": str(float(value))}
        case _ if value is pd.NA or value is pd.NaT:
            return {"missing": "NA" if value is pd.NA else "NaT"}
        case bytes():
            return {"bytes": value.hex()}
        case decimal.Decimal() | uuid.UUID():
            return {"uuid" if isinstance(value, uuid.UUID) else "decimal": str(value)}
        case pd.Timestamp():
            return {"timestamp": [value.isoformat(), known_zone(value.tzinfo), value.unit]}
        case dt.datetime():
            return {"datetime": value.isoformat()}
        case dt.date():
            return {"date": value.isoformat()}
        case dt.time():
            return {"time": value.isoformat()}
        case dt.timedelta():
            span = pd.Timedelta(value)
            return {"timedelta": [write_value(span.asm8.astype(np.int64)), span.unit]}
        case pd.Period():
            return {"period": [write_value(value.ordinal), value.freqstr]}
        case pd.Interval():
            return {"interval": write_values((value.left, value.right, value.closed), depth + 1)}
        case tuple() | list():
            return {"tuple" if isinstance(value, tuple) else "list": write_values(value, depth + 1)}
        case dict():
            return {"dict": [write_values(pair, depth + 1) for pair in value.items()]}
    raise InputTypeError(
        f"a value of type {type(value).__name__} cannot be saved without running code; "
        "use text, numbers, dates or intervals"
    )


def known_zone(zone: dt.tzinfo | None) -> str | None:
    """Return the name by which pandas finds this time zone again, if it has one."""
    return zone_name(zone) if zone is not None and re.fullmatch(ZONE, zone_name(zone)) else None


def read_values(node: Node, length: int | None = None, depth: int = 0) -> list[Any]:
    return [
        item if type(item) is str else read_value(node.child(item, place), depth)
        for place, item in enumerate(node.listed(length))
    ]


def read_value(node: Node, depth: int = 0) -> Any:
    if not isinstance(node.value, dict | list):
        return node.value
    node.demand(depth < MAX_VALUE_DEPTH, f"is nested more than {MAX_VALUE_DEPTH} deep")
    node.demand(len(node.mapping()) == 1, "must have one key, the type of the value")
    kind = node.child(next(iter(node.value)), "type").choice([*_FROM_TEXT, *_FROM_PARTS, "dict"])
    with node.constructing():
        if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](node[kind].text())
        if kind == "dict":
            return dict(read_values(pair, 2, depth + 1) for pair in node[kind].items())
        return _FROM_PARTS[kind](*read_values(node[kind], None, depth + 1))


def read_text(node: Node) -> str:
    node.demand(type(text := read_value(node)) is str, "must be text")
    return text


def _timestamp(text: str, zone: str | None, unit: Any) -> pd.Timestamp:
    if not re.match(r"\d{4}-\d\d-\d\dT", text) or not (zone is None or re.fullmatch(ZONE, zone)):
        raise ValueError("a timestamp needs an ISO date and the name of a time zone")
    moment = pd.Timestamp(text).as_unit(unit)
    return moment.tz_convert(zone) if zone else moment


def _decimal(text: str) -> decimal.Decimal:
    # Turning 1e999999999 into an integer would take hours.
    if abs((number := decimal.Decimal(text)).adjusted()) > MAX_DIGITS:
        raise ValueError(f"its exponent is past {MAX_DIGITS}")
    return number


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "str": lambda text: bytes.fromhex(text).decode("utf-8", "surrogatepass"),
    "int": int,
    "float": {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}.__getitem__,
    "missing": {"NA": pd.NA, "NaT": pd.NaT}.__getitem__,
    "bytes": bytes.fromhex,
    "decimal": _decimal,
    "uuid": uuid.UUID,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
}
_FROM_PARTS: dict[str, Callable[..., Any]] = {
    "timestamp": _timestamp,
    "timedelta": lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "tuple": lambda *parts: parts,
    "list": lambda *parts: list(parts),
}
