"""The documents of namespaces: their use against their quotas, and what waits in them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from hasched import documents
from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.resources import thousandths
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.usage import Amounts, add_to, amounts_of, beyond
from hasched.scheduler.namespaces.fair_share import dominant_share
from hasched.scheduler.namespaces.quota import quota_of, replacements_in
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of
from hasched.views import words
from hasched.views.agent_list import AgentList
from hasched.views.why.quotas import is_guaranteed, shortfall_of


def namespace_status(state: Records, namespace: Namespace) -> documents.NamespaceStatus:
    """Without the counts, which `namespace_statuses` adds."""
    usage, guarantee = state.index.totals.of(namespace.name), amounts_of(namespace.guarantee)
    borrowed = {name: n for name, n in beyond(usage.used, guarantee).items() if name in guarantee}
    return documents.NamespaceStatus(
        name=namespace.name,
        defined=namespace.name in state.namespaces,
        guarantee=_shown(guarantee),
        limit=_shown(amounts_of(namespace.limit)),
        weight=namespace.weight,
        users=list(namespace.users),
        roles=list(namespace.roles),
        host_access=namespace.host_access,
        used=_shown(usage.used),
        preemptible=_shown(beyond(usage.used, usage.protected)),
        borrowed=_shown(borrowed),
    )


def namespace_statuses(
    view: View, names: Iterable[str], agent_list: AgentList | None = None
) -> list[documents.NamespaceStatus]:
    """Each name is that of a defined namespace, or `default`."""
    state, capacity = view.state, _capacity(agent_list)
    jobs, tasks = Counter(map(namespace_of, state.jobs)), Counter[str]()
    for (job, _, _), count in state.index.live_counts.items():
        tasks[namespace_of(job)] += count
    # By job and run, since a service may have a queue for each of two versions.
    queues: dict[str, dict[tuple[str, int], RankQueue]] = {}
    for queue in view.waiting.in_turn():
        queues.setdefault(queue.spec.namespace, {})[queue.job, queue.run] = queue
    undefined, statuses = Namespace(name=DEFAULT_NAMESPACE, weight=1, host_access=True), []
    for name in names:
        status = namespace_status(state, state.namespaces.get(name) or undefined)
        own = queues.get(name, {}).values()
        status.jobs, status.tasks = jobs[name], tasks[name]
        status.waiting = sum(_waiting_ranks(state, queue) for queue in own)
        status.guarantee_unmet = _is_guarantee_unmet(state, own)
        if capacity:
            status.share = round(dominant_share(state.index.totals.of(name).used, capacity), 4)
        statuses.append(status)
    return statuses


def overcommitment(state: Records, agent_list: AgentList | None) -> Iterator[str]:
    """A sentence for each resource whose guarantees cannot all be met at once."""
    if not (capacity := _capacity(agent_list)):
        return
    promised: Amounts = {}
    kept: Amounts = {}  # beyond any guarantee, by work that is never evicted
    for quota in state.index.usage.quotas.values():
        add_to(promised, quota.guarantee)
    for namespace, usage in state.index.totals.by_namespace().items():
        add_to(kept, beyond(usage.protected, quota_of(state, namespace).guarantee))
    for name, amount in sorted(promised.items()):
        if amount + kept.get(name, 0) <= (total := capacity.get(name, 0)):
            continue
        wanted, present = words.amounts_apart(name, amount / 1000, total / 1000)
        note = f"The guarantees add up to {wanted} {name}, and the active agents have {present}"
        if amount <= total:
            taken = words.amount(name, kept[name] / 1000)
            note += f", of which work that is neither guaranteed nor preemptible uses {taken}"
        yield f"{note}, so they cannot all be met at once."


def _capacity(agent_list: AgentList | None) -> Amounts:
    total = agent_list.active_total if agent_list else {}
    return {name: thousandths(amount) for name, amount in total.items()}


def _waiting_ranks(state: Records, queue: RankQueue) -> int:
    """With those that get a record only once the queued ones are placed."""
    index = state.index.jobs[queue.job]
    if run := index.runs.get(queue.run):
        wanted = min(run.size - run.succeeded - run.failed, queue.spec.parallelism or run.size)
    else:
        wanted = state.jobs[queue.job].instances
    return max(len(queue.ranks), wanted - index.of_run(queue.run).filled)


def _is_guarantee_unmet(state: Records, queues: Iterable[RankQueue]) -> bool:
    # One of each size will do, and thousands of jobs may wait.
    kinds = {
        (*q.cost.items(), q.spec.gang and q.spec.instances, bool(replacements_in(state, q))): q
        for q in queues
    }
    return any(is_guaranteed(state, q) and not shortfall_of(state, q) for q in kinds.values())


def _shown(amounts: Amounts) -> dict[str, float]:
    return {name: amount / 1000 for name, amount in sorted(amounts.items())}
