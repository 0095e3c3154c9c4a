import pytest

pytest.register_assert_rewrite(
    "tests.api.endpoint", "tests.core.driver", "tests.e2e.witness", "tests.runbooks.runbook"
)
