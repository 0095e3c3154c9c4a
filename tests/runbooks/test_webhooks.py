"""The drill for a webhook that falls behind."""

from hasched.local.processes import wait_for
from tests.e2e.receiver import running_receiver
from tests.runbooks.runbook import drill


@drill("webhook-behind")
def test_the_signing_secret_is_wrong(runbook, site, client, tmp_path):
    with running_receiver(tmp_path) as receiver:
        client.add_webhook("pager", receiver.url, secret="whsec_" + "A" * 32, kinds=["run.failed"])
        client.apply({"name": "broken", "kind": "batch", "command": "false"})
        site.await_metric("hasched_webhook_failing", [1], webhook="pager")
        wait_for(lambda: site.metric("hasched_webhook_lag_seconds")[0] > 1, "the lag to grow")

        runbook.run(
            "Diagnosis", WEBHOOK="pager", failing=["webhook test"], shows=["failing", "401"]
        )
        (url_file := tmp_path / "url").write_text(receiver.url)
        flags = f"--kind run.failed --secret-file {receiver.secret_file}"
        runbook.run("Mitigation", FLAGS=flags, URL_FILE=str(url_file))

        site.await_metric("hasched_webhook_lag_seconds", [0], webhook="pager")
        runbook.run("Confirm recovery", shows=["accepted", "ok"])
        assert [kind for _, kind, _ in receiver.printed()] == ["run.failed", "webhook.test"]
        client.remove_webhook("pager")
