"""Amounts of resources, and their arithmetic. Scalars are counted in thousandths, as in Mesos."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf import json_format

from hasched.errors import InvalidInput
from hasched.local.mesos.model.resources.kinds import Kind, Reservation, Reserved, kind_of, name_of
from hasched.proto.mesos_pb2 import Resource, Value

# Sorted and disjoint ranges, with both ends included.
Spans = tuple[tuple[int, int], ...]
Amount = TypeVar("Amount")

_ENTRY = re.compile(r"([A-Za-z_][\w./-]*)(?:\(([\w./-]+|\*)\))?:(.+)")
_SPAN = re.compile(r"(\d{1,19})-(\d{1,19})")
_SCALAR_ONLY = ("cpus", "mem", "disk", "gpus")
_MAX_PORT = 65535
MAX_SCALAR = 1e15


@dataclass(frozen=True, slots=True)
class Resources:
    """Holds no zero scalar and no empty range, so that equal amounts compare equal."""

    scalars: Mapping[Kind, int] = field(default_factory=dict)
    ranges: Mapping[Kind, Spans] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Resources":
        """Read the form of an agent's `--resources`: `cpus:4;mem(db):64;ports:[31000-31099]`.

        As in Mesos, it may also be a JSON list, which alone can describe PATH and MOUNT disks.
        """
        if text.lstrip().startswith("["):
            return cls.from_proto(_parse_json(text))
        scalars: dict[Kind, int] = {}
        ranges: dict[Kind, Spans] = {}
        for entry in filter(None, "".join(text.split()).split(";")):
            if not (match := _ENTRY.fullmatch(entry)):
                raise InvalidInput(f"The resource {entry!r} is not of the form NAME:AMOUNT.")
            name, role, amount = match.groups()
            static = (Reservation(role, None, None, is_static=True),)
            kind = name if role in (None, "*") else Reserved(name, static)
            if kind in scalars or kind in ranges:
                raise InvalidInput(f"The resource {name!r} is given twice.")
            if name == "ports" or (amount.startswith("[") and name not in _SCALAR_ONLY):
                ranges[kind] = _parse_spans(name, amount)
            else:
                scalars[kind] = _parse_scalar(name, amount)
        return cls({name: amount for name, amount in scalars.items() if amount}, ranges)

    @classmethod
    def from_proto(cls, resources: Iterable[Resource]) -> "Resources":
        scalars: dict[Kind, int] = {}
        ranges: dict[Kind, Spans] = {}
        for resource in resources:
            name = kind_of(resource)
            if resource.type == Value.SCALAR:
                if amount := round(resource.scalar.value * 1000):
                    scalars[name] = scalars.get(name, 0) + amount
            elif spans := [(span.begin, span.end) for span in resource.ranges.range]:
                ranges[name] = _merged([*ranges.get(name, ()), *spans])
        return cls(scalars, ranges)

    def to_proto(self) -> list[Resource]:
        resources = []
        for kind, amount in self.scalars.items():
            resources.append(resource := _named(kind, Value.SCALAR))
            resource.scalar.value = amount / 1000
        for kind, spans in self.ranges.items():
            resources.append(resource := _named(kind, Value.RANGES))
            for begin, end in spans:
                resource.ranges.range.add(begin=begin, end=end)
        return resources

    def total(self, name: str) -> int:
        """The amount of one scalar resource, reserved or not."""
        return sum(amount for kind, amount in self.scalars.items() if name_of(kind) == name)

    def kinds(self) -> list[Kind]:
        return [*self.scalars, *self.ranges]

    def reserved(self) -> "Resources":
        """The part that operations have created: dynamic reservations and volumes."""
        return self._only(lambda kind: isinstance(kind, Reserved) and kind != kind.configured())

    def configured(self) -> "Resources":
        """These resources as they were before any operation."""
        return self.map_kinds(Reserved.configured)

    def open_to(self, role: str) -> "Resources":
        return self._only(lambda kind: isinstance(kind, str) or kind.is_open_to(role))

    def volumes(self) -> list[Reserved]:
        return [kind for kind in self.scalars if isinstance(kind, Reserved) and kind.volume]

    def map_kinds(self, change: Callable[[Reserved], Kind]) -> "Resources":
        """The same amounts, with each reserved kind changed to another."""
        parts = [Resources({kind: n}) for kind, n in _map_kinds(self.scalars, change)]
        parts += [Resources({}, {kind: spans}) for kind, spans in _map_kinds(self.ranges, change)]
        return sum(parts, NOTHING)

    def with_reserved(self, reserved: "Resources") -> "Resources":
        """An agent's configured resources, once some of them are reserved."""
        return self - reserved.configured() + reserved if reserved else self

    def as_known_in(self, known: "Resources") -> "Resources":
        """Mesos knows a volume by its ID and size, whichever path or principal a call gives."""
        volumes = {_identity(kind): kind for kind in known.volumes()}
        return self.map_kinds(lambda kind: volumes.get(_identity(kind), kind)) if volumes else self

    def _only(self, wanted: Callable[[Kind], bool]) -> "Resources":
        return Resources(
            {kind: amount for kind, amount in self.scalars.items() if wanted(kind)},
            {kind: spans for kind, spans in self.ranges.items() if wanted(kind)},
        )

    def share_ports(self, parts: int) -> list["Resources"]:
        """Copies these resources for several agents on one machine, and divides the ports."""
        kind = next((kind for kind in self.ranges if name_of(kind) == "ports"), "ports")
        ports = [port for begin, end in self.ranges.get(kind, ()) for port in range(begin, end + 1)]
        if not ports:
            return [self] * parts
        if len(ports) < parts:
            raise InvalidInput(f"{parts} agents cannot share {len(ports)} ports. Give more ports.")
        shares = (
            ports[len(ports) * part // parts : len(ports) * (part + 1) // parts]
            for part in range(parts)
        )
        return [
            Resources(self.scalars, {**self.ranges, kind: _merged(zip(own, own, strict=True))})
            for own in shares
        ]

    def as_flag(self) -> str:
        """These resources as the value of a real agent's `--resources`."""
        return json.dumps(
            [
                json_format.MessageToDict(item, preserving_proto_field_name=True)
                for item in self.to_proto()
            ]
        )

    def __str__(self) -> str:
        entries = [
            f"{name}:{amount / 1000:.3f}".rstrip("0").rstrip(".")
            for name, amount in self.scalars.items()
        ]
        for name, spans in self.ranges.items():
            entries.append(f"{name}:[{','.join(f'{begin}-{end}' for begin, end in spans)}]")
        return ";".join(entries)

    def __bool__(self) -> bool:
        return bool(self.scalars or self.ranges)

    def __contains__(self, other: "Resources") -> bool:
        for name, amount in other.scalars.items():
            if self.scalars.get(name, 0) < amount:
                return False
        return not other.ranges or not any(
            _without(spans, self.ranges.get(name, ())) for name, spans in other.ranges.items()
        )

    def __add__(self, other: "Resources") -> "Resources":
        if self is NOTHING:
            return other
        scalars, ranges = dict(self.scalars), dict(self.ranges)
        for name, amount in other.scalars.items():
            scalars[name] = scalars.get(name, 0) + amount
        for name, spans in other.ranges.items():
            ranges[name] = _merged(ranges.get(name, ()) + spans)
        return Resources(scalars, ranges)

    def __sub__(self, other: "Resources") -> "Resources":
        scalars = {
            name: left
            for name, amount in self.scalars.items()
            if (left := amount - other.scalars.get(name, 0)) > 0
        }
        if not other.ranges:
            return Resources(scalars, self.ranges)
        ranges = {
            name: rest
            for name, spans in self.ranges.items()
            if (rest := _without(spans, other.ranges.get(name, ())))
        }
        return Resources(scalars, ranges)


NOTHING = Resources()


@dataclass(frozen=True, slots=True)
class Conversion:
    """What an operation on reservations or volumes does."""

    consumed: Resources
    converted: Resources

    def fits(self, resources: Resources) -> bool:
        exists = any(volume in resources.scalars for volume in self.converted.volumes())
        return self.consumed in resources and not exists

    def apply(self, resources: Resources) -> Resources:
        return resources - self.consumed + self.converted


def _named(kind: Kind, form: Value.Type.ValueType) -> Resource:
    resource = Resource(type=form)
    if isinstance(kind, str):
        resource.name = kind
    else:
        kind.write(resource)
    return resource


def _map_kinds(
    amounts: Mapping[Kind, Amount], change: Callable[[Reserved], Kind]
) -> list[tuple[Kind, Amount]]:
    return [(k if isinstance(k, str) else change(k), amount) for k, amount in amounts.items()]


def _identity(kind: Reserved) -> tuple[object, ...]:
    return kind.reservations, kind.volume and (kind.volume.id, kind.volume.size)


def _parse_json(text: str) -> list[Resource]:
    try:
        resources = [json_format.ParseDict(item, Resource()) for item in json.loads(text)]
    except (ValueError, TypeError, json_format.ParseError) as error:
        raise InvalidInput(f"The resources are not a JSON list in Mesos's form: {error}") from None
    for resource in resources:
        if not resource.IsInitialized() or not 0 <= resource.scalar.value <= MAX_SCALAR:
            raise InvalidInput(f"The resource {resource.name!r} is incomplete, or out of range.")
    return resources


def _parse_scalar(name: str, text: str) -> int:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount <= MAX_SCALAR:
        raise InvalidInput(f"The resource {name!r} must be a number from 0 up, not {text!r}.")
    if name == "gpus" and not amount.is_integer():
        raise InvalidInput(f"The resource 'gpus' must be a whole number, not {text!r}.")
    return round(amount * 1000)


def _parse_spans(name: str, text: str) -> Spans:
    matches = [_SPAN.fullmatch(span) for span in text[1:-1].split(",")]
    spans = [(int(match[1]), int(match[2])) for match in matches if match]
    if text[0] + text[-1] != "[]" or len(spans) < len(matches) or any(a > b for a, b in spans):
        raise InvalidInput(f"The resource {name!r} must be like [31000-31099], not {text!r}.")
    if name == "ports" and any(begin < 1 or end > _MAX_PORT for begin, end in spans):
        raise InvalidInput(f"Ports go from 1 to {_MAX_PORT}, so {text} is not possible.")
    return _merged(spans)


def _merged(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for begin, end in sorted(spans):
        if merged and begin <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((begin, end))
    return tuple(merged)


def _without(spans: Spans, holes: Spans) -> Spans:
    if not holes:
        return spans
    rest = []
    for begin, end in spans:
        for hole_begin, hole_end in holes:
            if hole_end >= begin and hole_begin <= end:
                if hole_begin > begin:
                    rest.append((begin, hole_begin - 1))
                begin = hole_end + 1
        if begin <= end:
            rest.append((begin, end))
    return tuple(rest)
