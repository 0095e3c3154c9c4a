"""What starts an imported job's runs."""

from dataclasses import dataclass, field

from hasched.imports.results import Keys

_KEYS = ("schedule", "after")
DISABLED = "the job runs only when triggered; to enable it, delete 'params' and the 'x-' of 'x-{}'"


@dataclass
class Start:
    schedule: Keys = field(default_factory=dict)
    parents: list[str] = field(default_factory=list)
    is_enabled: bool = True
    runs_at_once: bool = False
    """Its old scheduler would run it as soon as it was added, and never again."""

    def applied_to(self, job: Keys) -> Keys:
        """A batch job with nothing to start it runs on `apply`, which no other job may do.

        A disabled job keeps its schedule or its parents under a key that hasched ignores.
        """
        if self.is_enabled and (self.runs_at_once or not job.keys().isdisjoint(_KEYS)):
            return job
        first = {key: job[key] for key in ("name", "namespace", "kind") if key in job}
        rest = {f"x-{key}" if key in _KEYS else key: value for key, value in job.items()}
        return first | {"params": {}} | rest
