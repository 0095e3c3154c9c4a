"""What the chaos commands tell their user."""

import pytest
from click.testing import CliRunner

from chaos.history import FaultLanded
from chaos.real.catalogue import Scenario
from chaos.real.run import Run
from chaos.sim.command import sim


@pytest.mark.parametrize(("flags", "cause"), [([], "needs --trace"), (["--trace"], "Cannot write")])
def test_a_history_that_would_not_be_saved_is_refused(tmp_path, flags, cause):
    result = CliRunner().invoke(sim, [*flags, "--history", str(tmp_path / "missing" / "h")])
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_fault_has_one_time_on_the_console_and_in_the_report(tmp_path):
    class Staged(Run):
        def _record(self):
            for after_s, lasts_s in ((7, 0), (9, 2)):
                fault = FaultLanded(self._began_at + after_s, "fault", "r1", lasts_s)
                self._history.add(fault)
                self._announce(fault)

    console = []
    scenario = Scenario(name="staged", summary="Two faults.", script=lambda _: None)
    outcome = Staged(scenario, tmp_path / "run", seed=0, show=console.append).carry_out()
    report = outcome.report.read_text()
    assert [line.split()[0] for line in console] == ["7.0", "9.0"]
    assert "<td>7.0 s</td><td>fault</td><td>r1</td><td>instant</td>" in report
    assert "<td>9.0 s</td><td>fault</td><td>r1</td><td>2.0 s</td>" in report
