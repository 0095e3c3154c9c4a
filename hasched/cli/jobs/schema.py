"""`hasched schema`, which needs no cluster."""

import click

from hasched.cli.output import terminal


@click.command()
@click.argument("kind", type=click.Choice(["job", "namespace"]), default="job")
@click.option("--json", is_flag=True, expose_value=False, help="Print JSON, as it does anyway.")
def schema(kind: str) -> None:
    """Print the JSON Schema of a job file or a namespace file, with which an editor checks keys.

    \b
    Example:
      hasched schema > job.schema.json
      # then start a job file with this line:
      # yaml-language-server: $schema=job.schema.json
      hasched schema namespace > namespace.schema.json
    """
    from hasched.spec.schema import job_file_schema, namespace_file_schema

    terminal.print_json(job_file_schema() if kind == "job" else namespace_file_schema())
