import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from hasched import Client
from tests.e2e.clusters import running_cluster, settle

TIMEOUT_MS = 60_000
_LOOPBACK = ("127.0.0.1", "localhost")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dashboard"), agents=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whole at the start of each test, and mended after it."""
    settle(shared_cluster)
    yield shared_cluster
    shared_cluster.zookeeper.start()
    for replica in shared_cluster.replicas:
        replica.thaw()
        replica.start()


@pytest.fixture
def client(cluster):
    with Client(cluster.urls, timeout=60) as client:
        yield client


# No longer than that: while playwright is open, no other test could call `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "the dashboard's tests need `chromium` on PATH"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(request, browser, cluster):
    """Fails its test on an error in the console, or a request that is not a read of the cluster."""
    context = browser.new_context(base_url=cluster.urls[0])
    context.set_default_timeout(TIMEOUT_MS)
    token = cluster.token_file.read_text().strip()
    context.add_init_script(f"if (location.host) sessionStorage.setItem('token', '{token}')")
    page = context.new_page()
    page.requests, errors = [], []
    page.on("request", lambda sent: page.requests.append(sent))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    yield page
    context.close()
    if "failing_requests" in request.fixturenames:
        errors = [error for error in errors if not error.startswith("Failed to load resource")]
    assert errors == []
    own = {f"{host}:{urlsplit(url).port}" for url in cluster.urls for host in _LOOPBACK}
    assert {urlsplit(sent.url).netloc for sent in page.requests} <= own
    assert {sent.method for sent in page.requests} == {"GET"}


@pytest.fixture
def failing_requests():
    """Chromium logs each request that fails, which some tests bring about."""
