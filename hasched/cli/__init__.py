"""The `hasched` command: its table of subcommands, and how errors become exit codes.

A subcommand's module is imported only when it runs, which keeps start-up fast.
"""

import io
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from hasched.cli.output.escaping import as_lines
from hasched.cli.output.suggested_commands import for_this_shell
from hasched.errors import HaschedError, InvalidInput, InvalidJob

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2

# Heading -> command -> the module in this package that defines it, and its line in the help.
_SECTIONS = {
    "Run work": {
        "apply": ("jobs.apply", "Make jobs match their files."),
        "validate": ("jobs.validate", "Check job files, with no cluster."),
        "run": ("jobs.run", "Run a command once and show its output."),
        "import": ("jobs.importing", "Print job files for another scheduler's jobs."),
        "schema": ("jobs.schema", "Print a file's JSON Schema, for editors."),
    },
    "Look": {
        "jobs": ("jobs.status", "List the jobs."),
        "status": ("jobs.status", "Show a job, its runs and its tasks."),
        "why": ("jobs.why", "Say what keeps a job from its goal."),
        "runs": ("jobs.runs", "List a batch job's runs, and the skipped ones."),
        "versions": ("jobs.versions", "Show what changed in each version of a job."),
        "logs": ("tasks.logs", "Show what a job's tasks have printed."),
        "events": ("cluster.events", "Show what has happened, or follow it."),
        "audit": ("cluster.audit", "Show who has changed what."),
        "agents": ("cluster.agents", "List the agents, and what is in use on each."),
        "messages": ("tasks.messages", "Show the messages to and from a task's executor."),
        "volumes": ("cluster.volumes", "List persistent volumes, or destroy one."),
        "strays": ("tasks.strays", "List, adopt or kill live tasks with no record."),
    },
    "Act on a job or a task": {
        "scale": ("jobs.services", "Change a service's number of instances."),
        "restart": ("jobs.services", "Replace a service's tasks, a few at a time."),
        "promote": ("jobs.services", "Let the canaries' version go on to every rank."),
        "rollback": ("jobs.services", "Go back to an earlier version."),
        "trigger": ("jobs.control", "Start one more run of a batch job."),
        "retry": ("jobs.mending", "Run only the failed ranks of a run again."),
        "backfill": ("jobs.backfill", "Run a batch job for a range of past dates."),
        "mark-succeeded": ("jobs.mending", "Take finished ranks as succeeded."),
        "stop": ("jobs.control", "Stop a job, or one run."),
        "start": ("jobs.control", "Undo a stop, or release a held run."),
        "delete": ("jobs.control", "Stop a job and forget it."),
        "kill": ("tasks.control", "Stop a task, and place its rank again."),
        "abandon": ("tasks.control", "Declare a task of unknown fate lost."),
        "send": ("tasks.messages", "Send a message to a task's executor."),
    },
    "Share the cluster": {
        "namespaces": ("cluster.namespaces", "Show each namespace's use against its quota."),
        "namespace": ("cluster.namespaces", "Define, show or delete a namespace."),
    },
    "Keep secrets": {
        "secrets": ("secrets.commands", "List the secrets, and the jobs that use each."),
        "secret": ("secrets.commands", "Set, rotate or delete a secret."),
    },
    "Send events elsewhere": {
        "webhooks": ("cluster.webhooks", "List the webhooks, and how each is doing."),
        "webhook": ("cluster.webhooks", "Add, test or remove a webhook."),
    },
    "Steer the cluster": {
        "cluster": ("cluster.control", "Show the replicas, and who leads."),
        "handover": ("cluster.control", "Make a standby the leader."),
        "pause": ("cluster.control", "Launch and stop nothing automatically."),
        "resume": ("cluster.control", "Undo a pause."),
        "drain": ("cluster.drains", "Move work off a host."),
        "undrain": ("cluster.drains", "Undo a drain."),
        "framework": ("cluster.control", "Leave Mesos, or register afresh."),
    },
    "Run replicas": {
        "dev": ("setup.dev", "Run a whole cluster on this machine."),
        "init": ("setup.init", "Create the store in ZooKeeper."),
        "migrate": ("setup.migrate", "Create it from a running Marathon instead."),
        "serve": ("setup.serve", "Run one replica."),
        "token": ("setup.token", "Add, list or remove the API's tokens."),
    },
    "Balance load": {
        "haproxy": ("cluster.balancer", "Run HAProxy in front of services."),
    },
    "Check and recover": {
        "doctor": ("doctor.command", "Check ZooKeeper, Mesos and the replicas."),
        "drill": ("drill.command", "Prove failover on a live cluster."),
        "state": ("state", "Back up, restore, dump or verify the store."),
    },
    "Set up your shell": {
        "completion": ("completion", "Print a script that lets Tab complete."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}
# Whoever puts --namespace before one of these expects less than it would do.
_WIDER_THAN_A_NAMESPACE = {*_SECTIONS["Steer the cluster"], "token", "state", "migrate"} - {
    "cluster"
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        # `import` is a keyword, so no function can have its name.
        function = "importing" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = getattr(module, function)
        if ctx.resilient_parsing:  # set during shell completion
            import_module(f"{__name__}.completion").offer_names(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """Overridden because click would import every command to get its line of help."""
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if "_HASCHED_COMPLETE" in os.environ:
            import_module(f"{__name__}.completion")  # registers our bash word splitting
        return super().main(*args, **kwargs)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for near in get_close_matches(args[0], _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, section in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), e[1]) for name, e in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HaschedError as error:
            # A job's problems start with file and line, where editors look for them.
            label = "" if isinstance(error, InvalidJob) else "Error: "
            click.echo(label + as_lines(for_this_shell(str(error))), err=True)
            ctx.exit(EXIT_BAD_INPUT if isinstance(error, InvalidInput) else EXIT_FAILED)


@click.group("hasched", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--url", metavar="URL[,URL...]", help="The replicas to talk to.  [env: HASCHED_URL]")
@click.option(
    "--namespace", metavar="NAMESPACE", help="The namespace to work in.  [env: HASCHED_NAMESPACE]"
)
@click.version_option(package_name="hasched", message="hasched %(version)s")
def main(url: str | None, namespace: str | None) -> None:
    """A highly available scheduler for Mesos.

    Exit codes: 0 done, 1 failed, 2 bad input.

    \b
    Example:
      hasched dev                 # in one terminal
      hasched run -- echo hello   # in another
    """
    command = click.get_current_context().invoked_subcommand
    if namespace is not None and command in _WIDER_THAN_A_NAMESPACE:
        raise click.UsageError(
            f"--namespace before `{command}` would not confine it; leave it out."
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape characters that the terminal's encoding lacks, rather than fail.
        sys.stdout.reconfigure(errors="backslashreplace")
