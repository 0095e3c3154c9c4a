import asyncio
import gc
import inspect

import pytest

pytest.register_assert_rewrite(
    "tests.api.endpoint", "tests.scheduler.driver", "tests.e2e.witness", "tests.runbooks.runbook"
)
pytest_plugins = ["tests.ha.zookeeper.fixtures", "tests.quick"]

ASYNC_TEST_DEADLINE_S = 120


@pytest.fixture
def runner():
    """The event loop that an `async def` test shares with its fixtures."""
    with asyncio.Runner() as runner:
        yield runner


def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test, with one deadline for all of its waits."""
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}
    run = fixtures["runner"].run if "runner" in fixtures else asyncio.run
    run(asyncio.wait_for(test(**arguments), ASYNC_TEST_DEADLINE_S))
    return True


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make many objects and no garbage, so the collector would only slow them down."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
