"""The commands that users can give, and their results. Each API words a result in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from hasched.errors import Conflict
from hasched.proto.records_pb2 import (
    Attempt,
    Backfill,
    Cluster,
    Drain,
    Epoch,
    Job,
    Message,
    Namespace,
    Run,
    Version,
    Volume,
)
from hasched.proto.secrets_pb2 import Secret
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler.model.app_changes import Change, Deployed
from hasched.spec.job import Job as Spec
from hasched.spec.namespace import Namespace as NamespaceSpec


@dataclass(frozen=True)
class Apply:
    job: str
    spec: Spec
    if_version: int | None = None
    rerun: bool = False
    confined: bool = False  # not an admin's, so an undefined `default` allows it nothing
    definition: Version.Definition | None = field(default=None, repr=False)  # from a Deploy


@dataclass(frozen=True)
class Deploy:
    """A change through Marathon's API."""

    namespace: str
    change: Change
    force: bool = False  # cancels the deployments that lock its apps
    confined: bool = False  # as in Apply
    # The apps are a real Marathon's. They keep their versions, may lose what does not carry over,
    # and get no deployment.
    adopting: bool = False


@dataclass(frozen=True)
class KillAppTasks:
    """Marathon's kill. It passes over an ID that is no live task of one of these apps."""

    namespace: str
    app_id: str | None = None  # None is any app
    task_ids: tuple[str, ...] | None = None  # None is all of the app's
    on_host: str | None = None
    is_pod: bool = False
    scale: bool = False  # a deployment makes each app smaller by as many tasks
    wipe: bool = False  # destroys their volumes, and abandons those that are unreachable
    force: bool = False  # as in Deploy
    confined: bool = False  # as in Apply


@dataclass(frozen=True)
class ResetAppDelay:
    """Ends the back-off of an app's or a pod's ranks."""

    namespace: str
    app_id: str


@dataclass(frozen=True)
class Scale:
    job: str
    instances: int


@dataclass(frozen=True)
class Stop:
    job: str
    run: int | None = None
    rank: int | None = None
    force: bool = False  # stops the rank even beyond `max_unavailable`


@dataclass(frozen=True)
class Start:
    job: str
    rank: int | None = None


@dataclass(frozen=True)
class Restart:
    job: str


@dataclass(frozen=True)
class Promote:
    job: str


@dataclass(frozen=True)
class RollBack:
    job: str
    to: int | None = None
    confined: bool = False  # as in Apply


@dataclass(frozen=True)
class Trigger:
    job: str
    at: float | None = None
    params: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Retry:
    job: str
    run: int | None = None


@dataclass(frozen=True)
class MarkSucceeded:
    job: str
    ranks: tuple[int, ...]
    run: int | None = None


@dataclass(frozen=True)
class StartBackfill:
    job: str
    # Both are included. One with no zone is read in that of the job's chain.
    first: datetime
    last: datetime | None  # None is now
    parallelism: int = 1
    rerun: Literal["none", "failed", "all"] = "none"
    params: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CancelBackfill:
    job: str


@dataclass(frozen=True)
class Delete:
    job: str
    purge: bool = False
    force: bool = False


@dataclass(frozen=True)
class KillTask:
    task_id: str


@dataclass(frozen=True)
class AbandonTask:
    task_id: str


@dataclass(frozen=True)
class Send:
    task_id: str
    data: bytes
    plain: bool = False


@dataclass(frozen=True)
class ListedTask:
    """What the master knows of a stray, which is what its record would have said."""

    host: str
    agent_url: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    is_running: bool = False
    launch_digest: str = ""  # that of the spec which it was launched with
    needs_digest: int = 0
    ports: Mapping[str, int] = field(default_factory=dict)
    executor_id: str = ""
    volume_id: str = ""


@dataclass(frozen=True)
class AdoptStrays:
    listed_tasks: Mapping[str, ListedTask | None]  # by task ID; None if the master does not list it


@dataclass(frozen=True)
class KillStrays:
    hosts: Mapping[str, str]  # by task ID; empty if unknown


@dataclass(frozen=True)
class PurgeVolume:
    volume_id: str


@dataclass(frozen=True)
class SetDrained:
    host: str
    drained: bool
    force: bool = False


@dataclass(frozen=True)
class TearDown:
    pass


@dataclass(frozen=True)
class SetPaused:
    paused: bool


@dataclass(frozen=True)
class ResetFramework:
    framework_id: str


@dataclass(frozen=True)
class HandOver:
    """Stores only the answer, whose epoch tells a repeat that the handover is behind it."""

    leader: str
    standbys: tuple[str, ...]
    to: str | None


@dataclass(frozen=True)
class ApplyNamespace:
    namespace: str
    spec: NamespaceSpec
    force: bool = False  # even if a job could then start no task
    capacity: Mapping[str, float] = field(default_factory=dict)  # the active agents', if known


@dataclass(frozen=True)
class DeleteNamespace:
    namespace: str


@dataclass(frozen=True)
class SetSecret:
    secret: str
    key_id: str
    ciphertext: bytes = field(repr=False)
    rotate: bool = False  # it must exist, and the services that run with it restart


@dataclass(frozen=True)
class DeleteSecret:
    secret: str
    force: bool = False


@dataclass(frozen=True)
class RekeySecrets:
    key_id: str
    # Each secret's name, its ciphertext as it was read, and the same value under the new key.
    ciphertexts: tuple[tuple[str, bytes, bytes], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class AddWebhook:
    webhook: str
    definition: Webhook = field(repr=False)


@dataclass(frozen=True)
class RemoveWebhook:
    webhook: str


@dataclass(frozen=True)
class TestWebhook:
    """Stores only the answer. The message has been sent."""

    webhook: str
    error: str | None


JobCommand = Apply | Scale | Stop | Start | Restart | Promote | RollBack | Trigger | Delete
RunCommand = Retry | MarkSucceeded
BackfillCommand = StartBackfill | CancelBackfill
TaskCommand = KillTask | AbandonTask | Send
ClusterCommand = PurgeVolume | SetDrained | SetPaused | TearDown | ResetFramework | HandOver
AppTaskCommand = KillAppTasks | ResetAppDelay
StrayCommand = AdoptStrays | KillStrays
NamespaceCommand = ApplyNamespace | DeleteNamespace
SecretCommand = SetSecret | DeleteSecret | RekeySecrets
WebhookCommand = AddWebhook | RemoveWebhook | TestWebhook
Command = (
    JobCommand
    | RunCommand
    | BackfillCommand
    | TaskCommand
    | StrayCommand
    | ClusterCommand
    | NamespaceCommand
    | SecretCommand
    | WebhookCommand
    | Deploy
    | AppTaskCommand
)


# What the log and the events call those whose class has another name than their command.
_ACTIONS = {
    RollBack: "rollback",
    MarkSucceeded: "mark-succeeded",
    StartBackfill: "backfill",
    CancelBackfill: "backfill --cancel",
    KillTask: "kill",
    KillAppTasks: "kill",
    ResetAppDelay: "reset delay",
    AbandonTask: "abandon",
    AdoptStrays: "strays adopt",
    KillStrays: "strays kill",
    PurgeVolume: "volumes purge",
    TearDown: "framework teardown",
    ResetFramework: "framework reset",
    ApplyNamespace: "namespace apply",
    DeleteNamespace: "namespace delete",
    DeleteSecret: "secret delete",
    RekeySecrets: "secret rekey",
    AddWebhook: "webhook add",
    RemoveWebhook: "webhook remove",
    TestWebhook: "webhook test",
}


def action_of(command: Command) -> str:
    match command:
        case SetPaused(paused):
            return "pause" if paused else "resume"
        case SetDrained(_, drained):
            return "drain" if drained else "undrain"
        case SetSecret(rotate=rotate):
            return "secret rotate" if rotate else "secret set"
    return _ACTIONS.get(type(command), type(command).__name__.lower())


def subject_of(command: Command) -> dict[str, str]:
    """What it names, under the keys that events have."""
    keys = {
        "job": "job",
        "task_id": "task",
        "host": "host",
        "volume_id": "volume",
        "secret": "secret",
        "webhook": "webhook",
        "namespace": "namespace",
    }
    return {keys[name]: value for name, value in vars(command).items() if name in keys and value}


@dataclass(eq=False)
class Request:
    command: Command
    key: str
    fingerprint: bytes = field(default=b"", repr=False)  # tells a repeat from a reused key
    by: str = ""  # the name of the token that it came with, if tokens are in use
    confined_to: str | None = None  # the namespace that it acts in, unless its token is admin


class Applied(NamedTuple):
    job: Job
    change: Literal["created", "updated", "unchanged"]
    is_new: bool  # a job that comes back from expiry is new, and unchanged


class Backfilled(NamedTuple):
    job: str
    backfill: Backfill


class NamespaceChanged(NamedTuple):
    namespace: Namespace
    change: Literal["created", "updated", "unchanged", "deleted"]


class SecretChanged(NamedTuple):
    secret: Secret
    change: Literal["created", "updated", "unchanged", "deleted"]
    restarted: list[str]


class Rekeyed(NamedTuple):
    key_id: str


class WebhookChanged(NamedTuple):
    webhook: Webhook
    progress: WebhookProgress
    change: Literal["created", "updated", "unchanged", "deleted"]


class WebhookTested(NamedTuple):
    webhook: str
    error: str | None


class Gone(NamedTuple):
    """A deleted job of which only its volumes, or the record of its expiry, were left."""

    job: str


class Killed(NamedTuple):
    task_ids: list[str]


class StraysHandled(NamedTuple):
    done: list[str]
    refused: dict[str, str]  # why, by task ID
    held_jobs: set[str]


# Most commands return the record that they changed. A handover returns the epoch that it ends.
Changed = Job | Run | Attempt | Message | Volume | Drain | Cluster
Result = (
    Changed
    | Applied
    | Backfilled
    | Deployed
    | NamespaceChanged
    | SecretChanged
    | Rekeyed
    | WebhookChanged
    | WebhookTested
    | Gone
    | Killed
    | StraysHandled
    | Epoch
)


class VersionMismatch(Conflict):
    """The job is not at the version that the request named."""


class KeyReused(Exception):
    """The request's key has been used for another request."""


class TryLater(Exception):
    """A limit has been reached. No answer is stored, so the same request may succeed later."""


class Answer(NamedTuple):
    """A result as an API has worded it, and as it is stored."""

    status: int
    body: bytes
