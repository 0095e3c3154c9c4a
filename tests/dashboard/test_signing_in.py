"""The dashboard in Chromium, against replicas with tokens and TLS."""

import secrets

import pytest
from playwright.sync_api import expect

from hasched.local.processes import wait_for
from hasched.local_access import read_only_token
from tests.api.endpoint import IDLE_SERVICE
from tests.api.guarded import ADMIN, READER, TOKENS, guarded_replicas, leader_first


@pytest.fixture(scope="module")
def pair(tmp_path_factory, shared_cluster):
    with guarded_replicas(tmp_path_factory.mktemp("guarded"), shared_cluster.zookeeper) as pair:
        assert leader_first(pair)[0].ask("PUT /v1/jobs/payroll", ADMIN, json=IDLE_SERVICE).ok
        yield pair


@pytest.fixture
def replicas(pair):
    for replica in pair:
        replica.start()
    return leader_first(pair)


@pytest.fixture
def page(browser, replicas):
    # Chromium cannot be given an authority for one run.
    with browser.new_context(base_url=replicas[0].url, ignore_https_errors=True) as context:
        page, urls, errors = context.new_page(), [], []
        page.on("request", lambda sent: urls.append(sent.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto("/#/jobs")
        yield page
    assert errors == []
    assert not [url for url in urls if READER in url]


def sign_in(page, token):
    field = page.get_by_label("Token", exact=True)
    expect(field).to_be_focused()
    field.fill(token)
    field.press("Enter")


def job(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_a_token_is_asked_for_and_kept_by_one_tab_until_it_signs_out(page):
    sign_in(page, "mistaken")
    expect(page.get_by_role("alert")).to_contain_text("not in this replica's tokens file")
    sign_in(page, f" {READER} ")
    expect(job(page, "payroll")).to_be_visible()
    page.reload()
    expect(job(page, "payroll")).to_be_visible()

    page.goto("/#/jobs/payroll/versions")
    expect(page.get_by_text("by ops", exact=True)).to_be_visible()

    other = page.context.new_page()
    other.goto("/")
    expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
    other.close()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("payroll")).to_have_count(0)
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_page_outlives_its_replica_but_not_its_token(page, replicas):
    (home, survivor), token = replicas, secrets.token_hex(16)
    for replica in replicas:
        replica.write("tokens", f"{TOKENS}leaving read {token}\n")
    wait_for(lambda: all(r.ask("GET /v1/cluster", token).ok for r in replicas), "the new token")
    page.reload()
    sign_in(page, token)
    expect(page.get_by_text(f"from {home.name}")).to_be_visible()

    home.kill()
    assert survivor.ask("PUT /v1/jobs/later", ADMIN, json=IDLE_SERVICE).ok
    expect(job(page, "later")).to_be_visible()

    survivor.write("tokens", TOKENS)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(job(page, "later")).to_have_count(0)
    sign_in(page, READER)
    expect(job(page, "later")).to_be_visible()


def test_the_link_that_dev_prints_signs_in_and_leaves_no_token_in_the_address(browser, cluster):
    token = read_only_token(cluster.token_file.read_text().strip())
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{cluster.urls[0]}/#token={token}")
        expect(page.locator(".pulse")).to_contain_text("Live")
        assert token not in page.url


def test_a_token_of_one_namespace_gets_every_page_and_sees_no_other(page, replicas):
    leader, token = replicas[0], secrets.token_hex(16)
    leader.write("tokens", f"{TOKENS}shopper read:shop {token}\n")
    assert leader.ask("PUT /v1/namespaces/shop", ADMIN, json={"users": ["shop"]}).ok
    till = {**IDLE_SERVICE, "env": {"PIN": "1234-5678"}}
    assert leader.ask("PUT /v1/jobs/till@shop", ADMIN, json=till).ok
    wait_for(lambda: leader.ask("GET /v1/cluster", token).ok, "the new token")
    sign_in(page, token)
    expect(job(page, "till")).to_be_visible()
    statuses = set()
    page.on("response", lambda answer: statuses.add(answer.status))
    for path, text in {
        "": "till@shop",
        "namespaces": "Waiting",
        "agents": "No agents.",
        "events": "job.created",
        "jobs/till@shop": "Details",
        "jobs/till@shop/spec": "PIN",
    }.items():
        page.goto(f"/#/{path}")
        expect(page.locator("main")).to_contain_text(text)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        shown = page.locator("main").inner_text()
        assert not [word for word in ("payroll", "1234-5678") if word in shown]
    assert statuses == {200}
