"""A second framework on the same Mesos, which competes for whatever room is free."""

import getpass
import itertools
import threading
from contextlib import contextmanager

from hasched.ha import MesosSchedulerDriver, Scheduler
from hasched.local.processes import wait_for

TASK_CPUS = 2


class Rival(Scheduler):
    """It answers each offer after `holds_s`, and refuses what it has not used for `refuses_s`.

    With a `command`, it first fills the offer with tasks, until it has launched `most`.
    """

    def __init__(self, *, holds_s=0, refuses_s=0, command=None, most=1000):
        self._holds_s, self._filters = holds_s, {"refuse_seconds": refuses_s}
        self._command, self._numbers = command, iter(range(most))
        self._timers = []
        self.cpus_offered = 0
        self.running = set()

    @contextmanager
    def subscribed_to(self, mesos):
        framework = {"name": "rival", "user": getpass.getuser(), "role": "rival"}
        driver = MesosSchedulerDriver(self, framework, mesos.leading_master())
        driver.start()
        try:
            wait_for(lambda: driver.connected, "the rival to subscribe")
            yield self
        finally:
            for timer in self._timers:
                timer.cancel()
            driver.teardown()
            driver.join()

    def resourceOffers(self, driver, offers):
        for offer in offers:
            cpus = sum(r["scalar"]["value"] for r in offer["resources"] if r["name"] == "cpus")
            numbers = itertools.islice(self._numbers, int(cpus // TASK_CPUS))
            tasks = [self._task(offer, number) for number in numbers] if self._command else []
            answer = [offer["id"], tasks, self._filters]
            self._timers.append(threading.Timer(self._holds_s, driver.launchTasks, answer))
            self._timers[-1].daemon = True
            self._timers[-1].start()
            self.cpus_offered += cpus

    def statusUpdate(self, driver, update):
        note = self.running.add if update["state"] == "TASK_RUNNING" else self.running.discard
        note(update["task_id"]["value"])

    def _task(self, offer, number):
        return {
            "name": "rival",
            "task_id": {"value": f"rival-{number}"},
            "agent_id": offer["agent_id"],
            "command": {"value": self._command},
            "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": TASK_CPUS}}],
        }
