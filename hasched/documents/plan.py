"""What applying a job would do."""

from typing import Any, Literal

from pydantic import Field

from hasched.documents.base import Document


class Difference(Document):
    key: str = Field(description="Dotted, such as `resources.mem`.")
    before: Any = Field(description="Null if it is new.")
    after: Any = Field(description="Null if it goes.")
    restarts: bool = Field(description="Whether this difference replaces a service's tasks.")


class Plan(Document):
    job: str
    change: Literal["created", "updated", "unchanged"]
    differences: list[Difference]
    starts: int = Field(description="Tasks that would be added.")
    restarts: int = Field(description="Tasks that would be replaced.")
    stops: int = Field(description="Tasks that would go.")
    notes: list[str]
