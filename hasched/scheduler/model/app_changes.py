"""The changes that Marathon's API can ask for. `requests.Deploy` carries one of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hasched.errors import Conflict
from hasched.proto.records_pb2 import Job


@dataclass(frozen=True)
class PutApps:
    definitions: tuple[Mapping[str, Any], ...] = field(repr=False)  # as given, each with its `id`
    # "create" refuses an app that exists, and "patch" is a "merge" that refuses one that does not.
    mode: Literal["create", "replace", "merge", "patch"]
    is_pod: bool = False


@dataclass(frozen=True)
class DeleteApp:
    app_id: str
    is_pod: bool = False


@dataclass(frozen=True)
class RestartApp:
    app_id: str


@dataclass(frozen=True)
class PutGroup:
    group_id: str
    update: Mapping[str, Any] = field(repr=False)  # whose own `id` is relative to `group_id`
    must_be_new: bool = False


@dataclass(frozen=True)
class DeleteGroup:
    group_id: str


@dataclass(frozen=True)
class RollBackDeployment:
    deployment_id: str


@dataclass(frozen=True)
class CancelDeployment:
    deployment_id: str


Change = (
    PutApps
    | DeleteApp
    | RestartApp
    | PutGroup
    | DeleteGroup
    | RollBackDeployment
    | CancelDeployment
)


class Deployed(NamedTuple):
    id: str
    at_ms: int
    changed: list[Job]  # empty if all was as asked already


class Locked(Conflict):
    def __init__(self, deployment_ids: list[str]) -> None:
        super().__init__(
            "App is locked by one or more deployments. Wait for them to end, which /v2/deployments "
            "shows, or repeat the request with ?force=true"
        )
        self.deployment_ids = deployment_ids
