"""`hasched import`, which turns other schedulers' files into job files."""

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import job_files
from hasched.cli.options.namespace import chosen_namespace, in_namespace
from hasched.cli.output.escaping import as_one_line
from hasched.spec.names import one_namespace

if TYPE_CHECKING:
    from hasched.spec.files import JobFile


@click.group("import")
def importing() -> None:
    """Print job files for another scheduler's apps.

    \b
    Example:
      hasched import marathon app.json > web.yaml
    """


@importing.command()
@job_files
@in_namespace
def marathon(files: "list[JobFile]") -> None:
    """Print a job for each Marathon app. Needs no cluster, and changes nothing.

    A FILE is JSON: an app, a list of apps, a group, or an answer of Marathon's API. `-` reads
    standard input. Each field that could not be carried over is named, on standard error and in
    a comment above its job, and the exit code is then 1. A note alone leaves it 0.
    With a namespace, each job names it.

    \b
    Example:
      hasched import marathon app.json > web.yaml
      curl -s http://marathon:8080/v2/groups | hasched import marathon - > jobs.yaml
    """
    from hasched.imports.marathon.conversion import import_apps
    from hasched.imports.writing import as_job_file

    imports = import_apps(*files, namespace=one_namespace(chosen_namespace()))
    click.echo(as_job_file(imports).encode(), nl=False)
    for imported in imports:
        for remark in imported.remarks:
            click.echo(as_one_line(f"{imported.file}: {imported.id}: {remark}"), err=True)
    if any(remark.is_loss for imported in imports for remark in imported.remarks):
        click.get_current_context().exit(1)
