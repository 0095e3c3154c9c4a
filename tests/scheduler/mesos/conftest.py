import pytest


@pytest.fixture(scope="module")
def any_job_is_admitted():
    """As if an earlier release had stored it, and everything were allowed: it must still run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hasched.scheduler.commands.admission._refuse_unsafe", lambda *_: None)
        patch.setattr("hasched.scheduler.memory.prerequisites.root_access", lambda _: None)
        patch.setattr("hasched.scheduler.model.permissions.violation", lambda *_, **__: None)
        patch.setattr("hasched.spec.job.Job._errors_mesos_would_miss", lambda _: ())
        yield
