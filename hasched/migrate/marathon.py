"""Reads a running Marathon through its API. It sends nothing but GET."""

import base64
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from hasched import web
from hasched.errors import Denied, HaschedError, InvalidInput, Unavailable

CREDENTIALS_FLAG = "--marathon-credentials-file"
CA_FLAG = "--marathon-ca"
TIMEOUT_S = 30.0
PING_TIMEOUT_S = 3.0

# From a proxy with no Marathon behind it, or from a standby with no leader.
_NOBODY_LEADS = (502, 503, 504)


class _CamelCase(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Config(BaseModel):
    mesos_role: str | None = None
    executor: str | None = None
    env_vars_prefix: str | None = None
    ha: bool | None = None


class ZooKeeperConfig(BaseModel):
    zk_session_timeout: float = 0  # in milliseconds


class Info(BaseModel):
    version: str = ""
    buildref: str = ""
    framework_id: str | None = Field(None, alias="frameworkId")  # None until it has subscribed
    marathon_config: Config = Config()
    zookeeper_config: ZooKeeperConfig = ZooKeeperConfig()


class Health(_CamelCase):
    alive: bool


class LocalVolume(_CamelCase):
    persistence_id: str


class Task(_CamelCase):
    id: str
    app_id: str
    state: str = "TASK_RUNNING"
    version: str = ""
    ports: list[int] | None = None
    health_check_results: list[Health | None] = []
    local_volumes: list[LocalVolume] = []


class Deployment(_CamelCase):
    id: str
    affected_apps: list[str] = []
    affected_pods: list[str] = []


class _Container(_CamelCase):
    container_id: str | None = None  # its task's ID
    status: str


class _PodInstance(_CamelCase):
    containers: list[_Container] = []
    local_volumes: list[LocalVolume] = []


class PodStatus(_CamelCase):
    id: str
    instances: list[_PodInstance] = []


class Reading(BaseModel):
    """All that a migration needs of Marathon, which cannot be asked once it is stopped."""

    url: str
    at: float
    info: Info
    groups: dict[str, Any] = Field(repr=False)  # as given, with every app's variables
    tasks: list[Task]
    pods: list[PodStatus]
    deployments: list[Deployment]

    @property
    def framework_id(self) -> str:
        return self.info.framework_id or ""

    def all_tasks(self) -> Iterator[Task]:
        """With those of pods, which /v2/tasks leaves out."""
        yield from self.tasks
        for pod in self.pods:
            for instance in pod.instances:
                volumes = instance.local_volumes
                for each in instance.containers:
                    if task_id := each.container_id:
                        yield Task(
                            id=task_id, app_id=pod.id, state=each.status, local_volumes=volumes
                        )


class Marathon:
    def __init__(self, url: str, credentials: Path | None = None, ca: Path | None = None) -> None:
        self.url = _checked(url)
        self._headers = {"Accept": "application/json"}
        if credentials:
            self._headers["Authorization"] = _authorization(credentials)
        self._tls = web.trusting(ca, CA_FLAG) if self.url.startswith("https:") else None

    async def read(self) -> Reading:
        """Raises Unavailable if no Marathon leads there."""
        at, info = time.time(), await self._get("/v2/info")
        groups, tasks = await self._get("/v2/groups"), await self._get("/v2/tasks")
        pods = await self._get("/v2/pods/::status") if _has_pods(groups) else []
        # Last, so that a change which the answers above show in part is listed here.
        deployments = await self._get("/v2/deployments")
        answers = {"info": info, "groups": groups, "pods": pods, "deployments": deployments}
        answers["tasks"] = tasks.get("tasks") if isinstance(tasks, dict) else None
        try:
            reading = Reading(url=self.url, at=at, **answers)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            place = ".".join(map(str, error["loc"]))
            raise HaschedError(
                f"{self.url} does not answer as Marathon 1.4 or later does: {place}: {error['msg']}"
            ) from None
        if reading.info.buildref.startswith("hasched"):
            raise InvalidInput(f"{self.url} is hasched's own API, and no Marathon")
        if not reading.framework_id:
            raise HaschedError(f"{self.url}/v2/info gives no frameworkId; is it a Marathon?")
        return reading

    async def answers_ping(self) -> bool:
        """A standby does too, and would take the framework back."""
        try:
            return (await self._request("/ping", PING_TIMEOUT_S)).status_code == 200
        except Unavailable:
            return False

    async def _get(self, path: str) -> Any:
        response = await self._request(path, TIMEOUT_S)
        answered = f"{self.url}{path} answered {response.status_code}"
        if response.status_code in _NOBODY_LEADS:
            raise Unavailable(answered)
        if response.status_code in (401, 403):
            raise Denied(f"{answered}; {CREDENTIALS_FLAG} must name one who may read everything")
        if response.status_code != 200:
            raise HaschedError(f"{answered}; give the URL of Marathon itself")
        try:
            return response.json()
        except (ValueError, RecursionError):
            raise HaschedError(f"{answered}, but not with JSON; is it a Marathon?") from None

    async def _request(self, path: str, timeout_s: float) -> requests.Response:
        try:
            return await web.request(
                "GET", self.url + path, timeout_s=timeout_s, tls=self._tls, headers=self._headers
            )
        except requests.RequestException as error:
            failure = f"cannot reach {self.url}: {web.describe_failure(error)}"
            if web.tls_failure(error):  # something still runs there
                raise HaschedError(f"{failure}; check the URL and {CA_FLAG}") from None
            raise Unavailable(failure) from None


def _has_pods(group: object) -> bool:
    return isinstance(group, dict) and (
        bool(group.get("pods")) or any(map(_has_pods, group.get("groups") or ()))
    )


def _checked(url: str) -> str:
    if "@" in url:
        raise InvalidInput(f"a URL must not hold credentials; give them in {CREDENTIALS_FLAG}")
    try:
        parts = urlsplit(url := url.strip().rstrip("/"))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "?" in url or "#" in url:
        raise InvalidInput(f"expected Marathon's URL, such as http://marathon:8080, not {url!r}")
    return url


def _authorization(file: Path) -> str:
    """The errors never quote the content, which is a secret."""
    try:
        line = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InvalidInput(f"{CREDENTIALS_FLAG}: cannot read {file}: {error.strerror}") from None
    if line.isprintable() and ":" in line:
        return f"Basic {base64.b64encode(line.encode()).decode()}"
    if line and line.isprintable() and line.isascii():
        return f"token={line}"
    raise InvalidInput(f"{CREDENTIALS_FLAG}: {file} must hold one line: USER:PASSWORD, or a token")
