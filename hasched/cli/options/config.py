"""The --config flag, and errors that name the place where a faulty setting was given."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hasched.errors import HaschedError


def config_option(callback: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="HASCHED_CONFIG",
        metavar="FILE",
        help="A TOML file whose keys are the flags of `serve`.",
    )
    @functools.wraps(callback)
    def naming(*arguments: Any, **parameters: Any) -> None:
        try:
            callback(*arguments, **parameters)
        except HaschedError as error:
            if str(error).startswith("--"):
                error.args = (name_sources(str(error), parameters["config"]),)
            raise

    return naming


def name_sources(
    message: str, config: Path | None, variables: Mapping[str, str] = os.environ
) -> str:
    """Rewrites the flags in an error to the variable or config key that gave each value."""
    from hasched.api.settings import Settings, read_table

    context = click.get_current_context()
    spellings = {key.replace("-", "_"): key for key in read_table(config)} if config else {}

    def source(flag: re.Match[str]) -> str:
        key = flag[1].replace("-", "_")
        is_typed = context.get_parameter_source(key) is ParameterSource.COMMANDLINE
        if is_typed or key not in Settings.model_fields:
            return flag[0]
        if variables.get(variable := f"HASCHED_{key.upper()}"):
            return variable
        return f"`{spellings[key]}` in {config}" if key in spellings else flag[0]

    return "\n".join(
        re.sub(r"(?<!\S)--([a-z-]+)", source, line) if line.startswith("--") else line
        for line in message.split("\n")
    )
