"""Numbers and dates that were read as text. As categories or classes they would lose their order."""

import re
from collections.abc import Iterable
from itertools import islice

from stacklite.errors import listing

MANY_VALUES = 20  # fewer distinct values can be codes, or be distinct by chance

_MONEY = r"(?:[$€£¥₹₽₩]|R\$|USD|EUR|GBP|CHF)"
_DIGITS = r"(?:(?:\d{1,3}(?:(?:[.'\u2019\s]\d{3})+|(?:,\d{2,3})*,\d{3})|\d+)(?:[.,]\d+)?|[.,]\d+)"
_NUMBER = re.compile(rf"[-+\u2212(]?{_MONEY}?\s?[-+]?{_DIGITS}(?:[eE][-+]\d+)?\s?(?:%|{_MONEY})?\)?")
_WITH_UNIT = re.compile(rf"[-+]?{_DIGITS}\s(\D{{1,10}})")
_WHOLE = re.compile(r"[-+]?\d+")

_DAY, _YEAR = r"(?:[012]?\d|3[01])", r"(?:1[6-9]|2[01])\d\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = (
    rf"{_DAY}[-/]{_DAY}[-/](?:{_YEAR}|\d\d)",
    rf"{_DAY}\.{_DAY}\.{_YEAR}|[0-3]\d\.[01]\d\.\d\d",
    rf"{_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_YEAR}[-/](?:0\d|1[012])|(?:0?\d|1[012])/{_YEAR}",
    rf"(?:[a-z]+,? )?(?:{_DAY}[-/. ]*)?{_MONTH}[-/ ]*(?:{_DAY}[a-z]*,? )?(?:{_YEAR}|(?<=-)\d\d)",
)
_DATE = re.compile(rf"(?:{'|'.join(_DATES)})(?:[T, ]+\d\d?:\d\d.{{0,20}})?", re.IGNORECASE)
_MARKERS = {"", "?", "-", "--", ".", "*", "na", "n/a", "n.a.", "#n/a", "nan", "null", "missing"}


def misread(distinct: Iterable[object], is_target: bool = False) -> str:
    """Say how a column with these distinct values holds numbers or dates as text; empty if it does not.

    Bare digits are taken for codes, unless there are many of them beside a few words. In a target, a usual
    mark for a missing value, such as "?", is refused even beside a few.
    """
    texts = [str(value).strip() for value in islice(distinct, 2000)]
    units = [found[1] if (found := _WITH_UNIT.fullmatch(text)) else None for text in texts]
    unit = max(set(units[:10]), key=units.count) if len(texts) >= MANY_VALUES else None
    numbers = [text for text, own in zip(texts, units) if _NUMBER.fullmatch(text) or (unit and own == unit)]
    dates = list(filter(_DATE.fullmatch, texts))
    kind, found_texts, converter = (
        ("dates", dates, "pd.to_datetime")
        if len(dates) >= len(numbers)
        else ("numbers", numbers, "pd.to_numeric")
    )
    known = set(found_texts)
    strays = [text for text in texts if text not in known]
    formatted = [text for text in found_texts if not _WHOLE.fullmatch(text)]
    only_markers = _MARKERS.issuperset(map(str.lower, strays))
    is_many = len(texts) >= MANY_VALUES
    # More words than this are levels of their own, unless nearly all values are formatted.
    few_strays = only_markers or len(strays) <= (3 if is_many else len(known) // 4)
    if len(known) < 2 or not (few_strays or (is_many and len(formatted) >= 0.9 * len(texts))):
        return ""
    if strays and (formatted or is_many or (is_target and only_markers)):
        advice = "read those as missing (na_values= in read_csv)"
        return f"holds {kind} as text, beside {listing(strays, 3)}; {advice}"
    if formatted:
        options = " or with decimal= and thousands= in read_csv" * (kind == "numbers")
        return (
            f"holds {kind} as text, such as {listing(formatted, 2)}; convert them with {converter}{options}"
        )
    return ""
