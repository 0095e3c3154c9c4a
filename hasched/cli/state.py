"""The `state` command."""

import click

state = click.Group("state")
