"""The routes of webhooks: what each token learns, and what a mistake gives away."""

import pytest

from hasched.local.ports import lease_free_port


@pytest.fixture
def url():
    """Nothing listens there."""
    lease = lease_free_port()
    yield f"http://127.0.0.1:{lease.port}/sesame"
    lease.release()


def test_only_admin_sees_the_host_and_nobody_the_url(site, url):
    api, path, key = site.standby, "/v1/webhooks/chat", {"Idempotency-Key": "add-chat"}
    body = {"url": url, "kinds": ["run.failed"], "namespace": "shop", "jobs": ["web"]}
    answers = [api.ask("ops", f"PUT {path}", body, key) for _ in range(2)]
    answers.append(api.ask("ops", f"PUT {path}", body | {"url": f"{url}2"}, key))
    assert [answer.status for answer in answers] == [201, 201, 422]
    assert api.do(f"PUT {path}", body)["change"] == "unchanged"
    assert api.do(f"POST {path}/test")["error"] == "Connection refused"

    answers += [api.ask(token, f"GET {path}") for token in ("ops", "viewer")]
    assert [answer.json["host"] for answer in answers[-2:]] == ["127.0.0.1", None]
    assert (answers[-1].json["jobs"], answers[-1].json["by"]) == (["web"], "ops")
    answers += [site.leader.ask(token, "GET /metrics") for token in ("viewer", "shop-writer")]
    assert [b'webhook="chat"' in answer.body for answer in answers[-2:]] == [True, False]

    assert api.do(f"DELETE {path}")["change"] == "deleted"
    answers.append(site.leader.ask("ops", "GET /v1/events/recent?limit=10"))
    assert [e["summary"] for e in answers[-1].json["events"] if "chat" in e["summary"]] == [
        "the webhook chat was added (by ops)",
        "`webhook add chat` was asked for (by ops)",
        "`webhook test chat` was asked for (by ops)",
        "the webhook chat was removed (by ops)",
    ]
    assert not any(b"sesame" in answer.body for answer in answers)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"url": "ftp://sesame"}, "https://HOST/PATH"),
        ({"url": ["sesame"]}, "url: "),
        ({"sesame": 1}, "the body's keys are"),
        ({"secret": "sesame"}, "whsec_"),
        ({"kinds": ["run.faild"]}, "did you mean 'run.failed'"),
        ({"jobs": ["web@shop"]}, "leave out '@'"),
    ],
)
def test_a_mistake_is_named_with_no_secret_in_the_answer(site, url, keys, cause):
    answer = site.leader.ask("ops", "PUT /v1/webhooks/wrong", {"url": url} | keys)
    assert (answer.status, b"sesame" in answer.body) == (400, False)
    assert cause in answer.json["detail"]
