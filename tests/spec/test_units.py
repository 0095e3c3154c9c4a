import pytest
from hypothesis import given
from hypothesis import strategies as st

from hasched.spec.units import MAX_DURATION_SECONDS, format_duration, parse_duration, parse_size


@pytest.mark.parametrize("text", ["90s", "1m30s", "1m 30s", "1.5m", "90", "90000ms", " 90 s "])
def test_spellings_of_a_duration(text):
    assert parse_duration(text) == 90


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a duration"),
        ("nan", "not a duration"),
        ("1m30", "not a duration"),
        ("1M", "not a duration"),
        ("1:30", "not a duration"),
        ("-5", "negative"),
        ("36501d", "at most 36500d"),
        ("1e999", "at most 36500d"),
    ],
)
def test_a_bad_duration_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


@given(st.integers(0, MAX_DURATION_SECONDS * 1000))
def test_a_formatted_duration_reads_back_and_fits_mesos(milliseconds):
    seconds = milliseconds / 1000
    assert parse_duration(format_duration(seconds)) == seconds
    assert seconds * 1e9 < 2**63


@pytest.mark.parametrize("text", ["1GiB", "1G", "1gb", "1Gi", "1 GiB", "1024", "1048576KiB"])
def test_spellings_of_a_size(text):
    assert parse_size(text) == 1024
