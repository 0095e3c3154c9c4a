"""What `doctor` finds."""

from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class Check(Document):
    name: str = Field(description="Such as `zookeeper.quorum`. Later releases may add some.")
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    advice: str | None = None


class CheckPage(Document):
    replica: str
    checks: list[Check]
