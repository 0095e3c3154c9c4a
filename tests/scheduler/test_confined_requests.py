"""What one team's requests cannot do to the others' keys, strays and audit record."""

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.audit_log import Author
from hasched.views.events import events_in
from tests.scheduler.driver import Cluster, batch, from_snapshot, service
from tests.scheduler.shared_cluster import SharedCluster, borrower, work


def send(cluster, namespace, command, key):
    request = requests.Request(command, key, repr(command).encode(), "ci", namespace)
    cluster.feed(request)
    return cluster._answers.pop(request).status


def kinds_in(log):
    rows = (log.rows[key] for key in sorted(log, key=int))
    return [event.kind for row in rows for event in events_in(row, "store")]


def test_a_namespace_takes_at_most_half_of_the_room_for_keys_that_the_others_leave():
    cluster = Cluster(receipt_bytes=0, max_receipt_bytes=8_000)

    def fill(namespace):
        command = requests.Start(f"absent@{namespace}")
        return next(n for n in range(100) if send(cluster, namespace, command, f"k{n}") == 429)

    shop, blog = fill("shop"), fill("blog")
    assert 4_000 <= cluster.standby.receipts.bytes_of[False, "shop"] < 4_500
    assert shop > blog >= shop // 3
    assert cluster.send(requests.SetPaused(False), key="k0")[0] == 200
    assert from_snapshot(cluster.state).receipts.bytes_of == cluster.state.receipts.bytes_of
    cluster.now += cluster.limits.key_retention_s
    assert send(cluster, "shop", requests.Start("absent@shop"), "later") == 404


def test_an_admins_key_is_stored_as_it_was_sent(cluster):
    """So the keys of a store from before there were namespaces still answer."""
    send(cluster, None, requests.SetPaused(True), "key-1")
    assert list(cluster.standby.receipts) == ["key-1"]


def test_only_admin_acts_on_a_stray(cluster):
    cluster.report(Report.RUNNING, stray := "web@shop.0.0.old-1-1")
    assert (send(cluster, "shop", requests.KillTask(stray), "a"), cluster.kills()) == (403, [])
    assert (send(cluster, None, requests.KillTask(stray), "b"), cluster.kills()) == (200, [stray])


def test_the_audit_record_outlives_the_job_and_a_flood_of_other_events():
    cluster = Cluster(events=5, milestones=2)
    cluster.send(requests.Apply("web", service(instances=0)), by="ci")
    cluster.send(requests.Delete("web"), by="ci")
    cluster.report(Report.FAILED, *cluster.start(batch(instances=20)))
    cluster.fail_over()

    state = cluster.standby
    assert "web" not in state.jobs
    assert "job.deleting" not in kinds_in(state.events) + kinds_in(state.milestones)
    assert [k for k in kinds_in(state.audit) if k.startswith("job")] == [
        "job.created",
        "job.deleting",
    ]


def test_a_flood_of_changes_pushes_out_only_its_authors_entries():
    cluster = Cluster(audit_entries=10)
    cluster.apply(service(instances=0))
    cluster.send(requests.Stop("web"), by="quiet")
    for size in range(1, 30):
        cluster.send(requests.Scale("web", size), by="noisy")
    cluster.fail_over()

    ids = cluster.standby.audit.ids
    assert {author: len(ids[author]) for author in ids} == {
        Author("quiet", "default"): 1,
        Author("noisy", "default"): 9,
    }


def test_a_claim_that_lapses_has_an_event():
    cluster = SharedCluster(a=2)
    cluster.define("shop", guarantee={"cpus": 2})
    cluster.define("lab", guarantee={"cpus": 0})
    cluster.apply(borrower("fill", "lab", 2))
    cluster.play(1)
    cluster.rival_is_greedy = True
    cluster.apply(work("report", "shop", 1))
    while not any(claim.failures for claim in cluster.state.claims.values()):
        assert "claim.lapsed" not in kinds_in(cluster.standby.events)
        assert cluster.steps < 10_000
        cluster.play(1)
    assert kinds_in(cluster.standby.events).count("claim.lapsed") == 1
