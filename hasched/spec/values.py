"""Readers for the single values in a job: names, text, counts, amounts and durations.

Each takes whatever JSON can hold, and returns the one canonical value or raises ValueError.
They stand in for pydantic's conversions, which take `true` for 1 and "nan" for a number.
"""

import math
import re
from decimal import Decimal

from hasched.spec.units import parse_duration, parse_number, parse_size, quote

MAX_NAME_LENGTH = 100
# Linux refuses to run a program with an argument or a variable of more than 128 KiB.
MAX_TEXT_BYTES = 120 * 1024
MAX_AMOUNT = 1_000_000_000

# Any name is a valid resource, so a job with one of these slips would wait for ever.
_MESOS_SPELLING = {
    **{name: name for name in ("cpus", "mem", "disk", "gpus", "ports")},
    "cpu": "cpus",
    "cores": "cpus",
    "memory": "mem",
    "ram": "mem",
    "gpu": "gpus",
}
_SET_BY_SCHEDULER = re.compile(
    "HASCHED_(JOB|RUN|RANK|SIZE|ATTEMPT|TASK_ID|HOST|HOSTS|PEERS|SCHEDULED_AT|SERVICE_.*)"
)


def describe(value: object) -> str:
    """What a value is, in the words of someone who writes YAML."""
    match value:
        case None:
            return "an empty value"
        case bool():
            return str(value).lower()
        case int() | float():
            return "a number"
        case str():
            return f"the text {quote(value)}"
        case dict():
            return "a mapping"
        case list() | tuple():
            return "a list"
    return f"a {type(value).__name__}"


def text(value: object) -> str:
    """Text that protobuf can store and `exec` can pass on."""
    if not isinstance(value, str):
        raise ValueError(f"expected text, not {describe(value)}; put it in quotes")
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValueError("the text is not valid Unicode: it holds a lone surrogate") from None
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"the text has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return str(value)


def _name(value: object, pattern: str, rule: str) -> str:
    name = text(value)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has at most {MAX_NAME_LENGTH} characters, not {len(name)}")
    if not re.fullmatch(pattern, name):
        raise ValueError(f"{quote(name)} is not a valid name: {rule}")
    return name


def job_name(value: object) -> str:
    rule = "use lower-case letters, digits, '.', '_' and '-', and start with a letter or digit"
    return _name(value, r"[a-z0-9][a-z0-9._-]*", rule)


def port_name(value: object) -> str:
    rule = "use letters, digits, '.', '_' and '-', and start with a letter"
    return _name(value, r"[A-Za-z][A-Za-z0-9._-]*", rule)


def label_name(value: object) -> str:
    return _name(value, r"[^\x00-\x1f\x7f]+", "use one or more printable characters")


def variable_name(value: object) -> str:
    rule = "use letters, digits, '.', '_' and '-', and start with a letter or '_'"
    name = _name(value, r"[A-Za-z_][A-Za-z0-9._-]*", rule)
    if _SET_BY_SCHEDULER.fullmatch(name):
        raise ValueError(f"{name} is set by the scheduler; choose another name")
    return name


def resource_name(value: object) -> str:
    rule = "use letters, digits, '.', '_', '/' and '-', and start with a letter"
    name = _name(value, r"[A-Za-z][A-Za-z0-9._/-]*", rule)
    spelling = _MESOS_SPELLING.get(name.lower(), name)
    if spelling == "ports":
        raise ValueError("ports are not an amount; name them beside resources, as in ports: [http]")
    if spelling != name:
        raise ValueError(f"Mesos calls this resource {spelling!r}")
    return name


def _number(value: object) -> Decimal:
    if isinstance(value, str):
        return parse_number(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, not {describe(value)}")
    if isinstance(value, int):
        return Decimal(value)
    if not math.isfinite(value):
        raise ValueError("expected a finite number")
    # Fifteen digits drop the noise of binary arithmetic, as in 0.1 + 0.2.
    return Decimal(f"{value:.15g}")


def whole_number(value: object, least: int, most: int) -> int:
    number = _number(value)
    if not least <= number <= most or number != int(number):
        raise ValueError(f"expected a whole number from {least} to {most:,}")
    return int(number)


def port_number(value: object) -> int | None:
    """A fixed port, or None for any."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "any"):
        return None
    try:
        return whole_number(value, 1, 65_535)
    except ValueError:
        raise ValueError("expected 'any', or a port number from 1 to 65535") from None


def amount(resource: str, value: object) -> float:
    """How much of a resource, in the thousandths that Mesos counts in."""
    has_unit = resource in ("mem", "disk") and isinstance(value, str)
    number = parse_size(str(value)) if has_unit else _number(value)
    if not 0 <= number <= MAX_AMOUNT:
        unit = " MiB" if resource in ("mem", "disk") else ""
        raise ValueError(f"expected an amount from 0 to {MAX_AMOUNT:,}{unit}")
    if number != round(number, 3):
        raise ValueError("Mesos counts in thousandths; use three decimals at most")
    if resource == "gpus" and number != int(number):
        raise ValueError("Mesos does not share a GPU; use a whole number")
    if resource in ("cpus", "mem") and number == 0:
        raise ValueError(f"every task needs some {resource}; leave it out for the default")
    return float(number)


def duration(value: object) -> float:
    """Seconds, from text such as "1m30s" or from a number of seconds."""
    if isinstance(value, str):
        return parse_duration(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a duration such as 90s or 1m30s, not {describe(value)}")
    return parse_duration(f"{_number(value):.15e}")
