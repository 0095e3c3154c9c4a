"""Runs replicas of an example framework, and reads what its tasks write down."""

import asyncio
import os
import re
import signal
import sys
from itertools import accumulate
from pathlib import Path

from hasched.ha.log.creation import create_store
from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import Daemon, wait_for

FRAMEWORKS = Path(__file__).parents[2] / "examples" / "frameworks"
CRASHING = Path(__file__).with_name("crashing.py")

# By example: what its tasks call themselves, and their work.
TASKS = {
    "counter": ("$NUMBER", "true"),
    "ranks": ("$RANK-of-$SIZE.$TRY", "true"),
    "mpi_ring": ("$TRY.$RANK", "./ring >> output"),
    "watts": ("$JOB.$TRY:$WATTS", "true"),
    "volume": ("$RUN", "echo $RUN >> data/runs; echo $(cat data/runs) >> output"),
}
RING_OUTPUT = ["rank 0 of 3 got 3", "rank 1 of 3 got 0", "rank 2 of 3 got 1"]
# A task notes its start and its end. Between them, it waits for the test to say how it ends.
SCRIPT = """
name={name}
echo start $name >> '{folder}/events'
until [ -e '{folder}'/fail-$name -o -e '{folder}'/finish-$name -o -e '{folder}/finish' ]
do sleep 0.05; done
sleep {seconds}
if rm '{folder}'/fail-$name 2> /dev/null; then false; else {work}; fi
status=$?
echo end $name >> '{folder}/events'
exit $status
"""


def small_mesos(directory, agents):
    mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
    return local_mesos(
        directory,
        bin_dir=Path(mesos_bin) if mesos_bin else None,
        agents=agents,
        resources="cpus:2;mem:1024;disk:100;watts:200",
    )


def last_epoch_of(replica):
    """The latest that it has led, or 0."""
    epochs = re.findall(r"hasched.ha: leading .*?epoch=(\d+)", replica.log_path.read_text())
    return int(epochs[-1]) if epochs else 0


class Example:
    def __init__(self, stack, mesos, address, folder):
        self._stack, self._mesos, self._address, self.folder = stack, mesos, address, folder
        self.replicas = []
        self.restarts_killed = False

    def start(self, name, *arguments, replicas=2, zk=True, crashes=(), task_seconds=0):
        """`crashes` are moments such as `before-RESERVE`: see crashing.py."""
        task_name, work = TASKS[name]
        work = work.replace("output", f"'{self.folder}/output'")
        script = SCRIPT.format(name=task_name, work=work, folder=self.folder, seconds=task_seconds)
        command = [str(FRAMEWORKS / f"{name}.py"), *map(str, arguments), "--command", script]
        command += ["--master", self._mesos.url]
        if zk:
            asyncio.run(create_store(self._address))
            command += ["--zk", str(self._address)]
        if crashes:
            self.restarts_killed = True
            self._touch(f"crash-{moment}" for moment in crashes)
            command = [str(CRASHING), str(self.folder), *command]
        for number in range(replicas if zk else 1):
            log = self.folder / f"replica-{number}.log"
            self.replicas.append(replica := Daemon(name, [sys.executable, *command], log))
            self._stack.callback(replica.kill)
            replica.start()

    def epoch(self):
        return max(map(last_epoch_of, self.replicas))

    def leader(self):
        self.wait_for(self.epoch, "a leader")
        return max(self.replicas, key=last_epoch_of)

    def has_ended(self):
        return any(each.returncode not in (None, -signal.SIGKILL) for each in self.replicas)

    def finish(self, *names):
        self._touch(f"finish-{name}" for name in names)

    def finish_all(self):
        self._touch(["finish"])

    def fail(self, *names):
        """The next task of each name fails."""
        self._touch(f"fail-{name}" for name in names)

    def lines(self, file):
        path = self.folder / file
        return path.read_text().splitlines() if path.exists() else []

    def started(self):
        return sorted(line.split()[1] for line in self.lines("events") if line.startswith("start"))

    def peak_watts(self):
        signs = {"start": 1, "end": -1}
        events = map(str.split, self.lines("events"))
        return max(accumulate(signs[kind] * int(name.split(":")[1]) for kind, name in events))

    def wait_until_started(self, count):
        self.wait_for(lambda: len(self.started()) >= count, f"{count} tasks to start")

    def wait_until_logged(self, text):
        self.wait_for(lambda: text in self.logs(), f"a replica to log {text}")

    def exit_codes(self):
        """Those of the replicas that were not killed, once Mesos has removed the framework."""
        self.wait_for(lambda: not any(each.alive() for each in self.replicas), "replicas to end")
        codes = [each.returncode for each in self.replicas if each.returncode != -signal.SIGKILL]
        assert self._mesos.frameworks() == [], self.logs()
        return codes

    def logs(self):
        return "".join(replica.log_path.read_text() for replica in self.replicas)

    def wait_for(self, condition, what):
        def restarting_killed():
            is_met = condition()
            for replica in self.replicas:
                if self.restarts_killed and replica.returncode == -signal.SIGKILL:
                    replica.start()
                    is_met = False
            return is_met

        return wait_for(restarting_killed, f"{what} (see the logs in {self.folder})", 90)

    def _touch(self, names):
        for name in names:
            (self.folder / name).touch()
