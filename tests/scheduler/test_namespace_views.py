"""What the documents and the metrics of namespaces say."""

from hasched.api.routes import namespace_metrics
from hasched.server.metrics import Metrics
from hasched.views.namespaces import namespace_statuses, overcommitment
from tests.scheduler.shared_cluster import SharedCluster, borrower, server, work
from tests.scheduler.test_plan_victims import agent_list_of
from tests.scheduler.test_preemption import lent


def status_of(cluster, name):
    return namespace_statuses(cluster.view, [name], agent_list_of(cluster))[0]


def counting(cluster):
    """Metrics that count the cluster's steps, as the leader does after each commit."""
    metrics, step = Metrics(), cluster.scheduler.step

    def counted(now, inbox):
        metrics.count_step(effects := step(now, inbox))
        return effects

    cluster.scheduler.step = counted
    return metrics


def samples(cluster, metrics, may_list=lambda namespace: True):
    families = namespace_metrics.families(cluster.view, metrics, may_list)
    return {
        (sample.name.removeprefix("hasched_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_namespace_counts_its_jobs_its_tasks_and_what_waits():
    cluster = lent(work("few", "lab", 9, parallelism=2), borrower("spare", "lab", 1500), a=8)
    lab, default = status_of(cluster, "lab"), status_of(cluster, "default")
    assert (lab.jobs, lab.tasks, lab.waiting, lab.share) == (2, 8, 1494, 1)
    assert (lab.defined, lab.guarantee_unmet) == (True, False)
    assert (default.defined, default.jobs, default.share) == (False, 0, 0)


def test_a_guarantee_is_unmet_only_while_a_task_within_it_waits():
    cluster = lent(work("steady", "lab", 3), server("web", "shop", 9), guarantee=2, a=4)
    assert status_of(cluster, "shop").guarantee_unmet
    cluster.end(cluster.running("steady@lab")[0])
    cluster.play(1)
    shop = status_of(cluster, "shop")
    assert (shop.guarantee_unmet, shop.waiting, shop.share) == (False, 7, 0.5)


def test_guarantees_that_cannot_all_be_met_are_pointed_out():
    cluster = lent(borrower("spare", "lab", 3), a=8)

    def notes():
        return list(overcommitment(cluster.state, agent_list_of(cluster)))

    assert notes() == []
    cluster.apply(work("steady", "default", 5))
    cluster.play(0.5)
    assert "neither guaranteed nor preemptible uses 5, so they cannot all" in notes()[0]
    cluster.define("lab", guarantee={"cpus": 6})
    assert notes() == [
        "The guarantees add up to 10 cpus, and the active agents have 8, "
        "so they cannot all be met at once."
    ]


def test_metrics_count_evictions_for_the_victim_and_lapsed_claims_for_the_claimant():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    metrics, cluster.rival_is_greedy = counting(cluster), True
    cluster.apply(server("web", "shop", 2))
    cluster.play(22)
    found = samples(cluster, metrics)
    assert (found["preemptions_total", "lab"], found["preemptions_total", "shop"]) == (2, 0)
    assert (found["claims_lapsed_total", "lab"], found["claims_lapsed_total", "shop"]) == (0, 1)
    assert found["namespace_guarantee_unmet", "shop"] == 1
    assert found["namespace_used", "shop", "cpus"] == 0
    assert found["namespace_guarantee", "shop", "cpus"] == 4
    assert {key[1] for key in samples(cluster, metrics, "shop".__eq__)} == {"shop"}


def test_a_site_with_one_team_has_no_series_of_namespaces():
    cluster = SharedCluster(a=1)
    cluster.apply(work("job", "default", 2))
    assert samples(cluster, Metrics()) == {}
