"""Words what an admin changed in a namespace, for its event and the audit record."""

from collections.abc import Iterator, Sequence

from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.model.usage import amounts_of

MAX_CHARACTERS = 1_000
MAX_NAMES = 10  # of a longer list, the names that both sides have are left out


def describe_changes(old: Namespace, new: Namespace) -> str:
    """As in "guarantee.cpus 6 -> 3; users shop,www -> none"."""
    changed = (f"{key} {was} -> {now}" for key, was, now in _values(old, new) if was != now)
    text = "; ".join(changed)
    return text if len(text) <= MAX_CHARACTERS else f"{text[: MAX_CHARACTERS - 3]}..."


def _values(old: Namespace, new: Namespace) -> Iterator[tuple[str, str, str]]:
    yield "host_access", str(old.host_access).lower(), str(new.host_access).lower()
    yield "weight", _number(old.weight), _number(new.weight)
    for key in ("guarantee", "limit"):
        was, now = amounts_of(getattr(old, key)), amounts_of(getattr(new, key))
        for name in sorted(was | now):
            yield f"{key}.{name}", _amount(was.get(name)), _amount(now.get(name))
    yield "users", _names(old.users, new.users), _names(new.users, old.users)
    yield "roles", _names(old.roles, new.roles), _names(new.roles, old.roles)


def _number(value: float) -> str:
    return f"{value:.15g}"


def _amount(thousandths: int | None) -> str:
    return "none" if thousandths is None else _number(thousandths / 1000)


def _names(names: Sequence[str], others: Sequence[str]) -> str:
    """The first is always given, since it is the default."""
    if len(names) > MAX_NAMES:
        names = [names[0], "...", *(name for name in names[1:] if name not in others)]
    return ",".join(names) or "none"
