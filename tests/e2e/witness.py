"""Jobs whose tasks keep their own journal, so that no test takes the scheduler's word for it."""

from typing import NamedTuple

import psutil

from hasched.local.processes import is_running, wait_for

# A task ends only when it is released, so a fault lands while it runs however slow the machine is.
HOLD = """
note start
until [ -e "$HERE/released" ]; do sleep 0.1; done
note end
"""
_NOTE = """
note() { echo "$1 $HASCHED_RUN $HASCHED_RANK $HASCHED_TASK_ID $$" >> "$HERE/journal"; }
"""


class Entry(NamedTuple):
    verb: str
    run: int
    rank: int
    task: str
    pid: int

    def alive(self):
        try:
            return is_running(psutil.Process(self.pid))
        except psutil.NoSuchProcess:
            return False


class Witness:
    """One job. Its script can call `note VERB` to write a line of the journal."""

    def __init__(self, client, directory, name, kind, script=HOLD, **spec):
        self.name = name
        self._client = client
        self._here = directory / name
        self._here.mkdir()
        (self._here / "journal").touch()
        env = {"HERE": str(self._here)}
        self.spec = {"name": name, "kind": kind, "command": _NOTE + script, "env": env, **spec}
        if kind == "service":  # the default would add 10 s to each step of a rollout
            self.spec["update"] = {"min_ready": "1s", **spec.get("update", {})}

    def journal(self, verb=None):
        lines = (self._here / "journal").read_text().split("\n")[:-1]
        entries = [
            Entry(said, int(run), int(rank), task, int(pid))
            for said, run, rank, task, pid in map(str.split, lines)
        ]
        return [entry for entry in entries if verb in (None, entry.verb)]

    def ranks(self, verb):
        return sorted(entry.rank for entry in self.journal(verb))

    def alive(self):
        return [start for start in self.journal("start") if start.alive()]

    def most_at_once(self):
        running = most = 0
        for entry in self.journal():
            running += {"start": 1, "end": -1}[entry.verb]
            most = max(most, running)
        return most

    def await_starts(self, count):
        wait_for(lambda: len(self.journal("start")) >= count, f"{count} starts of {self.name}")
        return self.journal("start")

    def await_states(self, *states):
        """Waits until the scheduler's tasks, by rank and age, are in these states."""

        def reached():
            tasks = self._client.tasks(self.name)
            return tuple(task.state for task in tasks) == states and tasks

        return wait_for(reached, f"the tasks of {self.name} to be {', '.join(states)}")

    def release(self):
        (self._here / "released").touch()

    def outcome(self):
        return self._client.wait(self.name, timeout=90).state

    def assert_ran_once(self):
        assert self.outcome() == "succeeded"
        every_rank = list(range(self.spec.get("instances", 1)))
        assert self.ranks("start") == self.ranks("end") == every_rank


class Workload:
    """A service, and a batch job with ranks both under way and waiting: what a fault could harm."""

    def __init__(self, submit):
        self.service = submit("web", "service", instances=2)
        # With retries, a task that is wrongly given up for lost shows as a second start.
        self.batch = submit("render", "batch", instances=6, parallelism=3, retries=2)
        self._servers = self.service.await_starts(2)
        self.batch.await_starts(3)

    def assert_unharmed(self):
        self.batch.release()
        self.batch.assert_ran_once()
        tasks = self.service.await_states("running", "running")
        assert self.service.journal() == self.service.alive() == self._servers
        assert {task.id for task in tasks} == {server.task for server in self._servers}
