"""An app's network and ports, from any of Marathon's forms."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from hasched.imports.docker import join_network, network_in_parameters, read_networks
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.task import read_labels
from hasched.spec import values
from hasched.spec.units import quote

MAX_PORT = 65_535

# Marathon gives a port of this name to an app that mentions none, and its API then shows it.
_IMPLIED = "default"
_PROTOCOLS = {"tcp": "tcp", "udp": "udp", "udp,tcp": "tcp+udp", "tcp,udp": "tcp+udp"}


@dataclass
class Port:
    written_name: str = ""
    host: int | None = 0
    """0 is any free port. None is no port of the agent's, which only a named network allows."""
    inside: int = 0
    """Where it leads in the task's own network. 0 keeps the host's number."""
    service: int = 0
    protocol: str = "tcp"
    labels: dict[str, str] = field(default_factory=dict)
    name: str = ""

    @property
    def on_host(self) -> str:
        """Its number on the agent, as a variable's value."""
        return str(self.host or f"$({values.port_variable(self.name)})")


@dataclass
class Network:
    name: str
    """As in a job's `container.network`."""
    ports: list[Port]

    @property
    def is_own(self) -> bool:
        return self.name != "host"

    def name_of(self, written: str) -> str | None:
        """The job's name for one of these ports."""
        return next((p.name for p in self.ports if written and p.written_name == written), None)


def read_network(app: Fields, container: Fields, docker: Fields) -> Network:
    address = app.section("ipAddress")
    declared = read_networks(app, _older_network(app, address, docker))
    is_own = declared != "host"
    ports = _defined_ports(app, are_host_ports=app.flag("requirePorts") and not is_own)
    owner = container if container.raw("portMappings") or "portMappings" not in docker else docker
    if docker.raw("portMappings") != owner.raw("portMappings"):
        docker.lose_if_set("portMappings", "container.portMappings is used in its place")
    if is_own:
        mapped = [_mapped_port(mapping) for mapping in owner.sections("portMappings")]
        mapped += map(_discovered_port, address.section("discovery").sections("ports"))
        if not mapped and "portMappings" not in owner and declared != "none":
            mapped = [Port(_IMPLIED, host=None)]
        # Beside mappings, the definitions only repeat their service ports, or ask for more.
        ports = mapped + (ports or [])[len(mapped) :]
    elif owner.raw("portMappings"):
        owner.note("portMappings", "left out, as Marathon ignores them on the host's network")
    ports = [Port(_IMPLIED)] if ports is None else ports
    if services := [str(port.service) for port in ports if port.service not in (0, port.host)]:
        key = "ports" if "ports" in app else "portDefinitions"
        app.note(
            f"{owner.path}.portMappings" if is_own else key,
            f"nothing listens on a service port ({', '.join(services)}); "
            "point your load balancer at /v1/discovery",
        )
    return Network(network_in_parameters(docker) or declared, ports)


def add_ports(job: Keys, owner: Fields, network: Network, variables: Collection[str]) -> None:
    """`variables` are the tasks' own, which no port's variable may replace."""
    if network.is_own and "container" not in job:
        owner.lose("networks", "only a job with an image has a network; it is on the host's")
        network.name = "host"
    if network.name == "bridge":
        for port in network.ports:
            port.host = port.host or 0
    elif not network.is_own:
        for port in network.ports:
            port.host, port.inside = port.host or 0, 0
    elif mapped := [port for port in network.ports if port.host is not None]:
        job["container"]["publish"] = True
        if len(mapped) < len(network.ports):
            owner.lose("networks", "a job maps all its ports to the agent or none; this maps all")
    if "container" in job:
        join_network(job, network.name)
    _make_unique(owner, network.ports, variables)
    job["ports"], job["discovery"] = {}, {}
    for port in network.ports:
        job["ports"][port.name] = port.host or "any"
        shown: Keys = {"labels": port.labels} if port.labels else {}
        if port.inside:
            number = port.inside if port.protocol == "tcp" else f"{port.inside}/{port.protocol}"
            job["container"]["ports"][port.name] = number
        elif port.protocol != "tcp":
            shown["protocol"] = port.protocol
        if shown:
            job["discovery"][port.name] = shown


def port_variables(network: Network) -> dict[str, str]:
    """Those that Marathon gives to an app's task."""
    on_host = [port.on_host for port in network.ports if port.host is not None or not port.inside]
    variables = {"PORT": on_host[0], "PORTS": ",".join(on_host)} if on_host else {}
    for index, port in enumerate(network.ports):
        number = str(port.inside) if port.host is None and port.inside else port.on_host
        variables[f"PORT{index}"] = number
        if asked_for := port.inside if network.is_own else port.service:
            variables[f"PORT_{asked_for}"] = number
        if re.fullmatch(r"\w+", port.written_name, re.ASCII):
            variables[f"PORT_{port.written_name.upper()}"] = number
    return variables


def read_port_labels(port: Fields) -> dict[str, str]:
    labels = read_labels(port.section("labels"))
    if any(name.upper().startswith("VIP") for name in labels):
        port.note("labels", "hasched shows this to Mesos; the virtual IP itself is DC/OS's work")
    return labels


def _older_network(app: Fields, address: Fields, docker: Fields) -> str:
    """What `docker.network` and `ipAddress` say."""
    mode = docker.word("network", ("HOST", "BRIDGE", "USER", "NONE")).lower()
    name = address.text("networkName")
    for key in ("labels", "groups"):
        address.lose_if_set(key, "a network takes no labels; configure it on the agents")
    if mode != "user" and ("network" in docker or "ipAddress" not in app):
        address.skip("discovery")
        return mode
    if not name:
        app.lose("ipAddress.networkName", "name the network, which was --default_network_name")
    return name or "bridge"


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
    host = mapping.whole("hostPort", None, MAX_PORT)
    inside = mapping.whole("containerPort", 0, MAX_PORT) or host or 0
    port = Port(host=host, inside=inside, service=mapping.whole("servicePort", 0, MAX_PORT))
    mapping.skip("networkNames")  # A second network is reported itself.
    return _with_common_fields(port, mapping)


def _discovered_port(fields: Fields) -> Port:
    return _with_common_fields(Port(host=None, inside=fields.whole("number", 0, MAX_PORT)), fields)


def _with_common_fields(port: Port, fields: Fields) -> Port:
    port.written_name = fields.text("name")
    port.protocol = _PROTOCOLS[fields.word("protocol", tuple(_PROTOCOLS))]
    port.labels = read_port_labels(fields)
    return port


def _make_unique(owner: Fields, ports: list[Port], variables: Collection[str]) -> None:
    """Gives each port a name, a variable and a number that no other has."""
    taken, numbers = set(variables), set()
    for port in ports:
        with suppress(ValueError):
            variable = values.port_variable(values.port_name(port.written_name))
            if variable not in taken:
                port.name = port.written_name
                taken.add(variable)
    for index, port in enumerate(ports):
        if not port.name:
            port.name = f"port{index}"
            while values.port_variable(port.name) in taken:
                port.name += "_"
            taken.add(values.port_variable(port.name))
            if port.written_name not in ("", _IMPLIED):
                cause = f"{quote(port.written_name)} is not a valid name, or its variable is taken"
                owner.note(f"port {index}", f"{cause}; the port is named {port.name}")
        if port.host and port.host in numbers:
            advice = "this one gets any; for TCP and UDP, write one port as in 53/tcp+udp"
            owner.lose(f"port {index}", f"two ports cannot share {port.host}, so {advice}")
            port.host = 0
        numbers.add(port.host)
