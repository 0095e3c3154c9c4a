"""A minimal framework that launches numbered tasks. It runs unchanged on pymesos and `hasched.ha`.

BENCH_LIBRARY names which of the two. pymesos has an environment of its own, so this file imports
nothing else of the project. The jobs are the lines of a file that grows, and SIGUSR1 says that it
has. The process that leads writes its ID to another file.
"""

import argparse
import importlib
import json
import logging
import os
import signal
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

library: Any = importlib.import_module(os.environ["BENCH_LIBRARY"])

Message = dict[str, Any]

# As in the textbook scheduler, so that Mesos's allocation interval does not limit the rate.
_REVIVE_AFTER_TASKS = 100


class Framework(library.Scheduler):  # type: ignore[misc]
    """Its only state is how many tasks it has launched, in memory or in `driver.state`."""

    def __init__(self, jobs: Path, leader_pid: Path, use_state: bool) -> None:
        self._jobs = jobs.open()
        self._leader_pid = leader_pid
        self._use_state = use_state
        self._tasks: list[tuple[Message, int]] = []
        self._launched = 0
        self._finished = 0

    def registered(self, driver: Any, *_: object) -> None:
        self._leader_pid.write_text(str(os.getpid()))
        self._read_new_jobs()
        if self._use_state:
            self._launched = driver.state.get("launched", 0)

    def resourceOffers(self, driver: Any, offers: list[Message]) -> None:  # noqa: N802
        self._read_new_jobs()
        for offer in offers:
            tasks = list(self._fill(offer))
            filters = {"refuse_seconds": 0 if self._has_work() else 120}
            driver.launchTasks(offer["id"], tasks, filters)
        if self._use_state:
            driver.state["launched"] = self._launched

    def statusUpdate(self, driver: Any, status: Message) -> None:  # noqa: N802
        if status["state"] == "TASK_FINISHED":
            self._finished += 1
            if self._has_work() and self._finished % _REVIVE_AFTER_TASKS == 0:
                driver.reviveOffers()

    def _read_new_jobs(self) -> None:
        for job in map(json.loads, self._jobs):
            self._tasks += [(job, rank) for rank in range(job["tasks"])]

    def _has_work(self) -> bool:
        return self._launched < len(self._tasks)

    def _fill(self, offer: Message) -> Iterator[Message]:
        left = {r["name"]: r["scalar"]["value"] for r in offer["resources"] if "scalar" in r}
        while self._has_work():
            job, rank = self._tasks[self._launched]
            if any(left.get(kind, 0) < amount for kind, amount in job["resources"].items()):
                return
            self._launched += 1
            resources = []
            for kind, amount in job["resources"].items():
                resources.append({"name": kind, "type": "SCALAR", "scalar": {"value": amount}})
                left[kind] -= amount
            yield {
                "name": job["name"],
                "task_id": {"value": f"{job['name']}.{rank}"},
                "agent_id": offer["agent_id"],
                "command": {"value": job["command"]},
                "resources": resources,
            }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("master")
    parser.add_argument("jobs", type=Path)
    parser.add_argument("leader_pid", type=Path)
    parser.add_argument("--zk")
    parser.add_argument("--listen")
    parser.add_argument("--use-state", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    new_framework = partial(Framework, options.jobs, options.leader_pid, options.use_state)
    info = {"user": "", "name": "bench"}
    if options.zk:
        driver = library.MesosSchedulerDriver(
            new_framework, info, options.master, zk=options.zk, listen=options.listen
        )
    else:
        driver = library.MesosSchedulerDriver(new_framework(), info, options.master)
    driver.start()
    while signal.sigwait([signal.SIGUSR1]):
        driver.reviveOffers()


if __name__ == "__main__":
    main()
