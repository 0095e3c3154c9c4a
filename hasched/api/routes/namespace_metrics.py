"""The leader's metrics of namespaces. They have no series until a namespace has been defined."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hasched.scheduler.view import View
from hasched.server.metrics import Metrics
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.views.namespaces import namespace_statuses
from hasched.views.visibility import MayRead

# Each is named after its field of `NamespaceStatus`.
_BY_RESOURCE = {
    "used": "What its tasks and volumes use. mem and disk are MiB.",
    "preemptible": "The part of its use that is preemptible.",
    "guarantee": "Its guarantee.",
    "limit": "Its limit.",
}
_USE = ("used", "preemptible")
_PLAIN = {
    "weight": "Its weight.",
    "waiting": "Ranks that wait for room or for quota.",
    "guarantee_unmet": "1 while a task that is within its guarantee waits for room.",
}


def families(view: View, metrics: Metrics, may_list: MayRead) -> Iterator[Metric]:
    defined = view.state.namespaces
    names = sorted(filter(may_list, {DEFAULT_NAMESPACE, *defined})) if defined else []
    statuses = namespace_statuses(view, names) if names else []
    for field, meaning in _BY_RESOURCE.items():
        labels = ["namespace", "resource"]
        family = GaugeMetricFamily(f"hasched_namespace_{field}", meaning, labels=labels)
        for status in statuses:
            # A bounded resource has a series even while none is used, so that ratios have one too.
            bounded = [*status.guarantee, *status.limit] if field in _USE else []
            for resource, amount in (dict.fromkeys(bounded, 0) | getattr(status, field)).items():
                family.add_metric([status.name, resource], amount)
        yield family
    for field, meaning in _PLAIN.items():
        family = GaugeMetricFamily(f"hasched_namespace_{field}", meaning, labels=["namespace"])
        for status in statuses:
            family.add_metric([status.name], getattr(status, field))
        yield family
    for name, meaning, counts in (
        ("preemptions", "Its tasks that were evicted while this replica led.", metrics.preemptions),
        ("claims_lapsed", "Its jobs' claims that lapsed unused.", metrics.lapsed_claims),
    ):
        counter = CounterMetricFamily(f"hasched_{name}", meaning, labels=["namespace"])
        for namespace in sorted(filter(may_list, {*names, *counts})):
            counter.add_metric([namespace], counts[namespace])
        yield counter
