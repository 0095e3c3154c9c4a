"""An agent's attributes, in the form of its `--attributes`: `rack:a;cores:8;slots:[1-4]`.

An entry `@domain:REGION/ZONE` stands for the agent's `--domain`. The masters' region is `local`.
"""

import re

from hasched.errors import InvalidInput
from hasched.proto.mesos_pb2 import Attribute, DomainInfo, Value

_ENTRY = re.compile(
    r"([\w./-]+):([\w./:-]+|\[\d{1,19}-\d{1,19}(?:,\d{1,19}-\d{1,19})*\])", re.ASCII
)
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?")
_DOMAIN = re.compile(r"(?:^|;)\s*@domain:([\w.-]+)/([\w.-]+)\s*(?=;|$)", re.ASCII)


def _domain(region: str, zone: str) -> DomainInfo:
    domain = DomainInfo()
    domain.fault_domain.region.name, domain.fault_domain.zone.name = region, zone
    return domain


MASTERS_DOMAIN = _domain("local", "masters")


def parse_domain(text: str) -> DomainInfo | None:
    return _domain(match[1], match[2]) if (match := _DOMAIN.search(text)) else None


def without_domain(text: str) -> str:
    return _DOMAIN.sub("", text).lstrip(";")


def parse_attributes(text: str) -> list[Attribute]:
    """As in Mesos, what reads as a number is a scalar, so `rack:01` is offered as 1.0."""
    attributes = []
    for entry in filter(None, "".join(without_domain(text).split()).split(";")):
        if not (match := _ENTRY.fullmatch(entry)):
            raise InvalidInput(
                f"The attribute {entry!r} must be like rack:a, cores:8 or ids:[1-4]."
            )
        name, value = match.groups()
        attributes.append(attribute := Attribute(name=name))
        if value.startswith("["):
            attribute.type = Value.RANGES
            for begin, end in re.findall(r"(\d+)-(\d+)", value):
                attribute.ranges.range.add(begin=int(begin), end=int(end))
        elif _NUMBER.fullmatch(value):
            attribute.type, attribute.scalar.value = Value.SCALAR, float(value)
        else:
            attribute.type, attribute.text.value = Value.TEXT, value
    return attributes
