"""Drills for the loss of ZooKeeper's quorum, and of its data."""

import json
import re
import shutil

import pytest

from hasched.local.processes import wait_for
from tests.runbooks.runbook import checks, drill
from tests.runbooks.site import Site

SAVE = "1. Save what the replicas hold"
FETCH = "If no replica runs"
START_EMPTY = "2a. Start ZooKeeper empty"
NEW_PATH = "2b. Move to a new path"
RESTORE = "3a. Restore"
NO_BACKUP = ("3b. With no backup at all", "Make an empty store")
SETTLE = ("4. Settle what happened since", "Apply the job files, and adopt")


def data_of(site):
    [host] = site.zookeepers
    return site.home(host) / "var/lib/zookeeper/version-2"


def lose_the_data(site):
    [server] = site.zookeepers.values()
    server.kill()
    shutil.rmtree(data_of(site))
    server.start()


def kill_the_replicas(site):
    for replica in site.replicas.values():
        replica.kill()


def keep_backup(site, host, name):
    """Puts a backup where the hourly timer would have written it."""
    (folder := site.home(host) / "var/lib/hasched").mkdir(parents=True, exist_ok=True)
    return folder / name


def files_of(site, *jobs):
    for job in jobs:
        (site.desk / f"{job.name}.json").write_text(json.dumps(job.spec))
    return " ".join(f"{job.name}.json" for job in jobs)


def resume_and_confirm(runbook, site):
    runbook.run("5. Resume")
    site.settle()
    assert "scheduling.strays" in checks("ok", runbook.await_success("Confirm recovery"))
    assert site.metric("hasched_store_unusable") == [0, 0, 0]


class TestOnThreeServers:
    @pytest.fixture
    def site(self, tmp_path):
        site = Site(tmp_path / "site", zookeepers=3)
        yield site
        site.close()

    @drill("zookeeper-quorum-lost")
    def test_two_of_them_die(self, runbook, site, workload):
        pids = [replica.pid for replica in site.replicas.values()]
        _, *majority = site.zookeepers.values()
        for server in majority:
            server.kill()
        site.await_metric("hasched_zookeeper_reachable", [0, 0, 0])
        assert site.metric("hasched_store_unusable") == [0, 0, 0]

        seen = runbook.run("Diagnosis", failing=["doctor", "is-active"])
        assert "zookeeper.quorum" in checks("failed", seen)
        runbook.run(SAVE)
        runbook.run("2. Bring a majority back")

        site.settle()
        runbook.await_success("Confirm recovery")
        assert [replica.pid for replica in site.replicas.values()] == pids
        workload.assert_unharmed()


@drill(
    "zookeeper-data-lost",
    leaving=[FETCH, START_EMPTY, NEW_PATH, *NO_BACKUP, *SETTLE],
    in_make_test=True,
)
def test_all_data_is_lost_and_comes_back_from_memory(runbook, site, shell, submit, workload):
    pids = [replica.pid for replica in site.replicas.values()]
    ending = submit("ending", "batch", retries=1)
    ending.await_states("running")
    lose_the_data(site)
    ending.release()
    wait_for(lambda: ending.journal("end"), "a task to end while there is no store")
    site.await_metric("hasched_store_unusable", [1, 1, 1])

    runbook.run("Diagnosis", failing=["doctor"], shows=["no hasched store"])
    seen = shell.paste("hasched cluster").output
    assert "save their copy" in seen
    assert re.search(r"^Leader += none\n(.*\n)+ZooKeeper += connected$", seen, re.M)
    assert "hasched init" not in seen
    runbook.run(SAVE, shows=["It is the latest possible"])
    runbook.run(RESTORE)
    resume_and_confirm(runbook, site)

    assert [replica.pid for replica in site.replicas.values()] == pids
    ending.assert_ran_once()
    workload.assert_unharmed()


@drill("zookeeper-data-lost", leaving=[SAVE, NEW_PATH, *NO_BACKUP])
def test_all_is_lost_but_an_older_backup(runbook, site, client, submit):
    web = submit("web", "service")
    slow = submit("slow", "batch", instances=4, parallelism=2, retries=1)
    done = submit("done", "batch", instances=2, parallelism=1, retries=1)
    slow.await_states("running", "running")
    done.await_states("running")
    web.await_states("running")
    first, second, _ = site.replicas
    keep_backup(site, first, "20300101T010000Z.backup").write_text("an hour older")
    client.backup(keep_backup(site, second, "20300101T020000Z.backup"))

    web.spec["instances"] = 2
    client.apply(web.spec)
    late = submit("late", "batch", retries=1)
    done.release()
    done.assert_ran_once()
    late.await_states("running")
    web.await_states("running", "running")
    servers, unknown = web.await_starts(2), [web.journal()[1], *late.await_starts(1)]

    kill_the_replicas(site)
    [server] = site.zookeepers.values()
    server.kill()
    for file in data_of(site).iterdir():
        file.write_bytes(bytes(100))
    server.start()
    wait_for(lambda: not server.alive(), "ZooKeeper to give up")

    assert "zookeeper.quorum" in checks("failed", runbook.run("Diagnosis", failing=["doctor"]))
    assert "T020000Z.backup is sound" in runbook.run(FETCH)
    runbook.run(START_EMPTY)
    runbook.run(RESTORE)
    seen = runbook.run(SETTLE[0], shows=["active"])
    site.await_metric("hasched_strays", [2])
    assert all(start.task in seen for start in unknown)
    done.await_states("unreachable")
    runbook.run(SETTLE[1], FILES=files_of(site, web, late), shows=["held"])
    (held := runbook.follow("held-runs")).run("Mitigation")
    for job in (slow, late):
        held.run("Release the run", JOB=job.name, RUN=1)
    held.run("Stop the run", JOB=done.name)
    resume_and_confirm(runbook, site)

    for job in (slow, late):
        job.release()
        job.assert_ran_once()
    assert done.outcome() == "stopped"
    assert done.ranks("start") == done.ranks("end") == [0, 1]
    assert web.journal() == web.alive() == servers
    assert [task.id for task in web.await_states("running", "running")] == [s.task for s in servers]


@drill("zookeeper-data-lost", leaving=[SAVE, FETCH, START_EMPTY, NEW_PATH, RESTORE])
def test_all_is_lost_and_there_is_no_backup(runbook, site, workload):
    kill_the_replicas(site)
    lose_the_data(site)

    wait_for(
        lambda: "no hasched store" in runbook.run("Diagnosis", failing=["doctor"]), "ZooKeeper"
    )
    listing = runbook.run(NO_BACKUP[0], MESOS_LEADER=site.mesos.leading_master())
    framework_id, _name = listing.split()
    runbook.run(NO_BACKUP[1], FRAMEWORK_ID=framework_id)
    site.await_metric("hasched_strays", [5])
    assert runbook.run(SETTLE[0]).count("\nrender.1.") == 3
    runbook.run(SETTLE[1], FILES=files_of(site, workload.service, workload.batch), shows=["held"])
    (held := runbook.follow("held-runs")).run("Mitigation")
    held.run("Release the run", JOB=workload.batch.name, RUN=1)
    resume_and_confirm(runbook, site)

    workload.assert_unharmed()


@drill("zookeeper-data-lost", leaving=[FETCH, START_EMPTY, *NO_BACKUP, *SETTLE])
def test_a_node_is_damaged(runbook, site, workload):
    with site.store() as (zk, root):
        zk.set(f"{root}/epoch", b"overwritten")
    site.await_metric("hasched_store_unusable", [1, 1, 1])

    runbook.run("Diagnosis", failing=["doctor"], shows=["damaged"])
    runbook.run(SAVE, shows=["It is the latest possible"])
    runbook.run(NEW_PATH)
    runbook.run(RESTORE)
    resume_and_confirm(runbook, site)

    workload.assert_unharmed()
