"""The `token` command."""

import click

token = click.Group("token")
