"""What applying a job would do."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from hasched.documents.base import Document, OfJob


class Difference(Document):
    key: str = Field(description="Dotted, such as `resources.mem`.")
    before: Any = Field(description="Null if it is new.")
    after: Any = Field(description="Null if it goes.")
    restarts: bool = Field(description="Whether this difference replaces a service's tasks.")


class Victim(Document):
    """A task that would be evicted. All is null if the token may not read its namespace."""

    task: str | None = None
    job: str | None = None
    namespace: str | None = None
    host: str | None = None


class Plan(OfJob):
    change: Literal["created", "updated", "unchanged"]
    differences: list[Difference]
    starts: int = Field(default=0, description="Tasks that would be added.")
    restarts: int = Field(default=0, description="Tasks that would be replaced.")
    stops: int = Field(default=0, description="Tasks that would go.")
    notes: list[str] = Field(default_factory=list)
    refusal: str | None = Field(
        default=None, description="Why applying would be refused. The counts are then 0."
    )
    version: int | None = Field(default=None, description="The version that the job would have.")
    run: int | None = Field(default=None, description="The batch run that would start.")
    canaries: int = Field(default=0, description="Ranks that would go first, until `promote`.")
    dependents: list[str] = Field(
        default_factory=list, description="Jobs whose tasks restart if this one's addresses change."
    )
    victims: list[Victim] = Field(default_factory=list, description="As the cluster is now.")
    over_quota: int = Field(default=0, description="Tasks that would wait for quota.")


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Difference]:
    """Between two jobs in normal form, down to single values and whole lists."""
    for key in {**after, **before}:
        old, new = _value(before, key), _value(after, key)
        # As text, because the order of `ports` counts.
        if json.dumps(old) == json.dumps(new):
            continue
        are_mappings = all(side is None or isinstance(side, dict) for side in (old, new))
        inner = list(differences(old or {}, new or {})) if are_mappings else []
        for difference in inner:
            difference.key = f"{key}.{difference.key}"
        yield from inner or [Difference(key=key, before=old, after=new, restarts=False)]


def _value(form: Mapping[str, Any], key: str) -> Any:
    """Only a parameter has null for a value."""
    return "(required)" if key in form and form[key] is None else form.get(key)
