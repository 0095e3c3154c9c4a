"""Frameworks for tests: `python framework.py CLASS MASTER FOLDER SETTINGS`."""

import getpass
import json
import logging
import signal
import sys
import threading
import time
from pathlib import Path

from hasched.ha import MesosSchedulerDriver, Scheduler

TASKS = 12
KIND, MASTER, FOLDER, SETTINGS = (
    sys.argv[1],
    sys.argv[2],
    Path(sys.argv[3]),
    json.loads(sys.argv[4]),
)


def note(what, value=None):
    with (FOLDER / "facts").open("a") as facts:
        facts.write(json.dumps([SETTINGS["name"], what, value]) + "\n")


def is_first(name):
    """True once, among all replicas and epochs."""
    was_first = not (FOLDER / name).exists()
    (FOLDER / name).touch()
    return was_first


def wait_for_file(name):
    while not (FOLDER / name).exists():
        time.sleep(0.02)


def task(number, offer):
    """It notes its start, and runs until its file is there. Four fit in the cluster."""
    wait = f"until [ -e {FOLDER}/end-{number // 4} ]; do sleep 0.05; done"
    return {
        "name": "count",
        "task_id": {"value": str(number)},
        "agent_id": offer["agent_id"],
        "command": {"value": f"echo {number} >> {FOLDER}/started; {wait}"},
        "resources": [
            {"name": "cpus", "type": "SCALAR", "scalar": {"value": 2}},
            {"name": "mem", "type": "SCALAR", "scalar": {"value": 32}},
        ],
    }


def room_in(offer):
    cpus = sum(r["scalar"]["value"] for r in offer["resources"] if r["name"] == "cpus")
    return int(cpus // 2)


class Counter(Scheduler):
    """Knows nothing of failover."""

    def __init__(self):
        self.hosts = {}
        self.finished = 0

    def registered(self, driver, frameworkId, masterInfo):
        note("registered", frameworkId["value"])

    def resourceOffers(self, driver, offers):
        for offer in offers:
            numbers = range(TASKS)[len(self.hosts) :][: room_in(offer)]
            self.hosts |= {str(number): offer["hostname"] for number in numbers}
            tasks = [task(number, offer) for number in numbers]
            driver.launchTasks(offer["id"], tasks, {"refuse_seconds": 0.1})

    def statusUpdate(self, driver, update):
        if update["state"] == "TASK_FINISHED":
            self.finished += 1
            note("finished", self.hosts[update["task_id"]["value"]])
        if self.finished == TASKS:
            driver.stop()


class Stateful(Scheduler):
    def registered(self, driver, frameworkId, masterInfo):
        note("registered", frameworkId["value"])

    def resourceOffers(self, driver, offers):
        for offer in offers:
            numbers = range(TASKS)[driver.state.get("next", 0) :][: room_in(offer)]
            driver.state["next"] = driver.state.get("next", 0) + len(numbers)
            tasks = [task(number, offer) for number in numbers]
            driver.launchTasks(offer["id"], tasks, {"refuse_seconds": 0.1})

    def statusUpdate(self, driver, update):
        if update["state"] == "TASK_FINISHED":
            driver.state.setdefault("finished", []).append(int(update["task_id"]["value"]))
        if len(driver.state.get("finished", ())) == TASKS:
            driver.stop()


class Failing(Stateful):
    def resourceOffers(self, driver, offers):
        super().resourceOffers(driver, offers)
        if is_first("failed-in-offers"):
            raise RuntimeError("after launching")

    def statusUpdate(self, driver, update):
        super().statusUpdate(driver, update)
        if update["state"] == "TASK_FINISHED" and is_first("failed-in-update"):
            raise RuntimeError("after counting")


class Waiting(Stateful):
    """Its first offers take until the test says so."""

    def resourceOffers(self, driver, offers):
        if not is_first("waiting"):
            super().resourceOffers(driver, offers)
            return
        wait_for_file("go-on")
        try:
            super().resourceOffers(driver, offers)
        finally:
            note("returned", repr(sys.exception()))


class Adding(Scheduler):
    """Threads of its own add to one number."""

    def registered(self, driver, frameworkId, masterInfo):
        threading.Thread(target=self.add_up, args=(driver,)).start()

    def add_up(self, driver):
        threads = [threading.Thread(target=self.add, args=(driver,)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        driver.stop()

    def add(self, driver):
        for number in range(10):
            try:
                with driver.transaction():
                    driver.state["sum"] = driver.state.get("sum", 0) + 1
                    if number % 2:
                        raise ValueError
            except ValueError:
                pass


def main():
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    scheduler = globals()[KIND]
    if SETTINGS.pop("as_object", False):
        scheduler = scheduler()
    driver = MesosSchedulerDriver(
        scheduler, {"name": KIND, "user": getpass.getuser()}, MASTER, **SETTINGS
    )
    signal.signal(signal.SIGTERM, lambda *_: driver.stop())
    try:
        driver.run()
    except Exception as error:
        note("ended", f"{type(error).__name__}: {error}")
    else:
        note("ended", dict(driver.state))


if __name__ == "__main__":
    main()
