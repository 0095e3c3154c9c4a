"""A driver's arguments, checked, and the connections that they describe."""

import contextlib
import logging
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, WrappedLogger

from hasched.errors import HaschedError, InvalidInput
from hasched.ha.dicts import Message, as_list
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.mesos.http import ElectedMasters, ListedMasters
from hasched.ha.mesos.interface import Masters
from hasched.ha.mesos.messages import JsonCall
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper

DEFAULT_MASTER_PORT = 5050
# A new ID cannot take over the tasks of a crashed program, so without a store they end after this.
DIRECT_FAILOVER_TIMEOUT_S = 7 * 24 * 3600.0

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    """What the direct and the replicated backend share."""

    framework: Message  # the user's own dict
    master: ZooKeeperAddress | list[str]
    mesos_access: MesosAccess
    implicit_acknowledgements: bool
    timeout_s: float

    @property
    def framework_id(self) -> str | None:
        value: str | None = (self.framework.get("id") or {}).get("value")
        return value

    def framework_info(self, failover_timeout_s: float = DIRECT_FAILOVER_TIMEOUT_S) -> Message:
        """As pymesos does, it asks for offers from agents that have GPUs too."""
        return {"failover_timeout": failover_timeout_s} | with_capability(
            self.framework, "GPU_RESOURCES"
        )

    async def connect_masters(
        self, stack: contextlib.AsyncExitStack, *sessions: tuple[str, KazooZooKeeper]
    ) -> Masters:
        """`sessions` are open ones, with their hosts. Another ensemble never gets our login."""
        if not isinstance(self.master, ZooKeeperAddress):
            return ListedMasters(self.master, self.mesos_access)
        zk = dict(sessions).get(self.master.hosts)
        zk = zk or await stack.enter_async_context(KazooZooKeeper(self.master.hosts))
        return ElectedMasters(zk, self.master.path, self.mesos_access)


def has_capability(framework: Message, name: str) -> bool:
    return any(each.get("type") == name for each in as_list(framework.get("capabilities")))


def with_capability(framework: Message, name: str) -> Message:
    added = [] if has_capability(framework, name) else [{"type": name}]
    return {**framework, "capabilities": [*as_list(framework.get("capabilities")), *added]}


def subscribe_call(framework_info: Message, framework_id: str) -> JsonCall:
    info = {key: value for key, value in framework_info.items() if key != "id"}
    call: Message = {"type": "SUBSCRIBE", "subscribe": {"framework_info": info}}
    if framework_id:
        call["framework_id"] = info["id"] = {"value": framework_id}
    return JsonCall.of(call)


def parse_master(uri: str, *, has_ca: bool) -> ZooKeeperAddress | list[str]:
    """`zk://…`, or masters with commas between them, each as `host[:port]` or as a URL."""
    scheme, _, rest = (uri := str(uri or "")).partition("://")
    if scheme in ("zk", "zoo"):
        return ZooKeeperAddress.parse(f"zk://{rest}")
    if "@" in uri:
        raise InvalidInput("master_uri must not hold credentials: give `principal` and `secret`")
    return [_master_url(each.strip(), "https" if has_ca else "http") for each in uri.split(",")]


def file_setting(name: str, given: FilePath | None = None) -> Path | None:
    """The argument, or else the variable that the `hasched` command reads too."""
    path = given or os.environ.get(f"HASCHED_{name.upper()}")
    return Path(path) if path else None


def with_variable_names(message: str) -> str:
    """Messages name the command's flags. A program gives the same settings as variables."""
    flag = re.compile(r"(?<![\w-])--((?:zk|mesos)-[a-z-]*[a-z])")
    return flag.sub(lambda found: f"HASCHED_{found[1].upper().replace('-', '_')}", message)


@contextlib.contextmanager
def naming_variables() -> Iterator[None]:
    try:
        yield
    except HaschedError as error:
        error.args = (with_variable_names(str(error)),)
        raise


def seconds(name: str, value: float, least: float) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not least <= value < math.inf
    ):
        raise InvalidInput(f"{name} must be a number of seconds, at least {least:g}, not {value!r}")
    return value


def library_logger() -> FilteringBoundLogger:
    """Writes to the standard logger `hasched.ha`, so the program decides where lines go."""

    def render(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
        trace = event.pop("trace", "")
        pairs = [f"{key}={value!r}" for key, value in event.items() if key != "event"]
        line = with_variable_names(" ".join([event["event"], *pairs]))
        return "\n".join(filter(None, [line, trace.rstrip()]))

    logger: FilteringBoundLogger = structlog.wrap_logger(
        logging.getLogger("hasched.ha"),
        processors=[render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    ).bind()
    return logger


def _master_url(address: str, default_scheme: str) -> str:
    has_scheme = "://" in address
    with contextlib.suppress(ValueError):
        url = urlsplit(address if has_scheme else f"{default_scheme}://{address}")
        is_dialable = (url.hostname or "").encode("idna") and url.port != 0 and " " not in address
        if is_dialable and url.scheme in ("http", "https") and not url.path.strip("/"):
            port = "" if url.port or has_scheme else f":{DEFAULT_MASTER_PORT}"
            return f"{url.scheme}://{url.netloc}{port}"
    raise InvalidInput(f"master_uri: expected host:port, a URL or zk://…, not {address!r}")
