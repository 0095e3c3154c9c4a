"""What `doctor` finds."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class Check(Document):
    name: str = Field(description="Such as `zookeeper.quorum`. Later releases may add some.")
    result: Literal["ok", "warning", "failed", "skipped"] = Field(
        description="A warning is a risk. Skipped means that it could not be checked."
    )
    detail: str
    advice: str | None = None


class CheckPage(Document):
    """What one replica finds, and what can be judged only beside the other replicas' pages."""

    replica: str
    checks: list[Check] = Field(description="A name comes once for each thing that is wrong.")
    settings: dict[str, list[str]] = Field(
        description="By flag, those that all replicas must share. Of secrets, only the names."
    )
    time: datetime = Field(description="By its own clock, as it answered.")
