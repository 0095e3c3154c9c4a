"""Namespaces that share a full cluster: guarantees, idle room, fair shares, and what they cost.

Each has a weight from 1 to 5, and the same guarantee. A task has one cpu, so tasks count as cpus.
"""

import time
from collections import Counter
from functools import partial
from statistics import median

from bench.cost import Cost, measure
from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.sampling import sampling, stalls
from bench.scale import GRACE_S, ROOM_PER_AGENT, TASKS_PER_AGENT
from bench.schedulers.base import SHORT
from bench.schedulers.jobs import JobScheduler
from bench.testbed import InvalidRun, require_time
from hasched.local.processes import wait_for
from hasched.spec.names import DEFAULT_NAMESPACE, full_name, namespace_of

# A victim that uses all of its grace.
_STUBBORN = "trap '' TERM; sleep infinity"
# No multiple of it is near Mesos's interval between rounds of offers.
_SAMPLE_EVERY_S = 0.23
_LARGE_GUARANTEE = 0.25  # of the cluster
_OWNER = "owner"


class _Site:
    """A new cluster with its namespaces defined, and no job."""

    def __init__(self, harness: Harness, *, role_each: bool = False) -> None:
        self.scale = scale = harness.scale
        agents = scale.agents_with_roles if role_each else scale.shared_agents
        self.cpus = agents * ROOM_PER_AGENT
        self.weights = {f"team-{n}": 1 + n % 5 for n in range(scale.namespaces)}
        self._role_each = role_each
        kind = partial(JobScheduler, roles=[*self.weights, _OWNER] if role_each else [])
        self.hasched = harness.fresh(kind, agents * TASKS_PER_AGENT)
        self.testbed = self.hasched.testbed
        # So a quarter of the cluster is guaranteed, and the rest is shared by weight.
        self.guarantee = self.cpus // (4 * scale.namespaces)
        for name, weight in self.weights.items():
            self.define(name, self.guarantee, weight)

    def define(self, name: str, guarantee: int, weight: int = 1) -> None:
        quota = {"guarantee": {"cpus": guarantee}, "limit": {"cpus": self.cpus}, "weight": weight}
        roles = [name] if self._role_each else []
        self.hasched.client.apply_namespace({"name": name, "roles": roles, **quota})

    def in_use(self) -> Counter[str]:
        """Cpus by namespace, as Mesos sees it."""
        counts: Counter[str] = Counter()
        for job, tasks in self.testbed.mesos.live().items():
            counts[namespace_of(job)] += tasks
        return counts

    def wait_until_full(self) -> None:
        self.testbed.wait_until(lambda _: self.in_use().total() == self.cpus, "a full cluster")
        self.hasched.wait_until_idle()


def reclaim(harness: Harness) -> Measurements:
    site = _Site(harness)
    _fill(site)
    small, large = site.cpus // len(site.weights), round(site.cpus * _LARGE_GUARANTEE)
    with stalls(site.hasched.urls[site.hasched.leader().name]) as waits_s:
        figures = [_reclaim(site, small, site.scale.reclaims), _reclaim(site, large, 1)]
    stall = Figure("Longest wait for `/healthz` meanwhile", max(waits_s) * 1000, "ms")
    return Measurements([*figures, stall])


def shares(harness: Harness) -> Measurements:
    return Measurements(_churn(_Site(harness)))


def roles(harness: Harness) -> Measurements:
    """Mesos chooses a role for each offer, and so works against the namespaces' weights."""
    figures = _churn(_Site(harness, role_each=True))
    _fill(site := _Site(harness, role_each=True))
    return Measurements([*figures, _reclaim(site, site.cpus // len(site.weights), 1)])


def cpu(harness: Harness) -> Measurements:
    site = _Site(harness)
    hasched, tasks = site.hasched, site.scale.short_tasks // len(site.weights)

    def submit(namespaces: list[str], tasks: int) -> None:
        # Paused, so that all of the jobs compete from the first offer.
        hasched.client.pause()
        for namespace in namespaces:
            hasched.submit_preemptible(f"short-{site.testbed.short_tasks}", namespace, tasks, SHORT)
            site.testbed.short_tasks += tasks
        hasched.client.resume()

    def run(namespaces: list[str], tasks: int) -> Cost:
        with hasched.profiling(harness.profile_path(f"namespaces-{len(set(namespaces))}")):
            return measure(hasched, partial(submit, namespaces, tasks))

    many, one = list(site.weights), [DEFAULT_NAMESPACE] * len(site.weights)
    run(one, tasks // 2)  # ZooKeeper is slow until Java has compiled it.
    ms: dict[int, list[float]] = {len(many): [], 1: []}
    for _ in range(site.scale.rounds):
        for namespaces in (many, one):
            ms[len(set(namespaces))].append(run(namespaces, tasks // 2).ms_per_task("leader"))
    label = f"Leader's CPU a short task, in {len(many)} namespaces"
    figure = Figure(label, median(ms[len(many)]), "ms", [Baseline("in one", median(ms[1]))])
    ranges = (f"in {n}, {min(each):.2f} to {max(each):.2f} ms" for n, each in ms.items())
    return Measurements([figure], [f"Over the rounds: {'; '.join(ranges)}."])


def _fill(site: _Site) -> None:
    """Every namespace borrows, with tasks that never end, and has as many again waiting."""
    site.hasched.client.pause()
    for name in site.weights:
        site.hasched.submit_preemptible(
            "borrower", name, 2 * site.cpus // len(site.weights), _STUBBORN
        )
    site.hasched.client.resume()
    site.wait_until_full()


def _reclaim(site: _Site, cpus: int, times: int) -> Figure:
    """One more namespace starts a service that takes up its whole guarantee."""
    site.define(_OWNER, cpus)
    seconds = [_time_reclaim(site, cpus) for _ in range(times)]
    label = f"Submit to last launch, {cpus:,} cpus won back" + f", worst of {times}" * (times > 1)
    return Figure(label, max(seconds), "s", [Baseline("the victims' grace", GRACE_S)])


def _time_reclaim(site: _Site, cpus: int) -> float:
    before, began = site.testbed.mesos.tally(), time.monotonic()
    site.hasched.submit_service(name := f"service-{before.launched}", _OWNER, cpus)
    site.testbed.wait_until(
        lambda t: t.launched >= before.launched + cpus and t.failed >= before.failed + cpus,
        f"{cpus} tasks to be evicted, and as many to be launched",
    )
    site.wait_until_full()
    after = site.testbed.mesos.tally()
    # Only the owner has launched, so the last launch was its own.
    seen = site.in_use()[_OWNER], after.launched - before.launched, after.failed - before.failed
    if seen != (cpus, cpus, cpus):
        raise InvalidRun(f"{cpus} tasks were due to be running, launched and evicted, not {seen}")
    site.hasched.client.delete(full_name(_OWNER, name))
    wait_for(lambda: not site.in_use()[_OWNER], "the service to stop", timeout=120)
    site.wait_until_full()
    return require_time(after.last_launch_at) - began


def _churn(site: _Site) -> list[Figure]:
    """Every namespace always has work waiting. The first to submit takes what it can."""
    longest_s, leader = site.scale.churn_s, site.hasched.leader()
    for n, name in enumerate(site.weights):
        # A namespace's share must not depend on how long its tasks take.
        seconds = longest_s * (1 - n * 3 % 7 / 15)
        site.hasched.submit_preemptible("borrower", name, site.cpus * 2, f"sleep {seconds:.2f}")
    site.testbed.wait_until(lambda t: t.launched >= site.cpus, "a full cluster")
    time.sleep(1.5 * longest_s)  # until the tasks of that uneven start have ended
    before = site.testbed.mesos.tally()
    with sampling(site.in_use, _SAMPLE_EVERY_S) as samples:
        time.sleep(longest_s)
    after = site.testbed.mesos.tally()
    if after.failed > before.failed or after.launched_again or site.hasched.leader() is not leader:
        raise InvalidRun(f"a task was evicted or launched twice, or the leader changed: {after}")
    mean = {name: sum(each[name] for each in samples) / len(samples) for name in site.weights}
    borrowed = {name: cpus - site.guarantee for name, cpus in mean.items()}
    per_weight = sum(borrowed.values()) / sum(site.weights.values())
    errors = [abs(borrowed[name] / (per_weight * w) - 1) for name, w in site.weights.items()]
    return [
        Figure("Cpus in use while borrowers wait", sum(mean.values()) / site.cpus * 100, "%"),
        Figure(f"Error of a borrowed share, worst of {len(errors)}", max(errors) * 100, "%"),
        Figure("Tasks that end each second", (after.finished - before.finished) / longest_s, ""),
    ]
