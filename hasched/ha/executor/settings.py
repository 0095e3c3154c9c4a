"""An executor's settings, read from the environment variables that its agent sets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hasched.errors import InvalidInput
from hasched.ha.executor.tls import tls_variables

TOKEN_VARIABLE = "MESOS_EXECUTOR_AUTHENTICATION_TOKEN"

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "secs": 1,
    "mins": 60,
    "hrs": 3_600,
    "days": 86_400,
    "weeks": 604_800,
}


@dataclass(frozen=True)
class Settings:
    agent_endpoint: str
    framework_id: str
    executor_id: str
    token: str | None = field(repr=False)
    tls: Mapping[str, str]
    # Without checkpointing, an agent forgets its executors when it restarts.
    checkpoint: bool
    recovery_timeout_s: float
    # How long a restarted agent waits for its executors before it destroys them.
    resubscribe_within_s: float
    shutdown_grace_s: float


def read_settings(environment: Mapping[str, str]) -> Settings:
    def required(name: str) -> str:
        if not environment.get(name):
            raise InvalidInput(f"{name} is not set. An executor is started by a Mesos agent.")
        return environment[name]

    def seconds(name: str, default: str) -> float:
        text = environment.get(name, default)
        match = re.fullmatch(r"(\d+(?:\.\d+)?)([a-z]+)", text)
        if not match or match[2] not in _SECONDS:
            raise InvalidInput(f"{name} must be a duration such as {default}, not {text!r}.")
        return float(match[1]) * _SECONDS[match[2]]

    return Settings(
        agent_endpoint=required("MESOS_AGENT_ENDPOINT"),
        framework_id=required("MESOS_FRAMEWORK_ID"),
        executor_id=required("MESOS_EXECUTOR_ID"),
        token=environment.get(TOKEN_VARIABLE),
        tls=tls_variables(environment),
        checkpoint=environment.get("MESOS_CHECKPOINT") == "1",
        recovery_timeout_s=seconds("MESOS_RECOVERY_TIMEOUT", "15mins"),
        resubscribe_within_s=seconds("MESOS_SUBSCRIPTION_BACKOFF_MAX", "2secs"),
        shutdown_grace_s=seconds("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", "5secs"),
    )
