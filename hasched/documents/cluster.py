"""The documents for the cluster as a whole, and for errors."""

from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class ReplicaStatus(Document):
    name: str
    url: str
    role: Literal["leader", "standby"]
    version: str
    reachable: bool = Field(description="Whether the answering replica is connected to it.")
    lag: int | None = Field(
        description="Log entries it has yet to read; null if unreachable or cut off from ZooKeeper."
    )


class ClusterStatus(Document):
    """The cluster as the answering replica sees it."""

    name: str
    role: Literal["leader", "standby"]
    epoch: int
    framework_id: str
    subscribed: bool = Field(description="Whether the leader has a subscription to Mesos.")
    leader: str | None = Field(description="The leader's name.")
    replicas: list[ReplicaStatus]
    zookeeper: bool = Field(description="False when this view may be stale for want of ZooKeeper.")
    store_error: str | None = Field(
        default=None, description="Why the store cannot be used, although ZooKeeper answers."
    )
    paused: bool
    halted: str | None = Field(description="Why scheduling has stopped, and how to recover.")
    mesos_error: str | None = Field(description="Why the leader is not subscribed.")
    strays: int
    tearing_down: bool = False
    marathon_returned: bool = Field(
        default=False, description="Whether it has halted because a Marathon holds the framework."
    )


class Mode(Document):
    """The answer to pause, resume and a framework's reset or teardown."""

    paused: bool
    framework_id: str
    tearing_down: bool = False


class Handover(Document):
    previous: str
    leader: str
    epoch: int


class Problem(Document):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    problems: list[str] | None = Field(default=None, description="Each mistake in a bad job.")


class Totals(Document):
    jobs: dict[str, int] = Field(description="By state.")
    tasks: dict[str, int] = Field(description="Live tasks, by state.")
    agents: int
    used: dict[str, float] = Field(description="By hasched's tasks. mem and disk are MiB.")
    total: dict[str, float] | None = Field(description="Null if the master did not say.")
