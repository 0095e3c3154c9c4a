"""Whether a job that waits for offers has anything to wait for, going by the master's agents."""

from collections.abc import Iterator

from hasched.documents import Wait
from hasched.views import words
from hasched.views.agent_list import AgentList, Amounts
from hasched.views.words import AGENTS

# Mesos offers nothing from an agent that has less than this.
_LEAST_OFFERED = {"cpus": 0.01, "mem": 32}


def is_about_offers(wait: Wait) -> bool:
    return wait.agents is not None


def add_findings(wait: Wait, agent_list: AgentList, ours: Amounts, role: str) -> None:
    """`ours` is what hasched's own tasks use."""
    if not agent_list.active:
        known = len(agent_list.agents)
        wait.findings.append(
            f"None of the master's {words.count(known, 'agent')} is connected and active."
            if known
            else "No agent is registered with the master."
        )
        wait.next_step = f"Start an agent, or reconnect or reactivate one; then see {AGENTS}."
    elif wait.reason == "no_offers":
        wait.findings += _why_no_offers(wait, agent_list, ours, role)
    else:
        wait.findings += _beyond_the_offers(wait, agent_list)


def _why_no_offers(wait: Wait, agent_list: AgentList, ours: Amounts, role: str) -> Iterator[str]:
    total, agents = agent_list.active_total, words.count(agent_list.active, "active agent")
    for name, least in _LEAST_OFFERED.items():
        allocated = agent_list.allocated.get(name, 0)
        if total.get(name, 0) - allocated < least * agent_list.active:
            own = min(ours.get(name, 0), allocated)
            yield (
                f"No {name} to spare on {agents}: {words.amount(name, own)} used by hasched's "
                f"tasks, and {words.amount(name, allocated - own)} by other frameworks "
                "and executors."
            )
            wait.next_step = f"Add agents, or stop something; {AGENTS} shows what is in use."
            return
    free = total.get("cpus", 0) - agent_list.allocated.get("cpus", 0)
    # What is reserved for a role is offered to the roles below it too.
    others = {
        owner: amount / 1000
        for owner, amount in agent_list.reserved_cpus.items()
        if not f"{role}/".startswith(f"{owner}/")
    }
    found = f"Mesos has {agents}, with {words.amount('cpus', free)} cpus free"
    if offered := agent_list.offered.get("cpus"):
        yield f"{found}; {words.amount('cpus', offered)} are out on offer."
        wait.next_step = (
            "If that lasts, another framework holds on to offers: find it in Mesos's web UI, "
            f"and give the masters an --offer_timeout. See also {AGENTS}."
        )
    elif sum(others.values()) >= free:
        yield f"{found}, but as many are reserved for {words.listed(sorted(others))}."
        wait.next_step = f"Use one of those roles, or add unreserved agents; see {AGENTS}."
    else:
        yield f"{found}."
        wait.next_step = (
            f"Offers usually come within seconds. If not, check the quotas of {role!r} and of "
            f"other roles in Mesos; {AGENTS} shows what is free."
        )


def _beyond_the_offers(wait: Wait, agent_list: AgentList) -> Iterator[str]:
    for refusal in wait.refusals:
        if refusal.needed is None:
            continue
        name, largest = refusal.subject, agent_list.largest.get(refusal.subject, 0)
        needed, most = words.amounts_apart(name, refusal.needed, largest)
        if not largest:
            yield f"No active agent has any {name}, so waiting will not help."
            return
        if round(largest, 3) < refusal.needed:
            yield f"Waiting will not help: it needs {needed} {name}, and no agent has over {most}."
            return
        yield (
            f"The largest agent has {most} {name} in all. Room may come as tasks end, unless the "
            "rest is reserved for others, or the role's quota in Mesos withholds it."
        )
    if inactive := len(agent_list.agents) - agent_list.active:
        yield f"{words.are(inactive, 'agent')} disconnected, deactivated or being drained by Mesos."
