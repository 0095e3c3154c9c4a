"""Starts the clusters that the rows of one run use, and stops them.

Only one cluster is up at a time, so that none takes CPU from another.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from bench.scale import TASKS_PER_AGENT, Scale
from bench.schedulers.base import Scheduler
from bench.schedulers.jobs import JobScheduler
from bench.testbed import Testbed

S = TypeVar("S", bound=Scheduler)


class Harness:
    def __init__(self, scale: Scale, out: Path, *, profile: bool = False) -> None:
        self.scale = scale
        self._out = out
        self._profile = profile
        self._cleanup = ExitStack()
        self.directory = out  # that of the latest cluster
        self._latest: tuple[Scheduler, float] | None = None  # with its delay

    def fresh(
        self,
        kind: Callable[[Testbed], S],
        room_for: int,
        delay_s: float = 0,
        *,
        secured: bool = False,
    ) -> S:
        """A new cluster with no tasks, and agents for `room_for` live ones."""
        self.close()
        logs = self._out / "logs"
        logs.mkdir(exist_ok=True)
        directory = self.directory = Path(
            tempfile.mkdtemp(prefix=time.strftime("%H%M%S-"), dir=logs)
        )
        # Logs are kept. ZooKeeper's data can run to gigabytes.
        self._cleanup.callback(shutil.rmtree, directory / "zookeeper/data", ignore_errors=True)
        agents = room_for // TASKS_PER_AGENT
        scheduler = kind(Testbed(self._cleanup, directory, agents, delay_s, secured=secured))
        scheduler.start()
        scheduler.wait_until_idle()
        self._latest = None if secured else (scheduler, delay_s)  # No other row may reuse it.
        return scheduler

    def filled(
        self, kind: Callable[[Testbed], S], live: int, delay_s: float = 0, *, secured: bool = False
    ) -> S:
        """A new cluster that runs `live` long tasks."""
        scheduler = self.fresh(kind, live, delay_s, secured=secured)
        scheduler.submit_long(live)
        scheduler.testbed.finish_work()
        scheduler.wait_until_idle()
        return scheduler

    def job_scheduler(self, live: int, delay_s: float = 0) -> JobScheduler:
        """The job scheduler with this many live tasks. Reuses the running cluster if it fits."""
        running, its_delay_s = self._latest or (None, 0)
        fits = running and (running.testbed.long_tasks, its_delay_s) == (live, delay_s)
        if fits and isinstance(running, JobScheduler):
            return running
        return self.filled(JobScheduler, live, delay_s)

    def profile_path(self, name: str) -> Path | None:
        return self._out / f"{name}.prof" if self._profile else None

    def close(self) -> None:
        self._latest = None
        self._cleanup.close()
