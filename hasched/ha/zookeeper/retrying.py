"""Retries a ZooKeeper request for a limited time, so that a command fails fast in an outage."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.interface import NoAnswer, StoreError

_Result = TypeVar("_Result")


async def until_answered(
    ask: Callable[[], Awaitable[_Result]], address: ZooKeeperAddress, timeout_s: float
) -> _Result:
    """`ask` must be harmless to repeat. Raises StoreError when the time is up."""

    async def attempt() -> _Result:  # tenacity awaits only what is declared `async`
        return await ask()

    try:
        return await AsyncRetrying(
            retry=retry_if_exception_type(NoAnswer),
            stop=stop_after_delay(timeout_s),
            wait=wait_fixed(0.02),
            reraise=True,
        )(attempt)
    except NoAnswer as error:
        raise StoreError(f"gave up on {address} after {timeout_s:g} s: {error}") from None
