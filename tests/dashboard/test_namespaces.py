"""The dashboard in Chromium, on a cluster that two teams share."""

import getpass

import pytest
from playwright.sync_api import expect

from hasched import Client
from hasched.local.processes import wait_for
from tests.dashboard.test_browser import expect_loaded, region, row, service, tab


def test_a_site_with_one_team_is_not_shown_the_word(page):
    with page.expect_response("**/v1/namespaces"):
        page.goto("/#/jobs")
    expect_loaded(page)
    expect(page.get_by_text("namespace")).to_have_count(0)


@pytest.fixture
def shop(cluster):
    """A job of one name in two namespaces, and a quota that is too small for a third."""
    allowed = {"users": [getpass.getuser()], "roles": ["hasched"], "host_access": True}
    with Client(cluster.urls, timeout=60, namespace="*") as client:
        client.apply_namespace({"name": "shop", "limit": {"cpus": 0.01}, **allowed})
        client.apply(service("twin", instances=0))
        client.apply(service("twin", "echo from the shop; sleep 600", namespace="shop"))
        wait_for(lambda: client.job("twin@shop").state == "running", "the job to run")
        client.apply(service("late", namespace="shop", needs=["twin"]))
        yield
        for name in ("late@shop", "twin@shop", "twin"):
            client.delete(name)
        wait_for(lambda: all(job.namespace != "shop" for job in client.jobs()), "the jobs to go")
        client.delete_namespace("shop")


def test_links_lead_to_the_job_of_the_right_namespace(page, shop):
    page.goto("/#/jobs?q=twin")
    expect(row(page, "twin")).to_have_count(2)
    page.get_by_label("Filter by namespace").select_option("shop")
    expect(row(page, "twin")).to_have_count(1)

    page.get_by_role("link", name="Namespaces").click()
    expect(row(page, "shop")).to_contain_text("0.01 of limit 0.01")
    row(page, "shop").get_by_role("link").click()
    expect(row(page, "late")).to_contain_text("awaits quota: cpus limit")
    page.get_by_role("link", name="late").click()
    expect(region(page, "Why")).to_contain_text("most is used by twin@shop 0.01")

    region(page, "Details").get_by_role("link", name="twin").click()
    expect(page.get_by_role("heading", name="twin@shop")).to_be_visible()
    tab(page, "versions").click()
    page.get_by_role("link", name="Spec", exact=True).last.click()
    expect(region(page, "Spec of version 1")).to_contain_text("from the shop")
    tab(page, "events").click()
    page.get_by_role("link", name="twin@shop.0.0.").first.click()
    expect(region(page, "stdout")).to_contain_text("from the shop")
