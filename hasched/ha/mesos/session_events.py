"""What a subscription tells its application about the session with Mesos."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Subscribed:
    """A stream is open, and the fence has held since it opened."""

    stream: int
    master_id: str
    region: str = ""  # that of the master's fault domain, if it has one


@dataclass(frozen=True, slots=True)
class Unsubscribed:
    """The stream has ended. Calls that were decided on it may or may not have arrived."""


@dataclass(frozen=True, slots=True)
class MasterConfirmed:
    """Others named this stream's master as the leader, after this ticket was issued."""

    ticket: int


@dataclass(frozen=True, slots=True)
class FrameworkRemoved:
    pass


@dataclass(frozen=True, slots=True)
class SubscribeRefused:
    """The master has refused SUBSCRIBE, as it does a wrong credential. It will be asked again."""

    message: str


SessionEvent = Subscribed | Unsubscribed | MasterConfirmed | FrameworkRemoved | SubscribeRefused
