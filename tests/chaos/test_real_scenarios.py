"""A short slice of the real-process suite, and proof that it can fail."""

import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from click.testing import CliRunner

from chaos.__main__ import main
from chaos.history import FaultLanded
from chaos.real import catalogue
from chaos.real.run import Run
from hasched.local.processes import descendants, is_running, wait_for

SLICE = ["expire-sessions", "crash-at-kill", "lose-commit-replies", "freeze-at-subscribe"]

SABOTAGE = '''
import os
import signal

from chaos.real import scenario


@scenario(clients=0)
def sabotage(stage):
    """Harm that is <b>no</b> fault of the suite's."""
    stage.submit("victim")
    task = stage.running("victim")
    with open(stage.cluster.directory / "tasks.log") as log:
        os.kill(int(log.readline().split()[3]), signal.SIGKILL)
    stage.until(lambda: stage.running("victim") != task, "another task")
    standby = stage.standby()
    os.kill(standby.pid, signal.SIGKILL)
    stage.until(lambda: not standby.alive(), "the standby to die")
    with stage.tampering("KILL", "drop"):
        pass
'''

pytestmark = pytest.mark.timeout(600)


def command(*arguments):
    return [sys.executable, "-m", "chaos", *map(str, arguments)]


def test_the_promises_hold_through_a_slice_of_the_scenarios(tmp_path):
    parts = [catalogue.built_in()[name] for name in SLICE]

    def one_after_another(stage):
        for part in parts:
            part.script(stage)

    outcome = Run(replace(parts[0], script=one_after_another), tmp_path / "run", seed=1).carry_out()

    judgement = outcome.judgement
    assert (judgement.violations, judgement.shortcomings) == ([], [])
    assert {verdict.outcome for verdict in judgement.verdicts} == {"held"}
    assert {fault.name for fault in outcome.history.of(FaultLanded)} == {
        *("session expired", "SIGKILL", "SIGSTOP", "connections cut"),
        *("stop commit reply lost", "KILL lost", "commit reply lost", "SUBSCRIBE held"),
    }


@pytest.mark.parametrize(
    "name",
    ["driver-kill-leader-state", pytest.param("driver-kill-leader-memory", marks=pytest.mark.long)],
)
@pytest.mark.long
def test_a_framework_on_the_driver_survives_its_leaders_deaths(tmp_path, name):
    outcome = Run(catalogue.built_in()[name], tmp_path / "run", seed=1).carry_out()

    judgement = outcome.judgement
    assert (judgement.violations, judgement.shortcomings) == ([], [])
    assert {verdict.outcome for verdict in judgement.verdicts} == {"held"}
    assert [fault.name for fault in outcome.history.of(FaultLanded)].count("SIGKILL") == 4


@pytest.mark.long
def test_harm_is_found_and_a_fault_that_missed_does_not_count(tmp_path):
    (tmp_path / "mine.py").write_text(SABOTAGE)

    result = subprocess.run(
        command("run", tmp_path / "mine.py", "--out", tmp_path), capture_output=True, text=True
    )

    assert result.returncode == 1, result.stderr
    (report,) = tmp_path.glob("*-sabotage-*/report.html")
    for text in (result.stdout, report.read_text()):
        assert "was killed, though it was wanted" in text
        assert "unasked, it was ended by signal 9" in text
        assert "no fault landed" in text
    assert "&lt;b&gt;no&lt;/b&gt;" in report.read_text()


@pytest.mark.long
def test_ctrl_c_leaves_no_process_behind(tmp_path):
    arguments = command("run", "freeze-leader", "--out", tmp_path)
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            started = wait_until_one_is_frozen(run.pid)
        finally:
            run.send_signal(signal.SIGINT)
        run.communicate()

    assert run.returncode == 1
    assert [process for process in started if is_running(process)] == []
    assert next(tmp_path.glob("*/history.jsonl")).stat().st_size > 0


def wait_until_one_is_frozen(pid):
    def family():
        with suppress(psutil.NoSuchProcess):
            members = descendants(pid)
            return any(m.status() == psutil.STATUS_STOPPED for m in members) and members

    return wait_for(family, "the leader to be frozen", 300)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "kill-leeder"], "Did you mean kill-leader?"),
        (["run", "absent.py"], "Cannot load absent.py"),
        (["run", __file__], "marked with @scenario"),
        (["soak", "--minutes", "nan"], "above 0"),
    ],
)
def test_bad_input_is_named(arguments, complaint):
    result = CliRunner().invoke(main, arguments)

    assert result.exit_code != 0
    assert complaint in result.output
