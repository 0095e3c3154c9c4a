"""The part of a run in which demand is steady, and more than the cluster can meet."""

import math

from chaos.history import Asked, CallSent, DemandHeld, OffersHeld, TaskEnded, VolumesSeen
from chaos.judge.evidence import Evidence
from chaos.judge.sharing.evictions import QUIET_S
from chaos.judge.sharing.guarantees import rights_at
from chaos.sim.cluster.tasks import host_name
from chaos.sim.jobs.world import JobWorld
from hasched.scheduler.view import View

# Some seeds watch for longer, in case evictions go round in a slow loop.
QUIET_FOR_S = (QUIET_S,) * 17 + (12.0, 12.0, 40.0)
# How long a task that has a right to room may wait while nothing happens, beyond a back-off.
PATIENCE_S = 45.0
JUDGE_EVERY_S = 5.0
HELD_AFTER_S = 2.0


class SteadyDemand:
    """Says when the scheduler has had its time. The judge then says what it has made of it."""

    def __init__(self, world: JobWorld) -> None:
        self._world = world
        self._quiet_for_s = world.rng.choice(QUIET_FOR_S)
        self._healed_at = self._busy_at = self._judge_at = self._waited_at = world.kernel.now
        self._activity = 0
        self._offered_at: dict[tuple[str, str], float] = {}  # by ID and host
        self._have_others_settled = self._is_over = False

    def has_had_its_time(self, view: View, have_others_settled: bool) -> bool:
        world, now = self._world, self._world.kernel.now
        self._have_others_settled = have_others_settled
        self._watch_offers()
        activity = world.history.count(CallSent) + world.history.count(TaskEnded)
        is_delayed = now < world.mesos.calls_delayed_until
        if activity != self._activity or is_delayed or not have_others_settled:
            self._activity, self._busy_at, self._is_over = activity, now, False
        if _is_backing_off(view, world.leading.wall_clock() if world.leading else view.now):
            self._waited_at = now
        if not self._is_over and now >= max(self._busy_at + self._quiet_for_s, self._judge_at):
            self._judge_at = now + JUDGE_EVERY_S
            self._record_volumes()
            is_owed = any(each.broken for each in rights_at(Evidence(world.history), now))
            is_claimed = any(claim.slots for claim in view.state.claims.values())
            is_late = now > max(self._busy_at, self._waited_at) + PATIENCE_S
            self._is_over = is_late or not (is_owed or is_claimed)
        return self._is_over

    def record(self) -> bool:
        """Returns whether the jobs that do not contend have reached their goals."""
        history, now = self._world.history, self._world.kernel.now
        self._record_volumes()
        history.add(DemandHeld(now, max(self._healed_at, history.of(Asked)[-1].at)))
        held = [host for (_, host), at in self._offered_at.items() if at < now - HELD_AFTER_S]
        history.add(OffersHeld(now, held))
        return self._have_others_settled

    def _record_volumes(self) -> None:
        hosts = {
            label: host_name(host.index)
            for host in self._world.mesos.datacenter.hosts
            for amount in host.reservations()
            for label in amount.labels.values()
        }
        self._world.history.add(VolumesSeen(self._world.kernel.now, hosts))

    def _watch_offers(self) -> None:
        master, now = self._world.mesos.master, self._world.kernel.now
        frameworks = master.cluster.frameworks.values() if master else ()
        offers = [(o.id, o.agent.info.hostname) for f in frameworks for o in f.offers.values()]
        self._offered_at = {offer: self._offered_at.get(offer, now) for offer in offers}


def _is_backing_off(view: View, now: float) -> bool:
    """After a lapsed claim, a failing agent, or a failed task."""
    state = view.state
    untils = [claim.not_before for claim in state.claims.values()]
    untils += [rank.not_before for rank in state.ranks.values()]
    untils += [run.not_before for run in state.runs.values()]
    untils += [agent.avoided_until for agent in state.agents.values()]
    untils += [d.until for d in view.waiting.delays.values() if d.reason == "failures"]
    return any(now < until < math.inf for until in untils)
