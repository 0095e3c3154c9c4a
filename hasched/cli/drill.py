"""The `drill` command."""

import click

drill = click.Group("drill")
