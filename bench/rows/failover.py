"""How soon work goes on after the leader crashes, hands over or stops responding."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from statistics import median

from bench.failover_timing import Failover, leave_a_task_waiting, time_recovery, time_signal
from bench.figures import NONE_AT_ALL, Baseline, Figure, Measurements, Target, times_quicker, within
from bench.harness import Harness
from bench.programs import replica
from bench.sampling import sampling
from bench.scale import ZOOKEEPER_DELAY_S
from bench.schedulers.base import Scheduler
from bench.schedulers.jobs import JobScheduler
from bench.schedulers.textbook import Textbook
from bench.testbed import InvalidRun
from hasched.client.client import Client
from hasched.errors import HaschedError
from hasched.ha.tuning import Tuning

# Each client writes, reads, and pauses for this long.
_CLIENT_PAUSE_S = 0.1
_CLIENT_TIMEOUT_S = 5
_FROZEN_ALLOWANCE_MS = 250


def crash(harness: Harness) -> Measurements:
    theirs = _textbook_crashes(harness, 0)
    return _against_textbook(harness, "", _crashes(harness, harness.scale.small, 0), theirs)


def crash_secured(harness: Harness) -> Measurements:
    """Tokens, passwords and ACLs are on, and TLS on every link. The textbook has none of them."""
    theirs = _textbook_crashes(harness, 0)
    hasched = harness.filled(JobScheduler, harness.scale.small, secured=True)
    ours = _crash_repeatedly(hasched, harness.scale.secured_crashes)
    return _against_textbook(harness, ", secured", ours, theirs)


def crash_delayed(harness: Harness) -> Measurements:
    theirs = _textbook_crashes(harness, ZOOKEEPER_DELAY_S)
    ours = _crashes(harness, harness.scale.small, ZOOKEEPER_DELAY_S)
    return _against_textbook(harness, f", ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms", ours, theirs)


def crash_large(harness: Harness) -> Measurements:
    scale = harness.scale
    large = _crashes(harness, scale.large, 0)
    small = Baseline(f"{scale.small:,} tasks", _median_ms(_crashes(harness, scale.small, 0)))
    own = Baseline(small.name, _own_ms(_crashes(harness, scale.small, 0)))
    reconciled_s = median(failover.reconciled for failover in large)
    figures = [
        Figure(f"Crash to launch, {scale.large:,} live", _median_ms(large), "ms", within(2), small),
        Figure(f"  worst of {len(large)}", _worst_ms(large), "ms"),
        Figure("  less Mesos's time to make its offers", _own_ms(large), "ms", within(2), own),
        Figure("  until all are reconciled", reconciled_s * 1000, "ms"),
    ]
    return Measurements(figures, [_steps(large)])


def handover(harness: Harness) -> Measurements:
    textbook = Baseline("textbook crash", _median_ms(_textbook_crashes(harness, 0)))
    hasched = harness.hasched(harness.scale.small)

    def on_request() -> Failover:
        with Client(hasched.urls[hasched.leader().name]) as client:
            leave_a_task_waiting(hasched)
            return time_recovery(hasched, client.handover)

    with _client_load(hasched) as loads:
        asked = [on_request() for _ in range(harness.scale.handovers)]
        stopped = [time_signal(hasched, signal.SIGTERM) for _ in range(harness.scale.handovers)]
    rounds = [seconds for load in loads for seconds in load]
    target = times_quicker(100)
    figures = [
        Figure("Handover to launch, on request", _median_ms(asked), "ms", target, textbook),
        Figure("Handover to launch, on SIGTERM", _median_ms(stopped), "ms", target, textbook),
        Figure(f"  worst of {len(asked + stopped)}", _worst_ms(asked + stopped), "ms"),
        Figure("Requests that failed in handovers", rounds.count(None), "", NONE_AT_ALL),
        Figure("  slowest write and read", max(s or 0 for s in rounds) * 1000, "ms"),
    ]
    note = f"{len(loads)} clients wrote and read back {len(rounds):,} times. {_steps(asked)}"
    return Measurements(figures, [note])


def frozen(harness: Harness) -> Measurements:
    hasched = harness.hasched(harness.scale.small)
    limit_ms = Tuning().takeover_after_s * 1000 + _FROZEN_ALLOWANCE_MS
    target = Target("<=", limit_ms, f"{limit_ms:,.0f} ms")
    measurements = Measurements()
    for fault, number in (("Freeze", signal.SIGSTOP), ("Wedge", replica.WEDGE)):
        takeovers = [time_signal(hasched, number) for _ in range(harness.scale.freezes)]
        label = f"{fault} to launch, worst of {len(takeovers)}"
        measurements.figures.append(Figure(label, _worst_ms(takeovers), "ms", target))
    return measurements


def _against_textbook(
    harness: Harness, variant: str, ours: Sequence[Failover], theirs: Sequence[Failover]
) -> Measurements:
    label = f"Crash to launch, {harness.scale.small:,} live{variant}"
    textbook = Baseline("textbook", _median_ms(theirs))
    figures = [
        Figure(label, _median_ms(ours), "ms", times_quicker(40), textbook),
        Figure(f"  worst of {len(ours)}", _worst_ms(ours), "ms"),
    ]
    return Measurements(figures, [f"{_steps(ours)} textbook's is the median of {len(theirs)}."])


@cache
def _crashes(harness: Harness, live: int, delay_s: float) -> list[Failover]:
    return _crash_repeatedly(harness.hasched(live, delay_s), harness.scale.crashes)


@cache
def _textbook_crashes(harness: Harness, delay_s: float) -> list[Failover]:
    textbook = harness.filled(Textbook, harness.scale.small, delay_s)
    return _crash_repeatedly(textbook, harness.scale.textbook_crashes)


def _crash_repeatedly(scheduler: Scheduler, times: int) -> list[Failover]:
    takeovers = []
    for _ in range(times):
        takeovers.append(time_signal(scheduler))
        scheduler.wait_until_idle()
    return takeovers


@contextmanager
def _client_load(hasched: JobScheduler) -> Iterator[list[list[float | None]]]:
    """A client for each replica, which it tries first. Gives their times; None is a failure."""
    urls = list(hasched.urls.values())
    with ExitStack() as stack:
        loads = []
        for n in range(len(urls)):
            client = stack.enter_context(Client(urls[n:] + urls[:n], timeout=_CLIENT_TIMEOUT_S))
            loads.append(stack.enter_context(sampling(_editor(client, n), _CLIENT_PAUSE_S)))
        yield loads


def _editor(client: Client, number: int) -> Callable[[], float | None]:
    name = f"edited-{number}"

    def write_and_read() -> float | None:
        began = time.monotonic()
        job = {"name": name, "kind": "service", "instances": 0, "command": f"echo {began}"}
        try:
            written, read = client.apply(job), client.job(name)
        except HaschedError:
            return None
        if read.version != written.version:
            raise InvalidRun(f"{name} was at version {written.version}, and then at {read.version}")
        return time.monotonic() - began

    return write_and_read


def _median_ms(takeovers: Sequence[Failover]) -> float:
    return median(failover.launched for failover in takeovers) * 1000


def _own_ms(takeovers: Sequence[Failover]) -> float:
    return median(t.launched - (t.offered - t.subscribed) for t in takeovers) * 1000


def _worst_ms(takeovers: Sequence[Failover]) -> float:
    return max(failover.launched for failover in takeovers) * 1000


def _steps(takeovers: Sequence[Failover]) -> str:
    subscribing = median(t.subscribed for t in takeovers) * 1000
    offering = median(t.offered - t.subscribed for t in takeovers) * 1000
    launching = median(t.launched - t.offered for t in takeovers) * 1000
    return (
        f"Medians: {subscribing:.0f} ms until SUBSCRIBE, {offering:.0f} ms for the stand-in to "
        f"make its offers, {launching:.0f} ms from there to the launch."
    )
