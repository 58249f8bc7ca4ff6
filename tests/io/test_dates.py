import random
from datetime import UTC, datetime, timedelta

import pytest

from bothways.io.dates import parse_months

# The patterns whose day and month cannot be mistaken for each other.
UNAMBIGUOUS_PATTERNS = [
    *["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M%z", "%Y-%m-%d %H:%M:%S+05:30"],
    *["%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y%m%d", "%m/%Y", "%Y年%m月%d日", "%Y/%m/%d %I:%M:%S %p GMT+1"],
    *["%d %B %Y", "%b %d, %Y", "%B %dth, %Y at %I:%M%p", "%d-%b-%y", "%Y-%b-%d", "%B %Y", "%A, %d of %B %Y"],
    *["%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %Y %H:%M:%S GMT%z (Central Time)"],
]
PATTERNS = {
    "dmy": ["%d/%m/%Y", "%d.%m.%Y %H:%M", "%d-%m-%y", "%d.%m.%y", *UNAMBIGUOUS_PATTERNS],
    "mdy": ["%m/%d/%Y", "%m/%d/%y %I:%M %p", "%m/%d/%Y, %H:%M:%S", *UNAMBIGUOUS_PATTERNS],
    "ymd": ["%y/%m/%d", *UNAMBIGUOUS_PATTERNS],
}


@pytest.mark.parametrize("order", PATTERNS)
def test_parse_months_inverts_strftime(order):
    generator = random.Random(0)
    for pattern in PATTERNS[order] * 30:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=generator.uniform(0, 35_000))
        assert parse_months(moment.strftime(pattern)).get(order) == (moment.year, moment.month), pattern


def test_numeric_date_has_one_reading_per_valid_order():
    assert parse_months("3/4/2024") == {"dmy": (2024, 4), "mdy": (2024, 3)}
    assert parse_months("13/4/2024") == {"dmy": (2024, 4)}
    assert parse_months("4/13/24") == {"mdy": (2024, 4)}


@pytest.mark.parametrize(
    "text",
    ["", "2024", "May", "May 19", "3/4", "1.2.10", "2024.10", "31/02/2024", "2024-13-01", "12:30", "order 12 May 2024"],
)
def test_other_text_is_no_date(text):
    assert parse_months(text) == {}
