"""Drills for deploying, restarting and upgrading replicas."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from hasched.local.processes import wait_for
from tests.runbooks.runbook import checks, drill


@contextmanager
def steady_writes(site):
    """Fails unless every write succeeds, and is stored once."""
    done = threading.Event()

    def write():
        spec, sent = {"name": "idle", "kind": "service", "instances": 0}, 0
        with site.client() as client:
            while not done.wait(0.2):
                client.apply({**spec, "command": f"echo {(sent := sent + 1)}"})
            return sent, client.job("idle").version

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            done.set()
    sent, stored = writer.result()
    assert stored == sent > 1


@drill("first-deployment", in_make_test=True)
def test_a_new_cluster_is_secured_and_fails_over(runbook, site):
    runbook.unrun &= site.deployment.unrun  # the site was built by the other steps

    runbook.run("Confirm", shows=["The drill passed."])
    passed = set(checks("ok", runbook.run("Diagnosis", HOST=site.settle())))
    assert {"zookeeper.acls", "store.readable", "mesos.master", "host.files"} <= passed


@drill("no-leader")
def test_every_replica_is_restarted_with_a_mistyped_setting(runbook, site, workload):
    for host, replica in site.replicas.items():
        replica.kill()
        with (site.home(host) / "etc/hasched/hasched.toml").open("a") as settings:
            settings.write('takover_after = "5s"\n')
    first = next(iter(site.replicas.values()))
    first.start()
    wait_for(lambda: not first.alive(), "the replica to give up")
    assert site.metric("hasched_leader") == []

    seen = runbook.run("Diagnosis", failing=["is-active", "doctor"], shows=["inactive", "Error:"])
    assert "takover" in seen
    runbook.run("Mitigation")

    site.settle()
    runbook.run("Confirm recovery", shows=["Leader", "subscribed"])
    assert sorted(site.metric("hasched_leader")) == [0, 0, 1]
    workload.assert_unharmed()


@drill("flapping-leader")
def test_leaders_stall(runbook, site, client, workload):
    stalled = site.replicas[sick_host := site.settle()]
    epoch = client.cluster().epoch
    standbys = [host for host in site.replicas if host != sick_host]
    stalled.freeze()
    wait_for(lambda: any(s.value for s in site.samples("hasched_leader", standbys)), "a takeover")
    stalled.thaw()
    site.settle()
    assert min(site.metric("hasched_epoch")) > epoch

    assert "\tsilence\n" in runbook.run("Diagnosis", shows=["silence"])
    runbook.run("If it is always the same host that fails", HOST=sick_host)
    assert not stalled.alive()
    workload.service.await_states("running", "running")
    stalled.start()
    runbook.run("If every leader falls silent")

    leader = site.replicas[site.settle()]
    epoch = client.cluster().epoch
    leader.freeze()
    time.sleep(4)  # the fault: a stall that was too long before
    leader.thaw()
    site.settle()
    runbook.run("Confirm recovery", shows=["Epoch"])
    assert site.metric("hasched_epoch") == [epoch] * 3
    workload.assert_unharmed()


@drill("replace-replica")
def test_a_replica_dies_and_then_its_host_does(runbook, site, shell, workload):
    host = site.settle()
    site.replicas[host].kill()
    site.await_metric("hasched_replicas_reachable", [2, 2])
    runbook.run("Diagnosis", HOST=host, failing=["is-active"])
    runbook.run("Restart it")
    site.settle()

    site.replicas.pop(host).kill()
    site.await_metric("hasched_replicas_reachable", [2, 2])
    new_host = site.add_host(14)
    runbook.run("Replace the host", NEW_HOST=new_host)
    shell.set(REPLICAS=new_host)
    deployment = runbook.follow("first-deployment")
    deployment.run("2. Install hasched", WHEEL=site.wheel())
    deployment.run("6. Copy them to the replicas")
    runbook.run("Start the new replica")
    site.set_up(shell)

    site.settle()
    runbook.await_success("Confirm recovery")
    with site.client() as client:
        assert client.handover(to=new_host).leader == new_host
    workload.assert_unharmed()


@drill("upgrade")
def test_an_unfinished_upgrade_is_finished(runbook, site, shell, workload):
    def versions():
        return [sample.labels["version"] for sample in site.samples("hasched_build_info")]

    first, *others = site.replicas
    shell.set(REPLICAS=first)
    runbook.run("Mitigation", WHEEL=site.wheel("99.0"))
    site.settle()
    assert versions().count("99.0") == 1

    runbook.await_success("Diagnosis", shows=["replicas.versions"])
    shell.set(REPLICAS=" ".join(others))
    with steady_writes(site):
        runbook.run("Mitigation")

    site.settle()
    assert runbook.run("Confirm recovery", shows=["connected", "VERSION"]).count("99.0") == 3
    assert versions() == ["99.0"] * 3
    workload.assert_unharmed()
