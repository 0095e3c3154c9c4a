"""`hasched completion`, and the names that Tab fetches from the cluster.

A parameter's metavar chooses which names it gets: JOB, TASK, NAMESPACE, HOST or REPLICA.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ZshComplete,
    add_completion_class,
    split_arg_string,
)

from hasched.cli.options.client import client_for, load_client, url_flag
from hasched.cli.task_samples import first_tasks
from hasched.errors import HaschedError
from hasched.spec.names import ALL_NAMESPACES, one_namespace

if TYPE_CHECKING:
    from hasched.client import Client

VARIABLE = "_HASCHED_COMPLETE"
CONNECT_SECONDS = 0.3
ANSWER_SECONDS = 2.0
# With more jobs than this to choose from, a task's ID is completed only as far as its job.
MAX_JOBS_SEARCHED = 5
MAX_TASKS_A_JOB = 200

# A shell puts the choice on the command line unquoted.
_SHELL_SAFE = re.compile(r"[\w.:@-]+", re.ASCII)


@add_completion_class
class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """bash breaks words at `:`, `=` and `@`, which would split a --url or a full name."""
        *words, last = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
        line = re.sub(r"\n([:=]+)\n", r"\1", "\n".join([*words, last]))
        self._is_after_at = bool(re.search(r"\n@\n?.*\Z", line))
        line = re.sub(r"\n@\n?", "@", line)
        *words, last = line.split("\n")
        return split_arg_string(" ".join(words[1:])), "".join(split_arg_string(last))

    def format_completion(self, item: CompletionItem) -> str:
        """bash replaces a word that it has broken at `@` only from there on."""
        if self._is_after_at and "@" in item.value:
            item = CompletionItem(item.value[item.value.index("@") :], item.type)
        return super().format_completion(item)


_SHELLS = {"bash": _Bash, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script with which Tab completes commands, flags, and the cluster's names and IDs.

    Put your shell's line in ~/.bashrc, ~/.zshrc (after compinit) or config.fish.

    \b
    Examples:
      eval "$(hasched completion bash)"
      eval "$(hasched completion zsh)"
      hasched completion fish | source
    """
    click.echo(_SHELLS[shell](ctx.find_root().command, {}, "hasched", VARIABLE).source())


def offer_names(command: click.Command) -> None:
    """Makes the command's parameters that name things complete from the cluster."""
    for parameter in command.params:
        spelling = parameter.metavar or (parameter.name or "").upper()
        if spelling in _SOURCES and parameter.type is click.STRING:
            parameter.type = _NameInCluster(_SOURCES[spelling])
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        offer_names(subcommand)


class _NameInCluster(click.types.StringParamType):
    def __init__(self, source: Callable[[Client, str], Iterable[str]]) -> None:
        self._source = source

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        load_client()
        from hasched.client.addresses import replica_urls

        names: list[str] = []
        with suppress(HaschedError):
            urls = replica_urls(url_flag(ctx))
            # Checked first, since the client would wait a second for a cluster that is down.
            if url := next(filter(_is_listening, urls), None):
                with client_for(ctx, url, timeout=ANSWER_SECONDS) as client:
                    client.namespace = client.namespace or ALL_NAMESPACES
                    names = list(dict.fromkeys(self._source(client, incomplete)))
        fitting = (name for name in names if name.startswith(incomplete))
        return [CompletionItem(name) for name in fitting if _SHELL_SAFE.fullmatch(name)]


def _is_listening(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(OSError), socket.create_connection((parts.hostname, port), CONNECT_SECONDS):
        return True
    return False


def _jobs(client: Client, typed: str) -> Iterable[str]:
    """Bare names in the chosen namespace. Full ones with none chosen, or after an `@`."""
    name, is_full, _ = typed.partition("@")
    if is_full:
        client.namespace = ALL_NAMESPACES
        return (f"{job.name}@{job.namespace}" for job in client.jobs(q=name))
    chosen = one_namespace(client.namespace)
    return (job.name if chosen else job.full_name for job in client.jobs(q=name))


def _tasks(client: Client, typed: str) -> Iterable[str]:
    """Searches only the jobs that fit: a task's ID starts with its job's full name and a dot."""
    if "@" in typed:
        client.namespace = ALL_NAMESPACES
    jobs = [
        job.full_name
        for job in client.jobs(q=re.split("[.@]", typed)[0])
        if f"{job.full_name}.".startswith(typed[: len(job.full_name) + 1])
        and job.counts.launching + job.counts.running + job.counts.stopping + job.counts.unreachable
    ]
    if len(jobs) > MAX_JOBS_SEARCHED:
        return (f"{job}." for job in jobs)
    pages = (first_tasks(client, job, MAX_TASKS_A_JOB, live="true", q=typed) for job in jobs)
    return (task.id for page in pages for task in page.tasks)


def _hosts(client: Client, typed: str) -> Iterable[str]:
    """The agents' hosts, and drained hosts, which may have no agent any more."""
    drained = [drain.host for drain in client.drains()]
    return [*drained, *(agent.host for agent in client.agents(q=typed).agents)]


def _namespaces(client: Client, _: str) -> Iterable[str]:
    return (namespace.name for namespace in client.namespaces())


def _replicas(client: Client, _: str) -> Iterable[str]:
    return sorted(replica.name for replica in client.cluster().replicas)


def _jobs_or_tasks(client: Client, start: str) -> Iterable[str]:
    """Offers tasks only if no job's name fits, so that a unique job name completes at once."""
    jobs = [name for name in _jobs(client, start) if name.startswith(start)]
    return jobs or _tasks(client, start)


_SOURCES = {
    **dict.fromkeys(("JOB", "[JOB | TASK | purge ID]"), _jobs),
    "JOB|TASK": _jobs_or_tasks,
    "TASK": _tasks,
    "NAMESPACE": _namespaces,
    "HOST": _hosts,
    "REPLICA": _replicas,
}
