"""Runs a command until it has succeeded N times, each time with a new $NUMBER.

The scheduler counts in memory, and gives no thought to failover. A new leader starts again from
task 0. The driver knows those IDs, so it starts nothing twice, and reports how each task stands.

    python counter.py --master MASTER [--zk STORE] --tasks 30
"""

import argparse
import getpass
import logging
import sys

from addict import Dict

from hasched.ha import MesosSchedulerDriver, Scheduler, SchedulerDriver

NEEDS = {"cpus": 1, "mem": 32}
FAILURES = {"TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_LOST"}
MAX_FAILURES = 10

log = logging.getLogger("counter")


class Counter(Scheduler):
    def __init__(self, wanted: int, command: str) -> None:
        self.wanted = wanted
        self.command = command
        self.launched = 0
        self.finished: set[str] = set()
        self.failed: set[str] = set()

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        for offer in offers:
            missing = self.wanted + len(self.failed) - self.launched
            numbers = range(self.launched, self.launched + min(missing, room_in(offer)))
            self.launched += len(numbers)
            driver.launchTasks(offer.id, [self.task(number, offer) for number in numbers])

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        log.info("task %s: %s", update.task_id.value, update.state)
        if update.state == "TASK_FINISHED":
            self.finished.add(update.task_id.value)
        elif update.state in FAILURES:
            self.failed.add(update.task_id.value)
            driver.reviveOffers()  # the next number takes its place

        if len(self.finished) == self.wanted:
            driver.stop()
        elif len(self.failed) == MAX_FAILURES:
            driver.state["error"] = f"{MAX_FAILURES} tasks have failed"  # for `main`
            driver.stop()

    def task(self, number: int, offer: Dict) -> Dict:
        return Dict(
            name=f"task {number}",
            task_id={"value": str(number)},
            agent_id=offer.agent_id,
            resources=[scalar(name, amount) for name, amount in NEEDS.items()],
            command={"value": f"export NUMBER={number}; {self.command}"},
        )


def room_in(offer: Dict) -> int:
    """How many tasks fit."""
    free = {resource.name: resource.scalar.value for resource in offer.resources}
    return min(int(free.get(name, 0) // amount) for name, amount in NEEDS.items())


def scalar(name: str, amount: float) -> Dict:
    return Dict(name=name, type="SCALAR", scalar={"value": amount})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--master", required=True, help="host:port, or zk://…/mesos")
    parser.add_argument("--zk", help="a store from `hasched init`; each copy is then a replica")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--command", default="echo task $NUMBER; sleep 5")
    args = parser.parse_args()
    if args.tasks < 1:
        parser.error("--tasks must be at least 1")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")

    driver = MesosSchedulerDriver(
        lambda: Counter(args.tasks, args.command),
        {"name": "counter", "user": getpass.getuser()},
        args.master,
        use_addict=True,
        zk=args.zk,
    )
    driver.run()
    sys.exit(driver.state.get("error"))


if __name__ == "__main__":
    main()
