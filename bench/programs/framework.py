"""The least that a scheduler on pymesos can do: launch tasks, and store nothing.

It runs in pymesos's own environment, as `python pymesos_peer.py MASTER ORDERS`, and so imports
nothing of this project. ORDERS is a named pipe that brings one job a line, as JSON.
"""

import json
import sys
import threading
from collections import deque
from typing import Any

from pymesos import MesosSchedulerDriver, Scheduler  # type: ignore[import-not-found]

Document = dict[str, Any]

# As in the textbook scheduler, so that Mesos's rounds do not limit the rate.
_REVIVE_AFTER_TASKS = 100


class Peer(Scheduler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Document, int]] = deque()
        self._finished = 0

    def submit(self, driver: Any, job: Document) -> None:
        with self._lock:
            self._waiting += [(job, rank) for rank in range(job["tasks"])]
            driver.reviveOffers()

    def resourceOffers(self, driver: Any, offers: list[Document]) -> None:  # noqa: N802
        with self._lock:
            for offer in offers:
                tasks = self._fill(offer)
                filters = {"refuse_seconds": 0 if self._waiting else 120}
                driver.launchTasks(offer["id"], tasks, filters)

    def statusUpdate(self, driver: Any, status: Document) -> None:  # noqa: N802
        if status["state"] == "TASK_FINISHED":
            self._finished += 1
            if self._waiting and self._finished % _REVIVE_AFTER_TASKS == 0:
                driver.reviveOffers()

    def _fill(self, offer: Document) -> list[Document]:
        left = {r["name"]: r["scalar"]["value"] for r in offer["resources"] if "scalar" in r}
        tasks = []
        while self._waiting:
            job, rank = self._waiting[0]
            if any(left.get(kind, 0) < amount for kind, amount in job["resources"].items()):
                break
            self._waiting.popleft()
            resources = []
            for kind, amount in job["resources"].items():
                resources.append({"name": kind, "type": "SCALAR", "scalar": {"value": amount}})
                left[kind] -= amount
            tasks.append(
                {
                    "name": job["name"],
                    "task_id": {"value": f"{job['name']}.{rank}"},
                    "agent_id": offer["agent_id"],
                    "command": {"value": job["command"]},
                    "resources": resources,
                }
            )
        return tasks


def main(master: str, orders: str) -> None:
    peer = Peer()
    driver = MesosSchedulerDriver(peer, {"user": "", "name": "pymesos"}, master)
    driver.start()
    with open(orders) as lines:
        for line in lines:
            peer.submit(driver, json.loads(line))


if __name__ == "__main__":
    main(*sys.argv[1:])
