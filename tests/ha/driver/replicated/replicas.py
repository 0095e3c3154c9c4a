"""Starts copies of `framework.py`, and reads what they and their tasks write down."""

import asyncio
import json
import sys
from pathlib import Path

from hasched.ha.log.creation import create_store
from hasched.local.processes import Daemon, wait_for

PROGRAM = Path(__file__).with_name("framework.py")


class Replicas:
    def __init__(self, stack, mesos, address, folder):
        self._stack, self._mesos, self._address, self.folder = stack, mesos, address, folder
        self.framework_id = asyncio.run(create_store(address))[0].framework_id
        self.processes = {}

    def start(self, scheduler, names="ab", **settings):
        """`scheduler` names a class of the program."""
        for name in names:
            given = {"zk": str(self._address), "name": name, **settings}
            arguments = [scheduler, self._mesos.url, str(self.folder), json.dumps(given)]
            process = Daemon(name, [sys.executable, str(PROGRAM), *arguments], self.log_of(name))
            self._stack.callback(process.kill)
            self.processes[name] = process
            process.start()

    def log_of(self, name):
        return self.folder / f"{name}.log"

    def lines(self, file):
        path = self.folder / file
        return path.read_text().splitlines() if path.exists() else []

    def facts(self, kind):
        """The replica's name and the value, for each time that a replica noted `kind`."""
        noted = map(json.loads, self.lines("facts"))
        return [(name, value) for name, what, value in noted if what == kind]

    def wait_for(self, condition, what):
        return wait_for(condition, f"{what} (see the logs in {self.folder})", 30)

    def leader(self, number):
        """The process that is the `number`th to be told `registered`."""
        self.wait_for(lambda: len(self.facts("registered")) >= number, f"leader {number}")
        return self.processes[self.facts("registered")[number - 1][0]]

    def allow(self, name):
        """Makes a file that tasks or callbacks wait for."""
        (self.folder / name).touch()

    def ended(self):
        """How `run` has ended, by replica, once every process is gone."""
        self.wait_for(lambda: not any(p.alive() for p in self.processes.values()), "all to end")
        return dict(self.facts("ended"))
