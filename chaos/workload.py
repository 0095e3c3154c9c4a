"""What clients ask for, and what the tasks of their jobs do.

Each client owns its jobs and has one request open at a time, so the judge can tell from the
answers alone what every job's goal must be. A task reads what to do from its environment:

    CHAOS_SECONDS       it exits after this long; a service has none
    CHAOS_FAILURES      on an even rank, attempts up to this number exit with status 1
    CHAOS_STOP_SECONDS  how long it takes to stop after SIGTERM
    CHAOS_REVISION      changes with each update of a service

A real task also knows CHAOS_GATE: it does not succeed until that file exists.

A simulated task also knows these:

    CHAOS_FLAW          "crash" makes it fail at once, "crash after 6" after that many seconds, and
                        "sick" fails its health check
    CHAOS_PARAM         a parameter, which it only reports
    CHAOS_LEADER        in a gang, the one rank that ever exits

A simulated init step or sidecar has its name in CHAOS_MEMBER. A step takes CHAOS_STEP_SECONDS, and
fails in attempts up to CHAOS_STEP_FAILURES.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaos.history import Step

# A job with these labels needs a commit of more than one entry.
LARGE_LABELS = dict.fromkeys(("ballast", "more-ballast"), "x" * 66000)
# With the default, a single rollout would outlast all of a run's faults.
MIN_READY = "1s"
# The value of the secret `login`, which every simulated replica has in its folder.
LOGIN = "ann:sesame"
STOP_DELAYS = ("0s", "0s", "0.5s", "1s")


@dataclass(frozen=True)
class Mix:
    """All that a client's services can ask for at once must fit, with room for batch tasks."""

    command: str
    max_services: int = 2
    max_instances: int = 3
    max_ranks: int = 5
    max_task_s: float = 3.0
    large_job_share: float = 0.02


class Client:
    def __init__(
        self, name: str, rng: random.Random, mix: Mix, live_tasks: Callable[[str], list[str]]
    ) -> None:
        """`live_tasks` gives the IDs of a job's tasks that are running, by their own account."""
        self._name = name
        self._rng = rng
        self._mix = mix
        self._live_tasks = live_tasks
        self._jobs: dict[str, dict[str, Any]] = {}
        self._stopped: set[str] = set()
        self._steps: list[Step] = []

    def next_step(self) -> Step:
        """Now and then an earlier step, which must get its first answer and change nothing."""
        if self._steps and self._rng.random() < 0.1:
            return self._rng.choice(self._steps)
        self._steps.append(self._new_step(f"{self._name}-{len(self._steps)}"))
        return self._steps[-1]

    def _new_step(self, key: str) -> Step:
        rng = self._rng
        if len(self._jobs) < 2 or rng.random() < 0.3:
            return self._create(key)
        name = rng.choice(list(self._jobs)[-4:] + self._services())
        spec, roll = self._jobs[name], rng.random()
        if name in self._stopped and roll < 0.8:
            self._stopped.remove(name)
            return Step(key, "start", name)
        if roll < 0.1 or name in self._stopped:
            del self._jobs[name]
            return Step(key, "delete", name)
        if roll < 0.2:
            self._stopped.add(name)
            return Step(key, "stop", name)
        if roll < 0.4 and (tasks := self._live_tasks(name)):
            return Step(key, "kill", name, task_id=rng.choice(tasks))
        if spec["kind"] == "batch":
            return Step(key, "trigger", name)
        if roll < 0.75:
            return Step(key, "scale", name, instances=rng.randint(0, self._mix.max_instances))
        revision = str(int(spec["env"]["CHAOS_REVISION"]) + 1)
        self._jobs[name] = {**spec, "env": {**spec["env"], "CHAOS_REVISION": revision}}
        return Step(key, "apply", name, self._jobs[name])

    def _services(self) -> list[str]:
        return [name for name, spec in self._jobs.items() if spec["kind"] == "service"]

    def _create(self, key: str) -> Step:
        rng, mix = self._rng, self._mix
        services = len(self._services())
        kind = (
            "service" if services < mix.max_services and rng.random() < 0.6**services else "batch"
        )
        spec = job(
            f"{kind}-{key}",
            mix.command,
            failures=rng.choice([0, 0, 0, 1, 2]),
            stop_s=rng.choice([0, 0, 0.5, 2]),
            replace_after=rng.choice(["never", "never", "2s", "5s"]),
        )
        if kind == "service":
            spec.update(instances=rng.randint(1, mix.max_instances), ports=["main"])
            spec["stop_delay"] = rng.choice(STOP_DELAYS)
        else:
            spec["env"]["CHAOS_SECONDS"] = f"{rng.uniform(0, mix.max_task_s) * rng.random():.2f}"
            del spec["update"]
            spec.update(
                kind="batch",
                instances=rng.randint(1, mix.max_ranks),
                parallelism=rng.choice([1, 2, mix.max_ranks]),
                retries=rng.choice([0, 0, 1, 2]),
            )
        if rng.random() < mix.large_job_share:
            spec["labels"] = LARGE_LABELS
        self._jobs[spec["name"]] = spec
        return Step(key, "apply", spec["name"], spec)


def job(
    name: str,
    command: str = "true",
    *,
    seconds: float | None = None,
    failures: int = 0,
    stop_s: float = 0,
    replace_after: str = "never",
    **keys: Any,
) -> dict[str, Any]:
    """A job whose tasks the judge understands: a batch job if `seconds` is given."""
    env = {
        "CHAOS_REVISION": "1",
        "CHAOS_FAILURES": str(failures),
        "CHAOS_STOP_SECONDS": str(stop_s),
    }
    if seconds is None:
        keys["update"] = {"min_ready": MIN_READY, **keys.get("update", {})}
    return {
        "name": name,
        "kind": "service" if seconds is None else "batch",
        "instances": 1,
        "command": command,
        "resources": {"cpus": 0.1, "mem": 32},
        "env": env if seconds is None else {**env, "CHAOS_SECONDS": str(seconds)},
        "replace_after": replace_after,
        **keys,
    }
