"""The settings of `hasched serve`: flags first, then HASCHED_* variables, then the TOML file."""

import contextlib
import difflib
import getpass
import os
import re
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, PlainValidator, TypeAdapter, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from hasched.errors import InvalidInput
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.tuning import FAILOVER_TIMEOUT_S
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local_access import dev_zk_auth_file
from hasched.spec.privileges import UNPRIVILEGED_USER, is_root
from hasched.spec.units import parse_duration
from hasched.web import is_loopback

MIN_TAKEOVER_AFTER_S = 0.2
MAX_TAKEOVER_AFTER_S = 60.0
_WILDCARDS = ("0.0.0.0", "::")


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _endpoint(value: object) -> Endpoint:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})", str(value), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"expected HOST:PORT, such as 127.0.0.1:8470, not {value!r}")
    return Endpoint(match[1] or match[2], int(match[3]))


def _http_url(value: object) -> str:
    text = str(value).strip().rstrip("/")
    if "@" in text:
        raise ValueError("a URL must not hold credentials")
    if re.fullmatch(r"https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:[0-9]+)?", text, re.ASCII):
        # Refuse now what would otherwise fail at each attempt to connect.
        with contextlib.suppress(ValueError):
            url = urlsplit(text)
            if (url.hostname or "").encode("idna") and url.port != 0:
                return text
    raise ValueError(f"expected a URL with no path, such as http://host:5050, not {value!r}")


def _zookeeper(value: object) -> ZooKeeperAddress:
    try:
        return ZooKeeperAddress.parse(str(value))
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _masters(value: object) -> ZooKeeperAddress | tuple[str, ...]:
    if str(value).startswith("zk:"):
        return _zookeeper(value)
    if not (urls := _list(value)):
        raise ValueError("expected zk://… or a list of http://… masters")
    return tuple(dict.fromkeys(map(_http_url, urls)))


def _list(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("expected text in quotes, or a list of such")
    return tuple(text for item in items if (text := item.strip()))


def _roles(value: object) -> tuple[str, ...]:
    roles = tuple(dict.fromkeys(_list(value)))
    if not roles or not all(re.fullmatch(r"\*|\w[\w.-]*(/\w[\w.-]*)*", r, re.ASCII) for r in roles):
        raise ValueError(f"expected Mesos roles, separated by commas, not {value!r}")
    return roles


def _name(value: object) -> str:
    if (
        not isinstance(value, str)
        or not value.strip()
        or not value.isprintable()
        or len(value) > 200
    ):
        raise ValueError(f"expected 1 to 200 printable characters, not {value!r}")
    return value


def _takeover_after(value: object) -> float:
    if not MIN_TAKEOVER_AFTER_S <= (seconds := parse_duration(str(value))) <= MAX_TAKEOVER_AFTER_S:
        raise ValueError(f"it lies between {MIN_TAKEOVER_AFTER_S:g}s and {MAX_TAKEOVER_AFTER_S:g}s")
    return seconds


def _failover_timeout(value: object) -> float:
    if (seconds := parse_duration(str(value))) <= 0:
        raise ValueError("with no failover timeout, Mesos would kill every task at each failover")
    return seconds


def _folder(value: object) -> Path:
    if not isinstance(value, str | Path) or not os.path.isdir(value):
        raise ValueError(f"expected a folder, and there is none at {str(value)!r}")
    return Path(value)


def _own_user() -> str:
    try:
        # Root is found by its ID: it may have another name, and `su` may leave USER as it was.
        return "root" if os.geteuid() == 0 else getpass.getuser()
    except (KeyError, OSError):
        raise InvalidInput(f"user {os.getuid()} has no name; set --default-user") from None


_Name = Annotated[str, PlainValidator(_name)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HASCHED_", enable_decoding=False, env_ignore_empty=True, validate_default=False
    )

    zk: Annotated[ZooKeeperAddress, PlainValidator(_zookeeper)]
    master: Annotated[ZooKeeperAddress | tuple[str, ...], PlainValidator(_masters)]
    listen: Annotated[Endpoint, PlainValidator(_endpoint)] = Endpoint("127.0.0.1", 8470)
    advertise: Annotated[str | None, PlainValidator(_http_url)] = None
    allowed_hosts: Annotated[tuple[str, ...], BeforeValidator(_list)] = ()
    allow_unauthenticated: bool = False
    insecure_no_auth: bool = False
    insecure_open_store: bool = False
    allow_root: bool = False
    name: Annotated[str | None, PlainValidator(_name)] = None
    framework_name: _Name = "hasched"
    roles: Annotated[tuple[str, ...], PlainValidator(_roles)] = ("hasched",)
    default_user: Annotated[str | None, PlainValidator(_name)] = None
    secrets_dir: Annotated[Path | None, PlainValidator(_folder)] = None
    secrets_key_file: Path | None = None
    tokens_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    zk_auth_file: Path | None = None
    zk_tls_ca: Path | None = None
    zk_tls_cert: Path | None = None
    zk_tls_key: Path | None = None
    zk_sasl_file: Path | None = None
    mesos_credentials_file: Path | None = None
    mesos_agent_credentials_file: Path | None = None
    mesos_ca: Path | None = None
    failover_timeout: Annotated[float, PlainValidator(_failover_timeout)] = FAILOVER_TIMEOUT_S
    takeover_after: Annotated[float, PlainValidator(_takeover_after)] = 3.0
    log_format: Literal["text", "json"] = "text"

    @classmethod
    def load(cls, flags: dict[str, Any], config: Path | None) -> Self:
        given = {key: value for key, value in flags.items() if value is not None}
        try:
            return cls(**{**read_config(config), **EnvSettingsSource(cls)(), **given})
        except ValidationError as error:
            raise InvalidInput("\n".join(map(_explain, error.errors()))) from None

    @model_validator(mode="after")
    def _require_auth_beyond_loopback(self) -> Self:
        if self.is_exposed and not self.tokens_file and not self.allow_unauthenticated:
            raise ValueError(
                f"--listen: anyone who can reach {self.listen} could run commands on the cluster; "
                "give --tokens-file, listen on loopback, or accept that with "
                "--allow-unauthenticated"
            )
        return self

    @model_validator(mode="after")
    def _refuse_root_by_default(self) -> Self:
        if self.default_user and is_root(self.default_user) and not self.allow_root:
            raise ValueError("--default-user: tasks may run as root only with --allow-root")
        return self

    @model_validator(mode="after")
    def _require_consistent_tls(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("--tls-cert and --tls-key go together; both may name one file")
        if self.tls_cert and (self.advertise or "").startswith("http:"):
            raise ValueError("--advertise: with --tls-cert, the URL must start with https://")
        return self

    @property
    def is_exposed(self) -> bool:
        return not is_loopback(self.listen.host)

    @property
    def is_open(self) -> bool:
        """Whether the replica accepts requests that have no token."""
        return not self.tokens_file and (self.insecure_no_auth or self.allow_unauthenticated)

    @property
    def uses_local_token(self) -> bool:
        return not self.tokens_file and not self.is_open

    @property
    def switches(self) -> dict[str, bool]:
        """The flags that turn a safe default off, and whether each is set."""
        keys = ("insecure_no_auth", "allow_unauthenticated", "insecure_open_store", "allow_root")
        return {"--" + key.replace("_", "-"): getattr(self, key) for key in keys}

    @property
    def user(self) -> str:
        user = self.default_user or _own_user()
        return UNPRIVILEGED_USER if is_root(user) and not self.allow_root else user

    def zk_access(self) -> ZooKeeperAccess:
        auth_file = self.zk_auth_file or dev_zk_auth_file(str(self.zk))
        return ZooKeeperAccess.load(
            auth_file, self.zk_tls_ca, self.zk_tls_cert, self.zk_tls_key, self.zk_sasl_file
        )

    def mesos_access(self) -> MesosAccess:
        return MesosAccess.load(
            self.mesos_credentials_file, self.mesos_ca, self.mesos_agent_credentials_file
        )

    def own_url(self, port: int) -> str:
        host = socket.getfqdn() if self.listen.host in _WILDCARDS else self.listen.host
        scheme = "https" if self.tls_cert else "http"
        return self.advertise or f"{scheme}://{Endpoint(host, port)}"

    def own_hosts(self, port: int) -> list[str]:
        advertised = urlsplit(self.own_url(port)).hostname or ""
        return [self.listen.host, advertised, *self.allowed_hosts]


def parse_setting(key: str, value: object) -> Any:
    """One setting, as `serve` would take it, for a command that needs only a few."""
    if value is None:
        return None
    try:
        return TypeAdapter(Settings.model_fields[key].rebuild_annotation()).validate_python(value)
    except ValidationError as error:
        raise InvalidInput(_explain({**error.errors()[0], "loc": (key,)})) from None


def _explain(error: Any) -> str:
    message = str(error["msg"]).removeprefix("Value error, ")
    if not error["loc"]:
        return message
    key = str(error["loc"][0])
    flag = "--" + key.replace("_", "-")
    if error["type"] == "missing":
        return f"{flag} is required (or HASCHED_{key.upper()}, or `{key}` in the --config file)"
    if error["type"] == "path_type":
        message = "expected a file's name, in quotes"
    return f"{flag}: {message}"


def read_config(path: Path | None) -> dict[str, Any]:
    """The settings in a --config file. Its keys are the flags' names, with `-` or `_`."""
    known = Settings.model_fields
    settings: dict[str, Any] = {}
    for written, value in read_table(path).items() if path else ():
        if (key := written.replace("-", "_")) not in known:
            near = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            if isinstance(value, dict):
                hint = "; the file has no [sections], so put every key at the top"
            raise InvalidInput(f"{path}: there is no setting {written!r}{hint}")
        if key in settings:
            raise InvalidInput(f"{path}: {key!r} is set twice, once with `-` and once with `_`")
        settings[key] = value
    return settings


def read_table(path: Path) -> dict[str, Any]:
    text = ""
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInput(f"{path} is not TOML: {error}{_key_at(text, str(error))}") from None


def _key_at(text: str, error: str) -> str:
    """Names the key at a syntax error. The value is left out, as it may be a password."""
    line = re.search(r"at line ([0-9]+)", error)
    before = text.split("\n")[: int(line[1]) if line else None]
    keys = re.findall(r"^[ \t]*([\w-]+)[ \t]*[=:]", "\n".join(before), re.MULTILINE)
    return f'; look at `{keys[-1]}`, and write text as in key = "text"' if keys else ""
