import pytest
from hypothesis import given
from hypothesis import strategies as st

from hasched.ha.mesos.recordio import Decoder, encode


@given(st.lists(st.binary(max_size=200)), st.integers(1, 50))
def test_records_survive_any_chunking(records, size):
    stream = b"".join(map(encode, records))
    decoder = Decoder()
    chunks = [stream[i : i + size] for i in range(0, len(stream), size)]
    assert [record for chunk in chunks for record in decoder.feed(chunk)] == records


@pytest.mark.parametrize("stream", [b"\n", b"-1\n", b"1 \nx", b"<html>", b"1\nxy", b"0" * 21])
def test_bad_framing_is_refused(stream):
    with pytest.raises(ValueError, match="expected the length"):
        Decoder().feed(stream)


def test_an_oversized_record_is_refused_before_it_arrives():
    with pytest.raises(ValueError, match="over the limit of 10"):
        Decoder(max_record_bytes=10).feed(b"11\n")
