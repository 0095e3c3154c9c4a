"""`python -m chaos`: the table of its commands."""

from importlib import import_module

import click

from hasched.errors import HaschedError

_MODULES = {
    "list": "chaos.real.command",
    "run": "chaos.real.command",
    "soak": "chaos.real.command",
    "sim": "chaos.sim.command",
    "planted": "chaos.sim.command",
    "model": "chaos.model.command",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(_MODULES[cmd_name])).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except HaschedError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Try to break hasched's promises. docs/chaos.md explains each command."""


if __name__ == "__main__":
    main(prog_name="python -m chaos")
