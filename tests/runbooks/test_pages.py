"""Whatever a page quotes exists, and whatever it tells an operator to paste is drilled."""

import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import click
import pytest
from ruamel.yaml import YAML

from hasched.cli import main
from tests.runbooks.pages import INDEX, REPOSITORY, all_pages, page, undrilled
from tests.runbooks.runbook import DRILLS
from tests.runbooks.shell import confine

RUNBOOKS = [each for each in all_pages() if each.name != INDEX]
SECTIONS = ["Meaning", "Impact", "Diagnosis", "Mitigation", "Confirm recovery"]
STEPS = ["Meaning", "Impact", "Steps", "Confirm", "Diagnosis"]
PROCEDURES = {"first-deployment": STEPS, "add-a-team": [*STEPS, "Remove a team"]}
PROCEDURES["migrate-from-marathon"] = [*STEPS, "The way back"]
SET_BY_OTHERS = {"PWD", "SECONDS", "HASCHED_LEADER_HOST"}

every_page = pytest.mark.parametrize("each", all_pages(), ids=lambda each: each.name)
every_runbook = pytest.mark.parametrize("each", RUNBOOKS, ids=lambda each: each.name)


def quoted_commands(each):
    """The words after each `hasched`, up to the end of that command."""
    texts = [*each.quotations, *each.blocks.values()]
    start = (
        r"(?:^ *|(?<=&& )|(?<=; do )|(?<=/bin/)|(?<=xargs -r -n 1 )|(?<=as_team )|(?<=^refused ))"
    )
    word = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s|&;<>"'])+"""
    for text in texts:
        yield from map(shlex.split, re.findall(rf"{start}hasched((?: {word})+)", text, re.M))


def mistakes_in(words):
    command, context, rest = main, click.Context(main), list(words)
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        if (command := command.get_command(context, name := rest.pop(0))) is None:
            return [name]
    flags = {flag for parameter in command.params for flag in parameter.opts} | {"-"}
    return [word for word in rest if word.startswith("-") and word not in flags]


def alerts():
    rules = YAML(typ="safe").load(REPOSITORY / "deploy/prometheus/alerts.yml")
    return [rule for group in rules["groups"] for rule in group["rules"] if "alert" in rule]


@every_runbook
def test_a_page_has_its_sections_and_is_in_the_index(each):
    sections = re.findall(r"^## (.+)$", each.text, re.M)
    assert sections == PROCEDURES.get(each.name, SECTIONS)
    assert f"]({each.name}.md) |" in page(INDEX).text


@every_runbook
def test_each_block_is_run_by_a_drill_unless_the_manual_says_why_not(each):
    """A drill must run every block of its page, except those that it names in `leaving`."""
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.runbooks.{path.stem}")
    assert DRILLS[each.name]
    assert not set.intersection(*DRILLS[each.name])
    assert undrilled(each.name) <= each.blocks.keys()


@every_page
def test_blocks_are_bash_and_stay_within_the_drills_folders(each):
    script = "\n".join(each.blocks.values())
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not re.findall(r"(?<![\w/.}])/(?:bin|boot|home|root|run|srv|tmp)\b", confine(script))


@every_page
def test_each_variable_is_set_or_asked_for(each):
    script = "\n".join([*each.blocks.values(), *page(INDEX).blocks.values()])
    known = {*re.findall(r"\b([A-Z_]+)=", script), *each.quotations, *page(INDEX).quotations}
    assert set(re.findall(r"\$\{?([A-Z_]{2,})", script)) <= known | SET_BY_OTHERS


@every_page
def test_quoted_commands_and_flags_exist(each):
    commands = list(quoted_commands(each))
    assert commands
    assert not [mistake for words in commands for mistake in mistakes_in(words)]


def test_a_wrong_command_or_flag_would_be_found():
    assert mistakes_in(["state", "mend"]) == ["mend"]
    assert mistakes_in(["state", "backup", "--force", "--url", "x"]) == ["--force"]


def test_quoted_metrics_exist(site):
    scrapes = "".join(site.get(host, "/metrics").text for host in site.replicas)
    served = set(re.findall(r"^# TYPE (\w+)", scrapes, re.M))
    quoted = re.findall(r"\bhasched_\w+", " ".join(q for p in RUNBOOKS for q in p.quotations))
    assert quoted
    assert set(quoted) <= served


def test_alerts_and_pages_name_one_another():
    linked = {(a["alert"], Path(a["annotations"]["runbook_url"]).stem) for a in alerts()}
    named = {(name, p.name) for p in RUNBOOKS for name in re.findall(r"`(Hasched\w+)`", p.text)}
    rows = re.findall(r"\]\(([\w-]+)\.md\) \|(.*)", page(INDEX).text)
    indexed = {(name, stem) for stem, cell in rows for name in re.findall(r"Hasched\w+", cell)}
    assert linked == named == indexed


def test_a_page_opens_with_a_metric_of_each_of_its_alerts():
    for alert in alerts():
        text = page(Path(alert["annotations"]["runbook_url"]).stem).text
        [line] = re.findall(rf"^`{alert['alert']}`: .+", text, re.M)
        metrics = re.findall(r"hasched_\w+", line)
        assert metrics
        assert all(metric in alert["expr"] for metric in metrics)
