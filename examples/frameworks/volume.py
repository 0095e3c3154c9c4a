"""Runs a command N times on one persistent volume, which it makes first and removes afterwards.

    RESERVE → CREATE → LAUNCH, N times → DESTROY → UNRESERVE

The driver does not deduplicate operations, so each step follows from what the offer holds. That is
not enough at the two ends: an offer without the reservation proves nothing, since the reservation
may be on another offer. So RESERVE and UNRESERVE have IDs, and Mesos says what became of them.

While the volume's agent is away, the scheduler waits. It gives up if an operator marks it as gone.

    python volume.py --master MASTER [--zk STORE] --runs 5
"""

import argparse
import getpass
import logging
import sys
from dataclasses import dataclass

from addict import Dict

from hasched.ha import MesosSchedulerDriver, Scheduler, SchedulerDriver

NEEDS = {"cpus": 1, "mem": 32, "disk": 16}
MAX_FAILURES = 3
ENDS = {"TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_LOST"}
# Mesos forgets an operation only once its outcome is acknowledged, which follows the commit. So an
# unknown operation whose outcome `driver.state` lacks never arrived.
NOT_APPLIED = {"OPERATION_ERROR", "OPERATION_FAILED", "OPERATION_DROPPED", "OPERATION_UNKNOWN"}

log = logging.getLogger("volume")


@dataclass
class Volume(Scheduler):
    role: str
    runs: int
    command: str
    has_just_sent: bool = False

    def registered(self, driver: SchedulerDriver, frameworkId: Dict, masterInfo: Dict) -> None:
        # The label tells this reservation from any other in the role.
        self.owner = frameworkId.value
        self.labels = {"labels": [{"key": "owner", "value": self.owner}]}
        if not driver.state:
            driver.state.update(agent=None, reservation="none", operations=0)
            driver.state.update(task=None, finished=0, failed=0)

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        for offer in offers:
            if driver.state["agent"] not in (None, offer.agent_id):
                driver.declineOffer(offer.id, {"refuse_seconds": 3600})
            elif operation := self.next_step(driver, offer):
                log.info("%s on %s", operation.type, offer.hostname)
                driver.acceptOffers(offer.id, [operation], {"refuse_seconds": 0})
            else:
                driver.declineOffer(offer.id, {"refuse_seconds": 1})

    def next_step(self, driver: SchedulerDriver, offer: Dict) -> Dict | None:
        state = driver.state
        ours = {r.name: r for r in offer.resources if r.reservation.labels == self.labels}
        if not ours and state["reservation"] == "none":
            return self.reserve(driver, offer)
        if ours.keys() != NEEDS.keys() or state["task"]:
            return None

        state["reservation"] = "made"
        disk, resources = ours["disk"], list(ours.values())
        has_volume = bool(disk.disk.persistence)
        has_work = state["finished"] < self.runs and state["failed"] < MAX_FAILURES
        if has_work and not has_volume:
            disk.disk.persistence.id = self.owner
            disk.disk.volume = {"container_path": "data", "mode": "RW"}
            return Dict(type="CREATE", create={"volumes": [disk]})
        if has_work:
            return self.launch(driver, offer, resources)
        if has_volume:
            return Dict(type="DESTROY", destroy={"volumes": [disk]})
        return Dict(type="UNRESERVE", id=self.new_id(driver), unreserve={"resources": resources})

    def reserve(self, driver: SchedulerDriver, offer: Dict) -> Dict | None:
        free = {r.name: r.scalar.value for r in offer.resources if r.role == "*" and not r.disk}
        if any(free.get(name, 0) < amount for name, amount in NEEDS.items()):
            return None
        driver.state.update(agent=offer.agent_id, reservation="asked")
        reserved = {"role": self.role, "reservation": {"labels": self.labels}}
        resources = [
            {"name": name, "type": "SCALAR", "scalar": {"value": amount}, **reserved}
            for name, amount in NEEDS.items()
        ]
        return Dict(type="RESERVE", id=self.new_id(driver), reserve={"resources": resources})

    def launch(self, driver: SchedulerDriver, offer: Dict, resources: list[Dict]) -> Dict:
        state = driver.state
        run = state["finished"] + 1
        state["task"] = f"run-{run}-after-{state['failed']}-failures"
        task = Dict(
            name=f"run {run}",
            task_id={"value": state["task"]},
            agent_id=offer.agent_id,
            resources=resources,
            command={"value": f"export RUN={run}; {self.command}"},
        )
        return Dict(type="LAUNCH", launch={"task_infos": [task]})

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        log.info("%s: %s", update.task_id.value, update.state)
        if update.state in ENDS and update.task_id.value == driver.state["task"]:
            driver.state["task"] = None
            driver.state["finished" if update.state == "TASK_FINISHED" else "failed"] += 1

    def new_id(self, driver: SchedulerDriver) -> Dict:
        kind = "unreserve" if driver.state["reservation"] == "made" else "reserve"
        driver.state["operations"] += 1
        driver.state["operation"] = f"{kind}-{driver.state['operations']}"
        self.has_just_sent = True
        return Dict(value=driver.state["operation"])

    def processHeartBeat(self, driver: SchedulerDriver) -> None:
        """Mesos sends one as each subscription begins, and then every 15 s."""
        # The master would call an operation unknown that it is still authorizing.
        if driver.state["agent"] and not self.has_just_sent:
            operation_id = {"value": driver.state["operation"]}
            question = {"operation_id": operation_id, "agent_id": driver.state["agent"]}
            driver.reconcileOperations([question])
        self.has_just_sent = False

    def operationStatusUpdate(self, driver: SchedulerDriver, status: Dict) -> None:
        state, operation = driver.state, status.operation_id.value
        is_awaited = state["reservation"] == "asked" and operation == state["operation"]
        if status.state == "OPERATION_GONE_BY_OPERATOR":
            state["error"] = "the volume's agent is gone for good"
            driver.stop()
        elif status.state == "OPERATION_FINISHED" and operation.startswith("unreserve"):
            if state["failed"] == MAX_FAILURES:
                state["error"] = f"{MAX_FAILURES} tasks have failed"
            driver.stop()
        elif status.state == "OPERATION_FINISHED":
            state["reservation"] = "made"
        elif status.state in NOT_APPLIED and is_awaited:
            log.info("%s: %s %s", operation, status.state, status.get("message", ""))
            state["reservation"] = "none"
            driver.reviveOffers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--master", required=True, help="host:port, or zk://…/mesos")
    parser.add_argument("--zk", help="a store from `hasched init`; each copy is then a replica")
    parser.add_argument("--role", default="volume-example")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--command", default="echo run $RUN >> data/log; cat data/log; sleep 3")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")

    driver = MesosSchedulerDriver(
        lambda: Volume(args.role, args.runs, args.command),
        {"name": "volume", "user": getpass.getuser(), "role": args.role},
        args.master,
        use_addict=True,
        zk=args.zk,
    )
    driver.run()
    sys.exit(driver.state.get("error"))


if __name__ == "__main__":
    main()
