"""Checks that compare the replicas with one another: their settings and their clocks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hasched.doctor.findings import Subject, listed
from hasched.documents import Check

SETTINGS = Subject("replicas.settings", "replace-replica")
CLOCKS = Subject("replicas.clocks")

MAX_SKEW_S = 2.0
_ALONE = "there is no second replica's answer to compare with"


class Offset(NamedTuple):
    """How far a replica's clock is ahead of ours. The round trip's time makes it a range."""

    least_s: float
    most_s: float


def shared_settings(
    *,
    roles: Iterable[str],
    user: str,
    framework_name: str,
    principal: str | None,
    secrets: Iterable[str],
    key_ids: Iterable[str] = (),
) -> dict[str, list[str]]:
    """The settings that must be equal on all replicas, by flag."""
    return {
        "roles": list(roles),  # in order, since the first is the default
        "default-user": [user],
        "framework-name": [framework_name],
        "mesos-credentials-file": [principal] if principal else [],
        "secrets-dir": sorted(secrets),
        "secrets-key-file": list(key_ids),  # in order, since the last is the newest
    }


def check_settings(by_replica: Mapping[str, Mapping[str, list[str]]]) -> list[Check]:
    if len(by_replica) < 2:
        return [SETTINGS.skipped(_ALONE)]
    advice = "Make them equal, or the next change of leader changes how tasks run."
    differences = [SETTINGS.failed(detail, advice) for detail in _differences(by_replica)]
    return differences or [
        SETTINGS.ok("the same roles, user, name, principal, keys and secrets' names")
    ]


def check_clocks(offsets: Mapping[str, Offset]) -> Check:
    if len(offsets) < 2:
        return CLOCKS.skipped(_ALONE)
    ahead = max(offsets, key=lambda name: offsets[name].least_s)
    behind = min(offsets, key=lambda name: offsets[name].most_s)
    if (skew_s := offsets[ahead].least_s - offsets[behind].most_s) > MAX_SKEW_S:
        return CLOCKS.warning(
            f"the clock of {ahead} is {skew_s:,.0f} s ahead of that of {behind}",
            "Run NTP. Schedules and deadlines shift by that much when the leader changes.",
        )
    earliest, latest = zip(*offsets.values(), strict=True)
    if max(latest) - min(earliest) > 2 * MAX_SKEW_S:
        return CLOCKS.skipped("the answers were too slow to compare clocks by")
    return CLOCKS.ok("they agree to within a few seconds")


def _differences(by_replica: Mapping[str, Mapping[str, list[str]]]) -> Iterator[str]:
    # Only the flags that all report, since releases differ in that.
    for flag in sorted(set.intersection(*map(set, by_replica.values()))):
        holders: dict[tuple[str, ...], list[str]] = {}
        for name, settings in sorted(by_replica.items()):
            holders.setdefault(tuple(settings[flag]), []).append(name)
        if len(holders) == 1:
            continue
        if flag == "secrets-dir":
            everything = set().union(*holders)
            for held, names in holders.items():
                if lacking := sorted(everything - set(held)):
                    yield f"--secrets-dir on {listed(names)} lacks {listed(lacking)}"
        else:
            what = "the principal in " if flag == "mesos-credentials-file" else ""
            sides = (f"{','.join(v) or 'none'} on {listed(names)}" for v, names in holders.items())
            yield f"{what}--{flag} differs: {'; '.join(sides)}"
