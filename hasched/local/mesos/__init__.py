"""A stand-in for Mesos on one machine. `model` is its behaviour, and `server` gives it I/O."""

from hasched.local.mesos.model.resources import Resources

DEFAULT_RESOURCES = "cpus:4;mem:4096;watts:200;ports:[31000-31099]"
# Where the leading master is named in ZooKeeper.
ZOOKEEPER_ROOT = "/mesos"
# Appears in the stand-in's directory once it listens.
ADDRESSES_FILE = "stand-in.json"

# Mesos measures these where they are not given. Fixed amounts make all machines alike.
_UNLESS_GIVEN = ("cpus:4", "mem:4096", "disk:10240", "ports:[31000-31099]")


def parse_agent_resources(text: str) -> Resources:
    """The resources of an agent that is started with `--resources TEXT`."""
    given = {entry.partition(":")[0].strip() for entry in text.split(";")}
    defaults = [entry for entry in _UNLESS_GIVEN if entry.partition(":")[0] not in given]
    return Resources.parse(";".join([text, *defaults]))
