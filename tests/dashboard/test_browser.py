"""The dashboard in Chromium, against a real cluster."""

import re

import pytest
from playwright.sync_api import expect

from hasched import Client
from hasched.local.processes import wait_for
from tests.e2e.clusters import settle, standbys

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
HOSTILE = f"{MARKUP}\x1b[31m\u202e"
AS_TEXT = f"{MARKUP}\\x1b[31m\\u202e"
LONG = "long" * 15
STALE = re.compile(r"What you see is \d+(m \d+)?[ms] old")
SMALL = {"cpus": 0.01, "mem": 32}


def service(name, command="sleep 600", **more):
    return {"name": name, "kind": "service", "command": command, "resources": SMALL, **more}


def row(page, text):
    return page.get_by_role("row").filter(has=page.get_by_text(text, exact=True))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def tab(page, name):
    return page.get_by_role("navigation", name="Job").get_by_role("link", name=name)


def expect_loaded(page):
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.get_by_text("Loading…")).to_have_count(0)


@pytest.fixture(scope="package")
def hostile(shared_cluster):
    """A finished job with markup and escapes wherever a user can put them, and a long name."""
    job = {
        **service(LONG, f'echo "out $TEXT"; echo "err $TEXT" >&2; exit 3 # {MARKUP} {LONG * 3}'),
        "kind": "batch",
        "env": {"TEXT": HOSTILE},
        "labels": {"note": MARKUP},
    }
    with Client(shared_cluster.urls, timeout=60) as client:
        client.apply({**job, "env": {"TEXT": HOSTILE, "OLD": HOSTILE}})
        wait_for(lambda: client.job(LONG).state == "failed", "the job to fail")
        client.apply(job)
    return f"/#/jobs/{LONG}"


@pytest.fixture(scope="package")
def many_jobs(shared_cluster):
    with Client(shared_cluster.urls, timeout=60) as client:
        for number in range(60):
            client.apply(service(f"idle-{number:02}", instances=0))


def test_an_update_arrives_and_takes_nothing_away(page, client, many_jobs):
    page.set_viewport_size({"width": 1200, "height": 500})
    page.goto("/#/jobs")
    box = page.get_by_role("searchbox")
    box.fill("idle-0")
    expect(page.get_by_text("10 jobs")).to_be_visible()
    box.evaluate("box => box.setSelectionRange(2, 4)")
    page.evaluate("scrollTo(0, 60)")

    client.apply(service("idle-09b"))
    expect(row(page, "idle-09b")).to_contain_text("1/1 ready")
    expect(box).to_be_focused()
    assert box.evaluate("b => [b.value, b.selectionStart, b.selectionEnd]") == ["idle-0", 2, 4]
    assert page.evaluate("scrollY") == 60

    row(page, "idle-09b").get_by_text("running").select_text()
    client.delete("idle-09b")
    expect(page.get_by_text("Selection held")).to_be_visible()
    wait_for(lambda: not client.jobs(q="idle-09b"), "the job to go")
    expect(page.get_by_text("10 jobs")).to_be_visible()
    assert page.evaluate("String(getSelection())") == "running"
    page.evaluate("getSelection().removeAllRanges()")
    expect(row(page, "idle-09b")).to_have_count(0)


def test_search_paging_and_the_back_button(page, many_jobs):
    page.goto("/#/jobs?q=idle&kind=service")
    expect(page.get_by_text("50 of 60 jobs")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("10 of 60 jobs")).to_be_visible()
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    page.get_by_role("link", name="idle-55").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("idle-55")
    page.go_back()
    page.get_by_role("button", name="Previous").click()
    expect(row(page, "idle-00")).to_be_visible()
    page.go_back()
    page.reload()
    expect(row(page, "idle-59")).to_be_visible()
    # A search starts from the first page again.
    page.get_by_role("searchbox").fill("idle-07")
    expect(page.locator("tbody a")).to_have_text(["idle-07"])
    page.get_by_label("Filter by kind").select_option("batch")
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Filter by kind")).to_have_value("service")


def test_a_bad_update_shows_its_cause(page, client):
    good = service(
        "shop", 'test "$DB" = main || { echo "no database $DB" >&2; exit 7; }; sleep 600'
    )
    good["update"] = {"min_ready": "1s"}
    client.apply({**good, "env": {"DB": "main"}})
    wait_for(lambda: client.job("shop").rollout.stable_version, "the first version to be stable")
    client.apply({**good, "env": {"DB": "mian"}})

    page.goto("/")
    region(page, "Jobs to watch").get_by_role("link", name="shop").click()
    expect(region(page, "Why")).to_contain_text("no database mian")
    expect(region(page, "Why")).to_contain_text("hasched rollback shop")
    expect(region(page, "Rollout")).to_contain_text("rolling")
    page.get_by_role("link", name="Open its log").first.click()
    expect(region(page, "stderr")).to_contain_text("no database mian")
    expect(page.get_by_text("exit code 7")).to_be_visible()
    tab(page, "tasks").click()
    page.get_by_label("Filter by state").select_option("failed")
    expect(page.locator("tbody tr").first).to_contain_text("exit code 7")
    tab(page, "versions").click()
    expect(row(page, "env.DB").get_by_role("cell")).to_have_text(["env.DB", "main", "mian"])

    client.rollback("shop")
    tab(page, "summary").click()
    expect(region(page, "Rollout")).to_contain_text("by restoring version 1")
    client.delete("shop")


def test_a_log_is_followed_and_can_be_read_from_its_start(page, client, tmp_path):
    gate = tmp_path / "gate"
    script = f"seq 20000; until [ -e {gate} ]; do sleep 0.1; done; echo the end"
    client.apply({**service("chatty", script), "kind": "batch"})
    wait_for(lambda: client.job("chatty").counts.running, "the task to run")
    page.goto("/#/jobs/chatty/logs")
    log = region(page, "stdout")
    expect(log).to_contain_text("19999 20000")
    gate.touch()
    expect(log).to_contain_text("19999 20000 the end")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    page.get_by_role("link", name="From the start").click()
    expect(log).to_contain_text("1 2 3 4 5")
    page.get_by_role("button", name="Next").click()
    expect(log).to_contain_text("the end")


def test_a_followed_log_goes_on_from_the_start_of_a_truncated_file(page, client, tmp_path):
    def then(gate, text):
        return f"until [ -e {tmp_path / gate} ]; do sleep 0.1; done; echo {text} > stdout"

    script = f"echo the first; {then('a', 'less')}; {then('b', 'much more than before')}"
    client.apply({**service("rotating", script), "kind": "batch"})
    wait_for(lambda: client.job("rotating").counts.running, "the task to run")
    page.goto("/#/jobs/rotating/logs")
    log = region(page, "stdout")
    expect(log).to_contain_text("the first")
    (tmp_path / "a").touch()
    expect(log).to_contain_text("the first The file was truncated or rotated here.less")
    (tmp_path / "b").touch()
    expect(log).to_contain_text("less The file was truncated or rotated here.much more than before")


def test_markup_and_escapes_stay_text(page, hostile):
    for path, text in [
        ("", f"err {AS_TEXT}"),
        ("", f"note={MARKUP}"),
        ("", f"exit 3 # {MARKUP}"),
        ("/logs?stream=stdout", f"out {AS_TEXT}"),
        ("/logs", f"err {AS_TEXT}"),  # a failed task opens on its stderr
        ("/versions", AS_TEXT),
        ("/spec", f'"TEXT": "{MARKUP}\\u001b[31m\\u202e"'),
        (f"/spec?version={MARKUP}", f"Version {MARKUP} is not kept"),
    ]:
        page.goto(hostile + path)
        expect(page.get_by_role("main")).to_contain_text(text)
        assert page.locator("main img, main b").count() == 0
        assert not re.search("[\x1b\u202e]", page.get_by_role("main").text_content())


def test_a_schedules_failure_and_the_apis_errors_show_as_text(page, client, failing_requests):
    job = {**service("nightly", "true"), "kind": "batch", "schedule": {"cron": "0 0 29 2 *"}}
    client.apply({**job, "fetch": ["/nowhere/<b>bold"]})
    client.trigger("nightly")
    wait_for(lambda: client.job("nightly").last_run == "failed", "the run to fail")
    page.goto("/")
    expect(row(page, "nightly").first).to_contain_text("failed")
    page.goto("/#/jobs/nightly/tasks")
    expect(row(page, "failed")).to_contain_text(client.tasks("nightly")[0].message)
    expect(row(page, "failed")).to_contain_text("/nowhere/<b>bold")
    page.goto("/#/jobs/<b>bold")
    expect(page.get_by_role("alert")).to_have_text("there is no job named '<b>bold'")


def test_no_page_scrolls_sideways_on_a_phone(page, hostile):
    page.set_viewport_size({"width": 375, "height": 700})
    for path, landmark in [
        ("/#/", "Leader changes"),
        ("/#/jobs?q=long", "1 job"),
        ("/#/agents", "2 agents"),
        ("/#/events", "The latest"),
        (hostile, "Open its log"),
        (f"{hostile}/tasks", "1 task"),
        (f"{hostile}/logs", "The task has ended"),
        (f"{hostile}/runs", "Took"),
        (f"{hostile}/versions", "env.OLD"),
        (f"{hostile}/spec", "Spec of version 2"),
    ]:
        page.goto(path)
        expect(page.get_by_role("main")).to_contain_text(landmark)
        expect_loaded(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_the_keyboard_is_enough(page, hostile):
    page.goto("/")
    expect_loaded(page)
    page.keyboard.press("Tab")
    skip = page.get_by_role("link", name="Skip to content")
    expect(skip).to_be_in_viewport()
    assert skip.evaluate("link => getComputedStyle(link).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_be_focused()
    page.keyboard.type("/longlong")
    expect(page.get_by_role("searchbox")).to_have_value("longlong")
    expect(page.locator("tbody a")).to_have_text([LONG])
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text(LONG)
    expect(page.get_by_role("main")).to_be_focused()


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page.goto("/")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    assert not is_dark()


def test_a_hidden_tab_asks_for_nothing(page):
    def set_hidden(hidden):
        page.evaluate(
            """hidden => {
                Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    page.clock.install()
    page.goto("/#/jobs")
    expect_loaded(page)
    set_hidden(True)
    page.evaluate(
        """() => {
            const real = fetch;
            window.asked = 0;
            window.fetch = (url, options) => ((asked += url.includes("/jobs")), real(url, options));
        }"""
    )
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == 0
    set_hidden(False)
    assert page.evaluate("asked") > 0


def test_a_pause_is_announced(page, client):
    client.pause()
    page.goto("/#/agents")
    expect(page.get_by_role("status")).to_contain_text("Nothing is launched until hasched resume")
    client.resume()
    expect(page.get_by_role("status")).to_be_empty()


@pytest.mark.parametrize(("fault", "host"), [("kill", "127.0.0.1"), ("freeze", "localhost")])
def test_it_outlives_the_leader_that_served_it(
    page, cluster, hostile, failing_requests, fault, host
):
    leader = settle(cluster)
    page.goto(leader.url.replace("127.0.0.1", host))
    title = page.get_by_role("heading", level=1)
    expect(title).to_have_text(f"{leader.name} leads")

    getattr(leader, fault)()
    expect(title).to_have_text(re.compile(f"(?!{leader.name})replica-. leads"))
    cause = "after a crash" if fault == "kill" else "after the leader fell silent"
    expect(region(page, "Leader changes")).to_contain_text(cause)
    expect(row(page, leader.name)).to_contain_text(re.compile("gone|unreachable"))
    # A page that had not been opened before, and a job that did not exist.
    with Client([each.url for each in standbys(cluster, leader)], timeout=60) as client:
        client.apply(service(f"after-{fault}", instances=0))
    page.get_by_role("link", name="All jobs").click()
    expect(row(page, f"after-{fault}")).to_be_visible()
    expect_loaded(page)


@pytest.mark.parametrize("cause", ["No replica answers", "ZooKeeper"])
@pytest.mark.long
def test_it_says_when_it_is_stale_and_recovers(page, cluster, hostile, failing_requests, cause):
    page.goto("/#/jobs?q=long")
    expect(row(page, LONG)).to_be_visible()
    expect_loaded(page)
    if cause == "ZooKeeper":
        cluster.zookeeper.kill()
        expect(page.get_by_role("status")).to_contain_text("No ZooKeeper")
    else:
        for replica in cluster.replicas:
            replica.freeze()
    expect(page.get_by_text(STALE)).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(row(page, LONG)).to_contain_text("failed")
    cluster.zookeeper.start()
    for replica in cluster.replicas:
        replica.thaw()
    expect_loaded(page)
    expect(page.get_by_text(STALE)).to_have_count(0)
