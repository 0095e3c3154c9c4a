"""A cluster on the last release is upgraded as docs/runbooks/upgrade.md says, and then restored."""

import json
import sys

import pytest

from hasched.local.processes import wait_for
from tests.e2e.witness import HOLD, Witness
from tests.upgrade.mixed_cluster import CHECKOUT, NAMES

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

RANKS = 12
ONE_AT_A_TIME = """
note start
until [ -e "$HERE/released-$HASCHED_RANK" ]; do sleep 0.1; done
note end
"""
ECHO_EXECUTOR = """
from hasched.executor import serve

def echo(task):
    for message in task.messages():
        task.send(message)

serve(echo)
"""


class Workload:
    """Jobs of every kind, submitted by the old release. Their tasks keep their own journals."""

    def __init__(self, cluster, client):
        self._cluster, self._client = cluster, client
        self._rounds = 0
        (cluster.keyring.secrets_dir / "db").write_text("a password")
        checked = {"health": {"command": "true", "interval": "1s"}, "ports": ["http"]}
        stateful = {"volumes": [{"path": "data", "size": "16MiB"}], "secrets": {"PASSWORD": "db"}}
        self.services = [
            self._witness("db", "service", HOLD, **checked, **stateful),
            self._witness("web", "service", HOLD, instances=2, needs=["db"], **checked),
        ]
        for service in self.services:
            del service.spec["update"]  # 1 s was the default, which is stored otherwise
        # With retries, a task that is wrongly given up shows as a second start.
        self.batch = self._witness(
            "render", "batch", ONE_AT_A_TIME, instances=RANKS, parallelism=2, retries=2
        )
        once = "note start; note end"
        self.chain = [
            self._witness("extract", "batch", once, schedule={"cron": "30 2 29 2 *"}),
            self._witness("publish", "batch", once, after=["extract"]),
        ]
        executor = {"command": [sys.executable, "-c", ECHO_EXECUTOR]}
        echo = {"name": "echo", "kind": "service", "executor": executor}
        echo["env"] = {"PYTHONPATH": str(cluster.old)}
        # Only the old release accepts this line, which fires hourly.
        hourly = {"name": "hourly", "kind": "batch", "command": "true"}
        hourly["schedule"] = {"cron": "*/90 * * * *"}
        self.specs = [each.spec for each in (*self.services, self.batch, *self.chain)] + [echo]
        for spec in (*self.specs, hourly):
            (file := cluster.directory / f"{spec['name']}.json").write_text(json.dumps(spec))
            cluster.run(cluster.old, "apply", file)
        self._tasks = wait_for(self._ready_tasks, "the services to be ready")
        self._volumes = self._volume_ids()

    def advance(self):
        """Makes the present leader end and launch tasks, and checks that it harms none."""
        client, number = self._client, self._rounds
        self._rounds += 1
        self._release(number)
        self.batch.await_starts(number + 3)

        client.trigger("extract")
        wait_for(lambda: len(self.chain[-1].journal("end")) > number, "the chain to run")
        assert client.wait("publish", run=number + 1, timeout=60).state == "succeeded"

        assert {client.apply(spec).change for spec in self.specs} == {"unchanged"}
        self.assert_unharmed()

    def exchange_message(self):
        client = self._client
        [echo] = client.tasks("echo", live=True)
        expected = len(client.messages(echo.id)) + 2
        client.send(echo.id, "hello")
        wait_for(lambda: len(client.messages(echo.id)) == expected, "the executor's answer")

    def assert_unharmed(self):
        assert wait_for(self._ready_tasks, "the services to be ready") == self._tasks
        for service in self.services:
            assert service.journal() == service.alive()
            assert len(service.alive()) == service.spec.get("instances", 1)
        assert self._volume_ids() == self._volumes != []
        assert [len(job.journal("start")) for job in self.chain] == [self._rounds] * 2
        assert {(job.version, job.fault) for job in self._client.jobs()} == {(1, None)}
        assert self._client.job("hourly").next_run_at.minute == 0
        assert self._client.strays() == []

    def finish(self):
        for rank in range(RANKS):
            self._release(rank)
        self.batch.assert_ran_once()

    def _witness(self, name, kind, script, **spec):
        witness = Witness(self._client, self._cluster.directory, name, kind, script, **spec)
        (self._cluster.directory / name / "journal").chmod(0o666)
        return witness

    def _release(self, rank):
        (self._cluster.directory / "render" / f"released-{rank}").touch()

    def _ready_tasks(self):
        names = ("db", "web", "echo")
        if all((job := self._client.job(name)).counts.ready == job.instances for name in names):
            return {task.id for name in names for task in self._client.tasks(name)}
        return None

    def _volume_ids(self):
        return [task.volume_id for task in self._client.tasks("db") if task.volume_id]


def test_no_task_is_restarted_and_the_old_backup_restores(cluster):
    old, new = cluster.old, CHECKOUT
    # The secured cluster takes no upgrade step, so only its new tasks stop running as root.
    switches = ("HASCHED_INSECURE_NO_AUTH", "HASCHED_INSECURE_OPEN_STORE", "HASCHED_ALLOW_ROOT")
    steps = {} if cluster.secured else dict.fromkeys(switches, "true")
    cluster.run(old, "init")
    for name in NAMES:
        cluster.start(name, old)
    with cluster.client() as client:
        workload = Workload(cluster, client)

        def work_under(name):
            cluster.lead_with(name)
            workload.exchange_message()
            workload.advance()
            for code in (old, new):
                assert "render" in cluster.run(code, "jobs")
                assert "web" in cluster.run(code, "status", "web")

        work_under("c")
        cluster.run(new, "doctor")
        cluster.run(
            new, "state", "backup", "--url", cluster.urls["a"], cluster.directory / "before"
        )

        cluster.start("a", new, **steps)
        work_under("a")
        cluster.start("c", old, **steps)  # so that the old release loads what the new one wrote
        work_under("c")
        work_under("b")
        cluster.start("b", new, **steps)  # it hands over as it stops
        work_under("b")
        work_under("c")
        cluster.start("c", new, **steps)
        work_under("c")
        cluster.run(new, "init")
        cluster.run(new, "doctor")

        backup = cluster.directory / "backup"
        cluster.run(old, "state", "backup", backup)
        for name in NAMES:
            cluster.stop(name)
        cluster.zk_url += "-restored"
        cluster.run(new, "state", "restore", backup, **steps)
        for name in NAMES:
            cluster.start(name, new, **steps)
        cluster.lead_with("a")
        client.resume()
        client.start("render")  # a restore holds open runs
        workload.advance()
        workload.finish()
        workload.assert_unharmed()
    assert "Traceback" not in cluster.logs()
