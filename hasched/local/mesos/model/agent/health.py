"""A task's health and general checks: when to probe, and which results cause a status update."""

from collections.abc import Callable

from hasched.local.mesos.model.agent.containerizer import Containerizer
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto.mesos_pb2 import CheckInfo, CheckStatusInfo, HealthCheck

# A probe takes no virtual time, so an interval of 0 would stop the clock.
_MIN_INTERVAL_SECONDS = 0.01


class HealthChecker:
    def __init__(
        self,
        runtime: Runtime,
        containerizer: Containerizer,
        process: int,
        check: HealthCheck,
        report: Callable[[bool], None],
        give_up: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._containerizer = containerizer
        self._process = process
        self._check = check
        self._report = report
        self._give_up = give_up
        # The delay is part of the grace period, and the first success ends it.
        self._grace_ends = runtime.now + check.grace_period_seconds
        self._has_passed = False
        self._failures = 0
        self._stopped = False
        runtime.at(runtime.now + check.delay_seconds, self._probe)

    def stop(self) -> None:
        self._stopped = True

    def _probe(self) -> None:
        if not self._stopped:
            self._containerizer.probe(self._process, self._check, self._record_result)

    def _record_result(self, passed: bool) -> None:
        """Every failure is reported, but of several successes in a row only the first."""
        if self._stopped:
            return
        if passed:
            if self._failures or not self._has_passed:
                self._report(True)
            self._has_passed, self._failures = True, 0
        elif self._has_passed or self._runtime.now >= self._grace_ends:
            self._failures += 1
            self._report(False)
            if self._failures >= self._check.consecutive_failures:
                self._give_up()
        interval = max(self._check.interval_seconds, _MIN_INTERVAL_SECONDS)
        self._runtime.at(self._runtime.now + interval, self._probe)


class GeneralChecker:
    """Reports each change of a command's result. Any failure shows as the exit code 1."""

    def __init__(
        self, runtime: Runtime, containerizer: Containerizer, process: int, check: CheckInfo
    ) -> None:
        self.status = CheckStatusInfo(type=check.type, command=CheckStatusInfo.Command())
        self._runtime = runtime
        self._containerizer = containerizer
        self._process = process
        self._check = check
        self._report: Callable[[], None] | None = None

    def start(self, report: Callable[[], None]) -> None:
        self._report = report
        self._runtime.at(self._runtime.now + self._check.delay_seconds, self._probe)

    def stop(self) -> None:
        self._report = None

    def _probe(self) -> None:
        command, timeout_s = self._check.command.command, self._check.timeout_seconds
        probe = HealthCheck(type=HealthCheck.COMMAND, command=command, timeout_seconds=timeout_s)
        if self._report:
            self._containerizer.probe(self._process, probe, self._record_result)

    def _record_result(self, passed: bool) -> None:
        result = CheckStatusInfo.Command(exit_code=0 if passed else 1)
        if self._report and result != self.status.command:
            self.status = CheckStatusInfo(type=self._check.type, command=result)
            self._report()
        interval = max(self._check.interval_seconds, _MIN_INTERVAL_SECONDS)
        self._runtime.at(self._runtime.now + interval, self._probe)
