"""The `doctor` command."""

import click

doctor = click.Group("doctor")
