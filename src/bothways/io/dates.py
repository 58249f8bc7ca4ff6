"""Reads the year and month of a date as people type it. "03/04/2024" has one reading for each order of its fields."""

import re
from datetime import date
from typing import NamedTuple

DATE_ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, 4, None)
}
_MAX_DATE_LENGTH = 80
_CENTURY_PIVOT = 69  # as in strptime: 68 is 2068, and 69 is 1969
_WEEKDAY_OR_TIME = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
    r"|(t|,? (at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?[a-z]{1,5})?( ?[+-]\d\d?(:?\d\d)?)?( \(.*\))?"
)
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/]|\. ?| ?[年년] ?)(\d\d?)(?:(?:[-/]|\. ?| ?[月월] ?)(\d\d?)[.日일]?|[月월])?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_NUMERIC = re.compile(r"(\d\d?)(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?)(\d{4}|\d\d)")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/](\d{4})")
_VERSION_OR_DECIMAL = re.compile(r"\d{4}\.\d+|\d\.\d+\.\d\d|\d+\.\d\.\d\d")
_FIELD = re.compile(r"(\d+)(?:st|nd|rd|th)?|([^\W\d]+)")


class Month(NamedTuple):
    year: int
    month: int


def parse_months(text: str) -> dict[str, Month]:
    """Return the month under each of DATE_ORDERS in which `text` is a valid date. A time zone is ignored."""
    if len(text) > _MAX_DATE_LENGTH:
        return {}
    text = _WEEKDAY_OR_TIME.sub("", " ".join(text.lower().split()))
    if _VERSION_OR_DECIMAL.fullmatch(text):
        return {}
    if match := _NUMERIC.fullmatch(text):
        first, second, third = match.groups()
        readings = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
        return {order: month for order, fields in readings.items() if (month := _validate_date(*fields))}
    if match := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        month = _validate_date(*match.groups("1"))
    elif match := _MONTH_AND_YEAR.fullmatch(text):
        month = _validate_date(match[2], match[1], "1")
    else:
        month = _parse_named_month(text)
    return dict.fromkeys(DATE_ORDERS, month) if month else {}


def _parse_named_month(text: str) -> Month | None:
    """Read "25 May 2019", "May 25th, 2019", "2019-May-25", "25-May-19" or "May 2019"."""
    fields = _FIELD.findall(text)
    words = [word for _, word in fields if word not in ("", "of")]
    numbers = sorted((number for number, _ in fields if number), key=lambda number: len(number) == 4)
    if len(words) != 1 or words[0] not in _MONTHS:
        return None
    match numbers:
        case [year] if len(year) == 4:  # in "May 19", the number may be a day
            return _validate_date(year, str(_MONTHS[words[0]]), "1")
        case [day, year]:
            return _validate_date(year, str(_MONTHS[words[0]]), day)
    return None


def _validate_date(year: str, month: str, day: str) -> Month | None:
    if len(year) not in (2, 4):
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_PIVOT else 1900
    try:
        parsed = date(century + int(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return Month(parsed.year, parsed.month)
