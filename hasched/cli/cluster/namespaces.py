"""`hasched namespaces` and `namespace`: use against quota, and the definitions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import job_files, json_option, with_client
from hasched.cli.output import terminal, wording
from hasched.cli.output.differences import show_differences
from hasched.cli.output.terminal import Styled
from hasched.errors import Conflict
from hasched.spec.names import DEFAULT_NAMESPACE

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import NamespacePlan, NamespaceStatus
    from hasched.spec.files import JobFile

_USE_COLUMNS = ("RESOURCE", "USED", "GUARANTEE", "LIMIT", "BORROWED", "PREEMPTIBLE")


@click.command()
@json_option
@with_client
def namespaces(client: Client, as_json: bool) -> None:
    """List the namespaces that the token may read, with their use against their quotas.

    BORROWED is the use beyond the guarantee, which other namespaces can take back. A resource
    with `-` for its guarantee or limit is not bounded by it.

    \b
    Example:
      hasched namespaces
    """
    page = client._all_namespaces()
    for note in page.notes:
        terminal.warn(note)
    if as_json:
        terminal.print_json(page.namespaces)
        return
    rows: list[tuple[terminal.Cell, ...]] = []
    for each in page.namespaces:
        first, *rest = _use(each)
        rows.append((each.name, *first, f"{each.weight:.15g}", each.tasks, _waiting(each)))
        rows += ((each.name, *row, "", "", "") for row in rest)
    columns = ("NAMESPACE", *_USE_COLUMNS, "WEIGHT", "TASKS", "WAITING")
    terminal.table(columns, rows, spare=["PREEMPTIBLE", "TASKS", "WEIGHT"])


@click.group()
def namespace() -> None:
    """Define, show or delete a namespace: one team's jobs, secrets and volumes, and their quota.

    \b
    Example:
      hasched namespace apply examples/teams/namespaces.yaml
    """


@namespace.command()
@job_files
@click.option("--dry-run", is_flag=True, help="Show what would change; apply nothing.")
@click.option("--force", is_flag=True, help="Even if a job could then start no task.")
@json_option
@with_client
def apply(client: Client, files: list[JobFile], dry_run: bool, force: bool, as_json: bool) -> None:
    """Make namespaces match their files. `-` reads standard input.

    A mistake in any file applies none of them. A key that a file leaves out goes back to its
    default. `hasched schema namespace` describes the keys.

    It is refused if it takes away a user, a role or host access that an unfinished job needs.

    \b
    Example:
      hasched namespace apply examples/teams/namespaces.yaml --dry-run
    """
    from hasched.spec.files import load_namespaces

    specs = load_namespaces(*files)
    if dry_run or len(specs) > 1:  # so that a refusal of one applies none
        plans = [client.plan_namespace(spec, force=force) for spec in specs]
        if dry_run:
            _show_dry_run(plans, as_json)
        if refusals := [plan.refusal for plan in plans if plan.refusal]:
            raise Conflict("\n".join(refusals))
        if dry_run:
            return
    answers = []
    for spec in specs:
        answers.append(applied := client.apply_namespace(spec, force=force))
        if not as_json:
            terminal.say(f"{applied.name}: {applied.change}")
        for warning in applied.warnings:
            terminal.warn(warning)
    if as_json:
        terminal.print_json(answers)


@namespace.command()
@click.argument("name", metavar="NAMESPACE")
@json_option
@with_client
def show(client: Client, name: str, as_json: bool) -> None:
    """Show what a namespace's jobs may use, and its use against its quota.

    \b
    Example:
      hasched namespace show shop
    """
    status = client.namespace_status(name)
    if as_json:
        terminal.print_json(status)
        return
    terminal.fields(
        {
            "Name": status.name,
            "Weight": f"{status.weight:.15g}",
            "Users": ", ".join(status.users),
            "Roles": ", ".join(status.roles),
            "Host access": "yes" if status.host_access else "no",
            "Jobs": status.jobs,
            "Tasks": status.tasks,
            "Waiting": _waiting(status),
        }
    )
    terminal.say()
    terminal.table(_USE_COLUMNS, _use(status))


@namespace.command()
@click.argument("name", metavar="NAMESPACE")
@json_option
@with_client
def delete(client: Client, name: str, as_json: bool) -> None:
    """Delete a namespace that has no jobs, volumes or secrets left.

    `default` stays, and loses only its definition.

    \b
    Example:
      hasched namespace delete shop
    """
    deleted = client.delete_namespace(name)
    if as_json:
        terminal.print_json(deleted)
    elif name == DEFAULT_NAMESPACE:
        terminal.say(f"{name}: its definition is deleted, so it has no quota and no restrictions")
    else:
        terminal.say(f"{name}: deleted")
        terminal.remark("Remove its tokens too: they would reach a new namespace of this name.")


def _use(status: NamespaceStatus) -> Iterator[tuple[terminal.Cell, ...]]:
    names = {*status.used, *status.guarantee, *status.limit} or {"cpus"}
    for name in wording.in_usual_order(names):
        amounts = (
            status.used.get(name, 0),
            status.guarantee.get(name),
            status.limit.get(name),
            status.borrowed.get(name, 0) if name in status.guarantee else None,
            status.preemptible.get(name, 0),
        )
        yield name, *(None if each is None else wording.amount(name, each) for each in amounts)


def _waiting(status: NamespaceStatus) -> terminal.Cell:
    if status.guarantee_unmet:
        return Styled(f"{status.waiting}, though its guarantee has room", "yellow")
    return status.waiting


def _show_dry_run(plans: list[NamespacePlan], as_json: bool) -> None:
    for plan in plans:
        if not as_json:
            outcome = "refused" if plan.refusal else plan.change
            change = outcome if outcome == "unchanged" else f"would be {outcome}"
            terminal.say(Styled(plan.name, bold=True), f": {change}")
            show_differences(plan.differences)
        for warning in plan.warnings:
            terminal.warn(warning)
    if as_json:
        terminal.print_json(plans)
    else:
        terminal.say("Dry run: nothing was applied.")
