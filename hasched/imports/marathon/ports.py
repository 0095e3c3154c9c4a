"""An app's network and ports, from any of Marathon's forms."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from hasched.imports.fields import Fields
from hasched.spec import values
from hasched.spec.units import quote

MAX_PORT = 65_535

_IMPLIED = "default"
_PROTOCOLS = ("tcp", "udp", "udp,tcp", "tcp,udp")
_NO_NETWORK_LABELS = "a network takes no labels; configure it on the agents"
_NO_OWN_ADDRESS = "a task has no address of its own; reach it at its agent's ports"


@dataclass
class Port:
    written_name: str = ""
    host: int = 0
    """0 is any free port."""
    inside: int = 0
    """Where it leads in a bridged container. 0 keeps the host's number."""
    service: int = 0
    protocol: str = "tcp"
    name: str = ""

    @property
    def is_implied(self) -> bool:
        """Marathon gives this port to an app that mentions none, and its API then shows it."""
        return self.written_name == _IMPLIED


@dataclass
class Network:
    is_bridge: bool
    ports: list[Port]


def read_network(
    app: Fields, container: Fields, docker: Fields, variables: Collection[str]
) -> Network:
    """`variables` are the app's own, which no port's variable may replace."""
    is_bridge = _has_own_network(app, docker)
    ports = _defined_ports(app, are_host_ports=app.flag("requirePorts") and not is_bridge)
    owner = container if container.raw("portMappings") or "portMappings" not in docker else docker
    if docker.raw("portMappings") != owner.raw("portMappings"):
        docker.lose_if_set("portMappings", "container.portMappings is used in its place")
    if is_bridge:
        mapped = [_mapped_port(mapping) for mapping in owner.sections("portMappings")]
        if "portMappings" not in owner:
            mapped = [Port(_IMPLIED)]
        # Beside mappings, the definitions only repeat their service ports, or ask for more.
        ports = mapped + (ports or [])[len(mapped) :]
    elif owner.raw("portMappings"):
        owner.note("portMappings", "left out, as Marathon ignores them on the host's network")
    if ports is None:
        ports = [Port(_IMPLIED)]
    if is_bridge and not docker:
        is_bridge = False
        app.lose("networks", "only an image can have a bridge; the job is on the host's network")
        for port in ports:
            port.inside = 0
    _make_unique(app, ports, variables)
    if services := [str(port.service) for port in ports if port.service not in (0, port.host)]:
        field = "ports" if "ports" in app else "portDefinitions"
        app.note(
            f"{owner.path}.portMappings" if is_bridge else field,
            f"nothing listens on a service port ({', '.join(services)}); "
            "point your load balancer at /v1/discovery",
        )
    return Network(is_bridge, ports)


def _has_own_network(app: Fields, docker: Fields) -> bool:
    old = docker.word("network", ("HOST", "BRIDGE", "USER", "NONE"))
    if old == "USER":
        docker.lose("network", _NO_OWN_ADDRESS)
    elif old == "NONE":
        docker.lose("network", "a container cannot be cut off; the job is on docker's bridge")
    is_own = old != "HOST"
    address = app.raw("ipAddress")
    if address is not None and ("network" not in docker or old == "USER"):
        app.lose("ipAddress", _NO_OWN_ADDRESS)
        is_own = True
    elif isinstance(address, dict) and any(address.get(key) for key in ("labels", "groups")):
        app.lose("ipAddress", _NO_NETWORK_LABELS)
    for network in app.sections("networks"):
        mode = network.word("mode", ("container", "container/bridge", "host"))
        network.lose_if_set("labels", _NO_NETWORK_LABELS)
        if mode == "container":
            network.lose("", _NO_OWN_ADDRESS)
        is_own |= mode != "host"
    return is_own


def _defined_ports(app: Fields, are_host_ports: bool) -> list[Port] | None:
    if "portDefinitions" in app:
        app.skip("ports")  # The API repeats the numbers there.
        ports = [
            _with_common_fields(Port(service=each.whole("port", 0, MAX_PORT)), each)
            for each in app.sections("portDefinitions")
        ]
    elif "ports" in app:
        numbers = app.items("ports")
        ports = [Port(service=numbers.whole(index, 0, MAX_PORT)) for index in numbers]
    else:
        return None
    for port in ports if are_host_ports else ():
        port.host = port.service
    return ports


def _mapped_port(mapping: Fields) -> Port:
    port = Port(
        host=mapping.whole("hostPort", 0, MAX_PORT),
        inside=mapping.whole("containerPort", 0, MAX_PORT),
        service=mapping.whole("servicePort", 0, MAX_PORT),
    )
    _with_common_fields(port, mapping)
    mapping.skip("networkNames")  # Such networks are reported themselves.
    port.inside = port.inside or port.host
    if "," in port.protocol:
        mapping.lose("protocol", "a port is mapped for TCP or UDP, not both; add one for UDP")
        port.protocol = "tcp"
    elif port.protocol == "udp" and not port.inside:
        mapping.lose("protocol", "a UDP port needs a number inside; give it one in container.ports")
        port.protocol = "tcp"
    return port


def _with_common_fields(port: Port, fields: Fields) -> Port:
    port.written_name = fields.text("name")
    port.protocol = fields.word("protocol", _PROTOCOLS)
    fields.lose_if_set("labels", "a port has no labels or virtual IP; find tasks at /v1/discovery")
    return port


def _make_unique(app: Fields, ports: list[Port], variables: Collection[str]) -> None:
    """Gives each port a name, a variable and a number that no other has."""
    taken, numbers = set(variables), set()
    for port in ports:
        with suppress(ValueError):
            if values.port_variable(values.port_name(port.written_name)) not in taken:
                port.name = port.written_name
                taken.add(values.port_variable(port.name))
    for index, port in enumerate(ports):
        if not port.name:
            port.name = f"port{index}"
            while values.port_variable(port.name) in taken:
                port.name += "_"
            taken.add(values.port_variable(port.name))
            if port.written_name and not port.is_implied:
                cause = f"{quote(port.written_name)} is not a valid name, or its variable is taken"
                app.note(f"port {index}", f"{cause}; the port is named {port.name}")
        if port.host and port.host in numbers:
            app.lose(f"port {index}", f"two ports cannot share {port.host}; this one gets any")
            port.host = 0
        numbers.add(port.host)
