"""`hasched schema`, which needs no cluster."""

import click

from hasched.cli.output import terminal


@click.command()
@click.option("--json", is_flag=True, expose_value=False, help="Print JSON, as it does anyway.")
def schema() -> None:
    """Print the JSON Schema of a job file, with which an editor completes and checks keys.

    \b
    Example:
      hasched schema > job.schema.json
      # then start a job file with this line:
      # yaml-language-server: $schema=job.schema.json
    """
    from hasched.spec.schema import job_file_schema

    terminal.print_json(job_file_schema())
