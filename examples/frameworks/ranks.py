"""Runs a command once for each $RANK below $SIZE, and tries a rank again if it fails.

The scheduler object remembers nothing. Its queue is in `driver.state`, which is committed together
with each launch and each update, so a new leader carries on where the old one was.

    python ranks.py --master MASTER [--zk STORE] --size 20 --tries 3
"""

import argparse
import getpass
import logging
import sys
from dataclasses import dataclass

from addict import Dict

from hasched.ha import MesosSchedulerDriver, Scheduler, SchedulerDriver

NEEDS = {"cpus": 1, "mem": 32}
ENDS = {"TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_LOST"}

log = logging.getLogger("ranks")


@dataclass
class Ranks(Scheduler):
    size: int
    tries: int
    command: str

    def registered(self, driver: SchedulerDriver, frameworkId: Dict, masterInfo: Dict) -> None:
        if not driver.state:  # only the first leader finds it empty
            waiting = [[rank, 1] for rank in range(self.size)]
            driver.state.update(waiting=waiting, running={}, failed=[])

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        waiting, running = driver.state["waiting"], driver.state["running"]
        for offer in offers:
            tasks: list[Dict] = []
            while waiting and len(tasks) < room_in(offer):
                rank, attempt = waiting.pop(0)
                tasks.append(task := self.task(rank, attempt, offer))
                running[task.task_id.value] = [rank, attempt]
            driver.launchTasks(offer.id, tasks)
        if not waiting:
            driver.suppressOffers()

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        log.info("%s: %s", update.task_id.value, update.state)
        waiting, running = driver.state["waiting"], driver.state["running"]
        # Without `zk`, an update can come twice.
        if update.state not in ENDS or update.task_id.value not in running:
            return

        rank, attempt = running.pop(update.task_id.value)
        if update.state != "TASK_FINISHED":
            if attempt < self.tries:
                waiting.append([rank, attempt + 1])
                driver.reviveOffers()
            else:
                driver.state["failed"].append(rank)
        if not waiting and not running:
            driver.stop()

    def task(self, rank: int, attempt: int, offer: Dict) -> Dict:
        return Dict(
            name=f"rank {rank}",
            task_id={"value": f"rank-{rank}-try-{attempt}"},  # a retry needs an ID of its own
            agent_id=offer.agent_id,
            resources=[scalar(name, amount) for name, amount in NEEDS.items()],
            command={"value": f"export RANK={rank} SIZE={self.size} TRY={attempt}; {self.command}"},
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
    parser.add_argument("--size", type=int, default=20)
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--command", default="echo rank $RANK of $SIZE, try $TRY; sleep 5")
    args = parser.parse_args()
    if min(args.size, args.tries) < 1:
        parser.error("--size and --tries must be at least 1")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")

    driver = MesosSchedulerDriver(
        lambda: Ranks(args.size, args.tries, args.command),
        {"name": "ranks", "user": getpass.getuser()},
        args.master,
        use_addict=True,
        zk=args.zk,
    )
    driver.run()
    if failed := driver.state["failed"]:  # a standby can read it too
        sys.exit(f"these ranks have failed: {sorted(failed)}")


if __name__ == "__main__":
    main()
