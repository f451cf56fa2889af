from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from bridge import BridgeError
from bridge.jobs.declaring import schedules
from bridge.queue.domain.recurring import next_time

FRIDAY_NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


def times(cron, timezone=None):
    schedule, found = schedules.read(cron, timezone), [FRIDAY_NOON.timestamp()]
    for _ in range(8):
        found.append(next_time(*schedule, found[-1]))
    return found


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("@daily", "0 0 * * *"),
        (" @Midnight ", "0 0 * * *"),
        ("@HOURLY", "0 * * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 1 *"),
        ("  0\t9  * * *\n", "0 9 * * *"),
        ("0 9, 17 * * *", "0 9,17 * * *"),
        ("0 9 * * mon-FRI", "0 9 * * 1-5"),
        ("0 9 * January,sept Monday,Tues,thurs", "0 9 * 1,9 1,2,4"),
        ("0 9 * * 7", "0 9 * * 0"),
        ("0 9 * * Sat-Sun", "0 9 * * 0,6"),
        ("0 9 * * friday-monday", "0 9 * * 0,1,5,6"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("58-1 0 * * *", "0,1,58,59 0 * * *"),
        ("0 0 30-1 Dec-February *", "0 0 1,30,31 1,2,12 *"),
        ("0 9 * * Mon - Fri", "0 9 * * 1-5"),
        ("0 9 * * Mon\N{EN DASH}Fri", "0 9 * * 1-5"),
        ("0 9 * * Monday#2", "0 9 * * 1#2"),
        ("0 9 ? * MON", "0 9 * * 1"),
        ("0 9 15 * ?", "0 9 15 * *"),
        ("0 30 9 * * 1-5", "30 9 * * 1-5"),
        ("0 0/5 * * * ?", "*/5 * * * *"),
        ("0 30 9 ? * MON#2", "30 9 * * 1#2"),
    ],
)
def test_a_spelling_runs_when_the_plain_one_does(typed, plain):
    assert times(typed) == times(plain)


@pytest.mark.parametrize("cron", ["CRON_TZ=Asia/Tokyo 0 0 * * *", "tz='asia/tokyo'  @daily"])
def test_a_prefix_names_the_time_zone(cron):
    assert times(cron) == times(cron, "Tokyo") == times("0 15 * * *")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("europe/berlin", "Europe/Berlin"),
        (" America / New York ", "America/New_York"),
        ("new york", "America/New_York"),
        ("utc", "UTC"),
        ("UTC+2", "Etc/GMT-2"),
        ("-05:00", "Etc/GMT+5"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (UTC, "UTC"),
    ],
)
def test_time_zones_as_people_type_them(typed, name):
    assert schedules.read("@daily", typed)[1] == name


@pytest.mark.parametrize(
    ("cron", "timezone", "words"),
    [
        ("@reboot", None, "the shorthands are @yearly"),
        ("@every 5m", None, "for an interval"),
        ("", None, "0 fields"),
        ("0 9 * *", None, "4 fields; give five"),
        ("0 0 9 * * ? 2030", None, "7 fields"),
        ("0 9 * * * 2030", None, "six fields are second, minute"),
        ("0 12 * * ? *", None, "ends with a year"),
        ("0 12 ? * MON *", None, "ends with a year"),
        ("0 0 9 ? * 2", None, "Sunday in Quartz"),
        ("0 24-2 * * *", None, "Bad hour"),
        ("0 9 * * Monkey", None, "day-of-week"),
        (timedelta(minutes=5), None, "must be text"),
        ("CRON_TZ=Asia/Tokyo @daily", "UTC", "keep one"),
        ("@daily", "Europe/Berln", "did you mean Europe/Berlin"),
        ("@daily", "PST", "did you mean America/Los_Angeles"),
        ("@daily", "Eastern Standard Time", "did you mean America/New_York"),
        ("@daily", "UTC+5:30", "use an IANA name"),
    ],
)
def test_a_schedule_that_is_wrong_or_ambiguous_is_refused_with_its_cause(cron, timezone, words):
    with pytest.raises(BridgeError, match=words):
        schedules.read(cron, timezone)


@pytest.mark.parametrize("cron", ["*/90 * * * *", "0 */36 * * *", "0/120 * * * * *", "0 0 */45 * *"])
def test_a_step_that_is_longer_than_its_field_is_refused(cron):
    with pytest.raises(BridgeError, match="a step starts again"):
        schedules.read(cron, None)
    assert schedules.read("*/60 */24 * * *", None)[0] == "*/60 */24 * * *"
