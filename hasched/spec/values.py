"""Parsers for the single values in a job: names, text, counts, amounts and durations.

Each takes whatever JSON can hold, and returns the canonical value or raises ValueError.
They replace pydantic's conversions, which take `true` for 1 and "nan" for a number.
"""

import base64
import difflib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

from hasched.spec.units import NUMBER, parse_duration, parse_number, parse_size, quote

MAX_INSTANCES = 1_000_000
# The leader writes each of these into every task, and launches hundreds of tasks in one step.
MAX_PORTS = 250
MAX_VARIABLES = MAX_LABELS = MAX_WORDS = 1_000
MAX_RESOURCES = 100
MAX_FACTOR = 100
MAX_NAME_LENGTH = 100
MAX_LINE_BYTES = 4_000
# Linux refuses to run a program with an argument or a variable of more than 128 KiB.
MAX_TEXT_BYTES = 120 * 1024
MAX_AMOUNT = 1_000_000_000

TRUE, FALSE = ("true", "yes", "on"), ("false", "no", "off")

# The JSON Schema uses these patterns too, so they must mean the same in JavaScript.
JOB_NAME = r"[a-z0-9][a-z0-9._-]*"
NAMESPACE_NAME = r"[a-z0-9][a-z0-9-]{0,62}"
PORT_NAME = r"[A-Za-z][A-Za-z0-9._-]*"
LABEL_NAME = r"[^\x00-\x1f\x7f]+"
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9._-]*"
FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]*"
USER_NAME = r"[A-Za-z0-9_][A-Za-z0-9._@-]*\$?"
RESOURCE_NAME = r"[A-Za-z][A-Za-z0-9._/-]*"
SET_BY_SCHEDULER = (
    "HASCHED_(JOB|RUN|RANK|SIZE|ATTEMPT|TASK_ID|HOST|HOSTS|PEERS|SCHEDULED_AT|SERVICE_.*)"
)

# Any name is a valid resource, so a job with one of these misspellings would wait for ever.
MESOS_SPELLING = {
    **{name: name for name in ("cpus", "mem", "disk", "gpus", "ports")},
    "cpu": "cpus",
    "cores": "cpus",
    "memory": "mem",
    "ram": "mem",
    "gpu": "gpus",
}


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
        advice = 'write "" for empty text' if value is None else "put it in quotes"
        raise ValueError(f"expected text, not {describe(value)}; {advice}")
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValueError("the text is not valid Unicode: it holds a lone surrogate") from None
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"the text has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return str(value)


def line(value: object) -> str:
    """Text such as a path or an address."""
    written = text(value)
    if not written.strip() or not written.isprintable():
        raise ValueError(f"expected one line of printable text, not {quote(written)}")
    if (size := len(written.encode())) > MAX_LINE_BYTES:
        raise ValueError(f"the text has {size:,} bytes, and the limit is {MAX_LINE_BYTES:,}")
    return written


def base64_text(value: object) -> str:
    """Base64 in its canonical spelling. The input may be broken into lines."""
    encoded = "".join(text(value).split())
    try:
        return base64.b64encode(base64.b64decode(encoded, validate=True)).decode()
    except ValueError:
        raise ValueError("this is not base64: use A-Z, a-z, 0-9, + and /, padded with =") from None


def sandbox_path(value: object) -> str:
    path = line(value)
    if path.startswith("/") or ".." in path.split("/") or not path.strip("./"):
        raise ValueError(f"{quote(path)} is not inside the sandbox; use a relative path, no '..'")
    return path


def command(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, str | list | tuple):
        raise ValueError(f"expected text or a list of text, not {describe(value)}")
    words = tuple(map(text, [value] if isinstance(value, str) else limited_list(value, MAX_WORDS)))
    if not words or not words[0].strip():
        raise ValueError("there is nothing to run; name a program")
    return words[0] if isinstance(value, str) else words


def is_flag(value: object) -> bool:
    return isinstance(value, bool | str) and str(value).strip().lower() in TRUE + FALSE


def flag(value: object) -> bool:
    if not is_flag(value):
        raise ValueError(f"expected true or false, not {describe(value)}")
    return str(value).strip().lower() in TRUE


def choice(value: object, words: Sequence[str]) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word in words:
        return word
    listed = f"{', '.join(map(repr, words[:-1]))} or {words[-1]!r}"
    near = difflib.get_close_matches(word[:100], words, n=1)
    advice = f"; did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"expected {listed}, not {describe(value)}{advice}")


def limited_list(value: object, most: int) -> Sequence[object]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list, as in [a, b], not {describe(value)}")
    if len(value) > most:
        raise ValueError(f"the list has {len(value):,} items, and the limit is {most:,}")
    return value


def limited_mapping(value: object, most: int) -> object:
    if isinstance(value, dict) and len(value) > most:
        raise ValueError(f"the mapping has {len(value):,} keys, and the limit is {most:,}")
    return value


def refuse_repeats(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{quote(name)} is named twice; keep one")


def as_variable(name: str) -> str:
    return re.sub("[^A-Z0-9]", "_", name.upper())


def port_variable(name: str) -> str:
    """The variable that tells a task a port's number: PORT_HTTP for "http"."""
    return "PORT_" + as_variable(name)


_NO_FULL_NAME = "leave out '@' and what follows; the key 'namespace' holds for every name in a job"


def _name(value: object, pattern: str, rule: str) -> str:
    name = text(value)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has at most {MAX_NAME_LENGTH} characters, not {len(name)}")
    if not re.fullmatch(pattern, name):
        near = re.sub(r"[\s/]+", "-", name.strip("/ ").lower())
        advice = (
            f"; did you mean {near!r}?"
            if pattern == JOB_NAME and re.fullmatch(pattern, near)
            else ""
        )
        raise ValueError(f"{quote(name)} is not a valid name: {rule}{advice}")
    return name


def job_name(value: object) -> str:
    rule = "use lower-case letters, digits, '.', '_' and '-', and start with a letter or digit"
    if isinstance(value, str) and "@" in value:
        rule = _NO_FULL_NAME
    return _name(value, JOB_NAME, rule)


def namespace_name(value: object) -> str:
    rule = "use up to 63 lower-case letters, digits and '-', and start with a letter or digit"
    return _name(value, NAMESPACE_NAME, rule)


def port_name(value: object) -> str:
    if isinstance(value, str) and (found := re.fullmatch("([0-9]{1,5})(?::([0-9]{1,5}))?", value)):
        inside = f" and 'container: {{ports: {{http: {found[2]}}}}}'" if found[2] else ""
        raise ValueError(f"name each port, as in 'ports: {{http: {found[1]}}}'{inside}")
    rule = "use letters, digits, '.', '_' and '-', and start with a letter"
    return _name(value, PORT_NAME, rule)


def label_name(value: object) -> str:
    return _name(value, LABEL_NAME, "use one or more printable characters")


def variable_name(value: object) -> str:
    rule = "use letters, digits, '.', '_' and '-', and start with a letter or '_'"
    name = _name(value, VARIABLE_NAME, rule)
    if re.fullmatch(SET_BY_SCHEDULER, name):
        raise ValueError(f"{name} is set by the scheduler; choose another name")
    return name


def file_name(value: object) -> str:
    rule = "use letters, digits, '.', '_' and '-', and do not start with '.' or '-'"
    return _name(value, FILE_NAME, rule)


def secret_name(value: object) -> str:
    try:
        return file_name(value)
    except ValueError:
        # Not quoted, since the value may be the secret itself.
        if isinstance(value, str) and re.fullmatch(f"{FILE_NAME}@{NAMESPACE_NAME}", value):
            raise ValueError(f"expected a secret's name: {_NO_FULL_NAME}") from None
        raise ValueError(
            f"expected a secret's name: up to {MAX_NAME_LENGTH} letters, "
            "digits, '.', '_' and '-', not starting with '.' or '-'"
        ) from None


def user_name(value: object) -> str:
    rule = "use letters, digits, '.', '_', '@' and '-', and start with a letter, digit or '_'"
    return _name(value, USER_NAME, rule)


def role_name(value: object) -> str:
    rule = "a role is '*', or words with no space joined by '/', none '.', '..', '*' or '-...'"
    word = r"(?!-|(?:\.\.?|\*)(?:/|$))[^\x00-\x20\x7f/\\]+"
    return _name(value, rf"\*|{word}(?:/{word})*", rule)


def resource_name(value: object) -> str:
    rule = "use letters, digits, '.', '_', '/' and '-', and start with a letter"
    name = _name(value, RESOURCE_NAME, rule)
    spelling = MESOS_SPELLING.get(name.lower(), name)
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
    if isinstance(value, str) and value.endswith("%"):
        raise ValueError("expected a whole number, not a percentage")
    expected = f"expected a whole number from {least} to {most:,}"
    if isinstance(value, str) and not re.fullmatch(NUMBER, value.strip()):
        raise ValueError(f"{expected}, in digits alone, not {describe(value)}")
    number = _number(value)
    if not least <= number <= most or number != int(number):
        raise ValueError(expected)
    return int(number)


def port_number(value: object) -> int | None:
    """A fixed port, or None for any."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "any"):
        return None
    try:
        return whole_number(value, 1, 65_535)
    except ValueError:
        raise ValueError("expected 'any', or a port number from 1 to 65535") from None


def ports(value: object) -> object:
    """Ports by name. A list of names asks for any free port for each."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("name each port, as in [http, admin] or {http: any, admin: 31005}")
    refuse_repeats(value)
    return dict.fromkeys(limited_list(value, MAX_PORTS))


def amount(resource: str, value: object, *, of_task: bool = True) -> float:
    """How much of a resource, in the thousandths that Mesos counts in."""
    if resource == "cpus" and isinstance(value, str) and re.fullmatch("[0-9]{1,9}m", value):
        raise ValueError(f"cpus are counted in cores; write {Decimal(value[:-1]) / 1000}")
    if resource in ("limits", "requests", "reservations") and isinstance(value, dict):
        raise ValueError("put the amounts directly in 'resources', as in {cpus: 0.5, mem: 256MiB}")
    has_unit = resource in ("mem", "disk") and isinstance(value, str)
    number = parse_size(str(value)) if has_unit else _number(value)
    if not 0 <= number <= MAX_AMOUNT:
        unit = " MiB" if resource in ("mem", "disk") else ""
        raise ValueError(f"expected an amount from 0 to {MAX_AMOUNT:,}{unit}")
    if number != round(number, 3):
        raise ValueError("Mesos counts in thousandths; use three decimals at most")
    if resource == "gpus" and number != int(number):
        raise ValueError("Mesos does not share a GPU; use a whole number")
    if of_task and resource in ("cpus", "mem") and number == 0:
        raise ValueError(f"every task needs some {resource}; leave it out for the default")
    return float(number)


def weight(value: object) -> float:
    if not Decimal("0.001") <= (number := _number(value)) <= MAX_AMOUNT:
        raise ValueError(f"expected a weight from 0.001 to {MAX_AMOUNT:,}")
    return float(number)


def factor(value: object) -> float:
    if not 1 <= (number := _number(value)) <= MAX_FACTOR:
        raise ValueError(f"expected a factor from 1 to {MAX_FACTOR}; 1 keeps the delay the same")
    return float(number)


def duration(value: object) -> float:
    """Seconds, from text such as "1m30s" or from a number of seconds."""
    if isinstance(value, str):
        return parse_duration(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a duration such as 90s or 1m30s, not {describe(value)}")
    return parse_duration(f"{_number(value):.15e}")


def duration_or_never(value: object) -> float | str:
    if isinstance(value, str) and value.strip().lower() == "never":
        return "never"
    try:
        return duration(value)
    except ValueError as error:
        raise ValueError(f"{error} (or write 'never')") from None


def positive_duration(value: object) -> float:
    if seconds := duration(value):
        return seconds
    raise ValueError("expected a duration of at least 1ms")
