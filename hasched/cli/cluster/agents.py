"""`hasched agents`: Mesos's agents, and how full they are."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.output import terminal, wording

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import AgentStatus


@click.command()
@click.argument("text", required=False)
@json_option
@with_client
def agents(client: Client, text: str | None, as_json: bool) -> None:
    """List the agents, with what is in use of each resource, by any framework, and its total.

    TASKS counts only hasched's. TEXT picks agents by host, ID or attribute. An agent is `avoided`
    for a few minutes when tasks keep failing there that do well elsewhere.

    \b
    Examples:
      hasched agents
      hasched agents rack=a
    """
    found = client.agents(q=text)
    if as_json:
        terminal.print_json(found)
        return
    if found.mesos_error:
        terminal.warn(f"this may be incomplete or old: {found.mesos_error}")
    if not found.agents:
        terminal.remark(f"No agent matches {text!r}." if text else "No agent is known.")
        return
    known = {name for agent in found.agents for name in agent.total or agent.used}
    names = wording.in_usual_order(known)
    rows = [
        (
            agent.host,
            _state(agent),
            agent.tasks,
            *(_use(agent, name) for name in names),
            wording.pairs(agent.attributes) or None,
            agent.id,
        )
        for agent in found.agents
    ]
    columns = ("HOST", "STATE", "TASKS", *(name.upper() for name in names), "ATTRIBUTES", "ID")
    terminal.table(columns, rows, optional=["ATTRIBUTES"], spare=["ID", "ATTRIBUTES"])


def _state(agent: AgentStatus) -> terminal.Cell:
    if agent.state == "active" and agent.avoided_until:
        return terminal.Styled("avoided", "yellow")
    return terminal.state(agent.state)


def _use(agent: AgentStatus, name: str) -> str | None:
    if agent.total is None:
        return f"{_amount(name, agent.used.get(name, 0))}/?"
    if name not in agent.total:
        return None
    # The master's figure is some seconds old, so it can lack hasched's newest tasks.
    used = max(agent.used.get(name, 0), (agent.allocated or {}).get(name, 0))
    return f"{_amount(name, used)}/{_amount(name, agent.total[name])}"


def _amount(name: str, value: float) -> str:
    if name not in ("mem", "disk") or not value:
        return f"{value:.15g}"
    return f"{round(value / 1024, 1):.15g}GiB" if value >= 1024 else f"{value:.0f}MiB"
