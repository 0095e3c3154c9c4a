"""The options of `hasched run`, and the job that they describe."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import click

from hasched.cli.options.assignments import read_assignments
from hasched.errors import InvalidInput
from hasched.spec.units import quote

# Each option's place in a job file.
_KEYS = {
    "cpus": "resources.cpus",
    "mem": "resources.mem",
    "image": "container.image",
}
_NOT_FOR_RUN = {
    "name": "use --name",
    "namespace": "use --namespace",
    **dict.fromkeys(
        ("kind", "schedule", "after", "params"),
        "`hasched run` runs a batch job once, and now; put other jobs in a file",
    ),
}


def _pairs(name: str, key: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(
        name, key, metavar=metavar, multiple=True, callback=read_assignments, help=text
    )


_OPTIONS = (
    click.option("-n", "--instances", metavar="N", help="Ranks to run.  [default: 1]"),
    click.option("--cpus", metavar="CPUS", help="For each rank.  [default: 0.1]"),
    click.option(
        "--mem", metavar="SIZE", help="For each rank, as in 512 or 1GiB.  [default: 128MiB]"
    ),
    click.option("--image", metavar="IMAGE", help="The container's image."),
    _pairs("--env", "env", "NAME=VALUE", "A variable. Repeatable."),
    _pairs("--secret", "secrets", "NAME=SECRET", "A variable with a secret's value. Repeatable."),
    click.option("--role", metavar="ROLE", help="The Mesos role whose resources it uses."),
    click.option(
        "--constraint",
        "constraints",
        metavar="RULE",
        multiple=True,
        help="As in 'rack = a'. Repeatable.",
    ),
    click.option("--retries", metavar="N", help="For each rank.  [default: 0]"),
    click.option("--gang", is_flag=True, help="All ranks start, fail and retry together."),
    click.option("--preemptible", is_flag=True, help="It may borrow idle room, and be evicted."),
    _pairs(
        "--set",
        "settings",
        "KEY=VALUE",
        "Any other key of a job file, with its value in YAML, as in timeout=1h or "
        "container.runtime=mesos. Repeatable.",
    ),
)


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)


def job_keys(command: tuple[str, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of the job, as a file would have them."""
    keys: dict[str, Any] = {}
    given = {**options, "command": command[0] if len(command) == 1 else command}
    settings = given.pop("settings")
    for option, value in given.items():
        if value not in (None, False, (), {}):
            _put(keys, _KEYS.get(option, option).split("."), value)
    for key, text in settings.items():
        path = key.split(
            ".", 1 if key.startswith(("env.", "labels.", "secrets.", "files.")) else -1
        )
        if advice := _NOT_FOR_RUN.get(path[0]):
            raise InvalidInput(f"--set {path[0]}: {advice}")
        _put(keys, path, _read_value(key, text))
    if not keys.keys() & {"command", "container", "executor"}:
        raise click.UsageError("Give a COMMAND, or an --image whose entrypoint is to run.")
    return keys


def _put(keys: dict[str, Any], path: list[str], value: object) -> None:
    nested = reduce(lambda inner, step: {step: inner}, reversed(path), value)
    if clash := next(_merge(keys, nested, ""), None):
        raise InvalidInput(f"--set: {quote(clash)} is given twice; keep one")


def _merge(keys: dict[str, Any], more: Any, prefix: str) -> Iterator[str]:
    """Yields each key that has a value already."""
    for key, value in more.items():
        if key not in keys:
            keys[key] = value
        elif isinstance(keys[key], dict) and isinstance(value, dict):
            yield from _merge(keys[key], value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _read_value(key: str, text: str) -> object:
    from hasched.spec.yaml_reader import LineError, read_items

    errors: list[LineError] = []
    indented = "".join(f"\n  {line}" for line in text.split("\n"))
    try:
        items = list(read_items(f"value:{indented}", errors, None, {}))
    except LineError as error:
        errors.append(error)
    if errors:
        raise InvalidInput(f"--set {quote(key)}: {errors[0]}")
    return items[0][1]["value"]
