"""How soon a task is launched after the leader crashes, hands over or stops responding."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from statistics import median

from bench.failover_timing import (
    Failover,
    describe_steps,
    leave_a_task_waiting,
    median_ms,
    repeat,
    time_busy_crash,
    time_recovery,
    time_signal,
    worst_ms,
)
from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.programs import replica
from bench.sampling import sampling
from bench.scale import ZOOKEEPER_DELAY_S
from bench.schedulers.frameworks import ReplicatedDriver
from bench.schedulers.jobs import JobScheduler
from bench.schedulers.textbook import Textbook
from bench.testbed import InvalidRun
from hasched.client.client import Client
from hasched.errors import HaschedError
from hasched.ha.tuning import Tuning

# Each client writes, reads, and pauses for this long.
_CLIENT_PAUSE_S = 0.1
_CLIENT_TIMEOUT_S = 5


def crash(harness: Harness) -> Measurements:
    label = f"Crash to launch, {harness.scale.small:,} live tasks"
    return _against(_textbook(harness, 0), label, _crashes(harness, harness.scale.small, 0))


def crash_secured(harness: Harness) -> Measurements:
    """Tokens, passwords and ACLs are on, and TLS on every link. The textbook has none of them."""
    textbook = _textbook(harness, 0)
    hasched = harness.filled(JobScheduler, harness.scale.small, secured=True)
    ours = repeat(hasched, harness.scale.secured_crashes)
    return _against(textbook, "Crash to launch, with TLS and authentication", ours)


def crash_delayed(harness: Harness) -> Measurements:
    textbook = _textbook(harness, ZOOKEEPER_DELAY_S)
    ours = _crashes(harness, harness.scale.small, ZOOKEEPER_DELAY_S)
    return _against(textbook, f"Crash to launch, ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms", ours)


def crash_large(harness: Harness) -> Measurements:
    scale = harness.scale
    large = _crashes(harness, scale.large, 0)
    small = Baseline(f"{scale.small:,} tasks", median_ms(_crashes(harness, scale.small, 0)))
    measurements = _against(small, f"Crash to launch, {scale.large:,} live tasks", large)
    reconciled_s = median(failover.reconciled for failover in large)
    measurements.figures.append(Figure("Until every task is reconciled", reconciled_s, "s"))
    return measurements


def driver_crash(harness: Harness) -> Measurements:
    scale, textbook = harness.scale, _textbook(harness, 0)
    driver = harness.filled(partial(ReplicatedDriver, use_state=True), scale.small)
    idle = repeat(driver, scale.crashes)
    rate = scale.busy_tasks_per_second
    busy = repeat(driver, scale.crashes, partial(time_busy_crash, tasks_per_second=rate))
    replayed = repeat(harness.filled(ReplicatedDriver, scale.small), scale.crashes)
    cases = [
        _against(textbook, f"Crash to launch, {case}", failovers)
        for case, failovers in (
            ("with `driver.state`", idle),
            (f"with `driver.state`, at {rate:,} tasks a second", busy),
            (f"repeating {scale.small:,} launches first", replayed),
        )
    ]
    return Measurements(
        [figure for case in cases for figure in case.figures],
        [note for case in cases for note in case.notes],
    )


def handover(harness: Harness) -> Measurements:
    textbook = [Baseline("textbook's crash", _textbook(harness, 0).value)]
    hasched = harness.job_scheduler(harness.scale.small)

    def on_request() -> Failover:
        with Client(hasched.urls[hasched.leader().name]) as client:
            leave_a_task_waiting(hasched)
            return time_recovery(hasched, client.handover)

    with _client_load(hasched) as loads:
        asked = [on_request() for _ in range(harness.scale.handovers)]
        stopped = [time_signal(hasched, signal.SIGTERM) for _ in range(harness.scale.handovers)]
    rounds = [seconds for load in loads for seconds in load]
    figures = [
        Figure("Handover to launch, on request", median_ms(asked), "ms", textbook),
        Figure("Handover to launch, on SIGTERM", median_ms(stopped), "ms", textbook),
        Figure(f"Worst of {len(asked + stopped)}", worst_ms(asked + stopped), "ms"),
        Figure(f"Failures in {len(rounds):,} writes and reads meanwhile", rounds.count(None), ""),
        Figure("Slowest write and read", max(s or 0 for s in rounds) * 1000, "ms"),
    ]
    return Measurements(figures)


def frozen(harness: Harness) -> Measurements:
    hasched = harness.job_scheduler(harness.scale.small)
    setting = [Baseline("`takeover_after`", Tuning().takeover_after_s)]
    figures = []
    for fault, number in (("SIGSTOP", signal.SIGSTOP), ("Blocked loop", replica.BLOCK_LOOP)):
        failovers = [time_signal(hasched, number) for _ in range(harness.scale.freezes)]
        label = f"{fault} to launch, worst of {len(failovers)}"
        figures.append(Figure(label, worst_ms(failovers) / 1000, "s", setting))
    return Measurements(figures)


def _against(baseline: Baseline, label: str, failovers: Sequence[Failover]) -> Measurements:
    figures = [
        Figure(label, median_ms(failovers), "ms", [baseline]),
        Figure(f"Worst of {len(failovers)}", worst_ms(failovers), "ms"),
    ]
    return Measurements(figures, [f"{label}: {describe_steps(failovers)}"])


@cache
def _crashes(harness: Harness, live: int, delay_s: float) -> list[Failover]:
    return repeat(harness.job_scheduler(live, delay_s), harness.scale.crashes)


@cache
def _textbook(harness: Harness, delay_s: float) -> Baseline:
    textbook = harness.filled(Textbook, harness.scale.small, delay_s)
    return Baseline("textbook", median_ms(repeat(textbook, harness.scale.textbook_crashes)))


@contextmanager
def _client_load(hasched: JobScheduler) -> Iterator[list[list[float | None]]]:
    """Runs a client for each replica. Yields each one's request times; None is a failure."""
    urls = list(hasched.urls.values())
    with ExitStack() as stack:
        loads = []
        for n in range(len(urls)):
            client = stack.enter_context(Client(urls[n:] + urls[:n], timeout=_CLIENT_TIMEOUT_S))
            loads.append(stack.enter_context(sampling(_writer(client, n), _CLIENT_PAUSE_S)))
        yield loads


def _writer(client: Client, number: int) -> Callable[[], float | None]:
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
