"""The example with variables, applied as its comment says."""

from click.testing import CliRunner

from hasched.cli import main
from tests.e2e.test_examples import EXAMPLES, page


def test_the_site_serves_the_release_as_it_was_typed(cluster, client):
    folder, release = EXAMPLES / "variables", "1.10 $(id) '\""
    words = ["apply", f"{folder}/site.yaml", "--vars", f"{folder}/staging.yaml", "--wait"]
    words += ["--var", f"release={release}", "--timeout", "90s", "--url", ",".join(cluster.urls)]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    [task] = client.tasks("site-staging", state="running")
    assert page(task.ports["http"]) == f"release {release}\n"
    client.apply(client.job("site-staging").spec | {"stop_delay": 0})  # for a quick clean-up
