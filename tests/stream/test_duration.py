import pytest

from stream.duration import Duration, to_datetime


@pytest.mark.parametrize(
    ("text", "microseconds", "shown"),
    [
        ("0s", 0, "0s"),
        ("7us", 7, "7us"),
        ("5ms", 5_000, "5ms"),
        ("1.1s", 1_100_000, "1100ms"),
        ("5m", 300_000_000, "5m"),
        ("1h30m", 5_400_000_000, "90m"),
        (" 1 h 30 m ", 5_400_000_000, "90m"),
        ("0.5d", 43_200_000_000, "12h"),
        ("2w", 1_209_600_000_000, "14d"),
        ("36499d1us", 3_153_513_600_000_001, "3153513600000001us"),
        ("36500d", 3_153_600_000_000_000, "36500d"),
    ],
)
def test_a_duration_is_read_exactly_and_shown_in_a_form_that_reads_back(text, microseconds, shown):
    duration = Duration.parse(text)
    assert (duration, str(duration), Duration.parse(shown)) == (microseconds, shown, microseconds)


@pytest.mark.parametrize(
    "text", ["", "10", 10, None, "m", "-5s", "5y", "5M", "1h30", "1e3s", "5 min"]
)
def test_what_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match='such as "30s"'):
        Duration.parse(text)


def test_a_duration_over_a_hundred_years_is_refused():
    with pytest.raises(ValueError, match="100 years"):
        Duration.parse("36500d1us")


def test_times_are_utc_to_the_microsecond():
    assert to_datetime(1_767_225_600_000_001).isoformat() == "2026-01-01T00:00:00.000001+00:00"
    assert to_datetime(-1).isoformat() == "1969-12-31T23:59:59.999999+00:00"
