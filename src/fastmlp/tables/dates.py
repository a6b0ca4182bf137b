"""The calendar parts of a timestamp, in its column's time zone. Each counts from zero."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from fastmlp.model.primitives import Values
from fastmlp.tables.values import Floats

type Part = Literal["hour of day", "day of week", "day of month", "day of year"]

DAY = 86_400  # In seconds.
# Days to 1970 from the start of a 400-year cycle, for years that begin in January and in March.
DAYS_SINCE_JANUARY, DAYS_SINCE_MARCH = 719_162, 719_468
CYCLE_DAYS: dict[Part, int] = {
    "hour of day": 1,
    "day of week": 7,
    "day of month": 30,
    "day of year": 365,
}


class OffsetTable(NamedTuple):
    """A zone's UTC offset as a piecewise-linear function of time, both in seconds."""

    times: Floats
    offsets: Floats


def compute_calendar_part(local_seconds: Values, part: Part) -> Values:
    """Return the fractional hour, or the days since Monday, the 1st or 1 January. NaN stays.

    It uses arithmetic alone, so that it runs on floats, arrays and the exports' symbols.
    """
    days = local_seconds // DAY
    match part:
        case "hour of day":
            return (local_seconds - days * DAY) / 3600
        case "day of week":
            return (days + 3) % 7  # 1970 began on a Thursday.
        case "day of year":
            return _compute_day_of_year(days + DAYS_SINCE_JANUARY)
        case "day of month":
            day = _compute_day_of_year(days + DAYS_SINCE_MARCH)
            month = (5 * day + 2) // 153  # From March, any five months have 153 days.
            return day - (153 * month + 2) // 5


def find_learnable_parts(local_seconds: Floats) -> tuple[Part, ...]:
    """Return the parts that vary over two whole cycles. Any other only duplicates the trend."""
    moments = np.unique(local_seconds)
    gap_days = np.diff(moments) / DAY
    return tuple(
        part
        for part, cycle_days in CYCLE_DAYS.items()
        # A long gap counts as half a cycle, so that one outlier does not count as years of data.
        if np.minimum(gap_days, cycle_days / 2).sum() >= 2 * cycle_days - 1e-6
        and np.ptp(compute_calendar_part(moments, part)) > 0
    )


def convert_to_local(utc_seconds: Values, zone: str | None) -> Values:
    table = build_offset_table(zone)
    return utc_seconds if table is None else utc_seconds + np.interp(utc_seconds, *table)


def is_named_zone(name: object) -> bool:
    """Return whether `name` is a zone of the IANA database, other than UTC."""
    try:
        return isinstance(name, str) and name != "UTC" and bool(ZoneInfo(name))
    except KeyError, ValueError, OSError:
        return False


@cache
def build_offset_table(zone: str | None) -> OffsetTable | None:
    """Return a named zone's offsets from 1900 to 2100, or None for any other `zone`."""
    if zone is None or not is_named_zone(zone):
        return None
    epoch, rules = datetime(1970, 1, 1, tzinfo=UTC), ZoneInfo(zone)

    def get_offset(seconds: int) -> float:
        offset = (epoch + timedelta(seconds=seconds)).astimezone(rules).utcoffset()
        return offset.total_seconds() if offset else 0.0

    weeks = range(-70 * 365 * DAY, 131 * 365 * DAY, 7 * DAY)
    points: list[tuple[float, float]] = [(weeks[0], get_offset(weeks[0]))]
    for start, stop in pairwise(weeks):
        before, after = points[-1][1], get_offset(stop)
        if before != after:
            change = start + bisect_left(
                range(start, stop), True, key=lambda t: get_offset(t) == after
            )
            points += [(change - 0.001, before), (change, after)]
    return OffsetTable(*np.array(points).T.copy())


def _compute_day_of_year(days: Values) -> Values:
    """Remove whole centuries, then years, counted in quarter days: every fourth is a day longer."""
    day_of_century = (4 * days + 3) % 146_097 // 4
    return (4 * day_of_century + 3) % 1461 // 4
