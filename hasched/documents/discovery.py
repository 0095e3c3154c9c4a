"""Where the ready tasks of services are, in the form of Prometheus's HTTP service discovery."""

from pydantic import ConfigDict, RootModel

from hasched.documents.base import Document

LABEL_PREFIX = "__meta_hasched_"


class TargetGroup(Document):
    """One port of one ready task."""

    targets: list[str]
    labels: dict[str, str]


class TargetGroups(RootModel[list[TargetGroup]]):
    model_config = ConfigDict(defer_build=True)
