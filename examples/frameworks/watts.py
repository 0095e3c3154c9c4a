"""Runs jobs of known power draw, and keeps the total under a cap.

Agents advertise a custom resource, as in `--resources='cpus:4;mem:4096;watts:200'`, so Mesos keeps
each one within its own supply. The cap on the whole cluster is this scheduler's business. A task's
watts enter `driver.state` in the commit that launches it, so no new leader can overlook them.

    python watts.py --master MASTER [--zk STORE] --cap 300 --jobs 150 120 80 80 60 40
"""

import argparse
import getpass
import logging
import sys
from dataclasses import dataclass

from addict import Dict

from hasched.ha import MesosSchedulerDriver, Scheduler, SchedulerDriver

NEEDS = {"cpus": 0.5, "mem": 32}
TRIES = 3
# TASK_UNREACHABLE is no end: a task that is cut off from the master still draws power. Its watts
# count until its agent returns, or an operator marks that agent as gone.
ENDS = {
    *("TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR"),
    *("TASK_DROPPED", "TASK_GONE", "TASK_GONE_BY_OPERATOR"),
}

log = logging.getLogger("watts")


@dataclass
class PowerCap(Scheduler):
    cap: int
    jobs: list[int]  # the watts of each
    command: str

    def registered(self, driver: SchedulerDriver, frameworkId: Dict, masterInfo: Dict) -> None:
        if not driver.state:
            jobs = [{"number": n, "watts": watts, "try": 1} for n, watts in enumerate(self.jobs)]
            jobs.sort(key=lambda job: -job["watts"])  # the small ones then fill the gaps
            driver.state.update(waiting=jobs, running={}, failed=[])

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        waiting, running = driver.state["waiting"], driver.state["running"]
        for offer in offers:
            free = {resource.name: resource.scalar.value for resource in offer.resources}
            tasks = []
            for job in list(waiting):
                needs = NEEDS | {"watts": job["watts"]}
                fits = all(free.get(name, 0) >= amount for name, amount in needs.items())
                if fits and watts_in_use(driver) + job["watts"] <= self.cap:
                    free = {name: free[name] - amount for name, amount in needs.items()}
                    tasks.append(task := self.task(job, needs, offer))
                    waiting.remove(job)
                    running[task.task_id.value] = job
            driver.launchTasks(offer.id, tasks)
        if not waiting:
            driver.suppressOffers()

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        waiting, running = driver.state["waiting"], driver.state["running"]
        if update.state in ENDS and (job := running.pop(update.task_id.value, None)):
            if update.state != "TASK_FINISHED":
                if job["try"] < TRIES:
                    waiting.append(job | {"try": job["try"] + 1})
                else:
                    driver.state["failed"].append(job["number"])
            if waiting:
                driver.reviveOffers()  # an offer that was declined for the cap may now do
            elif not running:
                driver.stop()
        log.info("%s: %s; %d W in use", update.task_id.value, update.state, watts_in_use(driver))

    def task(self, job: dict[str, int], needs: dict[str, float], offer: Dict) -> Dict:
        number, watts, attempt = job["number"], job["watts"], job["try"]
        return Dict(
            name=f"job {number}",
            task_id={"value": f"job-{number}-try-{attempt}"},
            agent_id=offer.agent_id,
            resources=[scalar(name, amount) for name, amount in needs.items()],
            command={"value": f"export JOB={number} WATTS={watts} TRY={attempt}; {self.command}"},
        )


def watts_in_use(driver: SchedulerDriver) -> int:
    return sum(job["watts"] for job in driver.state["running"].values())


def scalar(name: str, amount: float) -> Dict:
    return Dict(name=name, type="SCALAR", scalar={"value": amount})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--master", required=True, help="host:port, or zk://…/mesos")
    parser.add_argument("--zk", help="a store from `hasched init`; each copy is then a replica")
    parser.add_argument("--cap", type=int, default=300, metavar="WATTS")
    parser.add_argument("--jobs", type=int, nargs="+", default=[150, 80, 40] * 4, metavar="WATTS")
    parser.add_argument("--command", default="echo job $JOB draws $WATTS W; sleep 5")
    args = parser.parse_args()
    if not all(0 < watts <= args.cap for watts in args.jobs):
        parser.error(f"each job must draw from 1 to {args.cap} W, which is --cap")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")

    driver = MesosSchedulerDriver(
        lambda: PowerCap(args.cap, args.jobs, args.command),
        {"name": "watts", "user": getpass.getuser(), "capabilities": [{"type": "PARTITION_AWARE"}]},
        args.master,
        use_addict=True,
        zk=args.zk,
    )
    driver.run()
    if failed := driver.state["failed"]:
        sys.exit(f"these jobs have failed: {sorted(failed)}")


if __name__ == "__main__":
    main()
