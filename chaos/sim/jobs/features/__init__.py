"""The features that a seed draws from. Each is a user who works on it while the faults last.

A few at a time reach deeper than all at once, and keep a seed cheap.
"""

import asyncio

from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.jobs.features import (
    batch,
    containers,
    corrections,
    executors,
    history,
    hosts,
    members,
    on_request,
    secrets,
    services,
    sharing,
    strays,
    task_groups,
    timing,
    traffic,
    webhooks,
)
from chaos.sim.jobs.features.user import Feature, User
from chaos.sim.jobs.world import JobWorld

_ALL: list[Feature] = [
    services.rollouts,
    services.scaling,
    services.needs,
    services.volumes,
    traffic.traffic,
    members.members,
    batch.gangs,
    batch.schedules,
    batch.pipelines,
    batch.reruns,
    batch.broken_hosts,
    batch.timeouts,
    executors.executors,
    task_groups.sidecars,
    hosts.constraints,
    hosts.drains,
    hosts.maintenance,
    hosts.pauses,
    corrections.corrections,
    strays.returns,
    secrets.secrets,
    containers.containers,
    on_request.retries,
    on_request.backfills,
    timing.intervals,
    timing.backoffs,
    timing.expiry,
]
# These have their seeds to themselves, and these are their shares. Other users would not expect a
# restore to undo their requests, or a full cluster to refuse their jobs.
_ALONE: dict[Feature, float] = {
    strays.restores: 0.12,
    history.history: 0.05,
    containers.reservations: 0.03,
}
# Of the other seeds: the share that `quotas` takes over, and the share that `borrowers` joins.
QUOTAS_SHARE, BORROWERS_SHARE = 0.42, 0.23
FEATURES = {each.__name__: each for each in [*_ALL, *_ALONE, sharing.quotas, sharing.borrowers]}
# Webhooks only watch, so they can join any seed. A restore tests them hardest.
WEBHOOKS_SHARE, WEBHOOKS_SHARE_OF_RESTORES = 0.08, 0.3
FEATURES["webhooks"] = webhooks.webhooks


def start_features(world: JobWorld, nemesis: Nemesis, until: float, only: str | None) -> list[str]:
    """Starts the features that the seed draws, and returns their names."""
    how_many = world.rng.choice([0, 1, 2, 2, 2, 3, 3, 3])
    weights = [1 - sum(_ALONE.values()), *_ALONE.values()]
    (alone,) = world.rng.choices([None, *_ALONE], weights)
    drawn = [alone] if alone else world.rng.sample(_ALL, how_many)
    if not alone and not only:
        if (roll := world.rng.random()) < QUOTAS_SHARE:
            drawn = [sharing.quotas]
        elif roll < QUOTAS_SHARE + BORROWERS_SHARE:
            drawn = [sharing.borrowers, *drawn[:2]]
    names = [only] if only else [feature.__name__ for feature in drawn]
    world.ends_with_teardown = world.rng.random() < 0.05
    share = WEBHOOKS_SHARE_OF_RESTORES if "restores" in names else WEBHOOKS_SHARE
    for name in [*names, "webhooks"] if not only and world.rng.random() < share else names:
        world.note("user", "feature", {"reason": name})
        user = User(world, nemesis, name, until, names)
        world.users.append(asyncio.create_task(FEATURES[name](user), name=name))
    return names
