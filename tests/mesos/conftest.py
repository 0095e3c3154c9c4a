import asyncio
import inspect

import pytest

DEADLINE_S = 60


def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on a loop of its own, with a deadline for all of its waits."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), DEADLINE_S))
    return True


@pytest.fixture(scope="module")
def any_job_is_admitted():
    """As if an earlier release had stored it, and root were allowed: it must still run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hasched.scheduler.commands.jobs.JobCommands._refuse_unsafe", lambda *_: None)
        patch.setattr("hasched.scheduler.prerequisites.root_access", lambda _: None)
        patch.setattr("hasched.spec.job.Job._beyond_mesos", lambda _: ())
        yield
