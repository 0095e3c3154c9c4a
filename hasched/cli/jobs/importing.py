"""`hasched import`, which turns other schedulers' files into job files."""

import time
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import job_files
from hasched.cli.options.namespace import chosen_namespace, in_namespace
from hasched.cli.output.escaping import as_one_line
from hasched.spec.names import one_namespace

if TYPE_CHECKING:
    from hasched.imports.results import Imported
    from hasched.spec.files import JobFile


@click.group("import")
def importing() -> None:
    """Print job files for another scheduler's apps and jobs.

    \b
    Example:
      hasched import marathon app.json > web.yaml
    """


@importing.command()
@job_files
@in_namespace
def marathon(files: "list[JobFile]") -> None:
    """Print a job for each Marathon app or pod. Needs no cluster, and changes nothing.

    A FILE is JSON: an app, a pod, a list of them, a group, or an answer of Marathon's API. `-`
    reads standard input. Each field that could not be carried over is named, on standard error
    and in a comment above its job, and the exit code is then 1. A note alone leaves it 0. With a
    namespace, each job names it.

    \b
    Example:
      hasched import marathon app.json > web.yaml
      curl -s http://marathon:8080/v2/groups | hasched import marathon - > jobs.yaml
    """
    from hasched.imports.marathon.conversion import import_apps

    _print(import_apps(*files, namespace=one_namespace(chosen_namespace())))


@importing.command()
@job_files
@in_namespace
def chronos(files: "list[JobFile]") -> None:
    """Print a batch job for each Chronos or Metronome job. Needs no cluster, and changes nothing.

    A FILE is JSON: a job, or a list of jobs as either API gives it. `-` reads standard input.
    Import parents and their children together. Each field that could not be carried over is
    named, on standard error and in a comment above its job, and the exit code is then 1. A note
    alone leaves it 0. With a namespace, each job names it.

    \b
    Example:
      curl -s http://chronos:4400/v1/scheduler/jobs | hasched import chronos - > jobs.yaml
      curl -s 'http://metronome:9000/v1/jobs?embed=schedules' | hasched import chronos -
    """
    from hasched.imports.chronos.conversion import import_jobs

    _print(import_jobs(*files, namespace=one_namespace(chosen_namespace()), now=time.time()))


def _print(imports: "list[Imported]") -> None:
    from hasched.imports.writing import as_job_file

    click.echo(as_job_file(imports).encode(), nl=False)
    for imported in imports:
        for remark in imported.remarks:
            click.echo(as_one_line(f"{imported.file}: {imported.id}: {remark}"), err=True)
    if any(imported.losses for imported in imports):
        click.get_current_context().exit(1)
