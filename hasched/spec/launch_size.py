"""How much of a command and its variables Mesos can hand to a task.

Outside Docker, Mesos starts a process by writing its command and environment as JSON into one
argument, and Linux takes no argument of 128 KiB or more.
"""

import json
from collections.abc import Iterable, Mapping
from itertools import chain

from hasched.spec.conflicts import count_references

ARGUMENT_BYTES = 128 * 1024
# The rest is for the agent's variables, the scheduler's short ones, and the wrapper script.
MAX_LAUNCH_BYTES = 122 * 1024
# What a gang's member adds to HASCHED_HOSTS or HASCHED_PEERS, if its host has a short name.
GANG_ADDRESS_BYTES = 16
# The JSON around one variable's name and value.
VARIABLE_BYTES = len('{"name":,"type":"VALUE","value":},')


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
    """What is left of the limit, for variables that are written `copies` times or as arguments."""
    size = json_bytes([command] if isinstance(command, str) else command)
    if isinstance(command, tuple):
        size += count_references(command, env).env_bytes
    variables = json_bytes(chain(*env.items())) + address_lists * instances * GANG_ADDRESS_BYTES
    if as_arguments:
        return MAX_LAUNCH_BYTES - size - variables
    return (MAX_LAUNCH_BYTES - size) // copies - variables - VARIABLE_BYTES * len(env)
