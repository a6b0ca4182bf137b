"""Parse one text cell as a number or a timestamp. Each rule is a function of that cell alone."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal, NamedTuple

type ColumnType = Literal["number", "date", "boolean", "text"]

DATE_ORDERS = ("dmy", "mdy", "ymd")
MISSING_MARKERS = (
    *("", "?", "NA", "N/A", "n/a", "N/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "\\N"),
    *("NaT", "#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    *("#SPILL!", "#CALC!"),
)
# In lower case. These can be labels, so they are missing only among numbers, dates and booleans.
PLACEHOLDERS = ("-", "--", "---", "–", "—", ".", "..", "na", "n.a.", "none", "null", "missing")

BOOLEANS = {"true": 1.0, "false": 0.0}
TIME_OF_DAY = "time of day"  # The unit of a time such as 08:30, whose value is in seconds.
CURRENCY = r"[A-Z]{0,2}[$¢-¥฿₠-⃀]|USD|EUR|GBP|CHF"
SYMBOL_UNIT = re.compile(rf"{CURRENCY}|%|°[CF]?")  # Unlike a word, it cannot mean "million".
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTH_NAMES)})[a-z]*"

_TO_ASCII = str.maketrans(
    dict.fromkeys("\u00a0\u202f\u2009", " ")
    | dict.fromkeys("−–", "-")
    | {"’": "'"}
    | {chr(ord(character) + 0xFEE0): character for character in "0123456789.,-%"}  # Full width.
)
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^([^-]+)-$")
_NUMBER = re.compile(
    rf"(?:[<>]=?|[≤≥])? *(?P<sign>[-+]?) *(?P<prefix>{CURRENCY})? *(?P<inner_sign>-?)"
    r"(?P<digits>[0-9][0-9.,' ]*?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?\+?"
    rf"(?: *(?P<suffix>{SYMBOL_UNIT.pattern})| (?P<word>[^\W\d_](?:[^\W\d_]|/){{0,7}}))?"
)
# By decimal mark. Thousands are grouped in threes, or as in India.
_DIGITS = {
    ".": re.compile(r"([1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(?:\.(\d*))?"),
    ",": re.compile(r"([1-9]\d{0,2}(?:[.' ]\d{3})+|\d*)(?:,(\d+))?"),
}
_TIME = (
    r"(?P<hour>\d{1,6})[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)?"
)
_TIME_ALONE = re.compile(rf"(?:(?P<days>-?\d+) days?,? \+?)?(?=\d+:){_TIME}")
_TIMESTAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>"
    r"\d{1,4}/\d\d?/\d{1,4}|\d{1,4}-\d\d?-\d{1,4}"
    # With points, a two-digit year needs padded fields, or the version 1.2.10 would be a date.
    r"|\d\d?\. ?\d\d?\. ?\d{4}|\d{4}\.\d\d?\.\d\d?|\d\d\.\d\d\.\d\d"
    rf"|\d{{1,4}}[-/. ]*{MONTH}[-/., ]*\d{{1,4}}|{MONTH}[-/. ]+\d\d?[-/, ]+\d{{2,4}})"
    rf"(?:(?:t|,? ){_TIME} ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?)?"
)
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_SERIAL_DATE = re.compile(r"\d{5}(?:\.\d+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)  # Day 0 in a spreadsheet.
MAX_CELL_LENGTH = 400  # Longer text is no number: the largest float has 309 digits.


class Quantity(NamedTuple):
    value: float
    unit: str | None = None


def parse_quantity(text: str, decimal_mark: str) -> Quantity | None:
    """Parse stripped text such as 1 234,50 €, (3.75), 63%, >174, 65+ or 2 days 08:30."""
    if decimal_mark == "." and "_" not in text:  # float() reads the code "10_2" as 102.
        with suppress(ValueError):
            return Quantity(float(text))
    if len(text) > MAX_CELL_LENGTH:
        return None
    if ":" in text:
        match = _TIME_ALONE.fullmatch(text.lower())
        return match and Quantity(
            86_400 * int(match["days"] or 0) + _count_seconds(match), TIME_OF_DAY
        )
    match = _NUMBER.fullmatch(_ACCOUNTING_NEGATIVE.sub(r"-\1\2", text.translate(_TO_ASCII)))
    if not match or not (digits := _DIGITS[decimal_mark].fullmatch(match["digits"])):
        return None
    sign = "-" if "-" in (match["sign"], match["inner_sign"]) else ""
    integer_part = re.sub(r"\D", "", digits[1])
    value = float(f"{sign}{integer_part}.{digits[2] or 0}{match['exponent'] or ''}")
    return Quantity(value, match["prefix"] or match["suffix"] or match["word"])


def parse_any_quantity(text: str) -> Quantity | None:
    """Parse stripped text with whichever decimal mark reads it."""
    return parse_quantity(text, ".") or parse_quantity(text, ",")


@lru_cache(maxsize=2**12)
def classify_text(text: str) -> ColumnType:
    """Return the type of stripped text, under whichever convention reads it."""
    if text.lower() in BOOLEANS:
        return "boolean"
    if parse_any_quantity(text):
        return "number"
    return "date" if any(parse_timestamp(text, order, 1969) for order in DATE_ORDERS) else "text"


def parse_timestamp(text: str, date_order: str | None, first_year: int) -> datetime | None:
    """Parse stripped text such as 2020-03-14T18:00+01:00, 14/03/20, Mar 14th, 2020 or 43904.

    Without a `date_order`, only a date that is the same day first and month first is read.
    A two-digit year falls in the 100 years from `first_year`.
    """
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if _SERIAL_DATE.fullmatch(text):
        return _SERIAL_EPOCH + timedelta(seconds=round(float(text) * 86_400))
    match = _TIMESTAMP.fullmatch(_ORDINAL_SUFFIX.sub("", " ".join(text.lower().split())))
    if not match or int(match["hour"] or 0) > 24:
        return None
    orders = [date_order] if date_order else ["dmy", "mdy"]
    days = {_build_date(match["date"], order, first_year) for order in orders}
    if len(days := days - {None}) != 1 or (day := days.pop()) is None:
        return None
    offset = timedelta(minutes=60 * int(match["offset_hours"] or 0) % 1440)
    offset += timedelta(minutes=int(match["offset_minutes"] or 0) % 60)
    zone = timezone(-offset if match["sign"] == "-" else offset) if match["sign"] else None
    moment = day + timedelta(seconds=_count_seconds(match))
    return moment.replace(tzinfo=zone or (UTC if match["utc"] else None))


@lru_cache(maxsize=2**14)
def _build_date(text: str, date_order: str, first_year: int) -> datetime | None:
    """A four-digit year in front, or a month's name, overrides `date_order`."""
    fields = re.findall(r"\d+|[a-z]+", text)
    if fields[0].isalpha():
        date_order = "mdy"
    elif len(fields[0]) == 4:
        date_order = "ymd"
    elif fields[1].isalpha():
        date_order = "dmy"
    year, month, day = (fields[date_order.index(letter)] for letter in "ymd")
    month_number = MONTH_NAMES.index(month[:3]) + 1 if month.isalpha() else int(month)
    full_year = first_year + (int(year) - first_year) % 100 if len(year) == 2 else int(year)
    with suppress(ValueError):
        return datetime(full_year, month_number, int(day)) if 1000 <= full_year < 9999 else None
    return None


def _count_seconds(match: re.Match[str]) -> float:
    """Return the seconds since midnight in a match of `_TIME`."""
    hour = int(match["hour"] or 0)
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"] == "pm")
    return 3600 * hour + 60 * int(match["minute"] or 0) + float(match["second"] or 0)
