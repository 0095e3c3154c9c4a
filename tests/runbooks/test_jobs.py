"""Drills for jobs that make no progress."""

import asyncio
import json
import re
from contextlib import suppress
from functools import partial

from kazoo.exceptions import NotEmptyError

from hasched.ha.log.fence import Fence
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log
from hasched.ha.log.table import edit
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.local.processes import wait_for
from hasched.scheduler.model.state import State
from tests.runbooks.runbook import checks, drill


@drill("stuck-rollout")
def test_a_new_version_crashes(runbook, site, client, submit):
    web = submit("web", "service", instances=2, update={"min_ready": "0s"})
    servers = web.await_starts(2)
    wait_for(lambda: client.job("web").rollout.state == "complete", "a stable version")
    crashing = {"command": "echo no such table >&2; exit 3", "update": {"deadline": "2s"}}
    client.apply({**web.spec, **crashing})
    site.await_metric("hasched_job_rollout_overdue", [1], job_name="web")
    wait_for(lambda: any(task.exit_code == 3 for task in client.tasks("web")), "a crash")
    [survivor] = web.alive()

    assert "no such table" in runbook.run("Diagnosis", JOB="web", shows=["Failure:"])
    runbook.run("Mitigation")

    runbook.run("Confirm recovery", shows=["Nothing holds it up."])
    assert site.metric("hasched_job_rollout_overdue", job_name="web") == [0]
    assert survivor in servers
    assert web.alive() == [survivor, web.journal()[2]]


@drill("paused")
def test_a_pause_is_forgotten(runbook, site, client, submit, workload):
    client.pause()
    late = submit("late", "service")
    site.await_metric("hasched_paused", [1, 1, 1])

    seen = runbook.run("Diagnosis", shows=["cluster.paused"])
    [*_, pause] = [event for event in client.events().events if event.kind == "cluster.paused"]
    assert pause.by in [line for line in seen.splitlines() if "cluster.paused" in line][-1]
    assert late.journal() == []
    runbook.run("Mitigation")

    late.await_states("running")
    runbook.run("Confirm recovery", shows=["running"])
    site.await_metric("hasched_paused", [0, 0, 0])
    workload.assert_unharmed()


async def add_a_key_as_a_later_release_would(site, version_key, epoch):
    address, pki = site.store_address(), site.desk / "pki"
    bundle = pki / next(iter(site.zookeepers)) / "bundle.pem"
    access = ZooKeeperAccess.load(site.desk / "files/zk-auth", pki / "ca.pem", bundle)
    async with KazooZooKeeper(address.hosts, access) as zk:
        store = Store(zk, address.path)
        log = await until_answered(lambda: Log.load(store, State()), address, 60)
        version = edit(log.state.versions[version_key])
        version.spec_json = json.dumps({**json.loads(version.spec_json), "from_the_future": 1})
        log.state.versions.put(version_key, version)
        await log.append(Fence(store, epoch, log.identity), log.state.uncommitted())


@drill("job-set-aside")
def test_a_job_has_a_key_of_a_later_release(runbook, site, client, submit, workload):
    odd = submit("odd", "service", update={"min_ready": "0s"})
    [original] = odd.await_starts(1)
    wait_for(lambda: client.job("odd").rollout.state == "complete", "the log to rest")
    asyncio.run(add_a_key_as_a_later_release_would(site, "odd/1", client.cluster().epoch))
    client.handover()
    site.await_metric("hasched_jobs_set_aside", [1])

    assert "odd@default: " in runbook.run("Diagnosis", shows=["cannot read version"])
    runbook.run("Try again")
    site.await_metric("hasched_jobs_set_aside", [1])
    assert odd.alive() == [original]
    (file := site.desk / "odd.json").write_text(json.dumps(odd.spec))
    runbook.run("If the fault comes back", FILE=file)

    assert runbook.run("Confirm recovery") == ""
    assert site.metric("hasched_jobs_set_aside") == [0]
    assert odd.alive() == odd.journal()[1:] != []
    workload.assert_unharmed()


@drill("store-growth")
def test_one_job_fills_the_store(runbook, site, client, workload):
    def stored_bytes():
        return sum(site.metric("hasched_snapshot_bytes") + site.metric("hasched_log_bytes"))

    for version in range(10):
        filler = {f"PART_{part}": f"{version}".ljust(50_000, "x") for part in range(2)}
        spec = {"name": "bulky", "kind": "service", "instances": 0, "command": "true"}
        client.apply({**spec, "env": filler})
    wait_for(lambda: stored_bytes() > 1_000_000, "the store to show its size")

    seen = runbook.run("Diagnosis", shows=["versions"])
    parts = re.findall(r"^\d+ (\w+ [a-z]+)$", seen, re.M)
    assert parts[0] == "versions bulky"
    runbook.run("Mitigation", JOBS="bulky")

    site.await_metric("hasched_store_records", [2, 2, 2], table="versions")
    assert 'table="versions"} 2.0' in runbook.run("Confirm recovery")
    client.backup(after := site.desk / "after.backup")
    assert after.stat().st_size < (site.desk / "growth.backup").stat().st_size - 800_000
    workload.assert_unharmed()


def restore_older_backup(runbook, site):
    with site.store() as (zk, root):
        while zk.exists(root):
            with suppress(NotEmptyError):  # the replicas go on writing for a moment
                zk.delete(root, recursive=True)
    runbook.follow("zookeeper-data-lost").run("3a. Restore", BACKUP="older.backup")


@drill("held-runs")
def test_ranks_have_ended_since_the_backup(runbook, site, client, submit):
    """In `mixed`, the rank that has ended keeps the only place, and the next has yet to run."""
    mixed = submit("mixed", "batch", instances=2, parallelism=1)
    done = submit("done", "batch", instances=2, parallelism=1, retries=1)
    for job in (mixed, done):
        job.await_states("running")
    client.backup(site.desk / "older.backup")
    done.release()
    done.assert_ran_once()
    client.pause()
    mixed.release()
    mixed.await_states("succeeded")
    restore_older_backup(runbook, site)
    client.resume()
    for job in (mixed, done):
        job.await_states("unreachable")
    site.await_metric("hasched_runs_held", [2])
    assert [c.result for c in client.checks().checks if c.name == "scheduling.held"] == ["warning"]

    runbook.run("Diagnosis", JOB="mixed", RUN=1, shows=["held", "unreachable"])
    runbook.run("Mitigation")
    runbook.run("Mark the ranks that have finished", RANKS=0)
    runbook.run("Release the run")
    runbook.run("Stop the run", JOB="done")

    assert (mixed.outcome(), done.outcome()) == ("succeeded", "stopped")
    assert mixed.ranks("start") == mixed.ranks("end") == done.ranks("start") == [0, 1]
    assert "scheduling.held" in checks("ok", runbook.await_success("Confirm recovery"))
    assert site.metric("hasched_runs_held") == [0]


@drill("strays")
def test_an_older_backup_has_been_restored(runbook, site, client, submit):
    web = submit("web", "service")
    web.await_states("running")
    client.backup(site.desk / "older.backup")
    client.scale("web", 2)
    servers = web.await_starts(2)
    [unwanted] = (experiment := submit("experiment", "service")).await_starts(1)
    restore_older_backup(runbook, site)
    site.await_metric("hasched_strays", [2])
    client.resume()

    seen = runbook.run("Diagnosis", shows=["JOB", "RANK"])
    assert servers[1].task in seen
    assert unwanted.task in seen
    adopt = partial(runbook.run, "Adopt those that are wanted", failing=["adopt"])
    adopt(shows=["refused", "there is no job", "has no such rank"])
    client.scale("web", 2)
    assert f"{servers[1].task}: adopted" in adopt()
    assert experiment.alive() == [unwanted]
    runbook.run("Kill the others", TASK=unwanted.task)

    wait_for(lambda: not unwanted.alive(), "the stray to die")
    runbook.run("Confirm recovery", shows=["There are no strays."])
    site.await_metric("hasched_strays", [0])
    web.await_states("running", "running")
    assert web.journal() == web.alive() == servers
