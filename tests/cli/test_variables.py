"""`--var` and `--vars`."""

import json
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "variables"
SITE, STAGING = EXAMPLE / "site.yaml", EXAMPLE / "staging.yaml"
WEB = "name: web\nkind: service\ncommand: serve\nworkdir: /srv/${{ tag }}\n"


def test_var_wins_over_vars_wherever_it_stands(invoke):
    result = invoke("validate", "--json", "--var", "release=a=b", SITE, "--vars", STAGING)
    [job] = json.loads(result.stdout)
    assert (job["name"], job["env"], result.stderr) == ("site-staging", {"RELEASE": "a=b"}, "")


def test_a_forgotten_var_is_pointed_out(invoke):
    result = invoke("validate", "--json", "-", stdin=WEB)
    assert json.loads(result.stdout)[0]["workdir"] == "/srv/${{ tag }}"
    assert ":4: ${{ tag }} stays as it is, since no variable is given" in result.stderr


def test_a_forgotten_var_is_named_beside_the_mistakes_that_it_causes(invoke):
    result = invoke("validate", SITE)
    assert result.exit_code == 2
    assert "site.yaml:12: ${{ memory }} stays as it is" in result.stderr


def test_a_misspelt_var_is_pointed_out_though_a_file_gives_the_value(invoke):
    result = invoke("validate", SITE, "--vars", STAGING, "--var", "relase=2")
    assert "--var relase has no effect" in result.stderr


def test_an_empty_var_is_filled_and_pointed_out(invoke):
    result = invoke("validate", SITE, "--vars", STAGING, "--var", "stage=")
    assert result.stdout.startswith("site-: valid")
    assert "--var stage is empty" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--var", "other=1"], ":4: the variable 'tag' is not given"),
        (["--var", "tag"], "write NAME=VALUE"),
        (["--vars", "missing.yaml"], "missing.yaml: cannot read it"),
        (["--vars", "-"], "the jobs or the variables, not both"),
    ],
)
def test_apply_sends_nothing_after_a_mistake(invoke, replicas, flags, cause):
    server = replicas.answering()
    result = invoke("apply", "-", *flags, stdin=WEB, server=server)
    assert (result.exit_code, server.received) == (2, [])
    assert cause in result.stderr
