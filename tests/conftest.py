import pytest

pytest.register_assert_rewrite(
    "tests.api.endpoint", "tests.scheduler.driver", "tests.e2e.witness", "tests.runbooks.runbook"
)
