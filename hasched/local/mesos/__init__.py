"""A stand-in for Mesos on one machine. `model` is its behaviour, and `server` gives it I/O."""

import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address

from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.resources.attributes import parse_attributes
from hasched.local.mesos.model.resources.kinds import name_of
from hasched.local.ports import LOOPBACK

DEFAULT_RESOURCES = "cpus:4;mem:4096;watts:200;ports:[31000-31099]"
DEFAULT_ATTRIBUTES = ("rack:a", "rack:b", "rack:c")
# Where the leading master is named in ZooKeeper.
ZOOKEEPER_ROOT = "/mesos"
# The stand-in writes this file into its directory once it listens.
ADDRESSES_FILE = "stand-in.json"

# Mesos measures these where they are not given. Fixed amounts make all machines alike.
_UNLESS_GIVEN = ("cpus:4", "mem:4096", "disk:10240", "ports:[31000-31099]")


def parse_agent_resources(text: str) -> Resources:
    """The resources of an agent that is started with `--resources TEXT`."""
    resources = Resources.parse(text)
    # A name may be given as zero, which `resources` does not hold.
    given = {*map(name_of, resources.kinds()), *re.findall(r"(?:^|;)\s*(\w+)", text)}
    defaults = [entry for entry in _UNLESS_GIVEN if entry.partition(":")[0] not in given]
    return resources + Resources.parse(";".join(defaults))


def assign_resources(choices: Sequence[str], agents: int, *, share_ports: bool) -> list[Resources]:
    """The resources of each agent. Agents take the choices in turn."""
    parsed = map(parse_agent_resources, choices)
    shares = [each.share_ports(agents) if share_ports else [each] * agents for each in parsed]
    return [shares[index % len(shares)][index] for index in range(agents)]


def assign_attributes(choices: Sequence[str], agents: int) -> list[str]:
    """The `--attributes` of each agent. Agents take the choices in turn."""
    for choice in choices:
        parse_attributes(choice)
    return [choices[index % len(choices)] if choices else "" for index in range(agents)]


def agent_hostname(index: int) -> str:
    """The agent's own loopback address, or 127.0.0.1 on a machine that has no other."""
    address = str(IPv4Address(LOOPBACK) + index)
    with socket.socket() as trial:
        try:
            trial.bind((address, 0))
        except OSError:
            return LOOPBACK  # macOS has no other, unless an alias is added.
    return address
