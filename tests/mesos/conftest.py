import asyncio
import inspect

DEADLINE_S = 60


def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on a loop of its own, with a deadline for all of its waits."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), DEADLINE_S))
    return True
