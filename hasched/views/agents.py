"""The documents for agents and their use, from the records and the master's list of agents."""

from collections import Counter
from datetime import UTC, datetime
from itertools import islice

from hasched import documents
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Job
from hasched.scheduler.memory.maintenance import is_near
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of
from hasched.views import words
from hasched.views.agent_list import AgentList, Amounts, add_to, rounded
from hasched.views.visibility import MayRead

TASKS_LOOKED_AT = 200


def known_hosts(view: View, agent_list: AgentList | None) -> dict[str, str]:
    """By agent ID. An agent that the master has lost is still known while it has tasks."""
    if agent_list is None:
        hosts = {offer.agent_id: offer.host for offer in view.offers.fresh(view.now)}
    else:
        hosts = {agent_id: agent.host for agent_id, agent in agent_list.agents.items()}
    for host, agent_ids in view.state.index.agents_of_host.items():
        for agent_id in agent_ids:
            hosts[agent_id] = host
    return hosts


def attributes_of(view: View, agent_list: AgentList | None, agent_id: str) -> dict[str, str]:
    known = (agent_list and agent_list.agents.get(agent_id)) or describe_agent(view, agent_id)
    return known.attributes if known else {}


def agent_status(
    view: View, agent_list: AgentList | None, agent_id: str, host: str, may_list: MayRead
) -> documents.AgentStatus:
    """`tasks` and `used` are those of the namespaces that the caller may list."""
    state = view.state
    attempts = state.attempts_on(agent_id)
    versions = Counter((a.job, a.version) for a in attempts if a.state != UNREACHABLE)
    used: Amounts = {}
    for (job, version), tasks in versions.items():
        if may_list(namespace_of(job)):
            _add_tasks(used, state.index.jobs[job], version, tasks)
    listed = agent_list.agents.get(agent_id) if agent_list else None
    status = documents.AgentStatus(
        id=agent_id,
        host=host,
        state=listed.state if listed else "active",
        attributes=attributes_of(view, agent_list, agent_id),
        tasks=sum(may_list(namespace_of(attempt.job)) for attempt in attempts),
        used=rounded(used),
        allocated=rounded(listed.allocated) if listed else None,
        total=rounded(listed.total) if listed else None,
    )
    if (record := state.agents.get(agent_id)) and record.avoided_until > view.now:
        status.avoided_until = datetime.fromtimestamp(record.avoided_until, UTC)
    offer = view.offers.last_offer(agent_id)
    is_due = is_near(offer.window if offer else None, view.now)
    is_due |= view.closed_agents.must_be_left(agent_id, host, view.now)
    if attempts and not versions and not listed:
        status.state = "unreachable"
    elif host in state.drains and status.state != "inactive":
        status.state = "drained"
    elif status.state == "active" and is_due:
        status.state = "maintenance"
    return status


def avoidance_note(view: View, job: str) -> str | None:
    """Names the agents that are avoided, among those where the job's latest tasks ended."""
    state, now = view.state, view.now
    latest = islice(reversed(state.index.of_job(job).ended), TASKS_LOOKED_AT)
    agents = filter(None, (state.agents.get(state.attempts[each].agent_id) for each in latest))
    if not (avoided := {a.host: a.avoided_until for a in agents if a.avoided_until > now}):
        return None
    return (
        f"Tasks keep failing on {words.listed(sorted(avoided))}, though they do well elsewhere, so "
        f"{'that host is' if len(avoided) == 1 else 'those hosts are'} avoided for "
        f"{words.span(max(avoided.values()) - now)} more; see {words.AGENTS}."
    )


def add_use(view: View, job: Job, tasks: Counter[str], used: Amounts) -> None:
    """Adds a job's live tasks, and what those that can be reached have asked for."""
    index = view.state.index.jobs[job.name]
    for ranks in index.by_run.values():
        tasks.update(ranks.live_states)
    for version in index.specs:
        reachable = view.state.index.live_counts.get((job.name, version, True), 0)
        _add_tasks(used, index, version, reachable)


def _add_tasks(used: Amounts, index: JobIndex, version: int, tasks: int) -> None:
    if tasks and (spec := index.readable(version)):
        add_to(used, spec.task_resources, tasks)
