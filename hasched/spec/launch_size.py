"""How large a task's launch is: in bytes for Mesos, and in time for the leader.

Outside Docker, Mesos starts a process by writing its command and environment as JSON into one
argument, and Linux takes no argument of 128 KiB or more.

A launch's *cost* is the leader's time to build it, counted in ordinary launches. A step launches up
to a total cost, so that no job can block the loop long enough to cause a failover.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

REFERENCE = re.compile(r"\$\(([\w.-]+)\)", re.ASCII)  # $(NAME), in a command given as a list
_ADDRESSES = ("HASCHED_HOSTS", "HASCHED_PEERS", "HASCHED_SERVICE_")


ARGUMENT_BYTES = 128 * 1024
# The rest is for the agent's variables, the scheduler's short ones, and the wrapper script.
MAX_LAUNCH_BYTES = 122 * 1024
# What a gang's member adds to HASCHED_HOSTS or HASCHED_PEERS, if its host has a short name.
GANG_ADDRESS_BYTES = 16
# The JSON around one variable's name and value.
VARIABLE_BYTES = len('{"name":,"type":"VALUE","value":},')
# A number follows. The shell that starts a task finds the content of a file there.
FILE_VARIABLE = "HASCHED_FILE_"
# The script that writes one file, apart from its path.
_FILE_SCRIPT_BYTES = 100


# A gang is launched in one step, so its total cost needs a limit of its own.
MAX_GANG_LAUNCH_COST = 5_000

_TEXTS_PER_TASK = 50
_BYTES_PER_TASK = 16 * 1024
_TEXTS_PER_PORT = 5  # it is a resource, a variable and more
_TASKS_PER_ADDRESS_LIST = 2
_NOT_SENT = ("constraints", "after", "data_per_rank")


class References(NamedTuple):
    """The $(NAME)s in a command: their number, and what they expand to."""

    uses: int
    env_bytes: int
    address_lists: int


def count_references(words: Iterable[str], env: Mapping[str, str]) -> References:
    uses = Counter(name for word in words for name in REFERENCE.findall(word))
    size = sum(count * len(env.get(name, "").encode()) for name, count in uses.items())
    lists = sum(count for name, count in uses.items() if name.startswith(_ADDRESSES))
    return References(uses.total(), size, lists)


def json_bytes(texts: Iterable[str]) -> int:
    return len(json.dumps(list(texts), ensure_ascii=False, separators=(",", ":")).encode())


def spare_bytes(
    command: str | tuple[str, ...],
    env: Mapping[str, str],
    *,
    address_lists: int,
    instances: int,
    as_arguments: bool,
    copies: int,
) -> int:
    """The bytes left for more variables. Mesos writes each `copies` times, or as an argument."""
    size = json_bytes([command] if isinstance(command, str) else command)
    if isinstance(command, tuple):
        size += count_references(command, env).env_bytes
    variables = json_bytes(chain(*env.items())) + address_lists * instances * GANG_ADDRESS_BYTES
    if as_arguments:
        return MAX_LAUNCH_BYTES - size - variables
    return (MAX_LAUNCH_BYTES - size) // copies - variables - VARIABLE_BYTES * len(env)


def as_variables(texts: Mapping[str, str]) -> dict[str, str]:
    """Variables that take at least the room that these files, by path, take in a launch."""
    return {" " * _FILE_SCRIPT_BYTES + shlex.quote(path): text for path, text in texts.items()}


def cost_of_texts(texts: Iterable[str]) -> float:
    return sum(1 / _TEXTS_PER_TASK + len(text) / _BYTES_PER_TASK for text in texts)


def cost_of_launch(form: Mapping[str, Any], words: Iterable[str]) -> int:
    """`form` is the job's normal form, and `words` are those in which $(NAME) is expanded."""
    sent = {key: value for key, value in form.items() if key not in _NOT_SENT}
    references = count_references(words, form.get("env", {}))
    return int(
        1
        + cost_of_texts([*_texts(sent), max(form.get("data_per_rank", [""]), key=len)])
        + (len(form.get("ports", ())) * _TEXTS_PER_PORT + references.uses) / _TEXTS_PER_TASK
        + references.env_bytes / _BYTES_PER_TASK
        + references.address_lists * _TASKS_PER_ADDRESS_LIST
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (key + text for text in _texts(item))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)
