"""The features that a seed draws from. Each is a user who works on it while the faults last.

A few at a time reach deeper than all at once, and keep a seed cheap.
"""

import asyncio

from chaos.sim.features import batch, executors, hosts, services
from chaos.sim.features.user import Feature, User
from chaos.sim.nemesis import Nemesis
from chaos.sim.world import World

_ALL: list[Feature] = [
    services.rollouts,
    services.needs,
    services.volumes,
    batch.gangs,
    batch.schedules,
    batch.pipelines,
    executors.executors,
    hosts.constraints,
    hosts.drains,
    hosts.maintenance,
    hosts.pauses,
]
FEATURES = {feature.__name__: feature for feature in _ALL}


def start_features(world: World, nemesis: Nemesis, until: float, only: str | None) -> list[str]:
    """Returns the names of those that it chose."""
    how_many = world.rng.choice([0, 1, 2, 2, 2, 3, 3, 3])
    names = [only] if only else world.rng.sample(list(FEATURES), how_many)
    world.ends_with_teardown = world.rng.random() < 0.05
    for name in names:
        world.note("user", "feature", {"reason": name})
        user = User(world, nemesis, name, until, names)
        world.users.append(asyncio.get_running_loop().create_task(FEATURES[name](user)))
    return names
