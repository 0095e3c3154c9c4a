"""A program has no flags, so the driver's messages name the variables that it reads."""

import pytest

from hasched.errors import HaschedError
from hasched.ha.driver.scheduler_driver import MesosSchedulerDriver
from hasched.ha.driver.settings import library_logger

FRAMEWORK = {"name": "names", "user": "nobody"}


@pytest.mark.parametrize(
    "variable",
    [
        "HASCHED_MESOS_CA",
        "HASCHED_MESOS_CREDENTIALS_FILE",
        "HASCHED_ZK_AUTH_FILE",
        "HASCHED_ZK_TLS_CA",
    ],
)
def test_an_unreadable_file_is_named_by_its_variable(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "absent"))
    with pytest.raises(HaschedError, match=f"^{variable}: cannot read"):
        MesosSchedulerDriver(object(), FRAMEWORK, "127.0.0.1:1", zk="zk://127.0.0.1:1/names")


def test_the_log_names_variables_too(caplog):
    library_logger().warning("refused", cause="set --zk-tls-cert and --zk-tls-key")
    assert "set HASCHED_ZK_TLS_CERT and HASCHED_ZK_TLS_KEY" in caplog.text
