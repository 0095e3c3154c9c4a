"""Bugs that the judge must catch. Each is patched in from here: the product has no switch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from hasched.core import effects
from hasched.core.commands import Commands
from hasched.core.context import Context
from hasched.core.reconciliation import Reconciliation
from hasched.core.updates import Updates
from hasched.replica.leader import Leader
from hasched.replica.subscription import Subscription
from hasched.store.fence import Fence
from hasched.store.zookeeper import Check

Bug = Callable[[], AbstractContextManager[object]]
BUGS: dict[str, Bug] = {}


def bug(plant: Bug) -> Bug:
    BUGS[plant.__name__.replace("_", " ").replace(" id", " ID")] = plant
    return plant


@contextmanager
def _around(owner: type, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets the real method first, and then that method's arguments."""
    real = getattr(owner, name)
    with patch.object(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs)):
        yield


@bug
def no_fence() -> AbstractContextManager[object]:
    def write(real: Any, fence: Fence, operations: Any) -> Any:
        fence._check = Check(fence.store.epoch)
        return real(fence, operations)

    return _around(Fence, "write", write)


@bug
def no_predecessor_check_on_append() -> AbstractContextManager[object]:
    def write(real: Any, fence: Fence, operations: Any) -> Any:
        log = fence.store.log
        kept = [op for op in operations if not (isinstance(op, Check) and op.path.startswith(log))]
        return real(fence, kept)

    return _around(Fence, "write", write)


def _sent_before_commit(kind: type) -> AbstractContextManager[object]:
    def run(real: Any, leader: Leader, *args: Any) -> Any:
        step = leader._scheduler.step

        def hasty_step(*step_args: Any) -> effects.Effects:
            decided = step(*step_args)
            early = [call for call in decided.calls if isinstance(call, kind)]
            leader._subscription.carry_out(effects.Effects(decided.stream, early))
            return replace(decided, calls=[c for c in decided.calls if not isinstance(c, kind)])

        leader._scheduler.step = hasty_step  # type: ignore[method-assign,assignment]
        return real(leader, *args)

    return _around(Leader, "run", run)


@bug
def launch_before_commit() -> AbstractContextManager[object]:
    return _sent_before_commit(effects.Accept)


@bug
def acknowledge_before_commit() -> AbstractContextManager[object]:
    return _sent_before_commit(effects.Acknowledge)


@bug
def no_write_after_subscribing() -> AbstractContextManager[object]:
    async def subscribe(real: Any, subscription: Subscription, url: str) -> None:
        fence = subscription._fence
        writes = [fence]

        async def first_write_only() -> None:
            if writes:
                await writes.pop()()

        with patch.object(subscription, "_fence", first_write_only):
            await real(subscription, url)

    return _around(Subscription, "_subscribe", subscribe)


@bug
def no_deduplication_of_requests() -> AbstractContextManager[object]:
    def answer(real: Any, commands: Commands, request: Any) -> Any:
        commands._state.receipts.delete(request.key)
        return real(commands, request)

    return _around(Commands, "answer", answer)


@bug
def no_deduplication_of_updates() -> AbstractContextManager[object]:
    return patch.object(Updates, "_is_repeat", lambda *_: False)


@bug
def a_new_framework_id_on_takeover() -> AbstractContextManager[object]:
    return patch.object(Context, "framework_id", property(lambda self: f"framework-{self.epoch}"))


@bug
def no_reconciliation() -> AbstractContextManager[object]:
    def send_questions(real: Any, reconciliation: Reconciliation) -> None:
        real(reconciliation)
        calls = reconciliation._context.effects.calls
        calls[:] = [call for call in calls if not isinstance(call, effects.Reconcile)]

    return _around(Reconciliation, "send_questions", send_questions)


@bug
def reconciling_without_the_agent_id() -> AbstractContextManager[object]:
    def send_questions(real: Any, reconciliation: Reconciliation) -> None:
        real(reconciliation)
        for call in reconciliation._context.effects.calls:
            if isinstance(call, effects.Reconcile):
                call.tasks = [(task_id, "") for task_id, _ in call.tasks]

    return _around(Reconciliation, "send_questions", send_questions)


@bug
def a_kill_sent_only_once() -> AbstractContextManager[object]:
    sent: set[str] = set()

    def carry_out(real: Any, subscription: Subscription, decided: effects.Effects) -> None:
        kills = [call for call in decided.calls if isinstance(call, effects.Kill)]
        repeats = [kill for kill in kills if kill.task_id in sent]
        sent.update(kill.task_id for kill in kills)
        real(subscription, replace(decided, calls=[c for c in decided.calls if c not in repeats]))

    return _around(Subscription, "carry_out", carry_out)
