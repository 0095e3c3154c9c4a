"""What a scenario of the driver can do: every fault, and letting the framework's work go on.

The ranks come in waves. A task does not end before its wave is released, so however slow the
machine is, there is work under way at every fault.
"""

import time
from contextlib import suppress
from pathlib import Path

from chaos.framework.plan import Plan, Rank, rank_and_try
from chaos.history import TeardownSeen
from chaos.real.driver.cluster import FrameworkReplica
from chaos.real.faults import Faults
from hasched.errors import HaschedError

WAVES = 5
RANKS_PER_WAVE = 4


def plan_in_waves(folder: Path, command: str, *, uses_state: bool) -> Plan:
    """In each wave, one rank fails once, and one is killed once."""
    ranks = []
    for wave in range(WAVES):
        gate = {"CHAOS_GATE": str(_gate(folder, wave))}
        ranks += [
            Rank(0, failures=1, variables=gate),
            Rank(0, kill="from outside" if wave % 2 else "on update", variables=gate),
            *[Rank(0, variables=gate)] * (RANKS_PER_WAVE - 2),
        ]
    return Plan(
        ranks,
        uses_state,
        at_once=RANKS_PER_WAVE,
        command=command,
        is_partition_aware=uses_state,
        acknowledges="from outside" if uses_state else "implicitly",
    )


def _gate(folder: Path, wave: int) -> Path:
    return folder / f"wave-{wave}"


class FrameworkStage(Faults):
    _released = 0

    def wait_for_wave(self) -> None:
        """Waits until every rank of the next wave runs the try that will succeed."""
        ranks = range(self._released * RANKS_PER_WAVE, (self._released + 1) * RANKS_PER_WAVE)

        def is_running() -> bool:
            live = map(rank_and_try, self.task_log.live_tasks("work"))
            # The first try of a wave's first two ranks fails, or is killed.
            return set(ranks) <= {r for r, attempt in live if attempt > 1 or r % RANKS_PER_WAVE > 1}

        self.until(is_running, f"wave {self._released} to run")

    def release_wave(self) -> None:
        """Lets the next wave's tasks end, upon which the framework launches the wave after it."""
        self.expect(self._released < WAVES - 1, "The last wave is released only after the healing.")
        self.wait_for_wave()
        _gate(self.cluster.directory, self._released).touch()
        self._released += 1

    def finish(self) -> None:
        """If the framework never finishes, the final reading shows the judge what is missing."""
        cluster = self.cluster
        for replica in self.replicas:
            assert isinstance(replica, FrameworkReplica)
            replica.may_exit()
        for wave in range(WAVES):
            _gate(cluster.directory, wave).touch()

        def is_all_gone() -> bool:
            is_running = any(r.alive() for r in self.replicas) or self.task_log.live_tasks("work")
            return not is_running and not cluster.mesos.frameworks()

        with suppress(HaschedError):
            self.until(is_all_gone, "the framework to finish")
        have_exited = all(replica.returncode == 0 for replica in self.replicas)
        tasks = self.task_log.live_tasks("work")
        cluster.history.add(
            TeardownSeen(time.time(), cluster.mesos.frameworks(), tasks, have_exited)
        )
