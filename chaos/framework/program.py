"""One replica of the framework under test, as a real process.

    python -m chaos.framework.program FOLDER MASTERS DRIVER_ARGUMENTS_AS_JSON

It reads its plan from the folder, and appends its facts to a file there.
"""

import getpass
import json
import logging
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from chaos.framework.facts import SchedulerFact
from chaos.framework.plan import Plan
from chaos.framework.scheduler import PlanScheduler
from chaos.history import as_line
from hasched.ha import MesosSchedulerDriver, SchedulerDriver

PLAN_FILE = "plan.json"
FACTS_FILE = "facts.jsonl"
_LATER_S = 0.05


def ready_file(folder: Path, pid: int) -> Path:
    """It exists once that process has read the store."""
    return folder / f"ready-{pid}"


class _Runtime:
    def __init__(self, folder: Path, replica: str) -> None:
        self._path = folder / FACTS_FILE
        self._replica = replica
        self._name = f"object {uuid.uuid4().hex[:8]}"

    def record(self, kind: Callable[..., SchedulerFact], *details: object) -> None:
        with self._path.open("a") as file:
            file.write(as_line(kind(time.time(), self._name, self._replica, *details)))

    def later(self, action: Callable[[], None]) -> None:
        threading.Timer(_LATER_S, action).start()

    def end_callback(self, driver: SchedulerDriver) -> None:
        """A scenario injects its faults from outside."""

    def may_stop(self) -> bool:
        return True


def main(folder: Path, masters: str, arguments: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("kazoo").setLevel(logging.CRITICAL)
    plan, settings = Plan.from_json((folder / PLAN_FILE).read_text()), json.loads(arguments)
    driver = MesosSchedulerDriver(
        lambda: PlanScheduler(plan, _Runtime(folder, settings["name"])),
        plan.framework_info(getpass.getuser()),
        masters,
        implicit_acknowledgements=plan.acknowledges == "implicitly",
        **settings,
    )
    driver.start()
    while driver.framework_id is None and not driver.aborted:
        time.sleep(_LATER_S)
    ready_file(folder, os.getpid()).touch()
    driver.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
