"""Amounts, times, ranks and commands, as documents and explanations write them."""

import math
import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby

from hasched.proto.records_pb2 import Attempt, Run
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.units import format_duration

MAX_LISTED = 5


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment_if_any(seconds: float) -> datetime | None:
    return moment(seconds) if 0 < seconds < math.inf else None


def command(*words: object) -> str:
    """In backticks, and safe to paste into a shell."""
    return f"`hasched {shlex.join(map(str, words))}`"


APPLY = command("apply", "FILE")
AGENTS = command("agents")
NAMESPACES = command("namespaces")


def in_namespace(step: str, namespace: str) -> str:
    """A file need not name its namespace, so a bare `apply` could make a twin in `default`."""
    if namespace == DEFAULT_NAMESPACE:
        return step
    return step.replace(APPLY, command("apply", "FILE", "--namespace", namespace))


def logs(attempt: Attempt, *, stderr: bool = True) -> str:
    """Names the attempt, since the rank may have had another by then."""
    run = ("--run", attempt.run) if attempt.run else ()
    which: tuple[str | int, ...] = (*run, "--rank", attempt.rank, "--attempt", attempt.number)
    if attempt.member:
        which += ("--init" if attempt.init_step else "--sidecar", attempt.member)
        which += ("--failed",) if attempt.restart_at else ()
    return command("logs", attempt.job, *which, *(["--stderr"] if stderr else []))


def run_again(run: Run) -> str:
    """Repeats a run for the same time, after which the jobs that follow it go on."""
    at = ("--at", f"{moment(run.scheduled_at):%Y-%m-%dT%H:%M:%SZ}") if run.scheduled_at else ()
    given = (word for param in run.params for word in ("--param", f"{param.name}=VALUE"))
    return command("trigger", run.job, *at, *given)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def are(number: int, noun: str) -> str:
    return f"{count(number, noun)} {'is' if number == 1 else 'are'}"


def span(seconds: float) -> str:
    """The longer, the rougher."""
    if seconds < 1:
        return "under 1s"
    grain = 1 if seconds < 600 else 60 if seconds < 86_400 else 3_600
    return format_duration(round(seconds / grain) * grain)


def amount(resource: str, value: float) -> str:
    if resource not in ("mem", "disk"):
        return _number(value, 3)
    for unit, size in (("TiB", 1024**2), ("GiB", 1024)):
        if value >= size:
            return _number(value / size, 2) + unit
    return f"{_number(value, 3)}MiB"


def amounts_apart(resource: str, one: float, other: float) -> tuple[str, str]:
    """Two amounts, in a unit that is fine enough to show that they differ."""
    rough = amount(resource, one), amount(resource, other)
    if rough[0] != rough[1] or one == other:
        return rough
    return f"{_number(one, 3)}MiB", f"{_number(other, 3)}MiB"


def listed(items: Sequence[str], most: int = MAX_LISTED) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def ranks(numbers: Iterable[int]) -> str:
    """As in "ranks 0-3, 7"."""
    ordered = sorted(set(numbers))
    parts: list[str] = []
    for _, pairs in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        if len(parts) == MAX_LISTED:
            return f"ranks {', '.join(parts)} and {len(ordered) - ordered.index(run[0]):,} more"
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(parts)}"


def _number(value: float, places: int) -> str:
    return f"{value:.{places}f}".rstrip("0").removesuffix(".")
