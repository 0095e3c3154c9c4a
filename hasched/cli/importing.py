"""`hasched import`, which turns other schedulers' files into job files."""

import click


@click.group("import")
def importing() -> None:
    """Print job files for another scheduler's apps.

    \b
    Example:
      hasched import marathon app.json > web.yaml
    """
