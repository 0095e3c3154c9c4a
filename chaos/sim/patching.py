"""How a bug is planted: it is patched in from outside, since the product has no switch for it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from hasched.ha.mesos.subscription import Subscription
from hasched.ha.transaction import Effects
from hasched.proto.scheduler_pb2 import Call

Bug = Callable[[], AbstractContextManager[object]]


def name_of(plant: Bug) -> str:
    return plant.__name__.replace("_", " ").replace(" id", " ID").replace("uuid", "UUID")


@contextmanager
def around(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets the real method first, and then that method's arguments."""
    real = getattr(owner, name)
    with patch.object(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs)):
        yield


@contextmanager
def together(*patches: AbstractContextManager[object]) -> Iterator[None]:
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        yield


def sent_before_commit(
    controller_type: type, kind: Call.Type.ValueType
) -> AbstractContextManager[object]:
    async def step(real: Any, controller: Any, now: float) -> Any:
        decided = await real(controller, now)
        early = [call for call in decided.calls if call.type == kind]
        controller._leadership._subscription.carry_out(Effects(decided.stream, early))
        return decided.with_calls([call for call in decided.calls if call.type != kind])

    return around(controller_type, "step", step)


def kills_sent_once() -> AbstractContextManager[object]:
    sent: set[str] = set()

    def carry_out(real: Any, subscription: Subscription[Any], decided: Effects[Call]) -> None:
        calls = [
            c for c in decided.calls if c.type != Call.KILL or c.kill.task_id.value not in sent
        ]
        sent.update(call.kill.task_id.value for call in calls if call.type == Call.KILL)
        real(subscription, decided.with_calls(calls))

    return around(Subscription, "carry_out", carry_out)
