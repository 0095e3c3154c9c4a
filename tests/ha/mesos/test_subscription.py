"""Subscribing to masters that are slow, failing or away, on a virtual clock."""

import asyncio
from types import SimpleNamespace

import pytest

from hasched.ha.mesos.interface import NoStream
from hasched.ha.mesos.subscription import Subscription


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer, in place of waiting."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector.select = self._skip

    def time(self):
        return self._now

    def _skip(self, seconds):
        self._now += seconds
        return []


class FailingMasters:
    def __init__(self, urls, *, reachable_from, answer_s=0):
        self._urls, self._reachable_from, self._answer_s = urls, reachable_from, answer_s
        self.tried_at = []

    async def candidates(self):
        return list(self._urls)

    async def subscribe(self, url, call, event_type):
        self.tried_at.append(asyncio.get_running_loop().time())
        await asyncio.sleep(self._answer_s)
        raise NoStream("it failed")

    async def reachable(self):
        return asyncio.get_running_loop().time() >= self._reachable_from


def subscribe_for(seconds, masters):
    """The warnings, and since when the leader takes itself to be cut off."""
    warnings = []
    logger = SimpleNamespace(warning=lambda _, cause: warnings.append(cause))

    async def framework_id():
        return "framework"

    async def run():
        subscriber = SimpleNamespace(subscribe_call=str, event_type=None)
        subscription = Subscription(
            masters, subscriber, logger, fence=framework_id, framework_id=framework_id
        )
        running = asyncio.create_task(subscription.run())
        await asyncio.sleep(seconds)
        assert not running.done()
        return warnings, subscription.cut_off_since

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(run())


def test_an_outage_is_logged_once_for_each_master():
    warnings, _ = subscribe_for(60, FailingMasters("abc", reachable_from=1000))
    assert warnings == ["a: it failed", "b: it failed", "c: it failed"]


def test_a_master_that_keeps_failing_is_asked_less_and_less_often():
    masters = FailingMasters("a", reachable_from=0)
    subscribe_for(120, masters)
    assert len([at for at in masters.tried_at if at >= 60]) == 12


@pytest.mark.parametrize("returns_at", [60, 61.3, 62.6, 63.9])
def test_a_master_that_returns_is_asked_without_the_rest_of_the_pause(returns_at):
    masters = FailingMasters("a", reachable_from=returns_at)
    subscribe_for(70, masters)
    assert any(returns_at <= at <= returns_at + 0.5 for at in masters.tried_at)


@pytest.mark.parametrize(("reachable_from", "cut_off_since"), [(0, None), (1000, 0)])
def test_waiting_for_a_slow_master_is_not_being_cut_off(reachable_from, cut_off_since):
    masters = FailingMasters("a", reachable_from=reachable_from, answer_s=75)
    assert subscribe_for(30, masters)[1] == cut_off_since
