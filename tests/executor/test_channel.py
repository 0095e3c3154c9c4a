"""Two ends of a task's messages, over a network that loses, repeats and reorders."""

import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from hasched.envelope import MAX_MESSAGE_BYTES, Envelope
from hasched.errors import Conflict, InvalidInput
from hasched.executor.channel import MAX_UNACKNOWLEDGED, MAX_UNREAD, Channel

SIDES = st.sampled_from([0, 1])


class BadNetwork(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.ends = [Channel("t"), Channel("t")]
        self.sent, self.read, self.bound_for = [[], []], [[], []], [[], []]

    @rule(side=SIDES, count=st.sampled_from([1, 2, 3, 70]))
    def send(self, side, count):
        for _ in range(count):
            if self.ends[side].has_room:
                self.sent[side].append(data := b"%d" % len(self.sent[side]))
                self.ends[side].send(data)
        self.wait(0)

    @rule(seconds=st.sampled_from([0, 0.5, 1, 10]))
    def wait(self, seconds):
        self.now += seconds
        for side, end in enumerate(self.ends):
            self.bound_for[1 - side] += end.due(self.now)

    @rule(side=SIDES, pick=st.integers(0, 200), fate=st.sampled_from(["lose", "pass", "repeat"]))
    def meddle(self, side, pick, fate):
        if flying := self.bound_for[side]:
            envelope = flying.pop(pick % len(flying))
            if fate != "lose":
                self.ends[side].arrive(envelope)
            if fate == "repeat":
                flying.append(envelope)

    @rule(side=SIDES)
    def deliver_all(self, side):
        for envelope in self.bound_for[side]:
            self.ends[side].arrive(envelope)
        self.bound_for[side].clear()

    @rule(side=SIDES)
    def reconnect(self, side):
        self.bound_for[side].clear()
        self.ends[side].resubscribed()

    @rule(side=SIDES)
    def read_all(self, side):
        self.read[side] += iter(self.ends[side].take, None)

    @invariant()
    def messages_come_once_and_in_order_and_are_kept_until_they_have(self):
        for side, end in enumerate(self.ends):
            read, sent = self.read[side], self.sent[1 - side]
            assert read == sent[: len(read)]
            assert len(sent) - self.ends[1 - side].unacknowledged <= len(read) + end.unread
            assert end.unread <= MAX_UNREAD

    def teardown(self):
        for _ in range(6):
            self.wait(10)
            for side in (0, 1):
                self.deliver_all(side)
                self.read_all(side)
        assert self.read == self.sent[::-1]
        assert [end.next_due for end in self.ends] == [math.inf, math.inf]
        assert [end.due(self.now + 60) for end in self.ends] == [[], []]


TestBadNetwork = BadNetwork.TestCase
TestBadNetwork.settings = settings(deadline=None, max_examples=60)


def test_resending_backs_off_and_starts_afresh_with_a_new_subscription():
    channel = Channel("t")
    channel.send(b"a")
    channel.send(b"b")
    times = [0]
    for _ in range(6):
        assert channel.due(times[-1]) == [Envelope("t", 1, b"a"), Envelope("t", 2, b"b")]
        assert channel.due(channel.next_due - 0.01) == []
        times.append(channel.next_due)
    assert times == [0, 1, 3, 7, 15, 25, 35]
    channel.resubscribed()
    assert len(channel.due(26)) == 2
    assert channel.next_due == 27


def test_every_message_is_answered_but_an_answer_is_not():
    channel = Channel("t")
    for number, applied in [(2, 0), (1, 1), (1, 1), (2, 2)]:
        channel.arrive(Envelope("t", number, b"x"))
        assert channel.due(0) == [Envelope("t", acknowledged=applied)]
    channel.arrive(Envelope("t"))
    assert channel.due(0) == []


def test_a_closed_end_acknowledges_nothing_new():
    channel = Channel("t")
    channel.close()
    channel.arrive(Envelope("t", 1, b"x"))
    assert channel.due(0) == [Envelope("t", acknowledged=0)]


def test_an_acknowledgement_of_more_than_was_sent_settles_nothing():
    channel = Channel("t")
    channel.send(b"a")
    channel.arrive(Envelope("t", acknowledged=2))
    assert channel.unacknowledged == 1


def test_sending_has_limits():
    channel = Channel("t")
    with pytest.raises(InvalidInput, match="65537 bytes is over the limit of 65536"):
        channel.send(bytes(MAX_MESSAGE_BYTES + 1))
    with pytest.raises(InvalidInput, match="must be bytes, not str"):
        channel.send("text")
    for _ in range(MAX_UNACKNOWLEDGED):
        channel.send(bytes(MAX_MESSAGE_BYTES))
    with pytest.raises(Conflict, match="already await"):
        channel.send(b"")
