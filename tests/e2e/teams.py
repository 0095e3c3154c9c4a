"""Namespaces that share a cluster of real processes, with tasks that keep their own journal."""

from contextlib import ExitStack, contextmanager

from hasched import Client
from hasched.local.processes import wait_for
from tests.e2e.witness import Witness

# Ends at once on SIGTERM.
RUN = """
trap 'note end; exit' TERM
note start
sleep 600 & wait
"""
# After SIGTERM, it uses its grace until the test lets it go.
LINGER = """
trap 'note term; until [ -e "$HERE/go-$HASCHED_RANK" ]; do sleep 0.1; done; note end; exit' TERM
note start
sleep 600 & wait
"""


class Teams:
    def __init__(self, cluster, mesos, directory, stack):
        self.cluster, self.mesos = cluster, mesos
        self.client = stack.enter_context(Client(cluster.urls, timeout=60, namespace="*"))
        self._directory, self._stack = directory, stack
        self._defined, self._submitted = set(), []

    def define(self, name, **keys):
        self.client.apply_namespace({"name": name, **keys}, force=True)
        self._defined.add(name)

    def submit(self, full_name, kind, instances, cpus, script=RUN, **keys):
        name, namespace = full_name.split("@")
        client = self._stack.enter_context(Client(self.cluster.urls, namespace=namespace))
        keys = {"instances": instances, "resources": {"cpus": cpus}, "stop_grace": "60s", **keys}
        job = Witness(client, self._directory, name, kind, script, **keys)
        client.apply(job.spec)
        self._submitted.append(full_name)
        return job

    def lend(self, instances, cpus, script=RUN, *, fitting=None, **keys):
        """Has `spare@lab` borrow room. It has no retry, so an eviction that used one ends it."""
        job = self.submit("spare@lab", "batch", instances, cpus, script, preemptible=True, **keys)
        job.await_starts(fitting or instances)
        return job

    def evicted(self, job="spare@lab"):
        return [task for task in self.client.tasks(job) if task.stop_reason == "preempted"]

    def let_go(self, *ranks):
        for rank in ranks:
            (self._directory / "spare" / f"go-{rank}").touch()

    def await_terms(self, job, count):
        wait_for(lambda: len(job.journal("term")) >= count, f"{count} tasks to get SIGTERM")
        return job.journal("term")

    def await_held(self, cpus):
        wait_for(lambda: self.mesos.offered("cpus") == cpus, f"offers of {cpus} cpus to be held")

    def clear(self):
        self.client.resume()
        for job in self._submitted:
            self.client.delete(job, purge=True, force=True)
        if (self._directory / "spare").exists():
            self.let_go(*range(8))
        for name in self._defined:
            with Client(self.cluster.urls, namespace=name, timeout=60) as client:
                wait_for(lambda: not client.jobs(), f"the jobs of {name} to be deleted")
            self.client.delete_namespace(name)


@contextmanager
def teams_on(cluster, directory, mesos=None):
    with ExitStack() as stack:
        teams = Teams(cluster, mesos or cluster.mesos, directory, stack)
        stack.callback(teams.clear)
        yield teams
