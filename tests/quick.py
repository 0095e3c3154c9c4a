"""`pytest --quick`, which leaves out every test that needs another process.

Nobody keeps a list of those tests. Python reports each attempt to start a process, and this plugin
ends the test there, before the process exists.
"""

import sys
from pathlib import Path

import pytest
from hypothesis import settings

REASON = "needs a process"
HYPOTHESIS_EXAMPLES = 15
STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
# These folders test whole clusters. Importing their libraries would take seconds.
NOT_COLLECTED = {"dashboard", "deploy", "docs", "e2e", "runbooks", "upgrade"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out tests that start a process.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds of CPU, so `make quick` leaves it out")
    if config.getoption("--quick"):
        settings.register_profile("quick", max_examples=HYPOTHESIS_EXAMPLES)
        settings.load_profile("quick")
        config.pluginmanager.register(NoProcesses())


class NoProcesses:
    def __init__(self):
        self._is_in_test = False
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event in STARTS_A_PROCESS and self._is_in_test:
            pytest.skip(REASON)

    def pytest_ignore_collect(self, collection_path):
        is_top_folder = collection_path.parent == Path(__file__).parent
        return True if is_top_folder and collection_path.name in NOT_COLLECTED else None

    def pytest_report_teststatus(self, report):
        """Counts these tests apart from skips, which the suite does not allow."""
        if report.skipped and REASON in str(report.longrepr):
            return "left for `make test`", "", REASON
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self._is_in_test = True
        try:
            return (yield)
        finally:
            self._is_in_test = False
