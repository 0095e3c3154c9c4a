import pytest
from hypothesis import given
from hypothesis import strategies as st

from hasched.envelope import Envelope, unwrap, wrap

NUMBERS = st.integers(0, 2**64 - 1)


@given(st.builds(Envelope, st.text(), NUMBERS, st.binary(), NUMBERS))
def test_an_envelope_survives_the_wire(envelope):
    assert unwrap(wrap(envelope)) == envelope


def test_the_wire_form_stays_as_documented():
    assert wrap(Envelope("t", 2, b"hi", 3)) == b"\xffhasched\x01\x0a\x01t\x10\x02\x1a\x02hi\x20\x03"


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"hello",
        b"\x0a\x01t",
        wrap(Envelope("task"))[:-1],
        wrap(Envelope("")) + b"\x0a\x01\xff",
    ],
)
def test_anything_else_is_a_plain_message(raw):
    assert unwrap(raw) is None
