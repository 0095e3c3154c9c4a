"""A task's status updates, against an agent whose answers are lost, repeated and reordered."""

import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from hasched.envelope import Envelope, unwrap
from hasched.executor.reporter import MAX_SILENT_ACCEPTANCES, MAX_STATUS_CHARACTERS, TaskReporter
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call

TERMINAL = (mesos.TASK_FINISHED, mesos.TASK_FAILED, mesos.TASK_KILLED)


def new_account():
    numbers = itertools.count()

    def stamp(status):
        status.uuid = b"%d" % next(numbers)

    return TaskReporter(mesos.TaskInfo(task_id={"value": "t"}, agent_id={"value": "a"}), stamp)


def running_account():
    reporter = new_account()
    reporter.acknowledged(reporter.due(0)[0].update.status.uuid)
    return reporter


class ForgetfulAgent(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.reporter = new_account()
        self.now = 0
        self.ended = self.killed = False
        self.sent = self.stored = 0
        self.updates = {}
        self.answers = []

    @precondition(lambda self: not self.ended and self.reporter.channel.has_room)
    @rule()
    def send(self):
        self.reporter.channel.send(b"")
        self.sent += 1

    @rule(text=st.sampled_from(["a", "b"]), healthy=st.sampled_from([None, True, False]))
    def report(self, text, healthy):
        self.reporter.report(text, healthy)

    @rule(announce=st.booleans())
    def kill(self, announce):
        self.reporter.kill(self.now + 5, announce=announce)
        self.killed = True

    @precondition(lambda self: not self.ended)
    @rule(failure=st.sampled_from([None, "oops"]))
    def end(self, failure):
        self.reporter.end(failure)
        self.ended = True

    @rule(seconds=st.sampled_from([0, 1, 10]), lost=st.booleans())
    def transmit(self, seconds, lost):
        self.now += seconds
        for call in self.reporter.due(self.now):
            if lost:
                continue
            if call.type == Call.MESSAGE:
                self.stored += unwrap(call.message.data).number == self.stored + 1
                self.answers.append(Envelope("t", acknowledged=self.stored))
            else:
                self.record(call.update.status)

    def record(self, status):
        if status.uuid not in self.updates:
            assert not any(earlier.state in TERMINAL for earlier in self.updates.values())
        assert self.updates.setdefault(status.uuid, status) == status
        if status.state in TERMINAL:
            assert self.ended
            assert self.killed or self.stored == self.sent
        assert status.state != mesos.TASK_FINISHED or self.stored == self.sent
        assert status.state != mesos.TASK_KILLED or self.killed
        self.answers.append(status.uuid)

    @precondition(lambda self: self.answers)
    @rule(pick=st.integers(0, 5))
    def answer(self, pick):
        match self.answers[-1 - pick % len(self.answers)]:
            case Envelope() as envelope:
                self.reporter.channel.arrive(envelope)
            case uuid:
                self.reporter.acknowledged(uuid)

    def teardown(self):
        if not self.ended:
            self.end(None)
        for _ in range(4):
            self.transmit(10, lost=False)
            for pick in range(len(self.answers)):
                self.answer(pick)
        states = [status.state for status in self.updates.values()]
        assert self.reporter.settled
        assert states[0] == mesos.TASK_RUNNING
        assert states[-1] in TERMINAL


TestForgetfulAgent = ForgetfulAgent.TestCase
TestForgetfulAgent.settings = settings(deadline=None, max_examples=100)


def test_reports_merge_and_health_stays_until_it_is_changed():
    reporter = running_account()
    reporter.report("one", True)
    reporter.report("two", None)
    [call] = reporter.due(0)
    assert (call.update.status.message, call.update.status.healthy) == ("two", True)
    reporter.acknowledged(call.update.status.uuid)
    reporter.report("two", True)
    assert reporter.due(0) == []


def test_a_repeated_kill_does_not_extend_the_grace():
    reporter = running_account()
    reporter.kill(5, announce=True)
    reporter.kill(9, announce=True)
    assert reporter.grace_ends == 5


def test_a_last_update_that_the_agent_keeps_accepting_counts_as_delivered():
    reporter = running_account()
    reporter.end(None)
    for turn in range(MAX_SILENT_ACCEPTANCES):
        assert not reporter.settled
        [call] = reporter.due(10 * turn)
        reporter.accepted(call.update.status.uuid)
    assert reporter.settled


def test_any_text_fits_into_an_update():
    reporter = running_account()
    reporter.end("\udcff" + "x" * 10**6)
    [call] = reporter.due(0)
    assert call.update.status.message == "\\udcff" + "x" * (MAX_STATUS_CHARACTERS - 1)
